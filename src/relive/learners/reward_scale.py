"""Reward normalisation: the running standard deviation of the discounted return."""

import numpy as np

from relive.base.nested import Array
from relive.base.peers import Peers
from relive.base.state import State
from relive.learners.learner import restore, snapshot
from relive.learners.rollout import running_returns
from relive.policies.heads import LARGEST_VALUE
from relive.policies.moments import Moments

_LONGEST_HORIZON = 1_000


class RewardScale:
    """The standard deviation of the discounted return. It is 1 until there has been a reward.

    If `bounded`, it is raised so that no return passes `LARGEST_VALUE` (Lee et al., 2025), as a
    critic with a fixed range needs. With a `window`, it forgets over about so many steps.
    """

    def __init__(
        self, num_envs: int, gamma: float, *, bounded: bool = True, window: int = 0
    ) -> None:
        self.value = 1.0
        self.gamma, self._bounded, self._window = gamma, bounded, window
        self._running = np.zeros(num_envs)
        self._unmeasured: list[Array] = []
        self._moments = Moments(())
        self._largest = 0.0

    def start_at(self, value: float) -> None:
        """Take the unit of trained weights. If `bounded` it never falls below that.

        A trained policy's returns vary less than those that set the unit, and a critic whose unit
        shrank at once would drag the policy away from what it had learned.
        """
        self.value, self._largest = value, value * LARGEST_VALUE

    def add(self, reward: Array, env_ids: Array, terminated: Array) -> None:
        """Take in a step of some environments. As a value does, a return outlasts a truncation."""
        self.add_episodes(reward, env_ids, np.zeros(len(env_ids), bool))
        self._running[env_ids[terminated]] = 0

    def add_episodes(self, reward: Array, env_ids: Array, first: Array) -> None:
        """Take in rows whose returns start anew at each `first`."""
        self._unmeasured.append(running_returns(reward, env_ids, first, self._running, self.gamma))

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
        if self._window:
            self._moments.count.clamp_(max=self._window)
        self._moments.update(returns, peers)
        if not self._bounded:
            self._unmeasured = []
            mean, variance = self._moments.mean.item(), self._moments.variance.item()
            self.value = float(np.sqrt(variance + 1e-8 * mean**2)) or 1.0
            return
        self._unmeasured = [returns[-1:]]  # No step may arrive before the next renewal.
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
