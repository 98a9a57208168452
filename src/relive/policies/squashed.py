"""A Gaussian policy squashed into bounded actions, with the twin critics that train it."""

import math
from collections.abc import Sequence

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.nn.functional import softplus

from relive.base.nested import Nested
from relive.policies.encoders import Encoder, mlp
from relive.policies.heads import TwinCategoricalHead, TwinScalarHead
from relive.policies.policy import Policy
from relive.policies.scaling import BoxScale

LOG_STD_RANGE = (-20.0, 2.0)


def squashed_gaussian(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Actions in (-1, 1) and their log-densities (Haarnoja et al., 2018, appendix C).

    `outputs` is `[batch, 2 * size]`: means, then log deviations. `noise` is `[batch, size]`.
    """
    mean, log_std = outputs.chunk(2, dim=1)
    log_std = log_std.clamp(*LOG_STD_RANGE)
    raw = mean + log_std.exp() * noise
    gaussian = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
    log_slope = 2 * (math.log(2) - raw - softplus(-2 * raw))  # log(1 - tanh²), without overflow
    return raw.tanh(), (gaussian - log_slope).sum(1)


class Critics(nn.Module):
    """Two action-value MLPs, and the encoder that their loss trains.

    With `bins`, each gives the logits of a distribution over that many values.
    """

    bins, action_gain = 0, 1.0

    def __init__(
        self,
        encoder: Encoder,
        action_size: int,
        hidden: Sequence[int],
        *,
        layer_norm: bool = False,
        bins: int = 0,
    ) -> None:
        super().__init__()
        self.encoder, self.bins = encoder, bins
        inputs = encoder.size + action_size
        self.twins = nn.ModuleList(
            mlp(inputs, hidden, "relu", layer_norm=layer_norm).append(
                nn.Linear((inputs, *hidden)[-1], bins or 1)
            )
            for _ in range(2)
        )
        if bins:
            self.categorical = TwinCategoricalHead(bins)

    @property
    def head(self) -> TwinScalarHead | TwinCategoricalHead:
        """What `outputs` stand for."""
        return self.categorical if self.bins else TwinScalarHead()

    def outputs(self, features: Tensor, unit_action: Tensor) -> Tensor:
        """`[batch, 2, bins]` logits, or without bins `[batch, 2, 1]` values."""
        inputs = torch.cat([features, self.action_gain * unit_action], 1)
        return torch.stack([twin(inputs) for twin in self.twins], 1)

    def forward(self, features: Tensor, unit_action: Tensor) -> Tensor:
        """`[batch, 2]` values."""
        return self.head.mean(self.outputs(features, unit_action))


class SquashedPolicy(Policy):
    """Its networks work on flat actions in (-1, 1); `decide` scales them to the space."""

    def __init__(
        self,
        encoder: Encoder,
        action_space: Box,
        hidden: Sequence[int],
        *,
        layer_norm: bool = False,
        bins: int = 0,
    ) -> None:
        super().__init__()
        self.action_size, self.memory_size = math.prod(action_space.shape), encoder.memory_size
        self.critics = Critics(encoder, self.action_size, hidden, layer_norm=layer_norm, bins=bins)
        self.actor = mlp(encoder.size, hidden, "relu", layer_norm=layer_norm)
        self.actor.append(nn.Linear((encoder.size, *hidden)[-1], 2 * self.action_size))
        self.scale = BoxScale(action_space)

    def explore(self, obs: Nested, memory: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Flat actions in (-1, 1) for standard normal `noise`, and the next memory."""
        features, memory = self.critics.encoder.perceive(obs, memory)
        return squashed_gaussian(self.actor(features), noise)[0], memory

    def decide(self, obs: Nested, memory: Tensor, *, deterministic: bool) -> tuple[Tensor, Tensor]:
        features, memory = self.critics.encoder.perceive(obs, memory)
        outputs = self.actor(features)
        unit = outputs[:, : self.action_size].tanh()
        if not deterministic:
            unit, _ = squashed_gaussian(outputs, torch.randn_like(unit))
        return self.scale(unit), memory
