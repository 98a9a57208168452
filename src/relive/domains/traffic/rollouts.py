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
_STEPS_AT_ONCE = 100


class Rollout(NamedTuple):
    """What the critic needs of every step, and the actor of the decisions that were drawn."""

    states: Array
    """`[steps + 1, signals, features]`, before each step and at the end. The first feature is the
    cost: the seconds lost a second. They are the truth, which only the critic gets to see."""
    drawn: Array
    """`[decisions, 2]`, the step and the signal."""
    eligibilities: Array
    """`[decisions, names + 1]`: the score of the drawn phase, with its gradient, less the mean of
    those under the policy. That is the gradient of the log probability, times the temperature."""


class StateLog:
    """Collects a rollout's `states`. They are worked out for many steps at once, for speed."""

    def __init__(self, interlocks: Sequence[Interlock], rows: Array) -> None:
        self._interlocks, self._rows = interlocks, rows
        self._first_rows = np.flatnonzero(rows["place"] == 0)
        self._readings, self._others = bytearray(), list[tuple[list[int], Array]]()
        self._parts: list[Array] = []

    def add(self, pedestrians: Array) -> None:
        """The state now."""
        if len(self._others) == _STEPS_AT_ONCE:
            self._summarise()
        self._readings += self._rows.data
        self._others.append(([lock.locked_for for lock in self._interlocks], pedestrians))

    def states(self) -> Array:
        """All that have been added."""
        self._summarise()
        return np.concatenate(self._parts)

    def _summarise(self) -> None:
        rows = np.frombuffer(self._readings, self._rows.dtype).reshape(len(self._others), -1)
        locked_for, pedestrians = (np.array(part) for part in zip(*self._others, strict=True))
        lost, near = rows["lost"], rows["near"]
        lanes = np.array(
            [
                lost,
                rows["lost_beyond"],
                near,
                rows["far"],
                rows["backlog"],
                lost**2 / 10,
                near.clip(0, 1),
            ]
        )
        both = np.add.reduceat([lanes, lanes * rows["green"]], self._first_rows, axis=3)
        (lost, beyond, *others), at_green = both
        cost, locked = lost + beyond + pedestrians, locked_for / 10
        features = (
            *(cost, beyond, pedestrians, *others, *at_green, *at_green * locked),
            *(locked, locked * cost, cost**2 / 20, np.sqrt(cost)),
        )
        self._parts.append(np.stack(features, 2, dtype=np.float32))
        self._readings, self._others = bytearray(), []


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
