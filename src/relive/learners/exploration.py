"""Exploration: epsilon-greedy choices, and noise that lasts for several steps."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from relive.base.compiled import hot, kernel
from relive.base.nested import Array
from relive.base.settings import Fraction
from relive.base.state import State
from relive.learners.learner import Algorithm, anneal
from relive.policies.policy import legal_actions


@dataclass(frozen=True, kw_only=True)
class EpsilonGreedy(Algorithm):
    """The settings of epsilon-greedy exploration, with a linear schedule."""

    initial_epsilon: Fraction = 1.0
    """Epsilon, the probability of a random action, at the start."""
    final_epsilon: Fraction = 0.02
    """Epsilon once exploration_fraction of the budget is spent."""
    exploration_fraction: Fraction = 0.2
    """The share of the budget over which epsilon falls."""

    @classmethod
    def fine_tuning(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Epsilon starts where it ended."""
        return {"initial_epsilon": stored.get("final_epsilon", cls.final_epsilon)}


def epsilon_at(progress: float, schedule: EpsilonGreedy) -> float:
    """Epsilon at this share of the budget."""
    if progress >= schedule.exploration_fraction:
        return schedule.final_epsilon
    spent = progress / schedule.exploration_fraction
    return anneal(schedule.initial_epsilon, schedule.final_epsilon, spent)


def epsilon_greedy(values: Array, mask: Array | None, epsilon: float, noise: Array) -> Array:
    """For each row of `values`, its best legal action, or a random one with probability `epsilon`.

    `noise` is uniform in [0, 1), with one more column than `values`.
    """
    legal = None if mask is None else legal_actions(mask, values.shape[1]) != 0
    _choose(values, legal, epsilon, noise, chosen := np.empty(len(values), np.int64))
    return chosen


@hot
def _choose(values: Array, legal: Array | None, epsilon: float, noise: Array, out: Array) -> None:
    for row in range(len(out)):
        best, out[row] = -np.inf, -1
        for action in range(values.shape[1]):
            score = noise[row, action + 1] if noise[row, 0] < epsilon else values[row, action]
            if (legal is None or legal[row, action]) and (out[row] < 0 or score > best):
                best, out[row] = score, action
        out[row] = max(out[row], 0)


class HeldNoise:
    """Repeats each environment's noise for k steps or more with probability 1 / k, up to `longest`.

    Fresh noise at every step cancels out, and so never gets far (Dabney et al., 2021).
    """

    def __init__(self, num_envs: int, size: int, longest: int, rng: np.random.Generator) -> None:
        self._longest, self._rng = longest, rng
        self.holds = longest > 1
        self._held = np.zeros((num_envs, size))
        self._steps_left = np.zeros(num_envs, np.int64)

    def __call__(self, env_ids: Array, fresh: Array) -> Array:
        """`fresh`, with the rows overwritten whose earlier noise is still held."""
        if self.holds:
            chances = self._rng.random(len(env_ids))
            _hold(self._held, self._steps_left, env_ids, fresh, chances, self._longest)
        return fresh

    def state_dict(self) -> State:
        """The noise that is held, and for how much longer."""
        return {"held": self._held, "steps_left": self._steps_left} if self.holds else {}

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        if self.holds:
            self._held, self._steps_left = state["held"].copy(), state["steps_left"].copy()


@kernel
def _hold(
    held: Array, steps_left: Array, env_ids: Array, fresh: Array, chances: Array, longest: int
) -> None:
    for row, env in enumerate(env_ids):
        if steps_left[env] == 0:
            steps_left[env] = int(min(1 / (1 - chances[row]), longest))
            for column in range(fresh.shape[1]):
                held[env, column] = fresh[row, column]
        steps_left[env] -= 1
        for column in range(fresh.shape[1]):
            fresh[row, column] = held[env, column]
