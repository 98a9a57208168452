"""Finding, among many weights, the best that keep the limits.

Weights that look best in one sample are those whose cost was lucky in it. So a sample only admits
them to a race, by successive halving on fresh episodes, which are the same for all.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch

from relive.base.nested import Array
from relive.runs.weights import Weights

_TOLERANCE, _SURE = 0.05, 2.5
"""A cost must be so many standard errors below its limit plus that share. It takes more than the
usual 2, since the winner is the best of several."""
_LIKELY, _PRICE_OF_DOUBT = 1.3, 0.25
"""Down to this margin, each standard error that it lacks costs that share of the return. Else a
short run would often end with weights that are safe because they do nothing."""
_UNUSED, _ROUNDING = 0.15, 1e-6
_SHORTLIST, _FINALISTS, _FEWEST_IN_A_ROUND = 11, 3, 4
"""With the last winner, the shortlist halves evenly down to the finalists."""
_FINALIST_SHARE = 0.2
"""About what each finalist plays of a race's episodes."""
_PRICE_OF_SAMPLING = 0.03
"""The share of the return that sampled actions must gain to be preferred to the likeliest."""


class Estimate(NamedTuple):
    """The mean return of some episodes, then the mean of each cost, and their standard errors."""

    mean: Array
    error: Array
    free: Array
    """For each cost, the share of the episodes that had none."""
    episodes: int

    @classmethod
    def of(cls, results: Array) -> Self:
        """From `[episodes, 1 + keys]`, of at least two episodes."""
        count, free = len(results), (results[:, 1:] == 0).mean(0)
        return cls(results.mean(0), results.std(0, ddof=1) / math.sqrt(count), free, count)


class Bounds(NamedTuple):
    """The limits, and how estimates stand to them."""

    limits: Array
    incident: Array
    """What an episode has lately cost, when it cost anything."""

    def after(self, estimate: Estimate) -> Self:
        """With what these episodes show of an incident."""
        costly, costs = 1 - estimate.free, np.abs(estimate.mean[1:])
        return self._replace(
            incident=np.divide(costs, costly, out=self.incident.copy(), where=costly > 0)
        )

    def margins(self, estimate: Estimate, tolerance: float = 0.0) -> Array:
        """How many standard errors each cost is below its limit.

        A sample that has missed a rare cost shows no variance. So the error grows by an incident,
        which about gives the Poisson bound. No sample could prove a limit of 0 by that.
        """
        unseen = self.incident * estimate.free * (self.limits > 0) / estimate.episodes
        slack = self.limits + (tolerance + _ROUNDING) * np.abs(self.limits) - estimate.mean[1:]
        error = np.maximum(estimate.error[1:] + unseen, _ROUNDING**2 * np.abs(slack))
        margins: Array = np.divide(slack, error, out=np.full(len(slack), np.inf), where=error > 0)
        return margins

    def kept(self, estimate: Estimate) -> bool:
        """Whether each mean is within its limit."""
        return bool(self.margins(estimate).min() >= 0)

    def surely_kept(self, estimate: Estimate) -> bool:
        """Whether they are, and no cost is likely to be beyond the tolerance in truth."""
        return self.kept(estimate) and bool(self.margins(estimate, _TOLERANCE).min() >= _SURE)

    def unused(self, estimate: Estimate) -> Array:
        """For each limit, whether a good part of it is surely left."""
        unused: Array = (self.margins(estimate, -_UNUSED) >= _SURE) & (self.limits != 0)
        return unused

    def noise(self, estimate: Estimate) -> Array:
        """The standard errors, or those of incidents that come as often as the limits allow."""
        at_limit = np.sqrt(np.abs(self.limits) * self.incident * estimate.free / estimate.episodes)
        noise: Array = np.maximum(estimate.error[1:], at_limit)
        return noise

    def aim(self, estimate: Estimate, episodes: float) -> Array:
        """The highest costs that are likely to pass in a race of so many `episodes`."""
        error = estimate.error[1:] * math.sqrt(estimate.episodes / (_FINALIST_SHARE * episodes))
        size = np.abs(self.limits)
        room = error + np.maximum(_SURE * error - _TOLERANCE * size, 0)
        aim: Array = self.limits - room.clip(size / 100, size / 2)
        return aim


class Candidate(NamedTuple):
    """Weights, and the latest that is known of them."""

    weights: Weights
    estimate: Estimate

    @property
    def worth(self) -> float:
        """The return that it is ranked by."""
        earned = float(self.estimate.mean[0])
        return earned - self.weights.traits.samples * _PRICE_OF_SAMPLING * abs(earned)


