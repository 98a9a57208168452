"""Products of float32 matrices, on one thread.

The left factor is taken a block at a time, and the right one is copied into panels that stay in the
nearest cache. Where most of a block is zero, as after a ReLU or in its gradient, only its other
entries are visited. A zero is skipped only beside finite numbers, since 0 times NaN is NaN.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from relive.base.compiled import inlined, subroutine, summing
from relive.kernels.instructions import DONE, executes
from relive.kernels.pointers import Floats, Integers, Pointer, advance, scratch
from relive.kernels.simd import (
    AVX512,
    REGISTER,
    WORD,
    count_bits,
    gated,
    lanes_of,
    load,
    lowest_bit,
    multiply_add,
    nonzero_bits,
    store,
    transpose,
    zeros,
)

TILE_LANES = 2 * REGISTER
"""The columns of a tile. With `_TILE_ROWS`, it fills twelve registers."""
ROW_LANES = 8 * REGISTER
"""The columns that are taken at a time where a block goes row by row, not tile by tile."""
PLAIN, RELU, GATE = range(3)
"""Nothing, or a zero wherever the result itself or `Factors.gate` is not positive."""
_THIN = 8
"""Up to this many rows or terms, it does so even if it has no zeros."""
_TILE_ROWS = 6
_BLOCK_ROWS = 264
_PANEL = 8192  # floats
_DEPTH = _PANEL // ROW_LANES
"""The terms of a block."""
_WORDS = _DEPTH // WORD
_BLOCK_WORDS = _BLOCK_ROWS * _WORDS
_EDGE = _TILE_ROWS * TILE_LANES
# For each plain integer among its arguments, numba would compile a subroutine once more.
_START, _UNKNOWN, _NARROW, _WIDE = (cast(int, np.int64(n)) for n in (0, -1, TILE_LANES, ROW_LANES))
_SPARSE_BELOW = 0.6 if AVX512 else 0.8
"""The share of entries that are not zero, below which it pays to skip the others."""


class Matrix(NamedTuple):
    """A batch of matrices, with its strides counted in values."""

    data: Floats
    batch_stride: int
    row_stride: int
    column_stride: int


class Factors(NamedTuple):
    """`out = addend + left @ right`. `addend` and `out` have dense rows, and may be the same."""

    left: Matrix
    right: Matrix
    addend: Matrix
    out: Matrix
    batch: int
    rows: int
    terms: int
    columns: int
    gate: Matrix
    finish: int = PLAIN
    """What else is done to `out`, which must then have whole tiles."""


class Product(NamedTuple):
    """The instruction to multiply, for factors with any strides."""

    factors: Factors


class Dots(NamedTuple):
    """The same for very few rows or columns. Both factors must be dense along their terms."""

    factors: Factors


class Repack(NamedTuple):
    """The instruction to copy matrices of any strides to dense ones."""

    source: Matrix
    out: Floats
    batch: int
    rows: int
    columns: int


@inlined
def _from(matrix: Matrix, batch: int, row: int, column: int) -> Matrix:
    data, batch_stride, row_stride, column_stride = matrix
    start = batch * batch_stride + row * row_stride + column * column_stride
    return Matrix(advance(data, start), batch_stride, row_stride, column_stride)


@executes(Repack)
def _repack(instruction: Pointer) -> int:
    source, out, batch, rows, columns = instruction[0]
    for item in range(batch):
        _pack(
            _from(source, item, 0, 0), rows, columns, advance(out, item * rows * columns), columns
        )
    return DONE


@executes(Dots)
def _dots(instruction: Pointer) -> int:
    _multiply_by_dots(instruction[0].factors)
    return DONE


@summing
def _multiply_by_dots(factors: Factors) -> None:
    left, right, addend, out, batch, rows, terms, columns = factors[:8]
    for item in range(batch):
        for row in range(rows):
            x = _from(left, item, row, 0).data
            for column in range(columns):
                y, total = _from(right, item, 0, column).data, np.float32(0)
                for term in range(terms):
                    total += x[term] * y[term]
                total += _from(addend, item, row, column).data[0]
                _from(out, item, row, column).data[0] = total


@executes(Product)
def _product(instruction: Pointer) -> int:
    left, right, addend, out, batch, rows, terms, columns, gate, finish = instruction[0].factors
    for item in range(batch):
        for row in range(0, rows, _BLOCK_ROWS):
            sums = _from(out, item, row, 0)
            for term in range(0, terms, _DEPTH):
                block = Factors(
                    _from(left, item, row, term),
                    _from(right, item, term, 0),
                    sums if term else _from(addend, item, row, 0),
                    sums,
                    1,
                    min(_BLOCK_ROWS, rows - row),
                    min(_DEPTH, terms - term),
                    columns,
                    _from(gate, item, row, 0),
                    finish if term + _DEPTH >= terms else PLAIN,
                )
                _multiply_block(block)
    return DONE


@inlined
def _multiply_block(block: Factors) -> None:
    panel, nonzero = scratch(_PANEL, np.float32), scratch(_BLOCK_WORDS, np.int64)
    column, wide = _START, block.columns - block.columns % ROW_LANES
    thin = wide > 0 and min(block.rows, block.terms) <= _THIN
    if thin or (wide > 0 and _is_sparse(block, nonzero)):
        while column < wide:
            right = _from(block.right, 0, 0, column)
            if block.rows > _THIN or right.column_stride != 1:
                _pack(right, block.terms, _WIDE, panel, _WIDE)
                right = Matrix(panel, 0, ROW_LANES, 1)
            if thin or not _is_finite(right, block.terms, _WIDE):
                _multiply_by_rows(block, right, column)
            else:
                _multiply_sparse(block, nonzero, panel, column)
            column += ROW_LANES
    may_skip = _UNKNOWN
    while column < block.columns:
        width = min(TILE_LANES, block.columns - column)
        if width < TILE_LANES:  # Whatever was there might be slow to multiply by.
            for term in range(block.terms):
                store(panel, term * TILE_LANES, zeros(TILE_LANES))
        _pack(_from(block.right, 0, 0, column), block.terms, width, panel, _NARROW)
        may_skip = _multiply_by_tiles(block, panel, column, width, may_skip)
        column += TILE_LANES


@inlined
def _is_sparse(block: Factors, nonzero: Integers) -> bool:
    """If it is, `nonzero` has `_WORDS` words for each row, with a bit for each entry."""
    if block.left.column_stride != 1:
        return False
    count = 0
    for row in range(block.rows):
        values = _from(block.left, 0, row, 0).data
        for start in range(0, block.terms, WORD):
            bits = _nonzero_among(advance(values, start), min(WORD, block.terms - start))
            nonzero[row * _WORDS + start // WORD] = bits
            count += count_bits(bits)
        if row == _TILE_ROWS and count == (row + 1) * block.terms:  # Not a single zero.
            return False
    return count < _SPARSE_BELOW * block.rows * block.terms


@summing
def _is_finite(matrix: Matrix, rows: int, columns: int) -> bool:
    data, _, row_stride, column_stride = matrix
    if row_stride == 1:
        rows, columns, row_stride, column_stride = columns, rows, column_stride, row_stride
    zero = zeros(TILE_LANES)
    done = columns - columns % TILE_LANES if column_stride == 1 else 0
    vectors, total = zero, np.float32(0)
    for row in range(rows):
        values = advance(data, row * row_stride)
        for column in range(0, done, TILE_LANES):
            vectors = multiply_add(np.float32(0), load(values, column, zero), vectors)
        for column in range(done, columns):
            total += values[column * column_stride] * np.float32(0)
    return bool(total == 0 and nonzero_bits(vectors) == 0)


@inlined
def _nonzero_among(values: Floats, count: int) -> int:
    """A bit for each value. Nothing after them is read, since the memory may end there."""
    bits, done = 0, count - count % REGISTER
    for start in range(0, done, REGISTER):
        bits |= nonzero_bits(load(values, start, zeros(REGISTER))) << start
    for place in range(done, count):
        bits |= int(values[place] != 0) << place
    return bits


@subroutine
def _pack(source: Matrix, rows: int, columns: int, out: Floats, out_stride: int) -> None:
    """Copy a matrix into rows that are dense."""
    data, _, row_stride, column_stride = source
    done_rows, done_columns = 0, columns - columns % REGISTER
    if column_stride == 1:
        done_rows = rows
        for row in range(rows):
            for column in range(0, done_columns, REGISTER):
                values = load(data, row * row_stride + column, zeros(REGISTER))
                store(out, row * out_stride + column, values)
    elif row_stride == 1:
        done_rows = rows - rows % REGISTER
        for column in range(0, done_columns, REGISTER):
            for row in range(0, done_rows, REGISTER):
                corner = advance(data, row + column * column_stride)
                transpose(
                    corner, column_stride, advance(out, row * out_stride + column), out_stride
                )
    # Whatever the vectors left: below them, and to their right.
    for row in range(0 if done_columns < columns else done_rows, rows):
        for column in range(done_columns if row < done_rows else 0, columns):
            out[row * out_stride + column] = data[row * row_stride + column * column_stride]


@inlined
def _finished(block: Factors, row: int, column: int, total: Any) -> Any:
    if block.finish == PLAIN:
        return total
    gate = _from(block.gate, 0, row, column).data
    return gated(total, total if block.finish == RELU else load(gate, 0, total))


@subroutine
def _multiply_by_rows(block: Factors, right: Matrix, column: int) -> None:
    zero = zeros(ROW_LANES)
    for row in range(block.rows):
        total = load(_from(block.addend, 0, row, 0).data, column, zero)
        for term in range(block.terms):
            factor = _from(block.left, 0, row, term).data[0]
            total = multiply_add(factor, load(right.data, term * right.row_stride, zero), total)
        store(_from(block.out, 0, row, 0).data, column, _finished(block, row, column, total))


@subroutine
def _multiply_sparse(block: Factors, nonzero: Integers, panel: Floats, column: int) -> None:
    zero = zeros(ROW_LANES)
    for row in range(block.rows):
        total = load(_from(block.addend, 0, row, 0).data, column, zero)
        for word in range(-(-block.terms // WORD)):
            left = advance(block.left.data, row * block.left.row_stride + word * WORD)
            right, bits = advance(panel, word * WORD * ROW_LANES), nonzero[row * _WORDS + word]
            while bits:
                term = lowest_bit(bits)
                total = multiply_add(left[term], load(right, term * ROW_LANES, zero), total)
                bits &= bits - 1
        store(_from(block.out, 0, row, 0).data, column, _finished(block, row, column, total))


@subroutine
def _multiply_by_tiles(
    block: Factors, panel: Floats, column: int, width: int, may_skip: int
) -> int:
    """The panel's rows of zeros are dropped. A narrow tile goes through a copy.

    `may_skip` is whether the left factor is finite: found out when first needed, and returned.
    """
    places, terms = scratch(_DEPTH, np.int64), 0
    for term in range(block.terms):
        vector = load(panel, term * TILE_LANES, zeros(TILE_LANES))
        store(panel, terms * TILE_LANES, vector)
        places[terms] = term * block.left.column_stride
        if nonzero_bits(vector) == 0 and may_skip == _UNKNOWN:
            may_skip = int(_is_finite(block.left, block.rows, block.terms))
        terms += (nonzero_bits(vector) != 0) | (may_skip == 0)
    edge = Matrix(scratch(_EDGE, np.float32), 0, TILE_LANES, 1)
    whole = width == TILE_LANES
    for row in range(0 if whole else _TILE_ROWS):
        store(edge.data, row * TILE_LANES, zeros(TILE_LANES))
    for row in range(0, block.rows, _TILE_ROWS):
        rows, left = min(_TILE_ROWS, block.rows - row), _from(block.left, 0, row, 0)
        addend, out = _from(block.addend, 0, row, column), _from(block.out, 0, row, column)
        if not whole:
            _pack(addend, rows, width, edge.data, _NARROW)
        sums = _tile(left, rows, (places, terms), panel, addend if whole else edge)
        data, _, stride, _ = out if whole else edge
        for place, total in enumerate(sums):
            if place < rows:
                store(data, place * stride, _finished(block, row + place, column, total))
        if not whole:
            _pack(edge, rows, width, out.data, out.row_stride)
    return may_skip


@inlined
def _tile(
    left: Matrix, rows: int, live: tuple[Integers, int], panel: Floats, addend: Matrix
) -> Any:
    """Six rows times a panel, in registers. Where there are fewer, the last one is repeated.

    `live` has the place in a row of each of the panel's terms, and their number.
    """
    zero, (places, terms) = zeros(TILE_LANES), live

    def row_of(matrix: Matrix, row: int) -> Any:
        return advance(matrix.data, min(row, rows - 1) * matrix.row_stride)

    a, b, c = row_of(left, 0), row_of(left, 1), row_of(left, 2)
    d, e, f = row_of(left, 3), row_of(left, 4), row_of(left, 5)
    sum_a, sum_b = load(row_of(addend, 0), 0, zero), load(row_of(addend, 1), 0, zero)
    sum_c, sum_d = load(row_of(addend, 2), 0, zero), load(row_of(addend, 3), 0, zero)
    sum_e, sum_f = load(row_of(addend, 4), 0, zero), load(row_of(addend, 5), 0, zero)
    for term in range(terms):
        at, vector = places[term], load(panel, term * lanes_of(zero), zero)
        sum_a, sum_b = multiply_add(a[at], vector, sum_a), multiply_add(b[at], vector, sum_b)
        sum_c, sum_d = multiply_add(c[at], vector, sum_c), multiply_add(d[at], vector, sum_d)
        sum_e, sum_f = multiply_add(e[at], vector, sum_e), multiply_add(f[at], vector, sum_f)
    return sum_a, sum_b, sum_c, sum_d, sum_e, sum_f
