"""What the training loop asks of a source of experience."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np
from gymnasium import Space

from relive.base.errors import ReliveError
from relive.base.experience import Act, Episode, Transitions
from relive.base.nested import Array
from relive.base.state import State, Stateful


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
    """Sums the rewards of the episodes in flight."""

    def __init__(self, num_envs: int) -> None:
        self._totals = [0.0] * num_envs
        self._lengths = [0] * num_envs
        self._ended: list[Episode] = []

    def record(self, step: Transitions, infos: Mapping[int, Mapping[str, float]]) -> None:
        """`infos` has the numbers of the episodes that this step ends, by environment."""
        # For the usual handful of environments, lists beat NumPy's cost per call.
        flags = step.terminated.tolist(), step.truncated.tolist()
        rows = zip(step.env_ids.tolist(), step.reward.tolist(), *flags, strict=True)
        for env, reward, terminated, truncated in rows:
            self._totals[env] += reward
            self._lengths[env] += 1
            if terminated or truncated:
                total, length = self._totals[env], self._lengths[env]
                self._ended.append(Episode(env, total, length, dict(infos.get(env, ()))))
                self._totals[env], self._lengths[env] = 0.0, 0

    def length(self, env: int) -> int:
        """The steps so far of an environment's episode."""
        return self._lengths[env]

    def truncate(self, env_ids: Array) -> None:
        """End episodes where they stand."""
        for env in env_ids.tolist():
            if self._lengths[env]:
                self._ended.append(Episode(env, self._totals[env], self._lengths[env], {}))
        self.abandon(env_ids)

    def abandon(self, env_ids: Array) -> None:
        """Forget episodes that will never end."""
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
        }

    def load_state_dict(self, state: State) -> None:
        self._totals, self._lengths = state["totals"].tolist(), state["lengths"].tolist()
        self._ended = [Episode(*episode) for episode in state["ended"]]
