"""Layer norm without its weights, and its gradient, in one pass over dense rows.

Built from sums and elementwise steps, it takes four passes. On rows as short as a pixel's channels,
those cost as much as the convolution before them.
"""

from typing import Any, NamedTuple

import numpy as np

from relive.base.compiled import inlined
from relive.kernels.instructions import DONE, executes
from relive.kernels.pointers import Floats, Pointer, advance
from relive.kernels.simd import REGISTER, filled, gated, load, multiply_add, store, sum_lanes, zeros

_BLOCK = 2048
"""Floats that stay in the nearest cache from one pass to the next."""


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
    rectifies: int = 0
    """Whether a ReLU follows."""


class StandardizeBackward(NamedTuple):
    """The instruction to turn the gradient of `Standardize`'s result into that of its source."""

    gradient: Floats
    source: Floats
    centers: Floats
    scales: Floats
    out: Floats
    rows: int
    length: int
    gate: Floats
    is_gated: int = 0
    """Whether the gradient counts only where `gate` is positive, as behind a ReLU."""


@executes(Standardize)
def _standardize(instruction: Pointer) -> int:
    """A pixel has so few channels that the loops over them cost most, unless they are unrolled."""
    if instruction[0].length == 16:
        _standardize_rows(instruction[0], 16)
    elif instruction[0].length == 32:
        _standardize_rows(instruction[0], 32)
    else:
        _standardize_rows(instruction[0], instruction[0].length)
    return DONE


@inlined
def _standardize_rows(instruction: Standardize, length: int) -> None:
    """Each pass takes a block of rows, whose sums and roots then need not wait for each other."""
    source, epsilon, out, centers, scales, rows, _, rectifies = instruction
    share, zero = np.float32(1 / length), zeros(REGISTER)
    height = max(1, _BLOCK // length)
    for first in range(0, rows, height):
        block = range(first, min(first + height, rows))
        for row in block:
            centers[row] = _sum(advance(source, row * length), length) * share
        for row in block:
            scales[row] = _sum_of_squares(advance(source, row * length), centers[row], length)
        for row in block:
            scales[row] = np.float32(1) / np.sqrt(scales[row] * share + epsilon[0])
        for row in block:
            x, y = advance(source, row * length), advance(out, row * length)
            center, scale = centers[row], scales[row]
            for at in range(0, _in_vectors(length), REGISTER):
                vector = _standard(load(x, at, zero), center, scale)
                store(y, at, gated(vector, vector) if rectifies else vector)
            for at in range(_in_vectors(length), length):
                value = (x[at] - center) * scale
                y[at] = 0 if rectifies and value <= 0 else value


@executes(StandardizeBackward)
def _standardize_backward(instruction: Pointer) -> int:
    if instruction[0].length == 16:
        _backward_rows(instruction[0], 16)
    elif instruction[0].length == 32:
        _backward_rows(instruction[0], 32)
    else:
        _backward_rows(instruction[0], instruction[0].length)
    return DONE


@inlined
def _backward_rows(instruction: StandardizeBackward, length: int) -> None:
    gradient, source, centers, scales, out, rows, _, gate, is_gated = instruction
    share, whole, zero = np.float32(1 / length), _in_vectors(length), zeros(REGISTER)
    for row in range(rows):
        start, center, scale = row * length, centers[row], scales[row]
        x, y = advance(source, start), advance(out, start)
        sums = products = zero
        for at in range(0, whole, REGISTER):
            given = load(gradient, start + at, zero)
            given = gated(given, load(gate, start + at, zero)) if is_gated else given
            store(y, at, given)
            sums = multiply_add(1, given, sums)
            products = multiply_add(given, _standard(load(x, at, zero), center, scale), products)
        total, product = sum_lanes(sums), sum_lanes(products)
        for at in range(whole, length):
            y[at] = 0 if is_gated and gate[start + at] <= 0 else gradient[start + at]
            total, product = total + y[at], product + y[at] * (x[at] - center) * scale
        offset, slope = -total * share * scale, -product * share * scale
        for at in range(0, whole, REGISTER):
            standard = _standard(load(x, at, zero), center, scale)
            along = multiply_add(slope, standard, filled(offset, zero))
            store(y, at, multiply_add(scale, load(y, at, zero), along))
        for at in range(whole, length):
            y[at] = scale * y[at] + slope * (x[at] - center) * scale + offset


@inlined
def _standard(vector: Any, center: np.float32, scale: np.float32) -> Any:
    centered = multiply_add(1, vector, filled(-center, vector))
    return multiply_add(scale, centered, zeros(REGISTER))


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
def _sum_of_squares(x: Floats, center: np.float32, length: int) -> np.float32:
    sums = zeros(REGISTER)
    for at in range(0, _in_vectors(length), REGISTER):
        centered = multiply_add(1, load(x, at, sums), filled(-center, sums))
        sums = multiply_add(centered, centered, sums)
    total: np.float32 = sum_lanes(sums)
    for at in range(_in_vectors(length), length):
        total += (x[at] - center) * (x[at] - center)
    return total
