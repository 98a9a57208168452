"""Fitted Q evaluation (Le et al., 2019) of a deterministic agent, by least squares on a kernel.

A value function is its values at some landmark observations, interpolated between them. One backup
is then a product with a fixed matrix, so an episode of any length is summed exactly, without a
discount. Where every observation is a landmark, this is the log's own Markov chain.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from relive.base.log import UNKNOWN, Log
from relive.base.nested import Array

MOST_STATES = 768
"""Up to this many different observations, each has a value of its own."""
RETURN, LENGTH, THIN, OUTLASTING = range(4)
"""What is summed: rewards, steps, steps where the log is thin, and episodes that are not over."""
_JITTER = 1e-6
_SLOPE_LANDMARKS = 24
_RIDGES = 0.01 * 4.0 ** np.arange(12)
_MOST_EXACT_RIDGE, _MOST_RIDGE = 1, 5
"""Places among those ridges."""
_FOLDS = 4
_LEAST_PROPENSITY = 0.1
_STEPS_A_CELL, _FEWEST_MATCHING = 60, 2
_ROWS_AT_ONCE = 4_096


class Evidence(NamedTuple):
    """A log, beside what the agent would have done in it."""

    log: Log
    points: Array
    """[observations, features], of about unit spread."""
    weight: Array
    """[steps]: how nearly the logged action is the agent's, from 0 to 1."""
    offset: Array
    """[steps, dimensions]: how far the continuous parts of the logged action are from its own."""
    propensity: Array
    """[observations]: the logging policy's modelled probability of the agent's discrete action.

    It is 0 where that policy hardly ever acts as the agent would, and 1 where there is no model.
    """


class Ending(NamedTuple):
    """How the log's episodes are cut off, for each step of the longest."""

    goes_on: Array
    """The share of the steps without termination that another step follows."""
    followed: Array
    """The share of those whose next observation is known."""

    @classmethod
    def of(cls, log: Log) -> "Ending":
        """Kaplan and Meier's estimate. The longest episode is taken to show the time limit."""
        times, longest, open_ = log.times, log.lengths.max(), ~log.terminated
        at_risk = np.bincount(times[open_], minlength=longest)
        cut = np.bincount(log.lengths[open_[log.ends]] - 1, minlength=longest)
        unknown = np.bincount(times[log.next_row == UNKNOWN], minlength=longest)
        followed = 1 - unknown / np.maximum(at_risk, 1)
        followed[-1] *= at_risk[-1] > 0  # Where all end at once, that says nothing of their states.
        return cls(1 - cut / np.maximum(at_risk, 1), followed)


class Basis:
    """Interpolation between landmarks: ordinary kriging with a Laplace kernel.

    A constant is kept exactly and has no roughness. Otherwise smoothing would shrink every backup
    a little, and a long episode's return by much.
    """

    def __init__(self, landmarks: Array) -> None:
        self.landmarks = landmarks
        distances = _distances(landmarks, landmarks)
        self._width = distances.mean() or 1.0
        inverse = np.linalg.inv(np.exp(-distances / self._width) + _JITTER * np.eye(len(landmarks)))
        self._level = inverse.sum(0) / inverse.sum()
        self.roughness = inverse - np.outer(inverse.sum(1), self._level)

    def __call__(self, points: Array) -> Array:
        """[points, landmarks]: the weights that give a function's values at `points`."""
        distinct, places = np.unique(points, axis=0, return_inverse=True)
        kernel = np.exp(-_distances(distinct, self.landmarks) / self._width)
        weights: Array = (kernel @ self.roughness + self._level)[places]
        return weights

    def nearest(self, points: Array, count: int) -> Array:
        """Which of the first `count` landmarks each point is closest to."""
        parts, landmarks = in_parts(np.arange(len(points))), self.landmarks[:count]
        return np.concatenate([_distances(points[at], landmarks).argmin(1) for at in parts])


class Sums(NamedTuple):
    """All that least squares needs of some episodes. F counts features and L landmarks."""

    gram: Array  # [F, F], of all steps
    gains: Array  # [F, 4]
    followed_gram: Array  # [F, F], of the steps that show what follows
    following: Array  # [F, L]
    starts: Array  # [L]
    thin_starts: Array
    episodes: Array


