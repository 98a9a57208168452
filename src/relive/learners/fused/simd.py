"""Float32 vectors for numba kernels, which LLVM spreads over as many registers as they need.

The compiler will not keep a tile of a matrix product in registers by itself, and the BLAS that
comes with NumPy or torch runs small products at half speed on some processors. A kernel that takes
a vector as an argument is compiled for each number of lanes that it is called with.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

AVX512 = bool(binding.get_host_cpu_features().get("avx512f"))
"""Whether there are 32 registers of 16 lanes. If not, count on 16 of 8."""
REGISTER = 16 if AVX512 else 8
"""The lanes of one register."""

_INDEX = ir.IntType(32)
_REGISTER = ir.VectorType(ir.FloatType(), REGISTER)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: int) -> None:
        super().__init__(f"float32x{lanes}")
        self.lanes = lanes


def _machine_type(vector: _Vector) -> Any:
    return ir.VectorType(ir.FloatType(), vector.lanes)


register_model(_Vector)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, _machine_type(kind))
)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """A pointer to `array[index]`, the first two arguments, of the third one's type."""
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, arguments[0])
    index = cgutils.unpack_tuple(builder, arguments[1]) if kind.ndim > 1 else [arguments[1]]
    element = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(element, arguments[2].type.as_pointer())


def _square(context: Any, builder: Any, kind: Any, value: Any, corner: Any) -> list[Any]:
    """Pointers to the rows of the square of `REGISTER` lanes that starts at `value[corner]`."""
    array = context.make_array(kind)(context, builder, value)
    top, left = cgutils.unpack_tuple(builder, corner)
    rows = [builder.add(top, top.type(row)) for row in range(REGISTER)]
    firsts = [cgutils.get_item_pointer(context, builder, kind, array, [row, left]) for row in rows]
    return [builder.bitcast(first, _REGISTER.as_pointer()) for first in firsts]


def _spread(builder: Any, scalar: Any, like: Any) -> Any:
    first = builder.insert_element(like.type(ir.Undefined), scalar, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, like.type.count)(None))


def _zeros(_: Any, lanes: Any) -> Any:
    vector = _Vector(lanes.literal_value)
    return vector(lanes), lambda *_: _machine_type(vector)(None)


def _lanes_of(_: Any, vector: Any) -> Any:
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.lanes)


def _splat(_: Any, scalar: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _spread(builder, *arguments)

    return like(types.float32, like), generate


def _load(_: Any, array: Any, index: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(address, align=4, typ=arguments[2].type)

    return like(array, index, like), generate


def _store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, index, vector), generate


def _multiply_add(_: Any, scalar: Any, vector: Any, total: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(_spread(builder, *arguments[:2]), arguments[1], flags=["contract"])
        return builder.fadd(product, arguments[2], flags=["contract"])

    return total(types.float32, vector, total), generate


def _transpose(_: Any, source: Any, corner: Any, out: Any, out_corner: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        reads = _square(context, builder, source, *arguments[:2])
        rows = [builder.load(address, align=4, typ=_REGISTER) for address in reads]
        half = REGISTER // 2
        woven = [lane // 2 + lane % 2 * REGISTER for lane in range(2 * REGISTER)]
        masks = [ir.VectorType(_INDEX, REGISTER)(woven[at:][:REGISTER]) for at in (0, REGISTER)]
        # Weaving the upper rows with the lower rotates the bits of (row, lane) by one place.
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in masks]
        for row, address in zip(rows, _square(context, builder, out, *arguments[2:]), strict=True):
            builder.store(row, address, align=4)

    return types.void(source, corner, out, out_corner), generate


zeros = intrinsic(prefer_literal=True)(_zeros)
"""`zeros(lanes)`: a vector with this constant number of lanes."""
lanes_of = intrinsic(_lanes_of)
"""`lanes_of(vector)`: that number, as a constant."""
splat = intrinsic(_splat)
"""`splat(scalar, like)`: the scalar in as many lanes as the vector `like` has."""
load = intrinsic(_load)
"""`load(array, index, like)`: a vector's worth of a C-ordered array. Bounds are not checked."""
store = intrinsic(_store)
"""`store(array, index, vector)`: the inverse of `load`."""
multiply_add = intrinsic(_multiply_add)
"""`multiply_add(scalar, vector, total)`: `scalar * vector + total`."""
transpose = intrinsic(_transpose)
"""`transpose(source, corner, out, out_corner)`: copy a square of `REGISTER` lanes, transposed."""
