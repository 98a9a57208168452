"""Raw memory for kernels, and a way to call them in a fraction of a microsecond.

Such a kernel treats every array as bytes. It borrows the caller's Python objects, checks each array
against a template and copies from its address, so that one compiled signature serves every dtype,
rank and nesting.
"""

import ctypes
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from relive.base.compiled import inlined, kernel
from relive.base.nested import Array

# No kernel allocates, so none needs numba's reference counting, which costs more than the work.
# They keep the GIL because they read Python objects.
entry = kernel(_nrt=False, nogil=False, no_cfunc_wrapper=True)
"""Marks a kernel that Python calls."""

CACHE_LINE = 64

int64 = cast(Callable[[Any], int], np.int64)
"""Makes an address signed, or a constant a plain integer, for which no step is compiled anew."""


def direct(function: Any, *examples: Any) -> Callable[..., Any]:
    """An `entry` compiled for arguments like `examples`, without numba's dispatch on types.

    Nothing checks the arguments of later calls: they must have the types of the examples, but
    any Python object may stand where the example is a list.
    """
    signature = tuple(_OBJECT if type(each) is list else numba.typeof(each) for each in examples)
    compiled: Callable[..., Any] = function.compile(signature)
    return compiled


class _ObjectType(types.Opaque):  # type: ignore[misc]
    """A Python object that a kernel borrows as it is."""


_OBJECT = _ObjectType("borrowed_object")
register_model(_ObjectType)(models.OpaqueModel)
unbox(_ObjectType)(lambda _type, value, _context: NativeValue(value))

