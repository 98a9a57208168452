"""An episode under the weighted pressure alone, recorded for a policy gradient."""

import math
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from relive.base.nested import Array
from relive.domains.traffic.interlock import Interlock

CONTESTED = 4.0
"""A phase whose logit is farther below the best is never drawn."""


class Rollout(NamedTuple):
    """What the critic needs of every step, and the actor of the decisions that were drawn."""

    rows: Array
    """`[steps + 1, rows]`, the lanes as `detector_kernels.ROW`s before each step and at the end."""
    locked_for: Array
    """`[steps + 1, signals]`"""
    pedestrians: Array
    """`[steps + 1, signals]`"""
    drawn: Array
    """`[decisions, 2]`, the step and the signal."""
    eligibilities: Array
    """`[decisions, names + 1]`: the score of the drawn phase, with its gradient, less the mean of
    those under the policy. That is the gradient of the log probability, times the temperature."""


class Softmax:
    """Draws phases by their log pressures, and keeps the eligibilities of its draws."""

    def __init__(self, interlocks: Sequence[Interlock], temperature: float, seed: int) -> None:
        self._interlocks, self._temperature, self._random = interlocks, temperature, Random(seed)
        self._step = 0
        self.drawn: list[tuple[int, int]] = []
        self.eligibilities: list[Array] = []

    def choose(self, scores: Array, interval: int) -> list[int]:
        """A phase for each signal; the best at a temperature of 0."""
        choices = [lock.phase for lock in self._interlocks]
        for signal, lock in enumerate(self._interlocks):
            if lock.locked_for:
                continue
            values = scores[signal, :, -1].tolist()
            allowed = [phase for phase, may in enumerate(lock.allowed(interval)) if may]
            choices[signal] = best = max(allowed, key=values.__getitem__, default=lock.phase)
            least = values[best] - CONTESTED * self._temperature
            if len(rivals := [phase for phase in allowed if values[phase] > least]) > 1:
                odds = [math.exp((values[p] - values[best]) / self._temperature) for p in rivals]
                (choices[signal],) = self._random.choices(rivals, odds)
                mean = np.dot(odds, scores[signal].take(rivals, 0)) / sum(odds)
                self.drawn.append((self._step, signal))
                self.eligibilities.append(scores[signal, choices[signal]] - mean)
        self._step += 1
        return choices
