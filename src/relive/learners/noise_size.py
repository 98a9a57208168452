"""Sizing exploration noise to the actions that a policy imitates, and not to their space."""

import numpy as np
import torch
from torch import Tensor, nn

from relive.base import nested
from relive.base.nested import Array, Nested
from relive.policies.action_head import ActionHead

_CONSTANT = 0.02
"""Actions count as constant if their deviation is less than this share of their size."""


def log_stds(policy: nn.Module) -> list[nn.Parameter]:
    """The learned log standard deviations of an actor-critic's Box actions."""
    heads = [head for head in policy.modules() if isinstance(head, ActionHead)]
    return [head.log_std for head in heads if head.log_std is not None]


def spread_of(actions: Nested, zero: Nested) -> Nested:
    """The standard deviation of each entry of a batch of actions, and 0 for discrete parts.

    For a constant one it is half its size, or half the range if it is 0. The actions are in the
    policy's units, in which the environment's 0 is `zero`.
    """

    def of_part(values: Array, origin: Array) -> Array:
        if values.dtype.kind != "f":
            return np.zeros(values.shape[1:], np.float32)
        deviation, size = values.std(0), np.minimum(np.abs(values - origin).mean(0), 1)
        otherwise = np.where(size > 0, size, 1) / 2
        return np.where(deviation > _CONSTANT * otherwise, deviation, otherwise).astype(np.float32)

    return nested.apply(of_part, actions, zero)


def log_std_for(log_std: Tensor, spread: Nested, share: float) -> Tensor:
    """Values for `log_std` with which the noise is `share` of `spread`."""
    logs = np.log(share * np.concatenate([x.ravel() for x in nested.leaves(spread) if x.any()]))
    return torch.as_tensor(logs if len(logs) == log_std.numel() else logs.mean()).to(log_std)
