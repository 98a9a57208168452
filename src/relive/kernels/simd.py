"""Float32 vectors for numba kernels, which LLVM spreads over as many registers as they need.

The compiler will not keep a tile of a matrix product in registers by itself, and the BLAS that
comes with NumPy or torch runs small products at half speed on some processors. A kernel that takes
a vector as an argument is compiled for each number of lanes that it is called with.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

AVX512 = bool(binding.get_host_cpu_features().get("avx512f"))
"""Whether there are 32 registers of 16 lanes. If not, count on 16 of 8."""
REGISTER = 16 if AVX512 else 8
"""The lanes of one register."""
WORD = 64
"""The bits of an integer, and so the most lanes that `nonzero_bits` takes."""

_INDEX, _BITS = ir.IntType(32), ir.IntType(WORD)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: int) -> None:
        super().__init__(f"float32x{lanes}")
        self.lanes = lanes


def _floats(lanes: int) -> Any:
    return ir.VectorType(ir.FloatType(), lanes)


register_model(_Vector)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, _floats(kind.lanes))
)


def _address(builder: Any, pointer: Any, index: Any, vector: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), vector.as_pointer())


def _read(builder: Any, pointer: Any, index: Any, vector: Any) -> Any:
    return builder.load(_address(builder, pointer, index, vector), align=4, typ=vector)


def _spread(builder: Any, scalar: Any, like: Any) -> Any:
    first = builder.insert_element(like.type(ir.Undefined), scalar, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, like.type.count)(None))


def _zeros(_: Any, lanes: Any) -> Any:
    vector = _Vector(lanes.literal_value)
    return vector(lanes), lambda *_: _floats(vector.lanes)(None)


def _lanes_of(_: Any, vector: Any) -> Any:
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.lanes)


def _load(_: Any, pointer: Any, index: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _read(builder, arguments[0], arguments[1], arguments[2].type)

    return like(pointer, types.intp, like), generate


def _store(_: Any, pointer: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, index, vector = arguments
        builder.store(vector, _address(builder, pointer, index, vector.type), align=4)

    return types.void(pointer, types.intp, vector), generate


def _filled(_: Any, scalar: Any, like: Any) -> Any:
    return like(types.float32, like), lambda _, builder, __, arguments: _spread(builder, *arguments)


def _multiply_add(_: Any, factor: Any, vector: Any, total: Any) -> Any:
    by_lane = isinstance(factor, _Vector)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        factors = arguments[0] if by_lane else _spread(builder, *arguments[:2])
        product = builder.fmul(factors, arguments[1], flags=["contract"])
        return builder.fadd(product, arguments[2], flags=["contract"])

    return total(factor if by_lane else types.float32, vector, total), generate


def _larger(builder: Any, x: Any, y: Any) -> Any:
    keeps = builder.or_(builder.fcmp_ordered(">", x, y), builder.fcmp_unordered("!=", x, x))
    return builder.select(keeps, x, y)


def _maximum(_: Any, x: Any, y: Any) -> Any:
    return x(x, y), lambda _, builder, __, arguments: _larger(builder, *arguments)


def _gated(_: Any, vector: Any, gate: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero = _floats(vector.lanes)(None)
        return builder.select(builder.fcmp_ordered("<=", arguments[1], zero), zero, arguments[0])

    return vector(vector, gate), generate


def _folding(combine: Callable[[Any, Any, Any], Any]) -> Any:
    def fold(_: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            rest = arguments[0]
            while half := rest.type.count // 2:
                lanes = (ir.VectorType(_INDEX, half)([*range(at, at + half)]) for at in (0, half))
                rest = combine(builder, *(builder.shuffle_vector(rest, rest, at) for at in lanes))
            return builder.extract_element(rest, _INDEX(0))

        return types.float32(vector), generate

    return fold


def _transpose(_: Any, source: Any, stride: Any, out: Any, out_stride: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, stride, out, out_stride = arguments
        vector, places = _floats(REGISTER), [stride.type(row) for row in range(REGISTER)]
        rows = [_read(builder, source, builder.mul(stride, place), vector) for place in places]
        half = REGISTER // 2
        woven = [lane // 2 + lane % 2 * REGISTER for lane in range(2 * REGISTER)]
        masks = [ir.VectorType(_INDEX, REGISTER)(woven[at:][:REGISTER]) for at in (0, REGISTER)]
        # Weaving the upper rows with the lower rotates the bits of (row, lane) by one place.
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in masks]
        for row, place in zip(rows, places, strict=True):
            address = _address(builder, out, builder.mul(out_stride, place), vector)
            builder.store(row, address, align=4)

    return types.void(source, types.intp, out, types.intp), generate


def _nonzero_bits(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = builder.fcmp_unordered("!=", arguments[0], _floats(vector.lanes)(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.lanes)), _BITS)

    return types.int64(vector), generate


def _count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.ctpop(*arguments)


def _lowest_bit(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(*arguments, cgutils.true_bit)

    return types.int64(types.int64), generate


zeros = intrinsic(prefer_literal=True)(_zeros)
"""`zeros(lanes)`: a vector with this constant number of lanes."""
lanes_of = intrinsic(_lanes_of)
"""`lanes_of(vector)`: that number, as a constant."""
load = intrinsic(_load)
"""`load(pointer, index, like)`: as many floats from `pointer[index]` on as `like` has lanes."""
store = intrinsic(_store)
"""`store(pointer, index, vector)`: the inverse of `load`."""
filled = intrinsic(_filled)
"""`filled(scalar, like)`: the scalar in as many lanes as `like` has."""
multiply_add = intrinsic(_multiply_add)
"""`multiply_add(factor, vector, total)`: `factor * vector + total`, by a scalar or a vector."""
sum_lanes = intrinsic(_folding(ir.IRBuilder.fadd))
"""`sum_lanes(vector)`: their sum. Their number must be a power of two."""
maximum = intrinsic(_maximum)
"""`maximum(x, y)`: lane by lane. A NaN beats every number."""
gated = intrinsic(_gated)
"""`gated(vector, gate)`: zero where the gate is zero or less. `gated(x, x)` is a ReLU."""
largest_lane = intrinsic(_folding(_larger))
"""`largest_lane(vector)`: the `maximum` of them all."""
transpose = intrinsic(_transpose)
"""`transpose(source, stride, out, out_stride)`: copy a square of `REGISTER` lanes, transposed."""
nonzero_bits = intrinsic(_nonzero_bits)
"""`nonzero_bits(vector)`: a bit for each lane, set where it is not zero."""
count_bits = intrinsic(_count_bits)
"""`count_bits(bits)`: how many are set."""
lowest_bit = intrinsic(_lowest_bit)
"""`lowest_bit(bits)`: the position of the first that is set. There must be one."""
