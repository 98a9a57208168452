"""A matrix product whose operands are scattered over flat arrays, as an image's patches are."""

from typing import Any, NamedTuple

import numpy as np

from relive.base.compiled import hot, inlined
from relive.base.nested import Array
from relive.learners.fused.simd import AVX512, REGISTER, lanes_of, load, multiply_add, store, zeros

_WIDE = 2 * REGISTER
"""With two registers a row, a tile waits for its multiplications, not for its loads."""
_ROWS = 8 if AVX512 else 6
"""The rows of a tile. AVX2's sixteen registers have no room for eight wide ones."""
_DEPTH = 192
"""Terms summed at a time, so that their share of both operands stays in the nearest cache."""
_ONE = np.float32(1)


class Layout(NamedTuple):
    """Entry `[i, j]` of a matrix is `flat[rows[i] + columns[j]]`. Entries may coincide."""

    rows: Array
    columns: Array

    @staticmethod
    def dense(rows: int, columns: int) -> "Layout":
        return Layout(np.arange(rows) * columns, np.arange(columns))

    def head(self, rows: int) -> "Layout":
        return Layout(self.rows[:rows], self.columns)

    @property
    def transposed(self) -> "Layout":
        return Layout(self.columns, self.rows)


def add_product(left: Array, read: Layout, right: Array, out: Array, write: Layout) -> None:
    """`out += left @ right`, for flat `left` and `out` and a C-ordered `right`.

    The columns of `out` must come in runs of a multiple of `REGISTER`.
    """
    _add_product(left, *read, right, out, *write)


@hot
def _add_product(
    left: Array, rows: Array, terms: Array, right: Array, out: Array, places: Array, columns: Array
) -> None:
    wide = len(columns) % _WIDE == 0
    for column in range(0, len(columns) - _WIDE + 1, _WIDE):
        wide &= columns[column + _WIDE - 1] - columns[column] == _WIDE - 1
    for start in range(0, len(terms), _DEPTH):
        some = slice(start, start + _DEPTH)
        if wide:
            _tiles(left, rows, terms[some], right[some], out, places, columns, zeros(_WIDE))
        else:
            _tiles(left, rows, terms[some], right[some], out, places, columns, zeros(REGISTER))


@inlined
def _tiles(
    left: Array,
    rows: Array,
    terms: Array,
    right: Array,
    out: Array,
    places: Array,
    columns: Array,
    zero: Any,
) -> None:
    for first in range(0, len(rows), _ROWS):
        for column in range(0, len(columns), lanes_of(zero)):
            sums = _tile(left, rows[first:], terms, right, column, zero)
            for row in range(_ROWS):
                if first + row < len(rows):
                    place = places[first + row] + columns[column]
                    store(out, place, multiply_add(_ONE, sums[row], load(out, place, zero)))


@inlined
def _tile(left: Array, rows: Array, terms: Array, right: Array, column: int, zero: Any) -> Any:
    """The sums of eight rows, in registers. Where there are fewer, the last one is repeated.

    The compiler drops the sums that the caller does not read.
    """

    def row(index: int) -> Array:
        return left[rows[min(index, len(rows) - 1)] :]

    a, b, c, d, e, f, g, h = row(0), row(1), row(2), row(3), row(4), row(5), row(6), row(7)
    sums = zero, zero, zero, zero, zero, zero, zero, zero
    for k in range(len(terms)):
        term, vector = np.uintp(terms[k]), load(right, (k, column), zero)
        sums = (
            multiply_add(a[term], vector, sums[0]),
            multiply_add(b[term], vector, sums[1]),
            multiply_add(c[term], vector, sums[2]),
            multiply_add(d[term], vector, sums[3]),
            multiply_add(e[term], vector, sums[4]),
            multiply_add(f[term], vector, sums[5]),
            multiply_add(g[term], vector, sums[6]),
            multiply_add(h[term], vector, sums[7]),
        )
    return sums
