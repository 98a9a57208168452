"""Reductions of the middle axis of dense floats, from `[outer, length, inner]`."""

from typing import NamedTuple

import numpy as np

from relive.base.compiled import summing
from relive.kernels.instructions import DONE, FAILED, executes
from relive.kernels.pointers import Bytes, Floats, Integers, Pointer, advance
from relive.kernels.simd import REGISTER, largest_lane, load, maximum, zeros

_RUN = 4096
"""Values that are summed in float32, before their sum joins the others in float64."""


class Sum(NamedTuple):
    """The instruction to add up."""

    source: Floats
    out: Floats
    outer: int
    length: int
    inner: int


class Extreme(NamedTuple):
    """The instruction to find the first largest value, or with a `sign` of -1 the smallest.

    A NaN beats every number.
    """

    source: Floats
    out_values: Floats
    out_indices: Integers
    outer: int
    length: int
    inner: int
    sign: int


class Largest(NamedTuple):
    """The same for rows, where the place is not wanted. That can be vectorised."""

    source: Floats
    out: Floats
    outer: int
    length: int


class Require(NamedTuple):
    """The instruction to fail unless a flag is set."""

    flag: Bytes


@executes(Sum)
def _sum(instruction: Pointer) -> int:
    source, out, outer, length, inner = instruction[0]
    if inner == 1:
        _sum_rows(source, out, outer, length)
        return DONE
    for matrix in range(outer):
        totals = advance(out, matrix * inner)
        for column in range(inner):
            totals[column] = 0
        for row in range(length):
            values = advance(source, (matrix * length + row) * inner)
            for column in range(inner):
                totals[column] += values[column]
    return DONE


@summing
def _sum_rows(source: Floats, out: Floats, rows: int, length: int) -> None:
    for row in range(rows):
        total = 0.0
        for start in range(0, length, _RUN):
            values, part = advance(source, row * length + start), np.float32(0)
            for column in range(min(_RUN, length - start)):
                part += values[column]
            total += np.float64(part)
        out[row] = total


@executes(Extreme)
def _extreme(instruction: Pointer) -> int:
    source, values, indices, outer, length, inner, sign = instruction[0]
    factor = np.float32(sign)
    for matrix in range(outer):
        for column in range(inner):
            first = advance(source, matrix * length * inner + column)
            best, place = first[0] * factor, 0
            for row in range(1, length):
                value = first[row * inner] * factor
                beats = (best == best) & (not value <= best)  # Without a branch to mispredict.
                best, place = value if beats else best, row if beats else place
            values[matrix * inner + column], indices[matrix * inner + column] = best * factor, place
    return DONE


@executes(Largest)
def _largest(instruction: Pointer) -> int:
    """A row must fill a register. Its last vector may overlap the one before."""
    source, out, rows, length = instruction[0]
    for row in range(rows):
        values = advance(source, row * length)
        best = load(values, length - REGISTER, zeros(REGISTER))
        for start in range(0, length - REGISTER, REGISTER):
            best = maximum(best, load(values, start, best))
        out[row] = largest_lane(best)
    return DONE


@executes(Require)
def _require(instruction: Pointer) -> int:
    return DONE if instruction[0].flag[0] else FAILED
