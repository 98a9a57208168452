"""Sums and extremes along axes, and what is built from them: softmax and normalisation."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import torch

from relive.capture.rules.table import RULES, rule
from relive.capture.values import Value, apply, emit, empty, require
from relive.kernels.reductions import Extreme, Largest, Sum
from relive.kernels.simd import REGISTER
from relive.kernels.standardization import Standardize, StandardizeBackward

Axes: TypeAlias = int | Sequence[int] | None
"""None, or none at all, means every axis."""


class _Reduction(NamedTuple):
    """Floats as `[outer, length, inner]`, and the shape of the result."""

    source: Value
    sizes: tuple[int, int, int]
    shape: list[int]


def _axes(x: Value, axes: Axes) -> list[int]:
    listed = [axes] if isinstance(axes, int) else axes or range(x.ndim)
    return sorted(axis % x.ndim for axis in listed if x.ndim)


def _prepare(x: Value, axes: Axes, keepdim: bool) -> _Reduction:
    # Flags are summed as floats, which count exactly up to here.
    require(x.dtype == torch.float32 or (x.dtype == torch.bool and x.size < 2**24))
    gone = _axes(x, axes)
    kept = [axis for axis in range(x.ndim) if axis not in gone]
    before = [axis for axis in kept if not gone or axis < gone[-1]]
    after = kept[len(before) :]
    outer, length, inner = (math.prod(x.shape[at] for at in part) for part in (before, gone, after))
    shape = [x.shape[axis] if axis in kept else 1 for axis in (range(x.ndim) if keepdim else kept)]
    return _Reduction(x.permute(*before, *gone, *after).dense(), (outer, length, inner), shape)


@rule("sum")
def total(x: Value, dim: Axes = None, keepdim: bool = False, dtype: None = None) -> Value:
    """The sum."""
    require(dtype is None)
    source, sizes, shape = _prepare(x, dim, keepdim)
    if sizes[1] == 1:
        return source.reshape(*shape)
    emit(Sum(source, out := empty(shape), *sizes))
    return out


def _count(x: Value, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in _axes(x, axes))


@rule("mean")
def mean(x: Value, dim: Axes = None, keepdim: bool = False, dtype: None = None) -> Value:
    """The mean."""
    return total(x, dim, keepdim, dtype) / _count(x, dim)


@rule("var.correction")
def _variance(
    x: Value, dim: Axes = None, correction: float | None = None, keepdim: bool = False
) -> Value:
    centered = x - mean(x, dim, keepdim=True)
    freedom = max(0, _count(x, dim) - (1 if correction is None else correction))
    return total(centered * centered, dim, keepdim) / freedom


def _extreme(sign: int, x: Value, dim: Axes = None, keepdim: bool = False) -> tuple[Value, Value]:
    source, sizes, shape = _prepare(x, dim, keepdim)
    values, indices = empty(shape), empty(shape, torch.int64)
    emit(Extreme(source, values, indices, *sizes, sign))
    return values, indices


def _part_of_extreme(
    sign: int, part: int, x: Value, dim: Axes = None, keepdim: bool = False
) -> Value:
    return _extreme(sign, x, dim, keepdim)[part]


for _name, _sign in ("max", 1), ("min", -1):
    RULES[f"{_name}.dim"] = partial(_extreme, _sign)
    RULES[f"{_name}.default"] = RULES[f"a{_name}"] = partial(_part_of_extreme, _sign, 0)
    RULES[f"arg{_name}"] = partial(_part_of_extreme, _sign, 1)


@rule("any.default", "any.dim")
def _any(x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return total(x.dense(torch.bool), dim, keepdim) > 0


@rule("all.default", "all.dim", "_is_all_true")
def _all(x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return total(x.dense(torch.bool), dim, keepdim) >= _count(x, dim)


def _below_largest(x: Value, dim: int) -> Value:
    if not x.ndim or dim % x.ndim != x.ndim - 1 or x.shape[-1] < REGISTER:
        return x - _extreme(1, x, dim, keepdim=True)[0]
    source, (rows, length, _), shape = _prepare(x, dim, keepdim=True)
    emit(Largest(source, largest := empty(shape), rows, length))
    return x - largest


@rule("_softmax")
def _softmax(x: Value, dim: int, half_to_float: bool) -> Value:
    weights = apply("exp", _below_largest(x, dim))
    return weights / total(weights, dim, keepdim=True)


@rule("_log_softmax")
def _log_softmax(x: Value, dim: int, half_to_float: bool) -> Value:
    shifted = _below_largest(x, dim)
    return shifted - apply("log", total(apply("exp", shifted), dim, keepdim=True))


@rule("_softmax_backward_data")
def _softmax_backward(gradient: Value, y: Value, dim: int, input_dtype: torch.dtype) -> Value:
    return y * (gradient - total(gradient * y, dim, keepdim=True))


@rule("_log_softmax_backward_data")
def _log_softmax_backward(gradient: Value, y: Value, dim: int, input_dtype: torch.dtype) -> Value:
    sums = total(gradient, dim, keepdim=True)
    return gradient - apply("exp", y) * sums


@rule("native_layer_norm")
def _layer_norm(
    x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, epsilon: float
) -> tuple[Value, Value, Value]:
    source, (rows, length, _), reduced = _prepare(x, range(-len(shape), 0), keepdim=True)
    out, center, scale = empty(x.shape), empty(reduced), empty(reduced)
    emit(Standardize(source, np.array([epsilon], np.float32), out, center, scale, rows, length))
    out = out if weight is None else out * weight
    return out if bias is None else out + bias, center, scale


@rule("native_layer_norm_backward")
def _layer_norm_backward(
    gradient: Value,
    x: Value,
    shape: Sequence[int],
    center: Value,
    scale: Value,
    weight: Value | None,
    bias: Value | None,
    wanted: Sequence[bool],
) -> tuple[Value | None, ...]:
    axes, batch = range(-len(shape), 0), range(x.ndim - len(shape))
    require(batch)
    to_x = None
    if wanted[0]:
        source, (rows, length, _), _ = _prepare(x, axes, keepdim=True)
        inner = (gradient if weight is None else gradient * weight).dense()
        to_x = empty(x.shape)
        moments = center.dense(), scale.dense()
        emit(StandardizeBackward(inner, source, *moments, to_x, rows, length, gate=source))
    return (
        to_x,
        total(gradient * ((x - center) * scale), batch) if wanted[1] else None,
        total(gradient, batch) if wanted[2] else None,
    )
