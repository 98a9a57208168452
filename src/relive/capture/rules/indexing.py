"""Operations that read or write at indices. All come down to a list of places in one array."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from relive.capture.rules.table import rule
from relive.capture.values import Operand, Value, constant, emit, empty, require
from relive.kernels.indexing import Gather, Locate, Scatter


class _Index(NamedTuple):
    """Positions along one axis of the array, which has this length and stride."""

    positions: Value
    length: int
    stride: int


class _Selection(NamedTuple):
    """`origin` is what would be selected if all indices were 0."""

    origin: Value
    indices: list[_Index]
    from_end: bool = False
    """Whether negative indices are allowed."""

    def read(self) -> Value:
        emit(Gather(self._reach(), *self._arguments(out := empty(self.origin.shape))))
        return out

    def write(self, values: Operand, *, accumulate: bool) -> None:
        shape = self.origin.shape
        dense = values.expand(shape) if isinstance(values, Value) else empty(shape).assign(values)
        emit(Scatter(self._reach(), *self._arguments(dense.dense()), accumulate))

    def _reach(self) -> Value:
        """All that the indices could select."""
        lengths, strides = zip(*(index[1:] for index in self.indices), strict=True)
        return self.origin.restride(
            (*self.origin.shape, *lengths), (*self.origin.strides, *strides)
        )

    def _arguments(self, values: Value) -> tuple[Value, Value, int, int]:
        """The places, `values`, their number, and the length of the dense run at each."""
        origin, axes, run = self.origin, self.origin.ndim, 1
        require(origin.dtype == torch.float32)
        while axes and (origin.shape[axes - 1] == 1 or self._runs_along(axes - 1, run)):
            axes -= 1
            run *= origin.shape[axes]
        shape = origin.shape[:axes]
        grids = zip(np.indices(shape, sparse=True), origin.strides, strict=False)
        starts = sum((grid * stride for grid, stride in grids), np.zeros(shape, np.int64))
        places, count = constant(torch.tensor(starts)), math.prod(shape)
        for positions, length, stride in self.indices:
            dense = positions.restride(shape, positions.strides[:axes]).dense(torch.int64)
            moved, lowest = empty(shape, torch.int64), -length if self.from_end else 0
            emit(Locate(places, dense, moved, count, stride, lowest, length))
            places = moved
        return places, values, count, run

    def _runs_along(self, axis: int, run: int) -> bool:
        unindexed = not any(index.positions.strides[axis] for index in self.indices)
        return unindexed and self.origin.strides[axis] == run


def _along(x: Value, dim: int, positions: Value) -> _Selection:
    """As `gather` selects: one position for each value."""
    require(x.ndim == positions.ndim > 0)
    strides = list(x.strides)
    index, strides[dim] = _Index(positions, x.shape[dim], strides[dim]), 0
    return _Selection(x.restride(positions.shape, strides), [index])


def _indexed(x: Value, indices: Sequence[Value | None], *, from_end: bool) -> _Selection:
    """As `x[indices]` selects, with None for a whole axis."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    require(given and all(index.dtype in (torch.int64, torch.int32) for index in given.values()))
    joint = np.broadcast_shapes(*(index.shape for index in given.values()))
    whole = [axis for axis in range(x.ndim) if axis not in given]
    # The indices' axes take the place of those they index if these are adjacent, or else lead.
    at = min(given) if max(given) - min(given) < len(given) else 0

    def spliced(outer: Sequence[int], inner: Sequence[int]) -> list[int]:
        return [*outer[:at], *inner, *outer[at:]]

    rest = x.permute(*whole)
    shape = spliced(rest.shape, joint)
    found = []
    for axis, index in given.items():
        strides = spliced([0] * len(whole), index.expand(joint).strides)
        found.append(_Index(index.restride(shape, strides), x.shape[axis], x.strides[axis]))
    return _Selection(x.restride(shape, spliced(rest.strides, [0] * len(joint))), found, from_end)


def _slices(x: Value, dim: int, positions: Value) -> _Selection:
    """As `index_select` selects."""
    require(x.ndim and positions.ndim == 1)
    return _indexed(x, [*[None] * (dim % x.ndim), positions], from_end=False)


def _copy_of(x: Value) -> Value:
    return empty(x.shape, x.dtype).assign(x)


@rule("gather")
def _gather(x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    return _along(x, dim, index).read()


@rule("scatter.src", "scatter.value")
def _scatter(x: Value, dim: int, index: Value, source: Operand, accumulate: bool = False) -> Value:
    if isinstance(source, Value):
        source = source.restride(index.shape, source.strides)
    _along(out := _copy_of(x), dim, index).write(source, accumulate=accumulate)
    return out


@rule("scatter_add")
def _scatter_add(x: Value, dim: int, index: Value, source: Value) -> Value:
    return _scatter(x, dim, index, source, accumulate=True)


@rule("index.Tensor")
def _index(x: Value, indices: Sequence[Value | None]) -> Value:
    return _indexed(x.dense() if x.dtype == torch.bool else x, indices, from_end=True).read()


@rule("index_put", "_index_put_impl")
def _index_put(
    x: Value,
    indices: Sequence[Value | None],
    values: Value,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Value:
    selection = _indexed(out := _copy_of(x), indices, from_end=True)
    require(values.ndim <= selection.origin.ndim)
    selection.write(values, accumulate=accumulate)
    return out


@rule("index_select")
def _index_select(x: Value, dim: int, index: Value) -> Value:
    return _slices(x, dim, index).read()


@rule("index_add")
def _index_add(x: Value, dim: int, index: Value, source: Value, alpha: float = 1) -> Value:
    require(alpha == 1)
    _slices(out := _copy_of(x), dim, index).write(source, accumulate=True)
    return out


@rule("embedding")
def _embedding(table: Value, indices: Value, *options_of_the_gradient: int) -> Value:
    return _indexed(table, [indices], from_end=False).read()


@rule("embedding_dense_backward")
def _embedding_backward(
    gradient: Value, indices: Value, rows: int, padding: int, by_frequency: bool
) -> Value:
    require(not by_frequency)
    out = empty((rows, gradient.shape[-1])).assign(0)
    _indexed(out, [indices], from_end=False).write(gradient, accumulate=True)
    if padding >= 0:
        out.narrow(0, padding, 1).assign(0)
    return out
