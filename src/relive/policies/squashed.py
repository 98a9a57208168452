"""A Gaussian policy squashed into bounded actions, with the twin critics that train it."""

import math
from collections.abc import Sequence

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.nn.functional import softplus

from relive.base.nested import Nested
from relive.policies.encoders import Encoder, mlp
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
    """Two action-value MLPs, and the encoder that their loss trains."""

    def __init__(self, encoder: Encoder, action_size: int, hidden: Sequence[int]) -> None:
        super().__init__()
        self.encoder = encoder
        inputs = encoder.size + action_size
        self.twins = nn.ModuleList(
            mlp(inputs, hidden, "relu").append(nn.Linear((inputs, *hidden)[-1], 1))
            for _ in range(2)
        )

    def forward(self, features: Tensor, unit_action: Tensor) -> Tensor:
        """`[batch, 2]` values."""
        inputs = torch.cat([features, unit_action], 1)
        return torch.cat([twin(inputs) for twin in self.twins], 1)


class SquashedPolicy(Policy):
    """Its networks work on flat actions in (-1, 1); `decide` scales them to the space."""

    def __init__(self, encoder: Encoder, action_space: Box, hidden: Sequence[int]) -> None:
        super().__init__()
        self.action_size = math.prod(action_space.shape)
        self.critics = Critics(encoder, self.action_size, hidden)
        self.actor = mlp(encoder.size, hidden, "relu")
        self.actor.append(nn.Linear((encoder.size, *hidden)[-1], 2 * self.action_size))
        self.scale = BoxScale(action_space)

    def decide(self, obs: Nested, memory: Tensor, *, deterministic: bool) -> tuple[Tensor, Tensor]:
        outputs = self.actor(self.critics.encoder(obs))
        unit = outputs[:, : self.action_size].tanh()
        if not deterministic:
            unit, _ = squashed_gaussian(outputs, torch.randn_like(unit))
        return self.scale(unit), memory
