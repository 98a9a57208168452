"""Layer norm without its weights, and its gradient, in one pass over dense rows.

Built from sums and elementwise steps, it takes four passes. On rows as short as a pixel's channels,
those cost as much as the convolution before them.
"""

from typing import NamedTuple

import numpy as np

from relive.base.compiled import inlined
from relive.kernels.instructions import DONE, executes
from relive.kernels.pointers import Floats, Pointer, advance
from relive.kernels.simd import REGISTER, filled, load, multiply_add, store, sum_lanes, zeros


class Standardize(NamedTuple):
    """The instruction `out = (source - center) * scale`, with each row's mean and 1 / deviation."""

    source: Floats
    epsilon: Floats
    """One number, which is added to the variance."""
    out: Floats
    out_centers: Floats
    out_scales: Floats
    rows: int
    length: int


class StandardizeBackward(NamedTuple):
    """The instruction to turn the gradient of `Standardize`'s result into that of its source."""

    gradient: Floats
    source: Floats
    centers: Floats
    scales: Floats
    out: Floats
    rows: int
    length: int


@executes(Standardize)
def _standardize(instruction: Pointer) -> int:
    source, epsilon, out, centers, scales, rows, length = instruction[0]
    share = np.float32(1 / length)
    for row in range(rows):
        x = advance(source, row * length)
        center = _sum(x, length) * share
        variance = _sum_of_squares(x, center, length) * share
        scale = np.float32(1) / np.sqrt(variance + epsilon[0])
        centers[row], scales[row] = center, scale
        _write_standard(x, center, scale, advance(out, row * length), length)
    return DONE


@executes(StandardizeBackward)
def _standardize_backward(instruction: Pointer) -> int:
    gradient, source, centers, scales, out, rows, length = instruction[0]
    share, whole, zero = np.float32(1 / length), _in_vectors(length), zeros(REGISTER)
    for row in range(rows):
        given, y, scale = advance(gradient, row * length), advance(out, row * length), scales[row]
        _write_standard(advance(source, row * length), centers[row], scale, y, length)
        offset = -_sum(given, length) * share * scale
        slope = -_dot(given, y, length) * share * scale
        for at in range(0, whole, REGISTER):
            along = multiply_add(slope, load(y, at, zero), filled(offset, zero))
            store(y, at, multiply_add(scale, load(given, at, zero), along))
        for at in range(whole, length):
            y[at] = scale * given[at] + slope * y[at] + offset
    return DONE


@inlined
def _in_vectors(length: int) -> int:
    """How many of a row's values fill whole registers. The rest go one by one."""
    return length & -REGISTER


@inlined
def _sum(x: Floats, length: int) -> np.float32:
    sums = zeros(REGISTER)
    for at in range(0, _in_vectors(length), REGISTER):
        sums = multiply_add(1, load(x, at, sums), sums)
    total: np.float32 = sum_lanes(sums)
    for at in range(_in_vectors(length), length):
        total += x[at]
    return total


@inlined
def _dot(x: Floats, y: Floats, length: int) -> np.float32:
    sums = zeros(REGISTER)
    for at in range(0, _in_vectors(length), REGISTER):
        sums = multiply_add(load(x, at, sums), load(y, at, sums), sums)
    total: np.float32 = sum_lanes(sums)
    for at in range(_in_vectors(length), length):
        total += x[at] * y[at]
    return total


@inlined
def _sum_of_squares(x: Floats, center: np.float32, length: int) -> np.float32:
    sums = zeros(REGISTER)
    for at in range(0, _in_vectors(length), REGISTER):
        centered = multiply_add(1, load(x, at, sums), filled(-center, sums))
        sums = multiply_add(centered, centered, sums)
    total: np.float32 = sum_lanes(sums)
    for at in range(_in_vectors(length), length):
        total += (x[at] - center) * (x[at] - center)
    return total


@inlined
def _write_standard(
    x: Floats, center: np.float32, scale: np.float32, out: Floats, length: int
) -> None:
    zero = zeros(REGISTER)
    for at in range(0, _in_vectors(length), REGISTER):
        centered = multiply_add(1, load(x, at, zero), filled(-center, zero))
        store(out, at, multiply_add(scale, centered, zero))
    for at in range(_in_vectors(length), length):
        out[at] = (x[at] - center) * scale
