"""What the training loop asks of a source of experience."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
from gymnasium import Space

from relive.base.errors import ReliveError
from relive.base.experience import Act, Episode, Transitions
from relive.base.nested import Array
from relive.base.state import State, Stateful
from relive.collect.costs import paid, sum_name


class SourceFailedError(ReliveError):
    """The source cannot go on, but it can still save its state."""


@runtime_checkable
class Source(Stateful, Protocol):
    """Environments, actor processes or files of labels: the learner cannot tell which."""

    observation_space: Space[Any]
    action_space: Space[Any]
    num_envs: int

    def collect(self, act: Act) -> Transitions:
        """At least one transition, and at most one from each environment."""

    def pop_episodes(self) -> list[Episode]:
        """The episodes that have ended since the last call."""

    def close(self) -> None: ...


class EpisodeTracker:
    """Sums the rewards of the episodes in flight, and their costs."""

    def __init__(self, num_envs: int, cost_keys: Sequence[str] = ()) -> None:
        self._cost_keys, self._costs = cost_keys, np.zeros((num_envs, len(cost_keys)))
        self._replaced = {*cost_keys, *map(sum_name, cost_keys)}
        self._totals = [0.0] * num_envs
        self._lengths = [0] * num_envs
        self._ended: list[Episode] = []

    def record(self, step: Transitions, infos: Mapping[int, Mapping[str, float]]) -> None:
        """`infos` has the numbers of the episodes that this step ends, by environment."""
        if self._cost_keys:
            self._costs[step.env_ids] += paid(step.extras[0])
        # For the usual handful of environments, lists beat NumPy's cost per call.
        flags = step.terminated.tolist(), step.truncated.tolist()
        rows = zip(step.env_ids.tolist(), step.reward.tolist(), *flags, strict=True)
        for env, reward, terminated, truncated in rows:
            self._totals[env] += reward
            self._lengths[env] += 1
            if terminated or truncated:
                self._end(env, dict(infos.get(env, ())))

    def _end(self, env: int, info: dict[str, float]) -> None:
        if self._cost_keys:  # The last step's cost would be mistaken for the episode's.
            info = self.sums(env) | {key: info[key] for key in info if key not in self._replaced}
            self._costs[env] = 0
        self._ended.append(Episode(env, self._totals[env], self._lengths[env], info))
        self._totals[env], self._lengths[env] = 0.0, 0

    def sums(self, env: int) -> dict[str, float]:
        """The costs so far of an environment's episode, under their names in its `info`."""
        return dict(zip(map(sum_name, self._cost_keys), self._costs[env].tolist(), strict=True))

    def length(self, env: int) -> int:
        """The steps so far of an environment's episode."""
        return self._lengths[env]

    def truncate(self, env_ids: Array) -> None:
        """End episodes where they stand."""
        for env in env_ids.tolist():
            if self._lengths[env]:
                self._end(env, {})

    def abandon(self, env_ids: Array) -> None:
        """Forget episodes that will never end."""
        self._costs[env_ids] = 0
        for env in env_ids.tolist():
            self._totals[env], self._lengths[env] = 0.0, 0

    def pop(self) -> list[Episode]:
        """The episodes that have ended since the last call."""
        ended, self._ended = self._ended, []
        return ended

    def state_dict(self) -> State:
        return {
            "totals": np.array(self._totals),
            "lengths": np.array(self._lengths),
            "ended": list(self._ended),
            **({"costs": self._costs} if self._cost_keys else {}),
        }

    def load_state_dict(self, state: State) -> None:
        self._totals, self._lengths = state["totals"].tolist(), state["lengths"].tolist()
        self._ended = [Episode(*episode) for episode in state["ended"]]
        if self._cost_keys:
            self._costs = state["costs"].copy()
