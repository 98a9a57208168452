"""The learners' equations, as pure functions. B is the batch, A the actions, N the quantiles."""

import math
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from relive.base.compiled import kernel
from relive.base.nested import Array
from relive.policies.q_network import best_legal, expected

Scalar: TypeAlias = Any
"""A float, or a tensor without axes."""


def of_action(values: Tensor, action: Tensor) -> Tensor:
    """Each row's entry for its 0-based action: `[B, A]` to `[B]`, or `[B, A, N]` to `[B, N]`."""
    return values[torch.arange(len(action), device=action.device), action]


def q_target(
    reward: Tensor, discount: Tensor, next_values: Tensor, chooser: Tensor, mask: Tensor | None
) -> Tensor:
    """`reward + discount * next_values[best legal action of chooser]`, as `[B]` or `[B, N]`.

    With `chooser = next_values` this is Q-learning; with the online network's values it is double
    Q-learning (van Hasselt et al., 2016).
    """
    best = of_action(next_values, best_legal(expected(chooser), mask))
    if best.ndim == 2:
        reward, discount = reward[:, None], discount[:, None]
    return reward + discount * best


def action_gap(values: Tensor, action: Tensor, mask: Tensor | None) -> Tensor:
    """How far each row's 0-based action falls short of the best legal one, as `[B]` or `[B, 1]`.

    Advantage learning (Bellemare et al., 2016) takes a share of this off the target.
    """
    means = expected(values)
    gap = of_action(means, best_legal(means, mask)) - of_action(means, action)
    return gap[:, None] if values.ndim == 3 else gap


@kernel
def generalized_advantages(td_error: Array, following: Array, decay: float) -> Array:
    """GAE (Schulman et al., 2016): each error plus `decay` times the following row's advantage.

    `following[t] > t` is the next row of the same episode, or -1 where the episode or the rollout
    ends. `decay` is gamma times lambda.
    """
    advantage = td_error.copy()
    for row in range(len(td_error) - 1, -1, -1):
        if following[row] >= 0:
            advantage[row] += decay * advantage[following[row]]
    return advantage


def standardize(values: Array) -> Array:
    """Zero mean and unit sample deviation. A single value is left alone."""
    if len(values) < 2:
        return values
    centered: Array = values - values.sum() / len(values)
    return centered / np.float32(np.sqrt(centered @ centered / (len(values) - 1)) + 1e-8)


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: Scalar, dual_clip: float) -> Tensor:
    """PPO's objective (Schulman et al., 2017), to be maximised. All are `[B]`.

    A `dual_clip` above 0 keeps it over that multiple of a negative advantage (Ye et al., 2020).
    """
    objective = torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
    if not dual_clip:
        return objective
    return torch.where(advantage < 0, torch.maximum(objective, dual_clip * advantage), objective)


def clipped_value_loss(value: Tensor, old_value: Tensor, target: Tensor, clip: float) -> Tensor:
    """The squared error, no less than that of a value within `clip` of the old (0 for off)."""
    error = (value - target) ** 2
    if not clip:
        return error
    near = old_value + (value - old_value).clamp(-clip, clip)
    return torch.maximum(error, (near - target) ** 2)


def explained_variance(estimate: Array, truth: Array) -> float:
    """1 for a perfect estimate and 0 for a constant one; NaN if the truth is constant."""
    spread = float(truth.var())
    return 1 - float((truth - estimate).var()) / spread if spread else math.nan


def expectile_loss(excess: Tensor, expectile: float) -> Tensor:
    """The square of a sample's excess over an estimate, weighted by its sign. `[B]` to `[B]`.

    Above 0.5, the estimate that minimises it leans to the larger samples (Kostrikov et al., 2022).
    """
    return torch.where(excess > 0, expectile, 1 - expectile) * excess.square()


def advantage_weights(advantage: Tensor, selectivity: float, most: float = 100.0) -> Tensor:
    """`exp(selectivity * advantage / its root mean square)`, up to `most`. `[B]` to `[B]`."""
    spread = advantage.square().mean().sqrt() + 1e-12
    return (selectivity * advantage / spread).clamp(max=math.log(most)).exp()


def twin_disagreement(values: Tensor, probabilities: Tensor) -> Tensor:
    """The standard error of the twins' mean value, for an action that is always taken.

    Twins `[B, 2, A]` that learned from separate halves of the data differ by twice that error. It
    grows by one over the root of an action's `[B, A]` probability, and what the twins differ by in
    all of a state's actions does not count.
    """
    errors = (values[:, 0] - values[:, 1]) / 2
    errors = errors - (probabilities * errors).sum(1, keepdim=True)
    return ((probabilities * errors.square()).sum(1).mean() / max(values.shape[2] - 1, 1)).sqrt()
