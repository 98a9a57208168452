"""An adaptive discount: finding out that a policy is myopic, and then looking further ahead.

Episodes are scored without a discount. A policy that exploits one earns at a much higher rate
within its first horizon than afterwards, and its return stops rising.
"""

import logging
import math

import numpy as np

from relive.base.experience import Transitions
from relive.base.nested import Array
from relive.base.peers import Peers
from relive.learners.checkpointed import Checkpointed

logger = logging.getLogger("relive")

_WINDOW_SHARE, _WINDOW_EPISODES = 0.05, 8
"""The evidence comes in windows of at least this share of the budget and so many episodes."""
_USUALLY = 0.8
_LEAST_GAIN = 0.1
"""From one window's mean return to the next, for learning to count as going on."""


class Horizon(Checkpointed):
    """Keeps `gamma` until two windows in a row show a myopic policy, then looks `longest` ahead."""

    def __init__(self, gamma: float, longest: int, num_envs: int) -> None:
        self._first_gamma = self.gamma = gamma
        self._longest, self._horizon = longest, round(1 / (1 - gamma))
        self._lengths = np.zeros(num_envs, np.int64)
        self._early, self._totals = np.zeros(num_envs), np.zeros(num_envs)
        self._window_start, self._is_myopic = 0.0, False
        self._episodes: list[tuple[float, bool]] = []
        """Each one's return, and whether it was front-loaded."""
        self._myopic_return: float | None = None
        """The last window's mean, if most of its episodes were."""

    def add(self, step: Transitions, progress: float) -> None:
        """Take in a step of some environments."""
        if self._is_myopic or self.gamma != self._first_gamma:
            return
        ids = step.env_ids
        self._early[ids] += step.reward * (self._lengths[ids] < self._horizon)
        self._totals[ids] += step.reward
        self._lengths[ids] += 1
        for row in (step.terminated | step.truncated).nonzero()[0]:
            env = ids[row]
            lasted = not step.terminated[row]
            self._episodes.append((float(self._totals[env]), lasted and self._is_front_loaded(env)))
            self._lengths[env] = self._early[env] = self._totals[env] = 0
        is_long = progress >= self._window_start + _WINDOW_SHARE
        if is_long and len(self._episodes) >= _WINDOW_EPISODES:
            self._judge(progress)

    def _is_front_loaded(self, env: int) -> bool:
        if self._lengths[env] < 2 * self._horizon:
            return False
        early = self._early[env] / self._horizon
        late = (self._totals[env] - self._early[env]) / (self._lengths[env] - self._horizon)
        return bool(early - late > abs(early) / 2)

    def _judge(self, progress: float) -> None:
        mean_return, front_loaded = np.mean(self._episodes, 0).tolist()
        before, self._episodes, self._window_start = self._myopic_return, [], progress
        self._myopic_return = mean_return if front_loaded >= _USUALLY else None
        if before is not None and self._myopic_return is not None:
            self._is_myopic = mean_return < before + _LEAST_GAIN * abs(before)

    def settle(self, peers: Peers) -> None:
        """Raise gamma if half of the ranks have found the policy myopic. All call this together."""
        if self.gamma != self._first_gamma:
            return
        if 2 * peers.sum(np.array([float(self._is_myopic)]))[0] >= peers.count:
            self.gamma = 1 - 1 / self._longest
            logger.info(
                f"Episodes earn far more in their first {self._horizon} steps than later, and the "
                f"return has stopped rising. gamma is now {self.gamma:.4g}."
            )

    def lengthened(self, discount: Array) -> Array:
        """A batch's discounts, by the present gamma. The rewards within a window keep theirs."""
        if self.gamma == self._first_gamma:
            return discount
        lengthened: Array = discount ** (math.log(self.gamma) / math.log(self._first_gamma))
        return lengthened
