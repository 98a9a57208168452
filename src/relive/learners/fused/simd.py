"""A wide float32 vector for numba kernels, which LLVM spreads over a few registers.

The compiler will not keep a tile of a matrix product in registers by itself, and the BLAS that
comes with NumPy or torch runs small products at half speed on some processors.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

WIDTH = 64 if binding.get_host_cpu_features().get("avx512f") else 16
"""Four of these and one more fit in the vector registers."""

_LANES = ir.VectorType(ir.FloatType(), WIDTH)
_INDEX = ir.IntType(32)


class _Vector(types.Type):  # type: ignore[misc]
    pass


_vector = _Vector(f"float32x{WIDTH}")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _LANES))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """A vector pointer to `array[row, column]`, the first three arguments."""
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, arguments[0])
    element = cgutils.get_item_pointer(context, builder, kind, array, arguments[1:3])
    return builder.bitcast(element, _LANES.as_pointer())


def _splat(_: Any, scalar: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.insert_element(_LANES(ir.Undefined), arguments[0], _INDEX(0))
        return builder.shuffle_vector(lanes, lanes, ir.VectorType(_INDEX, WIDTH)(None))

    return _vector(types.float32), generate


def _load(_: Any, array: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4, typ=_LANES)

    return _vector(array, types.intp, types.intp), generate


def _store(_: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, types.intp, _vector), generate


def _multiply_add(_: Any, left: Any, right: Any, total: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(arguments[0], arguments[1], flags=["contract"])
        return builder.fadd(product, arguments[2], flags=["contract"])

    return _vector(_vector, _vector, _vector), generate


splat = intrinsic(_splat)
"""`splat(scalar)`: the scalar in every lane."""
load = intrinsic(_load)
"""`load(array, row, column)`: `WIDTH` values of a C-ordered array. Bounds are not checked."""
store = intrinsic(_store)
"""`store(array, row, column, vector)`: the inverse of `load`."""
multiply_add = intrinsic(_multiply_add)
"""`multiply_add(a, b, c)`: `a * b + c`."""
