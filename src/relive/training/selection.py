"""Finding, among many weights, the best that keep the limits, without the winner's curse.

Weights that look best in one sample are those whose cost was lucky in it. So they race on further
episodes by successive halving, and the winner is then tested on episodes that chose nothing.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch

from relive.base.nested import Array
from relive.runs.weights import Weights

TOLERANCE = 0.05
"""The share of a limit by which the upper end of a cost's 95% interval may pass it."""
_ROUNDING = 1e-6
_SURE, _LIKELY, _HOPELESS = 2.0, 0.5, -0.9
"""Margins, in standard errors. One costly episode among free ones is -1 from a limit of 0."""
_FINALISTS, _MOST_TESTS, _FEWEST_EPISODES = 3, 4, 4


class Estimate(NamedTuple):
    """The mean return of some episodes, then the mean of each cost, and their standard errors."""

    mean: Array
    error: Array
    episodes: int

    @classmethod
    def of(cls, results: Array) -> Self:
        """From `[episodes, 1 + keys]`, of at least two episodes."""
        count = len(results)
        return cls(results.mean(0), results.std(0, ddof=1) / math.sqrt(count), count)

    def margins(self, limits: Array) -> Array:
        """How many standard errors each cost is below its limit."""
        slack = limits + _ROUNDING * np.abs(limits) - self.mean[1:]
        error = np.maximum(self.error[1:], _ROUNDING**2 * np.abs(slack))
        return np.divide(slack, error, out=np.full(len(limits), np.inf), where=error > 0)

    def margin(self, limits: Array) -> float:
        """The least of them."""
        return float(self.margins(limits).min())

    def keeps(self, limits: Array) -> bool:
        """Whether each mean is within its limit."""
        return self.margin(limits) >= 0

    def surely_keeps(self, limits: Array) -> bool:
        """Whether they are, and no cost is likely to be more than `TOLERANCE` above in truth."""
        return self.keeps(limits) and self.margin(limits + TOLERANCE * np.abs(limits)) >= _SURE


class Candidate(NamedTuple):
    """Weights, and the latest that is known of them."""

    weights: Weights
    estimate: Estimate


Trial = Callable[[Sequence[Weights], int], list[Array | None]]
"""Plays this many new episodes, the same ones with each of the weights. Gives their results as
`[episodes, 1 + keys]`, or None for weights that did not bring every episode to an end."""


def by_promise(candidates: Sequence[Candidate], limits: Array) -> list[Candidate]:
    """The incumbent, and then the others by constrained expected improvement (Gardner, 2014).

    The incumbent is the best of those that are clearly within the limits, or else the safest.
    """
    newest_first = sorted(candidates, key=lambda one: -one.weights.step)
    incumbent = max(newest_first, key=lambda one: _safety(one, limits))

    def promise(candidate: Candidate) -> float:
        mean, error, _ = candidate.estimate
        gain = mean[0] - incumbent.estimate.mean[0]
        spread = math.hypot(error[0], incumbent.estimate.error[0])
        log_chance = torch.special.log_ndtr(torch.tensor(candidate.estimate.margins(limits))).sum()
        return float(log_chance) + math.log(max(_expected_gain(gain, spread), 1e-300))

    others = [one for one in newest_first if one is not incumbent]
    return [incumbent, *sorted(others, key=promise, reverse=True)]


def _safety(candidate: Candidate, limits: Array) -> tuple[float, float]:
    """Among those that are clearly safe, the return decides."""
    return min(candidate.estimate.margin(limits), _SURE), candidate.estimate.mean[0]


def _expected_gain(mean: float, deviation: float) -> float:
    """The mean of the positive part of a normal variable."""
    if not deviation:
        return mean
    z = mean / deviation
    density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    return mean * math.erfc(-z / math.sqrt(2)) / 2 + deviation * density


def select(
    candidates: Sequence[Candidate], limits: Array, trial: Trial, episodes: int, fewest: int
) -> tuple[Candidate | None, list[Candidate]]:
    """The winner, if any keeps the limits, and all candidates with what is now known of them.

    It plays about `episodes` in all, and at least `fewest` in a test.
    """
    finalists, others = _race(by_promise(candidates, limits), limits, trial, episodes * 3 // 4)
    likely = [one for one in finalists if one.estimate.margin(limits) >= _LIKELY]
    others += [one for one in finalists if one.estimate.margin(limits) < _LIKELY]
    order = sorted(likely, key=lambda one: one.estimate.mean[0], reverse=True)
    order += sorted(others, key=lambda one: _safety(one, limits), reverse=True)

    unsure = None
    for place, (weights, earlier) in enumerate(order[:_MOST_TESTS]):
        if earlier.margin(limits) < _HOPELESS:
            break
        if (results := trial([weights], max(episodes // 4, fewest))[0]) is None:
            continue
        tested = order[place] = Candidate(weights, Estimate.of(results))
        if tested.estimate.surely_keeps(limits):
            return tested, order
        if not unsure and tested.estimate.keeps(limits) and earlier.keeps(limits):
            unsure = tested
    return unsure, order


def _race(
    ranked: list[Candidate], limits: Array, trial: Trial, episodes: int
) -> tuple[list[Candidate], list[Candidate]]:
    """Successive halving. Returns the finalists, and the others."""
    rounds = 1 + max(math.ceil(math.log2(len(ranked) / _FINALISTS)), 0)
    entrants = max(episodes // (rounds * _FEWEST_EPISODES), 1)
    alive, out = ranked[:entrants], ranked[entrants:]
    played: dict[int, list[Array]] = {one.weights.step: [] for one in alive}
    while len(alive) > 1:
        results = trial([one.weights for one in alive], episodes // (rounds * len(alive)))
        ended = [
            (one.weights, new) for one, new in zip(alive, results, strict=True) if new is not None
        ]
        alive = []
        for weights, new in ended:
            played[weights.step].append(new)
            alive.append(Candidate(weights, Estimate.of(np.concatenate(played[weights.step]))))
        if len(alive) <= _FINALISTS:
            break
        alive, half = by_promise(alive, limits), max(-(-len(alive) // 2), _FINALISTS)
        alive, out = alive[:half], out + alive[half:]
    return alive, out