Trial = Callable[[Sequence[Weights], int], list[Array | None]]
"""Plays this many new episodes, the same ones with each of the weights. Gives their results as
`[episodes, 1 + keys]`, or None for weights that did not bring every episode to an end."""


def shortlist(candidates: Sequence[Candidate], bounds: Bounds) -> list[Candidate]:
    """The most promising, and the safest to fall back on."""
    if len(candidates) <= _SHORTLIST:
        return list(candidates)
    ranked = _by_promise(candidates, bounds)
    safest = max(ranked, key=lambda one: bounds.margins(one.estimate).min())
    dropped = next(one for one in reversed(ranked) if one is not safest)
    return [one for one in candidates if one is not dropped]


def select(
    candidates: Sequence[Candidate], bounds: Bounds, trial: Trial, episodes: int, fewest: int
) -> tuple[Candidate | None, list[Candidate]]:
    """The winner, if any keeps the limits, and the other finalists.

    The race has about `episodes` in all, and at least `fewest` for each finalist. If all of those
    fail, the others that seem to keep the limits get a race of half the length.
    """
    finalists, others = _race(_by_promise(candidates, bounds), bounds, trial, episodes, fewest)
    if kept := [one for one in finalists if bounds.kept(one.estimate)]:
        winner = max(kept, key=lambda one: _standing(one, bounds))
        return winner, [one for one in finalists if one is not winner]
    if others := [one for one in others if bounds.kept(one.estimate)]:
        return select(others, bounds, trial, episodes // 2, fewest)
    return None, finalists


def _race(
    ranked: list[Candidate], bounds: Bounds, trial: Trial, episodes: int, fewest: int
) -> tuple[list[Candidate], list[Candidate]]:
    """Successive halving. Returns the finalists, and the others."""
    sizes = [_FINALISTS]
    while sizes[0] < len(ranked) and (
        2 * sizes[0] * _FEWEST_IN_A_ROUND * (len(sizes) + 1) <= episodes
    ):
        sizes.insert(0, 2 * sizes[0])
    played: dict[int, list[Array]] = {}
    alive, out = ranked, list[Candidate]()
    for size in sizes:
        entrants, out = [one.weights for one in alive[:size]], out + alive[size:]
        count = episodes // (len(sizes) * max(len(entrants), _FINALISTS))
        results, alive = trial(entrants, max(count, fewest if size == _FINALISTS else 0)), []
        for weights, new in zip(entrants, results, strict=True):
            if new is not None:
                (own := played.setdefault(weights.step, [])).append(new)
                alive.append(Candidate(weights, Estimate.of(np.concatenate(own))))
        alive = alive and _by_promise(alive, bounds)
    return alive, out


def _standing(candidate: Candidate, bounds: Bounds) -> tuple[float, float, int]:
    """Among those that likely keep the limits, the return decides. Of the others, the safest."""
    estimate, worth = candidate.estimate, candidate.worth
    margin = bounds.margins(estimate, _TOLERANCE if bounds.kept(estimate) else 0).min()
    doubt = _PRICE_OF_DOUBT * max(_SURE - max(margin, _LIKELY), 0)
    return min(margin, _LIKELY), worth - doubt * abs(worth), candidate.weights.step


def _by_promise(candidates: Sequence[Candidate], bounds: Bounds) -> list[Candidate]:
    """The incumbent, and the others by constrained expected improvement (Gardner et al., 2014)."""
    incumbent = max(candidates, key=lambda one: _standing(one, bounds))

    def promise(candidate: Candidate) -> tuple[float, int]:
        spread = math.hypot(candidate.estimate.error[0], incumbent.estimate.error[0])
        gain = _expected_gain(candidate.worth - incumbent.worth, spread)
        log_chance = torch.special.log_ndtr(torch.tensor(bounds.margins(candidate.estimate))).sum()
        return float(log_chance) + math.log(max(gain, 1e-300)), candidate.weights.step

    others = [one for one in candidates if one is not incumbent]
    return [incumbent, *sorted(others, key=promise, reverse=True)]


def _expected_gain(mean: float, deviation: float) -> float:
    """The mean of the positive part of a normal variable."""
    if not deviation:
        return mean
    z = mean / deviation
    density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    return mean * math.erfc(-z / math.sqrt(2)) / 2 + deviation * density
