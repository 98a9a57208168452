"""Logged episodes as flat arrays, whatever file they came from."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from gymnasium import Space

from relive.base import nested
from relive.base.experience import Transitions
from relive.base.nested import Array, Nested

UNKNOWN = -1


@dataclass(frozen=True)
class Log:
    """Steps in order, an episode after another. One that ends without termination was cut off."""

    observation_space: Space[Any]
    action_space: Space[Any]
    observations: Nested
    """Each held once, for the steps to point into."""
    obs_row: Array
    next_row: Array
    """`UNKNOWN` where the log does not say what followed a step that did not terminate."""
    action: Nested
    reward: Array
    terminated: Array
    lengths: Array
    """Of the episodes."""
    probability: Array | None = None
    """The chance that the logging policy had of taking the action."""
    missing: Array | None = None
    """How many steps each episode lacks, if any does."""
    headings: tuple[tuple[str, ...], ...] = ((), ())
    """In a table, the column of each number of an observation, and of an action."""

    def __len__(self) -> int:
        return len(self.reward)

    @property
    def starts(self) -> Array:
        """Each episode's first step."""
        return np.asarray(np.cumsum(self.lengths) - self.lengths)

    @property
    def ends(self) -> Array:
        """Each episode's last step."""
        return np.asarray(np.cumsum(self.lengths) - 1)

    @property
    def times(self) -> Array:
        """Each step's place in its episode, from 0."""
        return np.asarray(np.arange(len(self)) - np.repeat(self.starts, self.lengths))

    @property
    def returns(self) -> Array:
        """Each episode's undiscounted sum of rewards."""
        return np.add.reduceat(self.reward, self.starts)

    @property
    def whole(self) -> Array:
        """Which episodes have all their rewards, so that their returns can be compared."""
        return np.ones(len(self.lengths), bool) if self.missing is None else self.missing == 0

    @property
    def complete(self) -> Array:
        """The steps whose outcome is known, which are those that can be learned from."""
        return np.flatnonzero(self.next_row != UNKNOWN)

    def obs(self, steps: Any) -> Nested:
        """What was observed before these steps."""
        return nested.take(self.observations, self.obs_row[steps])

    def episodes(self, chosen: Array) -> Self:
        """The log of the episodes that a mask picks."""
        steps = np.repeat(chosen, self.lengths)
        return replace(
            self,
            obs_row=self.obs_row[steps],
            next_row=self.next_row[steps],
            action=nested.take(self.action, steps),
            reward=self.reward[steps],
            terminated=self.terminated[steps],
            lengths=self.lengths[chosen],
            probability=None if self.probability is None else self.probability[steps],
            missing=None if self.missing is None else self.missing[chosen],
        )

    def transitions(self, num_envs: int) -> Iterator[Transitions]:
        """The complete steps, as if each of `num_envs` environments took a stretch of them."""
        complete = self.complete
        stretch = -(-len(complete) // num_envs)
        last = np.r_[self.next_row[1:] == UNKNOWN, True]
        last[self.ends] = last[complete[stretch - 1 :: stretch]] = True
        for time in range(stretch):
            steps = complete[time::stretch]
            yield Transitions(
                self.obs(steps),
                nested.take(self.action, steps),
                self.reward[steps],
                nested.take(self.observations, self.next_row[steps]),
                self.terminated[steps],
                last[steps] & ~self.terminated[steps],
                np.arange(len(steps)),
            )

    def checksum(self) -> str:
        """The same for two files exactly if they hold the same log."""
        digest = hashlib.blake2b(digest_size=8)
        parts = self.observations, self.next_row, self.action, self.reward, self.terminated
        for leaf in nested.leaves((*parts, self.lengths)):
            digest.update(np.ascontiguousarray(leaf).data)
        return digest.hexdigest()
