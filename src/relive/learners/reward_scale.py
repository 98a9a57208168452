"""A unit for rewards, in which values are of a size that a network can learn."""

import numpy as np

from relive.base.nested import Array
from relive.base.peers import Peers
from relive.base.state import State
from relive.learners.learner import restore, snapshot
from relive.learners.rollout import running_returns
from relive.policies.moments import Moments
from relive.policies.squashed import LARGEST_VALUE

_LONGEST_HORIZON = 1_000


class RewardScale:
    """The deviation of the discounted return, or more if a return would pass `LARGEST_VALUE`.

    From Lee et al. (2025). It is 1 until there has been a reward.
    """

    def __init__(self, num_envs: int, gamma: float) -> None:
        self.value = 1.0
        self._gamma = gamma
        self._running = np.zeros(num_envs)
        self._unmeasured: list[Array] = []
        self._moments = Moments(())
        self._largest = 0.0

    def add(self, reward: Array, env_ids: Array, terminated: Array) -> None:
        """Take in a step of some environments. As a value does, a return outlasts a truncation."""
        opens = np.zeros(len(env_ids), bool)
        self._unmeasured.append(running_returns(reward, env_ids, opens, self._running, self._gamma))
        self._running[env_ids[terminated]] = 0

    def allow_for(self, reward: Array, discount: Array) -> None:
        """Leave room for these rewards, which no episode had, to come again and again."""
        returns = np.abs(reward) / np.maximum(1 - discount, 1 / _LONGEST_HORIZON)
        self._largest = max(self._largest, float(returns.max()))

    def add_returns(self, returns: Array) -> None:
        """Take in the running returns of steps that were taken elsewhere."""
        self._unmeasured.append(returns)

    def renew(self, peers: Peers) -> None:
        """Set `value` from the steps of all peers so far."""
        returns = np.concatenate(self._unmeasured)
        self._unmeasured = [returns[-1:]]  # No step may arrive before the next renewal.
        self._moments.update(returns, peers)
        largest = np.zeros(peers.count)
        largest[peers.rank] = max(np.abs(returns).max(), self._largest)
        self._largest = float(peers.sum(largest).max())
        deviation = self._moments.variance.sqrt().item()
        self.value = max(deviation, self._largest / LARGEST_VALUE) or 1.0

    def state_dict(self) -> State:
        """The statistics, and the returns that are not yet in them."""
        return snapshot({"moments": self._moments}) | {
            "numbers": (self.value, self._largest),
            "running": self._running,
            "unmeasured": np.concatenate([np.zeros(0), *self._unmeasured]),
        }

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        restore({"moments": self._moments}, state)
        self.value, self._largest = state["numbers"]
        self._running, self._unmeasured = state["running"].copy(), [state["unmeasured"]]