class Fit(NamedTuple):
    """The agent's expected sums."""

    totals: Array
    """[4], over an episode."""
    values: Array
    """[time, landmarks]: the rewards still to come."""
    slopes: Array
    """[time, features beyond the landmarks]: what a continuous action's offset adds to those."""
    is_stable: bool


class FittedQ:
    """Fits of the whole log, and of the log without each of some groups of episodes."""

    def __init__(self, evidence: Evidence, ending: Ending, landmarks: Array, groups: Array) -> None:
        """`groups` has a number from 0 for each episode."""
        self._evidence, self._ending, self.basis = evidence, ending, Basis(landmarks)
        self._slopes = Basis(landmarks[:_SLOPE_LANDMARKS])
        self._is_exact = len(np.unique(evidence.points, axis=0)) == len(landmarks)
        self._thin = self._thin_points()
        log = evidence.log
        # Otherwise the states in which both policies agree would outweigh their neighbours.
        emphasis = 1 / evidence.propensity[log.obs_row].clip(_LEAST_PROPENSITY)
        self._weights = evidence.weight * emphasis / np.average(emphasis, weights=evidence.weight)
        self._terminal_weight = ending.followed[log.times]
        self._sums = [self._sums_of(groups == group) for group in range(groups.max() + 1)]
        self._total = Sums(*(np.sum(part, 0) for part in zip(*self._sums, strict=True)))
        self._penalty = np.eye(len(self._total.gram))
        self._penalty[: len(landmarks), : len(landmarks)] = self.basis.roughness
        self._penalty += _JITTER / len(landmarks) * np.eye(len(self._penalty))  # For an empty fit.
        rough = self._first_stable(_RIDGES[3:])
        # A little less than suits one step: over many, noise cancels out and bias adds up.
        least = max(self._most_predictive(rough.values[0]) - 1, 0)
        # Much smoothing gives a bias that no resampling shows, and so too narrow an interval.
        least = min(least, _MOST_EXACT_RIDGE if self._is_exact else _MOST_RIDGE)
        self.whole = self._first_stable(_RIDGES[least:])

    def _first_stable(self, ridges: Array) -> Fit:
        """Away from the log's own policy, backups can run away unless they are smoothed."""
        for self._ridge in ridges:
            if (fit := self._fit(self._total)).is_stable:
                break
        return fit

    def _most_predictive(self, values: Array) -> int:
        """The ridge with which other episodes best foretell a step's reward and following value.

        With too little, a state that was seen once and happened to stay put would never be left.
        """
        errors = np.zeros(len(_RIDGES))
        for fold in range(min(_FOLDS, len(self._sums))):
            held = Sums(*(np.sum(part, 0) for part in zip(*self._sums[fold::_FOLDS], strict=True)))
            rest = Sums(*map(np.subtract, self._total, held))
            wanted = held.gains[:, RETURN] + held.following @ values
            known = rest.gains[:, RETURN] + rest.following @ values
            for place, ridge in enumerate(_RIDGES):
                fitted = np.linalg.solve(rest.gram + ridge * self._penalty, known)
                errors[place] += fitted @ (held.gram @ fitted - 2 * wanted)
        return int(errors.argmin())

    def without_each_group(self) -> Iterator[Fit]:
        """A fit for each group, from the others."""
        for sums in self._sums:
            yield self._fit(Sums(*map(np.subtract, self._total, sums)))

    def residuals(self) -> Array:
        """Each step's TD error under the whole fit, or NaN where what followed is not known."""
        log, points = self._evidence.log, self._evidence.points
        times, goes_on = log.times, self._ending.goes_on
        coefficients = np.hstack([self.whole.values, self.whole.slopes])
        errors = log.reward.astype(float)
        for steps in in_parts(np.arange(len(log))):
            errors[steps] -= (self._features(steps) * coefficients[times[steps]]).sum(1)
        is_open = ~log.terminated & (goes_on[times] > 0) & (times + 1 < len(goes_on))
        for steps in in_parts(np.flatnonzero(is_open & (log.next_row != UNKNOWN))):
            ahead = self.basis(points[log.next_row[steps]]) * self.whole.values[times[steps] + 1]
            errors[steps] += goes_on[times[steps]] * ahead.sum(1)
        return np.where(is_open & (log.next_row == UNKNOWN), np.nan, errors)

    def _thin_points(self) -> Array:
        """Whether the log, around each observation, hardly has the agent's action."""
        log, points, weight, offset, propensity = self._evidence
        count = len(self.basis.landmarks)
        if not self._is_exact:  # A small cell would be thin by chance.
            count = min(count, len(log) // _STEPS_A_CELL + 1)
        cells = self.basis.nearest(points, count)

        def mean(values: Array) -> Array:
            totals = np.bincount(cells[log.obs_row], values, count)
            return totals / np.maximum(np.bincount(cells[log.obs_row], minlength=count), 1)

        matching = cells[log.obs_row[(weight == 1) | (offset.shape[1] > 0)]]
        thin = np.bincount(matching, minlength=count) < _FEWEST_MATCHING
        for quantity in offset.T:  # The agent's action lies well outside the logged ones.
            variance = mean(quantity**2) - mean(quantity) ** 2
            thin |= mean(quantity) ** 2 > 4 * variance + 0.01
        flags: Array = thin[cells] | (propensity == 0)
        return flags

    def _features(self, steps: Array) -> Array:
        """The basis, and beside it terms that vanish where the action is the agent's."""
        log, points, _, offsets, _ = self._evidence
        here, offset = points[log.obs_row[steps]], offsets[steps]
        slopes = (offset[:, :, None] * self._slopes(here)[:, None]).reshape(len(steps), -1)
        return np.hstack([self.basis(here), slopes, offset**2])

    def _sums_of(self, episodes: Array) -> Sums:
        log, points, weights = self._evidence.log, self._evidence.points, self._weights
        sums: list[Array | float] = [0.0] * 4
        for steps in in_parts(np.flatnonzero(np.repeat(episodes, log.lengths))):
            features, weight, after = self._features(steps), weights[steps], log.next_row[steps]
            leads_on = (after != UNKNOWN) & ~log.terminated[steps]
            # Terminations are thinned as the other steps were by cut-offs, to keep their share.
            kept = np.where(log.terminated[steps], self._terminal_weight[steps], leads_on)
            gains = np.zeros((len(steps), 4))
            gains[:, RETURN], gains[:, LENGTH] = log.reward[steps], 1
            gains[:, THIN] = self._thin[after] & leads_on
            weighted, odd = features.T * weight, kept < 1
            gram = weighted @ features
            followed_gram = gram - (weighted[:, odd] * (1 - kept[odd])) @ features[odd]
            following = weighted[:, leads_on] @ self.basis(points[after[leads_on]])
            sums = list(map(np.add, sums, (gram, weighted @ gains, followed_gram, following)))
        first = log.obs_row[log.starts[episodes]]
        starts = sum(self.basis(points[rows]).sum(0) for rows in in_parts(first))
        return Sums(*map(np.asarray, (*sums, starts, self._thin[first].sum(), len(first))))

    def _fit(self, sums: Sums) -> Fit:
        count = len(self.basis.landmarks)
        ridge = self._ridge * self._penalty
        gains = np.linalg.solve(sums.gram + ridge, sums.gains)
        moves = np.linalg.solve(sums.followed_gram + ridge, sums.following)
        horizon = len(self._ending.goes_on)
        ahead, values = np.zeros((count, 4)), np.zeros((horizon, len(gains)))
        ahead[:, OUTLASTING], is_stable = 1, True
        for time in reversed(range(horizon)):
            ahead = gains + self._ending.goes_on[time] * (moves @ ahead)
            ahead, values[time] = ahead[:count], ahead[:, RETURN]
            if np.abs(ahead[:, LENGTH]).max() > 2 * (horizon - time) + 10:
                ahead, is_stable = ahead / 2, False
        totals = sums.starts @ ahead
        totals[THIN] += sums.thin_starts
        return Fit(totals / sums.episodes, values[:, :count], values[:, count:], is_stable)


def in_parts(rows: Array) -> list[Array]:
    """Few enough at a time for a matrix of them by landmarks."""
    return np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))


def _distances(points: Array, others: Array) -> Array:
    points, others = points.astype(float), others.astype(float)
    squares = (points**2).sum(1)[:, None] + (others**2).sum(1) - 2 * points @ others.T
    distances: Array = np.sqrt(np.where(squares > 1e-11, squares, 0))
    return distances
