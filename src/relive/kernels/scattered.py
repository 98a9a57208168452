"""A matrix product whose operands are scattered over memory, as an image's patches are.

Read as a matrix with one patch in each row, images make a convolution, its weights' gradient and
their own gradient one product each, with no copy.
"""

from typing import Any, NamedTuple

from relive.base.compiled import inlined
from relive.kernels.instructions import DONE, executes
from relive.kernels.pointers import Floats, Integers, Pointer, advance
from relive.kernels.simd import AVX512, REGISTER, lanes_of, load, multiply_add, store, zeros

_WIDE = 2 * REGISTER
"""With two registers a row, a tile waits for its multiplications, not for its loads."""
_ROWS = 8 if AVX512 else 6
"""The rows of a tile. AVX2's sixteen registers have no room for eight wide ones."""
_DEPTH = 192
"""Terms summed at a time, so that their share of both operands stays in the nearest cache."""


class Scattered(NamedTuple):
    """A matrix whose entry `[i, j]` is `data[rows[i] + columns[j]]`. Entries may coincide."""

    data: Floats
    rows: Integers
    columns: Integers


class ScatteredProduct(NamedTuple):
    """The instruction `out += left @ right`, for a dense `right`."""

    left: Scattered
    right: Floats
    out: Scattered
    rows: int
    terms: int
    columns: int
    run: int
    """The columns of `out` come in dense runs of this many: a multiple of `REGISTER`."""


@executes(ScatteredProduct)
def _add_product(instruction: Pointer) -> int:
    product = instruction[0]
    for term in range(0, product.terms, _DEPTH):
        if product.run % _WIDE:
            _add_tiles(product, term, zeros(REGISTER))
        else:
            _add_tiles(product, term, zeros(_WIDE))
    return DONE


@inlined
def _add_tiles(product: ScatteredProduct, term: int, zero: Any) -> None:
    out = product.out
    for first in range(0, product.rows, _ROWS):
        for column in range(0, product.columns, lanes_of(zero)):
            sums = _tile(product, first, term, column, zero)
            for row in range(_ROWS):
                if first + row < product.rows:
                    place = out.rows[first + row] + out.columns[column]
                    store(out.data, place, multiply_add(1, sums[row], load(out.data, place, zero)))


@inlined
def _tile(product: ScatteredProduct, first: int, start: int, column: int, zero: Any) -> Any:
    """The sums of eight rows, in registers. Where there are fewer, the last one is repeated.

    The compiler drops the sums that the caller does not read.
    """
    left = product.left

    def row(index: int) -> Any:
        return advance(left.data, left.rows[min(first + index, product.rows - 1)])

    a, b, c, d, e, f, g, h = row(0), row(1), row(2), row(3), row(4), row(5), row(6), row(7)
    sums = zero, zero, zero, zero, zero, zero, zero, zero
    for term in range(start, min(start + _DEPTH, product.terms)):
        at, vector = left.columns[term], load(product.right, term * product.columns + column, zero)
        sums = (
            multiply_add(a[at], vector, sums[0]),
            multiply_add(b[at], vector, sums[1]),
            multiply_add(c[at], vector, sums[2]),
            multiply_add(d[at], vector, sums[3]),
            multiply_add(e[at], vector, sums[4]),
            multiply_add(f[at], vector, sums[5]),
            multiply_add(g[at], vector, sums[6]),
            multiply_add(h[at], vector, sums[7]),
        )
    return sums
