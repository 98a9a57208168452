"""Natural actor-critic (Peters and Schaal, 2008) for the coefficients of the weighted pressure.

A round is a few rollouts on the same traffic. Their mean at each step is the baseline, which takes
the arrivals out of the noise (Mao et al., 2019), and a linear critic for each signal gives GAE
advantages. Those are regressed on the eligibilities, which is the natural gradient.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from relive.base.nested import Array
from relive.domains.traffic.coefficients import GENERAL, LARGEST, SET
from relive.domains.traffic.rollouts import Rollout

TEMPERATURE = 0.2
SHORTEST_HORIZON, LONGEST_HORIZON = 20, 600
"""Seconds."""
NEIGHBOURS_SHARE = 0.5
CURVATURE = 0.6
"""A choice that is worse by 1 in log pressure costs about so many standard deviations of the
advantage, which turns the natural gradient into a Newton step."""
SHARED_SPREAD, OWN_SPREAD = 0.15, 0.15
"""How far a coefficient is expected to be from its best, at all signals and at each one."""
TRUST_REGION = 0.1
"""The most that a step changes the eligibilities' scores, as a root mean square."""


class Evidence(NamedTuple):
    """The normal equations of each signal's regression."""

    fisher: Array
    """`[signals, names, names]`"""
    gradient: Array
    """`[signals, names]`, of the reward."""
    decisions: Array
    """`[signals]`"""

    def pooled(self) -> "Evidence":
        """That of all signals as one, on the coefficients that mean the same at each."""
        general = slice(len(GENERAL))
        parts = self.fisher[:, general, general], self.gradient[:, general], self.decisions
        return Evidence(*(part.sum(0, keepdims=True) for part in parts))


def discounted(values: Array, factor: Array | float) -> Array:
    """Each row plus `factor` times the result for the row before it."""
    sums = values.copy()
    for step in range(1, len(sums)):
        sums[step] += factor * sums[step - 1]
    return sums


def horizons(costs: Array, interval: int) -> Array:
    """For each signal, the steps for which a decision matters, from the autocorrelation of the
    `[steps, signals, rollouts]` deviations. In light traffic that is a cycle, but at capacity a
    lost second delays everybody until the peak is over, and a short horizon makes the delay worse.
    """
    smoothed = discounted(costs, 1 - interval / LONGEST_HORIZON)
    times = (costs * smoothed).sum((0, 2)) / ((costs**2).sum((0, 2)) + 1e-9)
    steps: Array = np.clip(2.5 * times, SHORTEST_HORIZON / interval, LONGEST_HORIZON / interval)
    return np.maximum(steps, 1)


def advantages(states: Array, horizon: Array) -> Array:
    """From `[steps + 1, signals, rollouts, features]` to GAE, `[steps, signals, rollouts]`.

    The reward of a step is minus the first feature after it. The critic is fitted by LSTD(λ).
    """
    gamma, decay = (1 - 1 / (times * horizon[:, None, None]) for times in (4, 1))
    rewards, falls = -states[1:, ..., :1], states[:-1] - gamma * states[1:]
    z, x, r = (
        part.swapaxes(0, 1).reshape(states.shape[1], -1, part.shape[3]).astype(float)
        for part in (discounted(states[:-1], decay**2), falls, rewards)
    )
    critics = np.linalg.solve(z.mT @ x + 30 * np.eye(x.shape[2]), z.mT @ r)
    return discounted((rewards - falls @ critics)[::-1], decay)[::-1, ..., 0]


def evidence_of(rollouts: Sequence[Rollout], neighbours: Array, interval: int) -> Evidence:
    """Of a round. A signal answers for its own delay, and in part for that of its `neighbours`."""
    states = np.stack([rollout.states for rollout in rollouts], 2)
    states -= states.mean(2, keepdims=True)
    own = advantages(states, horizons(states[..., 0], interval))
    joint = np.maximum(np.eye(len(neighbours)), NEIGHBOURS_SHARE * neighbours) @ own
    gains = np.concatenate([joint[*each.drawn.T, number] for number, each in enumerate(rollouts)])
    owners = np.concatenate([rollout.drawn[:, 1] for rollout in rollouts])
    eligibilities = np.concatenate([rollout.eligibilities for rollout in rollouts])
    eligibilities[:, list(map(GENERAL.index, SET))] = 0
    regressions = (
        _regression(eligibilities[owners == signal], gains[owners == signal])
        for signal in range(len(neighbours))
    )
    return Evidence(*map(np.array, zip(*regressions, strict=True)))


def _regression(eligibilities: Array, gains: Array) -> tuple[Array, Array, int]:
    """One signal's `Evidence`. Any policy gains by drawing its best phases more often, which means
    nothing to a controller that always takes the best, so what the score explains is left out.
    """
    slopes, scores = eligibilities[:, :-1], eligibilities[:, -1]
    gains = gains / (np.sqrt(gains @ gains / max(len(gains), 1)) + 1e-9)
    gains = gains - scores * (scores @ gains + 10 * CURVATURE) / (scores @ scores + 10)
    return slopes.T @ slopes, slopes.T @ gains, len(gains)


class NewtonSteps:
    """Recursive least squares: a coefficient's steps shrink as the evidence on it grows."""

    def __init__(self, spread: float) -> None:
        self._spread, self._rounds = spread, 0
        self._fisher: Array | float = 0.0

    def step(self, evidence: Evidence) -> Array:
        """`[signals, names]`, to add to the coefficients."""
        self._rounds += 1
        # Earlier rounds had other coefficients, so they count for less.
        self._fisher = fisher = self._fisher * (1 - 1 / self._rounds) ** 2 + evidence.fisher
        precision = CURVATURE**2 * fisher + np.eye(fisher.shape[1]) / self._spread**2
        step = np.linalg.solve(precision, CURVATURE * evidence.gradient[..., None])
        size = np.sqrt((step.mT @ evidence.fisher @ step)[:, 0] / (evidence.decisions[:, None] + 1))
        limited: Array = step[..., 0] * TRUST_REGION / np.maximum(size, TRUST_REGION)
        return limited


class ActorCritic:
    """Learns a `table` of coefficients: first what the signals share, then each one's own."""

    def __init__(self, table: Array) -> None:
        self.table = table
        self._shared, self._own = NewtonSteps(SHARED_SPREAD), NewtonSteps(OWN_SPREAD)

    def learn(self, evidence: Evidence) -> None:
        """From a round under the present `table`."""
        shared = np.zeros(self.table.shape[1])
        shared[: len(GENERAL)] = self._shared.step(evidence.pooled())[0]
        rest = evidence.gradient - CURVATURE * evidence.fisher @ shared
        own = self._own.step(evidence._replace(gradient=rest))
        self.table = np.clip(self.table + shared + own, -LARGEST, LARGEST)