_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def _instruction(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(context, builder, *values)`, which writes LLVM code, callable from kernels."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            value = emit(context, builder, *values)
            return context.get_dummy_value() if result is types.void else value

        typed = result(*parameters), generate
        by_arity = (lambda _, a: typed, lambda _, a, b: typed, lambda _, a, b, c: typed)
        return intrinsic(by_arity[len(parameters) - 1])

    return define


def _pointer(builder: Any, address: Any, offset: Any = None, to: Any = _BYTE) -> Any:
    pointer = builder.inttoptr(address, _BYTE.as_pointer())
    if offset is not None:
        pointer = builder.gep(pointer, [offset])
    return builder.bitcast(pointer, to.as_pointer())


def _accessors(kind: Any) -> tuple[Any, Any]:
    """`load(address, offset)` and `store(address, offset, value)`, at any alignment."""

    @_instruction(kind, types.int64, types.int64)
    def load(context: Any, builder: Any, address: Any, offset: Any) -> Any:
        return builder.load(
            _pointer(builder, address, offset, context.get_value_type(kind)), align=1
        )

    @_instruction(types.void, types.int64, types.int64, kind)
    def store(_context: Any, builder: Any, address: Any, offset: Any, value: Any) -> None:
        builder.store(value, _pointer(builder, address, offset, value.type), align=1)

    return load, store


load_uint8, store_uint8 = _accessors(types.uint8)
load_int32, store_int32 = _accessors(types.int32)
load_int64, _ = _accessors(types.int64)
load_float32, store_float32 = _accessors(types.float32)
load_float64, _ = _accessors(types.float64)


@_instruction(types.void, types.int64, types.int64, types.int64)
def copy(_context: Any, builder: Any, target: Any, source: Any, size: Any) -> None:
    """Copy `size` bytes. The two ranges may overlap."""
    cgutils.raw_memmove(builder, _pointer(builder, target), _pointer(builder, source), size, 1)


@_instruction(types.void, types.int64, types.int64)
def zero(_context: Any, builder: Any, target: Any, size: Any) -> None:
    """Clear `size` bytes."""
    cgutils.memset(builder, _pointer(builder, target), size, 0)


@_instruction(types.boolean, types.int64, types.int64, types.int64)
def same_bytes(_context: Any, builder: Any, first: Any, second: Any, size: Any) -> Any:
    """Whether two ranges of `size` bytes are equal."""
    arguments = [_pointer(builder, first), _pointer(builder, second), size]
    return builder.icmp_signed("==", _call(builder, "memcmp", _INT32, arguments), _INT32(0))


@_instruction(types.void, types.int64)
def prefetch(_context: Any, builder: Any, address: Any) -> None:
    """Start to fetch a cache line, without waiting for it."""
    read, keep, data = _INT32(0), _INT32(3), _INT32(1)
    _call(
        builder, "llvm.prefetch.p0", ir.VoidType(), [_pointer(builder, address), read, keep, data]
    )


@_instruction(types.int64, _OBJECT, types.int64)
def _item(context: Any, builder: Any, items: Any, index: Any) -> Any:
    return builder.ptrtoint(context.get_python_api(builder).list_getitem(items, index), _INT64)


@_instruction(types.int64, _OBJECT)
def address_of(_context: Any, builder: Any, value: Any) -> Any:
    """Where a borrowed object lies."""
    return builder.ptrtoint(value, _INT64)


def _call(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


class _ArrayObject(ctypes.Structure):
    """The start of NumPy's `PyArrayObject`, which its binary interface fixes."""

    _fields_ = (
        ("references", ctypes.c_byte * (object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p))),
        ("type", ctypes.c_void_p),
        ("data", ctypes.c_void_p),
        ("ndim", ctypes.c_int),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("base", ctypes.c_void_p),
        ("dtype", ctypes.c_void_p),
        ("flags", ctypes.c_int),
    )


class _DtypeObject(ctypes.Structure):
    """The start of NumPy 2's `PyArray_Descr`."""

    _fields_ = (
        ("head", ctypes.c_byte * object.__basicsize__),
        ("scalar_type", ctypes.c_void_p),
        ("codes", ctypes.c_char * 4),
        ("number", ctypes.c_int),
        ("flags", ctypes.c_uint64),
        ("itemsize", ctypes.c_ssize_t),
    )


_TYPE, _DATA, _NDIM, _SHAPE, _DTYPE, _FLAGS = (
    getattr(_ArrayObject, name).offset
    for name in ("type", "data", "ndim", "shape", "dtype", "flags")
)
_ITEMSIZE = _DtypeObject.itemsize.offset
_C_CONTIGUOUS, _WRITEABLE = 0x1, 0x400


def _field(kind: Any, offset: int) -> Callable[[int], int]:
    @_instruction(types.int64, types.int64)
    def read(_context: Any, builder: Any, address: Any) -> Any:
        return builder.sext(builder.load(_pointer(builder, address, _INT64(offset), kind)), _INT64)

    return cast(Callable[[int], int], read)


# Each takes the address of an array; the first, that of any object.
type_of, data_at, dtype_of, _shape_of = (
    _field(_INT64, offset) for offset in (_TYPE, _DATA, _DTYPE, _SHAPE)
)
ndim_of, _flags_of = _field(_INT32, _NDIM), _field(_INT32, _FLAGS)


@inlined
def is_writeable(array: int) -> bool:
    """Of the array at this address."""
    return _flags_of(array) & _WRITEABLE != 0


@inlined
def nbytes_of(array: int) -> int:
    """Of the array at this address."""
    size: int = load_int64(dtype_of(array), _ITEMSIZE)
    for axis in range(ndim_of(array)):
        size *= load_int64(_shape_of(array), 8 * axis)
    return size


@inlined
def is_shaped_like(array: int, template: int, first_axis: int) -> bool:
    """Whether an array is C-contiguous, and has the template's shape from this axis on."""
    ndim, start = ndim_of(template), 8 * first_axis
    return bool(
        _flags_of(array) & _C_CONTIGUOUS != 0
        and ndim_of(array) == ndim
        and same_bytes(_shape_of(array) + start, _shape_of(template) + start, 8 * ndim - start)
    )


@inlined
def data_of(arrays: list[Array], index: int) -> int:
    """The address of the first element of `arrays[index]`."""
    return data_at(_item(arrays, index))


@inlined
def conforms(values: list[Any], index: int, templates: list[Array], like: int, rows: int) -> bool:
    """Whether `values[index]` is a contiguous array of `rows` rows like those of `templates[like]`.

    Types and dtypes are compared by identity, so a value that fails may still be convertible.
    """
    value, template = _item(values, index), _item(templates, like)
    return bool(
        type_of(value) == type_of(template)
        and dtype_of(value) == dtype_of(template)
        and is_shaped_like(value, template, 1)
        and load_int64(_shape_of(value), 0) == rows
    )
