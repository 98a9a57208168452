"""Adam's step and Polyak averaging, on pieces of flat arrays."""

import math
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from numba import types

from relive.base.compiled import subroutine, summing
from relive.base.native import copy
from relive.kernels.instructions import DONE, FAILED, executes
from relive.kernels.pointers import Floats, Pointer

Doubles: TypeAlias = Annotated[Any, types.CPointer(types.float64)]
BETA2 = 0.999


class SumOfSquares(NamedTuple):
    """The instruction to put that into `out[0]`."""

    values: Floats
    out: Doubles
    length: int


class AdamStep(NamedTuple):
    """The instruction to clip the gradient, use it and zero it.

    It fails, and changes nothing, if the gradient's norm is not finite.
    """

    weights: Floats
    gradient: Floats
    mean: Floats
    square: Floats
    length: int
    sums_of_squares: Doubles
    """Of each piece of the whole gradient."""
    pieces: int
    settings: Doubles
    """The step size, epsilon, the largest norm, beta 1, and the factor of the weight decay."""


class Lerp(NamedTuple):
    """The instruction to move `out` the share `rate[0]` of the way to `goal`."""

    out: Floats
    goal: Floats
    length: int
    rate: Doubles


class CopyBytes(NamedTuple):
    """The instruction to copy from one address to another."""

    out: int
    source: int
    length: int


@executes(SumOfSquares)
def _sum_of_squares(instruction: Pointer) -> int:
    values, out, length = instruction[0]
    out[0] = _squared_norm(values, length)
    return DONE


@summing
def _squared_norm(values: Floats, length: int) -> float:
    total = 0.0
    for i in range(length):
        total += np.float64(values[i]) ** 2
    return total


@executes(AdamStep)
def _adam_step(instruction: Pointer) -> int:
    step, total = instruction[0], 0.0
    for piece in range(step.pieces):
        total += step.sums_of_squares[piece]
    if not math.isfinite(total):
        return FAILED
    _update(step, np.float32(min(1.0, step.settings[2] / (math.sqrt(total) + 1e-6))))
    return DONE


@subroutine
def _update(step: AdamStep, scale: np.float32) -> None:
    single, (weights, gradient, mean, square, length) = np.float32, step[:5]
    size, epsilon, kept = (
        single(step.settings[0]),
        single(step.settings[1]),
        single(step.settings[4]),
    )
    old, new = single(step.settings[3]), single(1 - step.settings[3])
    for i in range(length):
        clipped = gradient[i] * scale
        first = old * mean[i] + new * clipped
        second = single(BETA2) * square[i] + single(1 - BETA2) * clipped * clipped
        # The moments of a dead unit would decay into denormals, which are very slow.
        mean[i] = first if abs(first) > single(1e-25) else single(0)
        square[i] = second if second > single(1e-35) else single(0)
        decayed = kept * weights[i] if mean[i] else weights[i]
        weights[i] = decayed - size * first / (np.sqrt(second) + epsilon)
        gradient[i] = 0


@executes(Lerp)
def _lerp(instruction: Pointer) -> int:
    out, goal, length, rate = instruction[0]
    share = np.float32(rate[0])
    for i in range(length):
        out[i] = goal[i] if share == 1 else out[i] + share * (goal[i] - out[i])
    return DONE


@executes(CopyBytes)
def _copy_bytes(instruction: Pointer) -> int:
    out, source, length = instruction[0]
    copy(out, source, length)
    return DONE
