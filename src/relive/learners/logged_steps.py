"""A log in the experience store, for a learner to draw from."""

import numpy as np
from torch import nn

from relive.base import nested
from relive.base.log import Log
from relive.base.nested import Array
from relive.base.peers import Peers
from relive.base.state import State
from relive.learners.rollout import running_returns
from relive.policies.inputs import update_statistics
from relive.replay import Batch, Replay

_MOST_ENVS, _SHORTEST_STRETCH = 256, 1_000
_MEASURED_NUMBERS = 2**22


class LoggedSteps:
    """A store that never changes, so that a checkpoint needs its generator alone."""

    def __init__(
        self, log: Log, *, n_step: int, gamma: float, clip_rewards: bool, seed: int
    ) -> None:
        self._log, self._gamma = log, gamma
        self._limit = 1 if clip_rewards else np.inf
        size = len(log.complete)
        # Side by side, as if from many environments, a million steps take a few thousand calls.
        num_envs = min(size // _SHORTEST_STRETCH + 1, _MOST_ENVS)
        capacity = max(size, 2 * num_envs * n_step)
        self._replay = Replay(capacity, num_envs=num_envs, n_step=n_step, gamma=gamma, seed=seed)
        for step in log.transitions(num_envs):
            reward = step.reward.clip(-self._limit, self._limit)
            self._replay.add(*step[:2], reward, *step[3:6], env_ids=step.env_ids)

    def sample(self, count: int) -> Batch:
        """Uniform draws. Their ids are negative, which tells them from another store's."""
        batch = self._replay.sample(count)
        return batch._replace(ids=~batch.ids)

    def added_to(self, batch: Batch, count: int) -> Batch:
        """A batch from another store, and `count` logged steps after it."""
        return Batch(*nested.concatenate([tuple(batch), tuple(self.sample(count))]))

    def measure(self, network: nn.Module, peers: Peers) -> None:
        """Show the observations to whatever in the network normalises them."""
        size = sum(leaf.size for leaf in nested.leaves(self._log.obs([0])))
        at_once = max(_MEASURED_NUMBERS // size, 1)
        for start in range(0, len(self._log), at_once):
            update_statistics(network, self._log.obs(slice(start, start + at_once)), peers)

    def running_returns(self) -> Array:
        """The discounted sums of rewards so far, as `RewardScale` takes them."""
        log = self._log
        reward, opens = log.reward.clip(-self._limit, self._limit), np.roll(log.terminated, 1)
        return running_returns(reward, np.zeros(len(log), int), opens, np.zeros(1), self._gamma)

    def state_dict(self) -> State:
        return {"random": self._replay.state_dict()["random"]}

    def load_state_dict(self, state: State) -> None:
        self._replay.load_state_dict(self._replay.state_dict() | state)
