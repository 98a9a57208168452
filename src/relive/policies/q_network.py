"""Policies that take the action of the highest value."""

from collections.abc import Sequence
from typing import TypeGuard

import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from relive.actions.masks import flags, require_legal
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.masks import MASK, mask_of
from relive.base.nested import Nested
from relive.policies.encoders import Encoder, mlp
from relive.policies.heads import QuantileHead, ValueHead
from relive.policies.histogram import Histogram
from relive.policies.inputs import is_image
from relive.policies.item_scores import ItemScores, ListSummary
from relive.policies.memory import RecurrentEncoder
from relive.policies.policy import Policy, require_numbers


class QPolicy(Policy):
    """A subclass's `forward(obs)` gives `[batch, actions]` values, or what its `head` says."""

    EXPLORATION = 0.05
    """The chance of a random legal action when not deterministic."""

    def __init__(self, action_space: Discrete) -> None:
        super().__init__()
        if not isinstance(action_space, Discrete):
            raise UsageError(f"A Q-network needs a Discrete action space, not {action_space}.")
        self.first_action = int(action_space.start)
        self.action_count = int(action_space.n)

    @property
    def head(self) -> ValueHead | None:
        """What `outputs` stand for, unless they are plain values."""
        return None

    def outputs(self, obs: Nested) -> Tensor:
        """What the head's loss takes."""
        outputs: Tensor = self(obs)
        return outputs

    def action_values(self, obs: Nested, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The `[batch, actions]` values of one step, and the next memory."""
        return expected(self(obs)), memory

    def decide(self, obs: Nested, memory: Tensor, *, deterministic: bool) -> tuple[Tensor, Tensor]:
        values, memory = self.action_values(obs, memory)
        require_numbers(values)
        if not deterministic:
            explores = torch.rand_like(values[:, :1]) < self.EXPLORATION
            values = torch.where(explores, torch.rand_like(values), values)
        if (mask := mask_of(obs)) is not None:
            require_legal(MASK, flags(MASK, mask, self.action_count))
        return best_legal(values, mask) + self.first_action, memory


class QNetwork(QPolicy):
    """An encoder, an MLP and a head that may be dueling and may give quantiles."""

    def __init__(
        self,
        encoder: Encoder,
        action_space: Discrete,
        hidden: Sequence[int],
        *,
        dueling: bool = False,
        quantiles: int = 0,
        layer_norm: bool = False,
    ) -> None:
        super().__init__(action_space)
        self.dueling, self.quantiles = dueling, quantiles
        outputs, depth = int(action_space.n) + dueling, max(quantiles, 1)
        self.encoder, self.memory_size = encoder, encoder.memory_size
        if (items := encoder.items) is None:
            self.layers = mlp(encoder.size, hidden, "relu", layer_norm=layer_norm)
            self.layers.append(nn.Linear((encoder.size, *hidden)[-1], outputs * depth))
        else:
            summary = ListSummary(items, encoder.size, hidden, "relu", layer_norm=layer_norm)
            scores = ItemScores(summary, items.found, outputs, depth)
            self.layers = nn.Sequential(scores, scores.output_layer())

    @property
    def head(self) -> ValueHead | None:
        return QuantileHead() if self.quantiles else None

    def forward(self, obs: Nested) -> Tensor:
        return self._head(self.encoder(obs))

    def action_values(self, obs: Nested, memory: Tensor) -> tuple[Tensor, Tensor]:
        if not self.memory_size:  # A subclass may have a `forward` of its own.
            return super().action_values(obs, memory)
        features, memory = self.encoder.perceive(obs, memory)
        return expected(self._head(features)), memory

    def _head(self, features: Tensor) -> Tensor:
        return self.outputs_of(features)

    def outputs_of(self, features: Tensor) -> Tensor:
        """`outputs`, from the encoder's features."""
        outputs: Tensor = self.layers(features)
        if self.quantiles:
            outputs = outputs.unflatten(1, (-1, self.quantiles))
        if not self.dueling:
            return outputs
        advantages, value = outputs[:, :-1], outputs[:, -1:]
        return value + advantages - advantages.mean(1, keepdim=True)


class HistogramQNetwork(QNetwork):
    """Its head gives the logits of a histogram for each action, whose means are the values."""

    def __init__(
        self,
        encoder: Encoder,
        action_space: Discrete,
        hidden: Sequence[int],
        *,
        dueling: bool,
        bins: int,
        layer_norm: bool = False,
    ) -> None:
        super().__init__(
            encoder, action_space, hidden, dueling=dueling, quantiles=bins, layer_norm=layer_norm
        )
        self.histogram = Histogram(bins)
        with torch.no_grad():  # Chance differences between the outer bins would be huge values.
            for parameter in self.layers[-1].parameters():
                parameter.mul_(0.01)

    @property
    def head(self) -> Histogram:
        return self.histogram

    def outputs(self, obs: Nested) -> Tensor:
        """`[batch, actions, bins]` logits."""
        return self.outputs_of(self.encoder(obs))

    def _head(self, features: Tensor) -> Tensor:
        return self.histogram.values(self.outputs_of(features))


def takes_shifts(policy: QPolicy) -> TypeGuard[QNetwork]:
    """Whether it reads an image, and is no subclass that may do more than `outputs_of` does."""
    return (
        isinstance(policy, QNetwork)
        and type(policy) in (QNetwork, HistogramQNetwork)
        and type(policy.encoder) in (Encoder, RecurrentEncoder)
        and any(map(is_image, nested.leaves(policy.encoder.inputs.spaces)))
    )


def expected(values: Tensor) -> Tensor:
    """`[batch, actions]` values, whether or not they came as quantiles."""
    return values.mean(2) if values.ndim == 3 else values


def legal_values(values: Tensor, mask: Tensor | None) -> Tensor:
    """`[batch, actions]` values, with -inf for forbidden actions in a row that has a legal one."""
    if mask is None:
        return values
    legal = mask != 0
    return values.masked_fill(~legal & legal.any(1, keepdim=True), -torch.inf)


def best_legal(values: Tensor, mask: Tensor | None) -> Tensor:
    """The index of each row's best legal action; of its best action if none is legal."""
    return legal_values(values, mask).argmax(1)
