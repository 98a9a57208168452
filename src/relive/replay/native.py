"""Raw memory for the store's kernels, and a way to call them in a fraction of a microsecond.

The store treats every array as bytes. A kernel takes the caller's arrays as one Python list,
checks each against a template and copies from its address, so that one compiled signature serves
every dtype, rank and nesting.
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
# They keep the GIL because they read Python lists.
entry = kernel(_nrt=False, nogil=False, no_cfunc_wrapper=True)
"""Marks a kernel that Python calls."""

CACHE_LINE = 64

int64 = cast(Callable[[Any], int], np.int64)
"""Makes an address signed, or a constant a plain integer, for which no step is compiled anew."""


def direct(function: Any, *examples: Any) -> Callable[..., Any]:
    """An `entry` compiled for arguments like `examples`, without numba's dispatch on types.

    Nothing checks the arguments of later calls: they must have the types of the examples.
    """
    signature = tuple(_LIST if type(each) is list else numba.typeof(each) for each in examples)
    compiled: Callable[..., Any] = function.compile(signature)
    return compiled


class _ListType(types.Opaque):  # type: ignore[misc]
    """A Python list that a kernel borrows as it is."""


_LIST = _ListType("borrowed_list")
register_model(_ListType)(models.OpaqueModel)
unbox(_ListType)(lambda _type, value, _context: NativeValue(value))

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


@_instruction(types.int64, _LIST, types.int64)
def _item(context: Any, builder: Any, items: Any, index: Any) -> Any:
    return builder.ptrtoint(context.get_python_api(builder).list_getitem(items, index), _INT64)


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


_TYPE, _DATA, _NDIM, _SHAPE, _DTYPE, _FLAGS = (
    getattr(_ArrayObject, name).offset
    for name in ("type", "data", "ndim", "shape", "dtype", "flags")
)
_C_CONTIGUOUS = 1


@inlined
def data_of(arrays: list[Array], index: int) -> int:
    """The address of the first element of `arrays[index]`."""
    address: int = load_int64(_item(arrays, index), _DATA)
    return address


@inlined
def conforms(values: list[Any], index: int, templates: list[Array], like: int, rows: int) -> bool:
    """Whether `values[index]` is a contiguous array of `rows` rows like those of `templates[like]`.

    Types and dtypes are compared by identity, so a value that fails may still be convertible.
    """
    value, template = _item(values, index), _item(templates, like)
    if load_int64(value, _TYPE) != load_int64(template, _TYPE):
        return False
    ndim = load_int32(template, _NDIM)
    return bool(
        load_int64(value, _DTYPE) == load_int64(template, _DTYPE)
        and load_int32(value, _FLAGS) & _C_CONTIGUOUS != 0
        and load_int32(value, _NDIM) == ndim
        and load_int64(load_int64(value, _SHAPE), 0) == rows
        and same_bytes(
            load_int64(value, _SHAPE) + 8, load_int64(template, _SHAPE) + 8, 8 * (ndim - 1)
        )
    )
