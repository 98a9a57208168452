"""Copying, filling and joining."""

from collections.abc import Sequence
from typing import Any

from relive.capture.rules.table import RULES, rule
from relive.capture.values import Operand, Shape, Value, empty, require

# Whatever these return is broadcast and converted to the result, so their options need no reading.
RULES |= {
    **dict.fromkeys(("clone", "_to_copy"), lambda x, **_: x),
    "copy": lambda _, source, non_blocking=False: source,
    **dict.fromkeys(("fill", "full", "full_like"), lambda _, value, **__: value),
    "new_full": lambda _, size, value, **__: value,
    "scalar_tensor": lambda value, **_: value,
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), lambda *_, **__: 0),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), lambda *_, **__: 1),
}


@rule("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
def _leave_empty(*_: Any, **__: Any) -> None:
    return None


@rule("cat")
def _concatenate(parts: Sequence[Value], dim: int = 0) -> Value:
    parts = [part for part in parts if part.size]
    require(len({part.dtype for part in parts}) == 1)
    shape = list(parts[0].shape)
    shape[dim] = sum(part.shape[dim] for part in parts)
    out, start = empty(shape, parts[0].dtype), 0
    for part in parts:
        out.narrow(dim, start, part.shape[dim]).assign(part)
        start += part.shape[dim]
    return out


@rule("stack")
def _stack(parts: Sequence[Value], dim: int = 0) -> Value:
    return _concatenate([part.unsqueeze(dim) for part in parts], dim)


@rule("slice_backward")
def _slice_backward(
    gradient: Value, shape: Shape, dim: int, start: int, end: int, step: int
) -> Value:
    out = empty(shape, gradient.dtype).assign(0)
    first = slice(start, end, step).indices(shape[dim])[0]
    out.narrow(dim, first, gradient.shape[dim], step).assign(gradient)
    return out


@rule("select_backward")
def _select_backward(gradient: Value, shape: Shape, dim: int, index: int) -> Value:
    first = index % shape[dim]
    return _slice_backward(gradient.unsqueeze(dim), shape, dim, first, first + 1, 1)


@rule("constant_pad_nd")
def pad(x: Value, widths: Sequence[int], value: Operand = 0) -> Value:
    """`widths` are those before and after each axis, from the last axis on. Negative ones crop."""
    shape = list(x.shape)
    for place, width in enumerate(widths):
        shape[-1 - place // 2] += width
    inside = out = empty(shape, x.dtype).assign(value)
    for place, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        axis = -1 - place
        length = x.shape[axis] + min(before, 0) + min(after, 0)
        x, inside = (
            x.narrow(axis, max(-before, 0), length),
            inside.narrow(axis, max(before, 0), length),
        )
    inside.assign(x)
    return out
