"""Products of small float32 matrices, on one thread."""

from typing import Any

import numpy as np

from relive.base.compiled import inlined, kernel
from relive.base.nested import Array
from relive.learners.fused.simd import (
    REGISTER,
    TILE,
    lanes_of,
    load,
    multiply_add,
    splat,
    store,
    zeros,
)

_WIDE = TILE // 4
_FEW = REGISTER // 4
"""Up to this many columns, most lanes of even one register would be wasted."""
_step = kernel(cache=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""For kernels that take a vector, which Python cannot pass."""


def affine(left: Array, right: Array, offset: Array, out: Array) -> None:
    """`out = left @ right + offset[:, None]`. `out` is C-ordered; `left` and `right` may be F."""
    rows, columns = out.shape
    if columns <= _FEW or (min(rows, columns) <= 2 * _FEW and right.flags.f_contiguous):
        _dots(np.ascontiguousarray(left), np.ascontiguousarray(right.T), offset, out)
    else:
        _by_panels(left, right, offset, out)


@kernel
def aligned(size: int) -> Array:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    spare = np.empty(size + 16, np.float32)
    skip = np.intp((64 - spare.ctypes.data % 64) // 4)
    return spare[skip : skip + size]


@kernel
def _by_panels(left: Array, right: Array, offset: Array, out: Array) -> None:
    if out.shape[1] <= REGISTER:
        _panels(left, right, offset, out, zeros(REGISTER))
    else:
        _panels(left, right, offset, out, zeros(_WIDE))


@_step
def _panels(left: Array, right: Array, offset: Array, out: Array, zero: Any) -> None:
    """Take a vector's worth of columns at a time. A narrower last panel goes through a copy."""
    lanes = lanes_of(zero)
    panel = aligned(len(right) * lanes).reshape(-1, lanes)
    edge = aligned(len(out) * lanes).reshape(-1, lanes)
    for start in range(0, out.shape[1], lanes):
        width = min(lanes, out.shape[1] - start)
        _pack(right, start, width, panel, zero)
        whole = width == lanes
        _tiles(left, panel, offset, out if whole else edge, start if whole else 0, zero)
        if not whole:
            for row in range(len(out)):
                for lane in range(width):
                    out[row, np.uintp(start + lane)] = edge[row, lane]


@kernel(fastmath={"reassoc", "contract"})
def _dots(left: Array, right: Array, offset: Array, out: Array) -> None:
    """`out = left @ right.T + offset[:, None]`, one dot product at a time."""
    for row in range(len(left)):
        for column in range(len(right)):
            total = offset[row]
            for k in range(left.shape[1]):
                total += left[row, k] * right[column, k]
            out[row, column] = total


@_step
def _pack(source: Array, start: int, width: int, panel: Array, zero: Any) -> None:
    """Copy `width` columns into the panel, and zero its other lanes."""
    whole_rows = width == lanes_of(zero) and source.flags.c_contiguous
    for k in range(len(panel)):
        store(panel, (k, 0), load(source, (k, start), zero) if whole_rows else zero)
    if whole_rows:
        return
    # Eight lanes at a time: all of them at once, a power of two apart, would evict one another.
    grouped = width - width % 8
    for group in range(0, grouped, 8):
        for k in range(len(panel)):
            for lane in range(8):
                panel[k, np.uintp(group + lane)] = source[k, np.uintp(start + group + lane)]
    for lane in range(grouped, width):
        for k in range(len(panel)):
            panel[k, np.uintp(lane)] = source[k, np.uintp(start + lane)]


@inlined
def _tiles(left: Array, panel: Array, offset: Array, out: Array, start: int, zero: Any) -> None:
    """Multiply by one panel, four rows at a time. The last tile may repeat the last row."""
    last = len(left) - 1
    for a in range(0, len(left), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        sum_a, sum_b = splat(offset[a], zero), splat(offset[b], zero)
        sum_c, sum_d = splat(offset[c], zero), splat(offset[d], zero)
        for k in range(len(panel)):
            vector = load(panel, (k, 0), zero)
            sum_a = multiply_add(left[a, k], vector, sum_a)
            sum_b = multiply_add(left[b, k], vector, sum_b)
            sum_c = multiply_add(left[c, k], vector, sum_c)
            sum_d = multiply_add(left[d, k], vector, sum_d)
        store(out, (a, start), sum_a)
        store(out, (b, start), sum_b)
        store(out, (c, start), sum_c)
        store(out, (d, start), sum_d)
