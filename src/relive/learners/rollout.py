"""On-policy experience: rows in order of arrival, linked along their episodes.

Environments need not step equally often, so nothing here is shaped time by environment.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from relive.base import nested
from relive.base.compiled import kernel
from relive.base.experience import Transitions
from relive.base.nested import Array
from relive.base.settings import Count
from relive.base.state import State
from relive.learners.learner import Algorithm


@dataclass(frozen=True, kw_only=True)
class InRollouts(Algorithm):
    """The setting of an algorithm that updates after each rollout."""

    rollout_steps: Count = 64
    """Steps that each environment takes between updates."""

    def first_update(self, num_envs: int) -> int:
        """After one rollout."""
        return self.rollout_steps * num_envs

    def shorter_warm_up(self, steps: int, num_envs: int) -> Mapping[str, Any]:
        """A rollout of half the steps."""
        return {"rollout_steps": max(steps // (2 * num_envs), 1)}


class Rollout:
    """The steps since the last update."""

    def __init__(self) -> None:
        self._steps: list[Transitions] = []
        self.size = 0

    def add(self, step: Transitions) -> None:
        """Append a step of some environments."""
        self._steps.append(step)
        self.size += len(step.env_ids)

    def pop(self) -> Transitions:
        """Everything held, as one batch."""
        steps, self._steps, self.size = self._steps, [], 0
        return Transitions(*nested.concatenate(steps))

    def state_dict(self) -> State:
        """Everything held."""
        return {"steps": nested.concatenate(self._steps) if self._steps else None}

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        self._steps, self.size = [], 0
        if state["steps"]:
            self.add(Transitions(*state["steps"]))


@kernel
def link(env_ids: Array, first: Array, ended: Array, num_envs: int) -> Array:
    """For each row, the next row of its episode, or -1 if there is none here."""
    following = np.full(len(env_ids), -1)
    next_row = np.full(num_envs, -1)
    for row in range(len(env_ids) - 1, -1, -1):
        if not ended[row]:
            following[row] = next_row[env_ids[row]]
        next_row[env_ids[row]] = -1 if first[row] else row
    return following


@kernel
def running_returns(
    reward: Array, env_ids: Array, first: Array, carry: Array, gamma: float
) -> Array:
    """Each episode's discounted sum of rewards so far. `carry` keeps it between rollouts."""
    returns = np.empty(len(reward))
    for row, env in enumerate(env_ids):
        carry[env] = returns[row] = reward[row] + (0.0 if first[row] else gamma * carry[env])
    return returns


def padded(rows: Array) -> Array:
    """`rows`, then the first of them again, up to one of four lengths in each doubling.

    Each length of a batch needs a recording of its own.
    """
    unit = 1 << max(len(rows).bit_length() - 3, 0)
    return np.resize(rows, -(-len(rows) // unit) * unit)
