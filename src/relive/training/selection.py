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
_CLEAR, _SURE, _HOPELESS = 3.0, 2.0, -0.9
"""Margins, in standard errors. One costly episode among free ones is -1 from a limit of 0."""
_SHORTLIST, _FINALISTS, _CHALLENGERS, _FEWEST_EPISODES = 12, 3, 2, 4
_TEST_SHARE = 1 / 3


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

    def merged(self, other: Self) -> Self:
        """That of both samples together."""
        count = self.episodes + other.episodes
        mean = self.mean + (other.mean - self.mean) * other.episodes / count
        squares = sum(
            one.episodes * ((one.episodes - 1) * one.error**2 + (one.mean - mean) ** 2)
            for one in (self, other)
        )
        return type(self)(mean, np.sqrt(squares / (count * (count - 1))), count)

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
    """Weights, and what is known of them."""

    weights: Weights
    estimate: Estimate
    is_winner: bool = False
    """Whether they won the last selection. Their estimate then starts from its test."""


Trial = Callable[[Sequence[Weights], int], list[Array | None]]
"""Plays this many new episodes, the same ones with each of the weights. Gives their results as
`[episodes, 1 + keys]`, or None for weights that did not bring every episode to an end."""


def shortlist(candidates: Sequence[Candidate], limits: Array) -> list[Candidate]:
    """The most promising, and the safest to fall back on."""
    if len(candidates) <= _SHORTLIST:
        return list(candidates)
    kept = _by_promise(candidates, limits)
    safest = max(kept, key=lambda one: one.estimate.margin(limits))
    dropped = next(one for one in reversed(kept) if one is not safest and not one.is_winner)
    return shortlist([one for one in candidates if one is not dropped], limits)


def select(
    candidates: Sequence[Candidate], limits: Array, trial: Trial, episodes: int, fewest: int
) -> list[Candidate]:
    """The candidates with what is now known of them. One is the winner, if any keeps the limits.

    It plays about `episodes` in all, and at least `fewest` in a test.
    """
    tested = max(int(_TEST_SHARE * episodes), fewest)
    raced = max(episodes - tested, 0)
    known, finalists = _race(_by_promise(candidates, limits), limits, trial, raced)
    holder = next((one for one in finalists if _holds(one, limits)), None)
    winner = holder and known[holder.weights.step]
    for step in _to_test(finalists, holder, [*known.values()], limits):
        weights, earlier, _ = known[step]
        if earlier.margin(limits) < _HOPELESS or (results := trial([weights], tested)[0]) is None:
            continue
        test = Estimate.of(results)
        known[step] = Candidate(weights, both := earlier.merged(test))
        if test.surely_keeps(limits) and both.keeps(limits):
            winner = Candidate(weights, test)
            break
        if not winner and test.keeps(limits) and both.keeps(limits):
            winner = Candidate(weights, test)
    others = [one._replace(is_winner=False) for one in known.values()]
    if not winner:
        return others
    return [
        winner._replace(is_winner=True),
        *(c for c in others if c.weights is not winner.weights),
    ]


def _holds(candidate: Candidate, limits: Array) -> bool:
    """Whether it has passed a test, and nothing since speaks against it."""
    return candidate.is_winner and candidate.estimate.surely_keeps(limits)


def _to_test(
    finalists: list[Candidate], holder: Candidate | None, known: list[Candidate], limits: Array
) -> list[int]:
    """The steps of the finalists that may be better than the holder, and else of safer weights."""
    bar = holder.estimate.mean[0] if holder else -math.inf
    better = [one for one in finalists if one.estimate.mean[0] > bar and one.estimate.keeps(limits)]
    order = sorted(better, key=lambda one: one.estimate.mean[0], reverse=True)[:_CHALLENGERS]
    if known and not holder:
        order.append(max(known, key=lambda one: _safety(one, limits)))
        order.append(max(known, key=lambda one: one.estimate.margin(limits)))
    return list(dict.fromkeys(one.weights.step for one in order))


def _race(
    ranked: list[Candidate], limits: Array, trial: Trial, episodes: int
) -> tuple[dict[int, Candidate], list[Candidate]]:
    """Successive halving. Returns all that are left by their steps, and the finalists.

    A finalist's return is that of the race alone, in which all played the same episodes.
    """
    known = {one.weights.step: one for one in ranked}
    rounds = 1 + max(math.ceil(math.log2(len(ranked) / _FINALISTS)), 0)
    alive = ranked[: episodes // (rounds * _FEWEST_EPISODES)]
    if len(alive) < 2:
        return known, ranked[:_FINALISTS]
    raced: dict[int, Estimate] = {}
    while len(alive) > 1:
        results = trial([one.weights for one in alive], episodes // (rounds * len(alive)))
        steps, alive = [one.weights.step for one in alive], []
        for step, own in zip(steps, results, strict=True):
            candidate = known.pop(step)
            if own is None:
                continue
            new = Estimate.of(own)
            raced[step] = raced[step].merged(new) if step in raced else new
            known[step] = candidate._replace(estimate=candidate.estimate.merged(new))
            alive.append(_with_return(known[step], raced[step]))
        if len(steps) <= _FINALISTS or not alive:
            break
        alive = _distinct(_by_promise(alive, limits))[: max(-(-len(steps) // 2), _FINALISTS)]
    return known, alive


def _with_return(candidate: Candidate, other: Estimate) -> Candidate:
    mean, error, episodes = candidate.estimate
    mixed = Estimate(np.r_[other.mean[0], mean[1:]], np.r_[other.error[0], error[1:]], episodes)
    return candidate._replace(estimate=mixed)


def _distinct(candidates: list[Candidate]) -> list[Candidate]:
    """Weights whose returns vary, and were just the same in a race, act alike. The first stays."""
    first: dict[object, Candidate] = {}
    for one in candidates:
        mean, error, _ = one.estimate
        first.setdefault((mean[0], error[0]) if error[0] else one.weights.step, one)
    return list(first.values())


def _by_promise(candidates: Sequence[Candidate], limits: Array) -> list[Candidate]:
    """The incumbent, and the others by constrained expected improvement (Gardner et al., 2014)."""
    newest_first = sorted(candidates, key=lambda one: -one.weights.step)
    incumbent = max(newest_first, key=lambda one: (_holds(one, limits), *_safety(one, limits)))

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
    return min(candidate.estimate.margin(limits), _CLEAR), candidate.estimate.mean[0]


def _expected_gain(mean: float, deviation: float) -> float:
    """The mean of the positive part of a normal variable."""
    if not deviation:
        return mean
    z = mean / deviation
    density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    return mean * math.erfc(-z / math.sqrt(2)) / 2 + deviation * density
