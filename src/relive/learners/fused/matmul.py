"""Products of small float32 matrices, on one thread."""

from typing import Any

import numpy as np

from relive.base.compiled import inlined, kernel
from relive.base.nested import Array
from relive.learners.fused.simd import (
    AVX512,
    REGISTER,
    lanes_of,
    load,
    multiply_add,
    splat,
    store,
    transpose,
    zeros,
)

_WIDE = REGISTER * (4 if AVX512 else 2)
"""Four rows of this many lanes fill half the registers."""
_FEW = REGISTER // 4
"""Up to this many columns, most lanes of even one register would be wasted."""
_step = kernel(cache=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""For kernels that take a vector, which Python cannot pass."""


@kernel
def affine(left: Array, right: Array, offset: Array, out: Array) -> None:
    """`out = left @ right + offset[:, None]`. `out` is C-ordered; `left` or `right` may be F.

    Rows of zeros in either factor cost nothing. Dead ReLUs leave many, in outputs and gradients.
    """
    rows, columns = out.shape
    if columns <= _FEW or (min(rows, columns) <= 2 * _FEW and right.flags.f_contiguous):
        _dots(np.ascontiguousarray(left), np.ascontiguousarray(right.T), offset, out)
    elif columns <= REGISTER:
        _panels(left, right, offset, out, zeros(REGISTER))
    else:
        _panels(left, right, offset, out, zeros(_WIDE))


@kernel
def aligned(size: int) -> Array:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    spare = np.empty(size + 16, np.float32)
    skip = np.intp((64 - spare.ctypes.data % 64) // 4)
    return spare[skip : skip + size]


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
def _panels(left: Array, right: Array, offset: Array, out: Array, zero: Any) -> None:
    """Take a vector's worth of columns at a time. A narrower last panel goes through a copy."""
    lanes = lanes_of(zero)
    rows = _live_rows(left)
    terms = _live_rows(right) if right.flags.c_contiguous else np.arange(len(right)).view(np.uintp)
    if len(rows) < len(out):
        for row in range(len(out)):
            out[row].fill(offset[row])
    panel = aligned(len(terms) * lanes).reshape(len(terms), lanes)
    edge = aligned(len(out) * lanes).reshape(len(out), lanes)
    for start in range(0, out.shape[1], lanes):
        width = min(lanes, out.shape[1] - start)
        whole = width == lanes
        _pack(right, terms, start, width, panel, zero)
        _tiles(left, rows, terms, panel, offset, out if whole else edge, start * whole, zero)
        if not whole:
            for row in rows:
                for lane in range(width):
                    out[row, np.uintp(start + lane)] = edge[row, lane]


@_step
def _live_rows(matrix: Array) -> Array:
    """The indices of the rows that are not all zeros."""
    live, count = np.empty(len(matrix), np.uintp), 0
    for row in range(len(matrix)):
        found = matrix[row, 0] != 0
        if not found:
            for column in range(matrix.shape[1]):
                found |= matrix[row, column] != 0
        live[count] = row
        count += found
    return live[:count]


@_step
def _pack(source: Array, terms: Array, start: int, width: int, panel: Array, zero: Any) -> None:
    """Copy `width` columns of the rows `terms` into the panel, and zero its other lanes."""
    by_rows, whole = source.flags.c_contiguous, width == lanes_of(zero)
    by_columns = source.flags.f_contiguous and not by_rows
    if by_rows and whole:
        for k, term in enumerate(terms):
            store(panel, (k, 0), load(source, (np.intp(term), start), zero))
        return
    if not whole:
        panel.fill(0)
    squared_rows = len(terms) - len(terms) % REGISTER if by_columns else 0
    squared_lanes = width - width % REGISTER
    for lane in range(0, squared_lanes, REGISTER):
        for k in range(0, squared_rows, REGISTER):
            transpose(source.T, (start + lane, k), panel, (k, lane))
    # Whatever the squares left: below them, and to their right.
    for k in range(0 if squared_lanes < width else squared_rows, len(terms)):
        for lane in range(squared_lanes if k < squared_rows else 0, width):
            panel[k, np.uintp(lane)] = source[terms[k], np.uintp(start + lane)]


@inlined
def _tiles(
    left: Array,
    rows: Array,
    terms: Array,
    panel: Array,
    offset: Array,
    out: Array,
    start: int,
    zero: Any,
) -> None:
    """Multiply by one panel, four rows at a time. The last tile may repeat the last row."""
    last, column = len(rows) - 1, np.uintp(start)
    for first in range(0, len(rows), 4):
        a, b = rows[first], rows[min(first + 1, last)]
        c, d = rows[min(first + 2, last)], rows[min(first + 3, last)]
        sum_a, sum_b = splat(offset[a], zero), splat(offset[b], zero)
        sum_c, sum_d = splat(offset[c], zero), splat(offset[d], zero)
        for k in range(len(terms)):
            term, vector = terms[k], load(panel, (k, 0), zero)
            sum_a = multiply_add(left[a, term], vector, sum_a)
            sum_b = multiply_add(left[b, term], vector, sum_b)
            sum_c = multiply_add(left[c, term], vector, sum_c)
            sum_d = multiply_add(left[d, term], vector, sum_d)
        store(out, (a, column), sum_a)
        store(out, (b, column), sum_b)
        store(out, (c, column), sum_c)
        store(out, (d, column), sum_d)
