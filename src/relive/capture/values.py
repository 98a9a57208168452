"""What the rules compute with: views whose arithmetic writes instructions."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, Union

import numpy as np
import torch
from torch import Tensor

from relive.capture.views import Storage, View, dense_strides
from relive.kernels.formulas import FLOATS_ONLY

Operand: TypeAlias = Union["Value", float]
Shape: TypeAlias = Sequence[int]

READABLE: dict[torch.dtype, np.dtype[Any]] = {
    getattr(torch, name): np.dtype("uint8" if name == "bool" else name)
    for name in ("float32", "float64", "int64", "int32", "int16", "int8", "uint8", "bool")
}
"""The types of an operand, as the kernels know them."""
WRITABLE = torch.float32, torch.float64, torch.int64, torch.bool
_COMPARISONS = {"less", "less_equal", "equal", "not_equal"}


class NoKernelError(Exception):
    """A rule leaves this call to torch."""


def require(condition: object) -> None:
    """Leave the call to torch unless this holds."""
    if not condition:
        raise NoKernelError


class Pointwise(NamedTuple):
    """One formula, on views of one shape. `fusion` joins these into instructions."""

    formula: str
    inputs: list[View]
    out: View
    working: torch.dtype
    """The type in which it is worked out."""


@dataclass
class Draft:
    """The steps that stand for one call, and the memory that was made for them."""

    steps: list[Any] = field(default_factory=list)
    temporaries: set[Storage] = field(default_factory=set)
    numbers: dict[str, "Value"] = field(default_factory=dict)
    """The constants of the whole program."""
    gated: set[Storage] = field(default_factory=set)
    """The whole program's results of a ReLU or of its gradient, which are half zeros."""


draft: ContextVar[Draft] = ContextVar("draft")
"""The one that is being written."""


def emit(step: Any) -> None:
    """Append an instruction of `relive.kernels`. Its pointers are views or NumPy arrays."""
    draft.get().steps.append(step)


class Value(View):
    """A view that can be computed with, as a tensor can. Results are of a `WRITABLE` type."""

    __slots__ = ()

    def __add__(self, other: Operand) -> "Value":
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> "Value":
        return apply("subtract", self, other)

    def __rsub__(self, other: Operand) -> "Value":
        return apply("subtract", other, self)

    def __mul__(self, other: Operand) -> "Value":
        return apply("multiply", self, other)

    def __truediv__(self, other: Operand) -> "Value":
        return apply("divide", self, other)

    def __rtruediv__(self, other: Operand) -> "Value":
        return apply("divide", other, self)

    def __neg__(self) -> "Value":
        return self * -1

    def __lt__(self, other: Operand) -> "Value":
        return apply("less", self, other)

    def __le__(self, other: Operand) -> "Value":
        return apply("less_equal", self, other)

    def __gt__(self, other: Operand) -> "Value":
        return apply("less", other, self)

    def __ge__(self, other: Operand) -> "Value":
        return apply("less_equal", other, self)

    __radd__, __rmul__ = __add__, __mul__

    def assign(self, source: Operand) -> "Value":
        """Copy `source` here, broadcast and converted."""
        require(self.dtype in WRITABLE)
        if not isinstance(source, Value):
            source = _number(bool(source) if self.dtype == torch.bool else source, self.dtype)
        elif self.dtype == torch.bool and source.dtype != torch.bool:
            source = apply("not_equal", source, 0)
        if self.size:
            working = torch.float32 if self.dtype == torch.bool else self.dtype
            emit(Pointwise("copy", [source.expand(self.shape)], self, working))
        return self

    def dense(self, dtype: torch.dtype = torch.float32) -> "Value":
        """In row-major order and of this type: itself if it is, or else a copy."""
        fits = self.is_dense and self.dtype == dtype
        return self if fits else empty(self.shape, dtype).assign(self)

    def reshape(self, *shape: int) -> "Value":
        """The same values in another shape, copied if need be."""
        return self.dense(self.dtype).restride(shape, dense_strides(shape))


def empty(shape: Shape, dtype: torch.dtype = torch.float32) -> Value:
    """A new dense array."""
    value = Value(Storage(0), dtype, 0, tuple(shape), dense_strides(shape))
    value.storage.nbytes = value.size * dtype.itemsize
    draft.get().temporaries.add(value.storage)
    return value


def constant(tensor: Tensor) -> Value:
    """The numbers of a new tensor, which no step may change."""
    storage = Storage(tensor.nbytes, tensor.untyped_storage())
    return Value(storage, tensor.dtype, 0, tuple(tensor.shape), tensor.stride())


def _number(number: float, dtype: torch.dtype) -> Value:
    known, key = draft.get().numbers, f"{number!r} {dtype}"
    if key not in known:
        known[key] = constant(torch.tensor(number, dtype=dtype))
    return known[key]


def apply(formula: str, *operands: Operand) -> Value:
    """One of the kernels' formulas, with torch's rules for broadcasting and for types."""
    numbers = operands[1:] if formula == "where" else operands
    types = {_type_of(operand) for operand in numbers}
    double = torch.float64 in types
    require(not (double and formula in FLOATS_ONLY))
    floating = double or torch.float32 in types or formula in FLOATS_ONLY
    integer = not floating and types != {torch.bool}
    dtype = torch.int64 if integer else torch.float64 if double else torch.float32
    values = [each if isinstance(each, Value) else _number(each, dtype) for each in operands]
    truth = formula in _COMPARISONS or not (floating or integer or formula == "add")
    shape = np.broadcast_shapes(*(each.shape for each in values))
    out = empty(shape, torch.bool if truth else dtype)
    # As in torch, the result lies like its first operand, so that it need not be copied there.
    if model := next((each for each in values if each.shape == shape and each.is_compact), None):
        out = out.restride(shape, model.strides)
    if formula == "zero_unless_positive":
        draft.get().gated.add(out.storage)
    emit(Pointwise(formula, [each.expand(out.shape) for each in values], out, dtype))
    return out


def _type_of(operand: Operand) -> torch.dtype:
    if isinstance(operand, Value):
        return operand.dtype
    return {bool: torch.bool, int: torch.int64}.get(type(operand), torch.float32)


def where(condition: Value, true: Operand, false: Operand) -> Value:
    """`true` where the flag is set, and `false` elsewhere."""
    return apply("where", condition, true, false)
