"""Value heads: what a critic's outputs stand for, and the loss that trains them.

B is the batch, A the actions, and N the quantiles or bins.
"""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import huber_loss

from relive.base.errors import UsageError

LARGEST_VALUE = 5.0
"""The bins of a categorical critic reach this far from zero."""


class ValueHead(Protocol):
    """The head of a Q-network."""

    def values(self, outputs: Tensor) -> Tensor:
        """What the outputs stand for: a value for each action, or its quantiles."""

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """`[B]`, from one action's outputs and the `values` that it should have."""

    def mean(self, values: Tensor) -> Tensor:
        """`[B]`, from one action's `values`."""


class ScalarHead(NamedTuple):
    """One output for each action, which is its value."""

    huber: bool = False

    def values(self, outputs: Tensor) -> Tensor:
        if outputs.ndim != 2:
            raise UsageError(
                f"A Q-network must give [batch, actions] values, not {list(outputs.shape)}. For "
                "quantiles, let its property `head` return a QuantileHead()."
            )
        return outputs

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Half the squared error, growing only linearly beyond 1 if `huber`."""
        if self.huber:
            return huber_loss(outputs, target, reduction="none")
        return (outputs - target).square() / 2

    def mean(self, values: Tensor) -> Tensor:
        return values


class QuantileHead:
    """N quantiles of each action's return (QR-DQN; Dabney et al., 2018)."""

    def values(self, outputs: Tensor) -> Tensor:
        return outputs

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The quantile Huber loss (eq. 10) over N."""
        count = outputs.shape[1]
        levels = (torch.arange(count, device=outputs.device) + 0.5) / count
        estimate, sample = torch.broadcast_tensors(outputs[:, :, None], target[:, None, :])
        weight: Tensor = (levels[:, None] - (sample < estimate).float()).abs()
        return (weight * huber_loss(estimate, sample, reduction="none")).mean((1, 2))

    def mean(self, values: Tensor) -> Tensor:
        return values.mean(1)


class SoftBackup(NamedTuple):
    """The soft Bellman backup (Haarnoja et al., 2018). The first three are `[B]`."""

    reward: Tensor
    discount: Tensor
    next_log_prob: Tensor
    temperature: Tensor

    def of_twins(self, next_values: Tensor) -> Tensor:
        """`[B]`, from the lower of `[B, 2]` values (clipped double Q-learning)."""
        bonus = -self.temperature * self.next_log_prob
        return self.reward + self.discount * (next_values.amin(1) + bonus)

    def of_support(self, support: Tensor) -> Tensor:
        """`[B, N]`, from each of N values."""
        base = self.reward - self.discount * self.temperature * self.next_log_prob
        return base[:, None] + self.discount[:, None] * support


class TwinScalarHead:
    """Twin critics whose `[B, 2, 1]` outputs are values."""

    def mean(self, outputs: Tensor) -> Tensor:
        """`[B, 2]` values."""
        return outputs[:, :, 0]

    def target(self, following: Tensor, backup: SoftBackup) -> tuple[Tensor, Tensor]:
        """From the next step's outputs: the target that `loss` takes, and its `[B]` mean."""
        value = backup.of_twins(self.mean(following))
        return value, value

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """`[B]`: half the squared errors of both."""
        return 0.5 * (self.mean(outputs) - target[:, None]).square().sum(1)


class TwinCategoricalHead(nn.Module):
    """Twin critics whose `[B, 2, N]` outputs are logits over evenly spaced values (C51)."""

    support: Tensor

    def __init__(self, bins: int) -> None:
        super().__init__()
        support = torch.linspace(-LARGEST_VALUE, LARGEST_VALUE, bins)
        self.register_buffer("support", support, persistent=False)

    def mean(self, outputs: Tensor) -> Tensor:
        """`[B, 2]` values."""
        return (outputs.softmax(2) * self.support).sum(2)

    def target(self, following: Tensor, backup: SoftBackup) -> tuple[Tensor, Tensor]:
        """The backup of the lower twin's distribution, and its `[B]` mean before any clipping."""
        means = self.mean(following)
        lower = torch.where(means[:, :1] <= means[:, 1:], following[:, 0], following[:, 1])
        values = backup.of_support(self.support)
        return projected(lower.softmax(1), values, LARGEST_VALUE), backup.of_twins(means)

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """`[B]`: the cross-entropies of both from `[B, N]` probabilities."""
        return -(target[:, None] * outputs.log_softmax(2)).sum((1, 2))


def projected(probabilities: Tensor, values: Tensor, limit: float) -> Tensor:
    """A distribution over `values`, moved to N evenly spaced ones from `-limit` to `limit`.

    Each probability is shared between its two neighbours, which keeps the mean (Bellemare et al.,
    2017). All are `[B, N]`.
    """
    last = probabilities.shape[1] - 1
    place = (values.clamp(-limit, limit) + limit) * (last / (2 * limit))
    below = place.floor().clamp(max=last - 1)
    upper = probabilities * (place - below)
    shares = torch.zeros_like(probabilities).scatter_add(1, below.long(), probabilities - upper)
    return shares.scatter_add(1, (below + 1).long(), upper)
