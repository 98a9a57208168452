"""Epsilon-greedy exploration, for the learners that act on Q-values."""

from dataclasses import dataclass

import numpy as np

from relive.base.nested import Array
from relive.base.settings import Fraction
from relive.learners.learner import Algorithm, anneal
from relive.policies.policy import legal_actions


@dataclass(frozen=True, kw_only=True)
class EpsilonGreedy(Algorithm):
    """The settings of a chance of random actions that falls."""

    initial_epsilon: Fraction = 1.0
    """The chance of a random action at the start."""
    final_epsilon: Fraction = 0.02
    """The chance of a random action once exploration is over."""
    exploration_fraction: Fraction = 0.2
    """The share of the budget over which epsilon falls."""


def epsilon_at(progress: float, schedule: EpsilonGreedy) -> float:
    """The chance of a random action at this share of the budget."""
    if progress >= schedule.exploration_fraction:
        return schedule.final_epsilon
    spent = progress / schedule.exploration_fraction
    return anneal(schedule.initial_epsilon, schedule.final_epsilon, spent)


def epsilon_greedy(
    values: Array, mask: Array | None, epsilon: float, rng: np.random.Generator
) -> Array:
    """For each row of `values`, its best legal action, or a random one with chance `epsilon`."""
    count, actions = values.shape
    noise = rng.random((count, actions + 1))
    scores = np.where(noise[:, :1] < epsilon, noise[:, 1:], values)
    if mask is not None:
        scores = np.where(legal_actions(mask, actions), scores, -np.inf)
    chosen: Array = scores.argmax(1)
    return chosen
