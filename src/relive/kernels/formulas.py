"""The elementary functions, written on whole vectors, and the loop that applies one to a block.

The compiler cannot vectorise a call of `exp` or `tanh`, so these are polynomials. They are right to
a few units in the last place, and treat NaN and infinity as torch does. Truth is 1 or 0.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from relive.kernels.simd import REGISTER

LANES = 2 * REGISTER
"""Values taken at a time. Two registers hide some of a polynomial's latency."""

_Operand: TypeAlias = "_Lanes | float"


class _Lanes:
    """A vector of floats or integers in the code that is being generated."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        self._floating = not isinstance(value.type.element, ir.IntType)

    def _like(self, other: _Operand) -> Any:
        if isinstance(other, _Lanes):
            return other.value
        return self.value.type([float(other) if self._floating else other] * LANES)

    def emit(self, operation: str, *others: _Operand) -> "_Lanes":
        operands = self.value, *map(self._like, others)
        return _Lanes(self.builder, getattr(self.builder, operation)(*operands))

    def call(self, name: str, *others: _Operand) -> "_Lanes":
        operands, vector = [self.value, *map(self._like, others)], self.value.type
        signature = ir.FunctionType(vector, [vector] * len(operands))
        function = cgutils.get_or_insert_function(
            self.builder.module, signature, f"llvm.{name}.v{LANES}f32"
        )
        return _Lanes(self.builder, self.builder.call(function, operands))

    def convert(self, operation: str) -> "_Lanes":
        """From float32 to int32, or back."""
        other = ir.VectorType(ir.IntType(32) if self._floating else ir.FloatType(), LANES)
        return _Lanes(self.builder, getattr(self.builder, operation)(self.value, other))

    def where(self, relation: str, other: _Operand, true: _Operand, false: _Operand) -> "_Lanes":
        """`true if self <relation> other else false`. Only `!=` holds for a NaN."""
        compare = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        holds = (compare if self._floating else self.builder.icmp_signed)(
            relation, self.value, self._like(other)
        )
        return _Lanes(self.builder, self.builder.select(holds, *map(self._like, (true, false))))

    def clamp(self, low: float, high: float) -> "_Lanes":
        raised = self.where("<", low, low, self)
        return raised.where(">", high, high, raised)

    def polynomial(self, coefficients: Sequence[float]) -> "_Lanes":
        """Horner's rule, with the highest power's coefficient first."""
        total = _Lanes(self.builder, self._like(coefficients[0]))
        for coefficient in coefficients[1:]:
            total = total.call("fmuladd", self, coefficient)
        return total

    def __add__(self, other: _Operand) -> "_Lanes":
        return self.emit("fadd" if self._floating else "add", other)

    def __sub__(self, other: _Operand) -> "_Lanes":
        return self.emit("fsub" if self._floating else "sub", other)

    def __mul__(self, other: _Operand) -> "_Lanes":
        return self.emit("fmul" if self._floating else "mul", other)

    def __truediv__(self, other: _Operand) -> "_Lanes":
        return self.emit("fdiv", other)


_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
# The logarithm of 2 in two parts, the first so short that its multiples are exact.
_LOG_TWO_HIGH = 355 / 512
_LOG_TWO_LOW = math.log(2) - _LOG_TWO_HIGH
_LOWEST_EXPONENT, _HIGHEST_EXPONENT = -104.0, 89.0
"""The first underflows, and the second overflows."""
_LOWEST_NORMAL_EXPONENT = -86.5

# A minimax fit of tanh(x) / x by a ratio of polynomials in x².
_TANH_NUMERATOR = 1.5292498e-8, 2.1939148e-5, 3.5743148e-3, 0.13446796, 1
_TANH_DENOMINATOR = 8.5477086e-7, 3.415721e-4, 2.617481e-2, 0.46780124, 1
_TANH_SATURATED = 9.0


def _exp(x: _Lanes, lowest: float = _LOWEST_EXPONENT) -> _Lanes:
    """`2^n exp(r)`, with `r` so small that eight terms of the series do. 0 below `lowest`."""
    held = x.where("<", lowest, 0, x)  # To work out an underflow would be slow.
    held = held.where(">", _HIGHEST_EXPONENT, _HIGHEST_EXPONENT, held)
    power = (held * (1 / math.log(2))).call("rint")
    rest = power.call("fmuladd", -_LOG_TWO_LOW, power.call("fmuladd", -_LOG_TWO_HIGH, held))
    result = rest.polynomial([1 / math.factorial(term) for term in reversed(range(8))])
    exponent = power.where("!=", power, 0, power).convert("fptosi")
    half = exponent.emit("ashr", 1)
    for part in half, exponent - half:  # 2^n itself may be too large or too small for a float.
        result *= (part + _EXPONENT_BIAS).emit("shl", _MANTISSA_BITS).convert("bitcast")
    return x.where("<", lowest, 0, result)


def _log(x: _Lanes) -> _Lanes:
    """`n log 2 + 2 artanh((m - 1) / (m + 1))`, for `x = 2^n m` with `m` near 1."""
    smallest_normal, root_of_half = 2.0**-126, 0x3F3504F3
    bits = x.where("<", smallest_normal, x * 2.0**_MANTISSA_BITS, x).convert("bitcast")
    exponent = (bits - root_of_half).emit("ashr", _MANTISSA_BITS)
    mantissa = (bits - exponent.emit("shl", _MANTISSA_BITS)).convert("bitcast")
    power = exponent.convert("sitofp") - x.where("<", smallest_normal, _MANTISSA_BITS, 0)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * (ratio * ratio).polynomial([2 / odd for odd in (9, 7, 5, 3, 1)])
    result = x.where("<", math.inf, power.call("fmuladd", math.log(2), series), x)
    return x.where(">", 0, result, x.where("==", 0, -math.inf, math.nan))


def _tanh(x: _Lanes) -> _Lanes:
    held = x.clamp(-_TANH_SATURATED, _TANH_SATURATED)
    square = held * held
    ratio = held * square.polynomial(_TANH_NUMERATOR) / square.polynomial(_TANH_DENOMINATOR)
    return ratio.clamp(-1, 1)


def _normal_cdf(x: _Lanes) -> _Lanes:
    """To within 3e-7 (Abramowitz and Stegun, 26.2.17)."""
    size = x.call("fabs")
    one = size.polynomial([1])
    series = (one / size.polynomial([0.2316419, 1])).polynomial(
        [1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530, 0]
    )
    tail = _exp(x * x * -0.5, _LOWEST_NORMAL_EXPONENT) * series * (1 / math.sqrt(2 * math.pi))
    return x.where("<", 0, tail, one - tail)


_FOR_ALL_NUMBERS: dict[str, Callable[..., _Lanes]] = {
    "copy": lambda x: x,
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y,
    "multiply": lambda x, y: x * y,
    "maximum": lambda x, y: x.where("!=", x, x, x.where(">", y, x, y)),
    "minimum": lambda x, y: x.where("!=", x, x, x.where("<", y, x, y)),
    "less": lambda x, y: x.where("<", y, 1, 0),
    "less_equal": lambda x, y: x.where("<=", y, 1, 0),
    "equal": lambda x, y: x.where("==", y, 1, 0),
    "not_equal": lambda x, y: x.where("!=", y, 1, 0),
    "where": lambda condition, x, y: condition.where("!=", 0, x, y),
    "zero_unless_positive": lambda x, test: test.where("<=", 0, 0, x),
}
_FOR_FLOATS: dict[str, Callable[..., _Lanes]] = {
    **_FOR_ALL_NUMBERS,
    "divide": lambda x, y: x / y,
    "absolute": lambda x: x.call("fabs"),
    "floor": lambda x: x.call("floor"),
    "sqrt": lambda x: x.call("sqrt"),
    "exp": lambda x: _exp(x),
    "log": _log,
    "tanh": _tanh,
    "tanh_gradient": lambda gradient, y: gradient * (y * -1).call("fmuladd", y, 1),
    "normal_cdf": _normal_cdf,
}

FORMULAS = {name: number for number, name in enumerate(_FOR_FLOATS)}
"""The number of each, by its name."""
FLOATS_ONLY = _FOR_FLOATS.keys() - _FOR_ALL_NUMBERS.keys()


def _evaluate(_: Any, formula: Any, count: Any, dtype: Any, registers: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        formula, count, _, registers = arguments
        item = context.get_data_type(dtype.instance_type)
        vector = ir.VectorType(item, LANES)
        addresses = cgutils.unpack_tuple(builder, registers)
        pointers = [builder.bitcast(address, item.as_pointer()) for address in addresses]
        end = builder.append_basic_block()
        switch = builder.switch(formula, end)
        table = _FOR_FLOATS if dtype.instance_type == types.float32 else _FOR_ALL_NUMBERS
        for name, function in table.items():
            switch.add_case(FORMULAS[name], case := builder.append_basic_block(name))
            builder.position_at_end(case)
            with cgutils.for_range_slice(builder, count.type(0), count, count.type(LANES)) as loop:
                target, *sources = (
                    builder.bitcast(builder.gep(pointer, loop[:1]), vector.as_pointer())
                    for pointer in pointers[: 1 + len(inspect.signature(function).parameters)]
                )
                values = (_Lanes(builder, builder.load(at, align=4, typ=vector)) for at in sources)
                builder.store(function(*values).value, target, align=4)
            builder.branch(end)
        builder.position_at_end(end)

    return types.void(types.intp, types.intp, dtype, registers), generate


evaluate = intrinsic(_evaluate)
"""`evaluate(formula, count, dtype, (out, x, y, z))`, on pointers. It does whole vectors."""
