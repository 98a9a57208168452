"""SB3's standard networks as relive policies, which relive's learners can train on."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete, flatdim
from torch import Tensor, nn

from relive.actions.build import Distribution
from relive.base.errors import UsageError
from relive.base.masks import as_given
from relive.base.nested import Nested
from relive.interop.from_sb3.architecture import Activation, Architecture, Part
from relive.interop.from_sb3.spaces import WHOLE, channels_first, parts_of
from relive.policies.action_head import ActionHead
from relive.policies.actor_critic import ActorCriticPolicy
from relive.policies.augmentation import Shifts
from relive.policies.encoders import CNN, NATURE, Encoder
from relive.policies.inputs import OneHot
from relive.policies.policy import Policy
from relive.policies.q_network import QPolicy
from relive.policies.scaling import ActionScale
from relive.policies.squashed import Critics, SquashedPolicy


def build(observation_space: Space[Any], action_space: Space[Any], description: str = "") -> Policy:
    """The network that an `Architecture`, as JSON, describes."""
    architecture = Architecture.from_json(description)
    inputs = Preprocessing(as_given(observation_space), architecture.parts)
    match architecture.algorithm, action_space:
        case "ppo", _:
            return ImportedActorCritic(inputs, action_space, architecture)
        case "dqn", Discrete():
            return ImportedQNetwork(inputs, action_space, architecture)
        case "sac", Box():
            return ImportedSquashedPolicy(inputs, action_space, architecture)
    raise UsageError(f"An imported {architecture.algorithm} network cannot act in {action_space}.")


class FixedStandardization(nn.Module):
    """VecNormalize once its statistics have stopped moving. Like it, this computes in doubles."""

    mean: Tensor
    deviation: Tensor
    clip: Tensor

    def __init__(self, shape: tuple[int, ...], frames: int) -> None:
        super().__init__()
        self._frames = frames
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("deviation", torch.ones(shape, dtype=torch.float64))
        self.register_buffer("clip", torch.ones((), dtype=torch.float64))

    def forward(self, value: Tensor) -> Tensor:
        standard = (value.double() - self.mean) / self.deviation
        standard = standard.maximum(-self.clip).minimum(self.clip)
        return standard if self._frames == 1 else standard * self._is_observed(value)

    def _is_observed(self, value: Tensor) -> Tensor:
        """False for the frames of zeros that pad a stack at the start of an episode."""
        frames = value.unflatten(-1, (self._frames, -1))
        sizes = frames.abs().movedim(-2, 1).flatten(2).sum(2).cumsum(1)
        observed = torch.cat([sizes[:, :-1] > 0, sizes[:, -1:] >= 0], 1)
        shape = -1, *[1] * (value.ndim - 2), self._frames, 1
        return observed.reshape(shape).expand_as(frames).flatten(-2)


class PartReader(nn.Module):
    """One array of the observation as `[batch, size]` floats."""

    def __init__(self, space: Space[Any], part: Part) -> None:
        super().__init__()
        self.part, self.size = part, flatdim(space)
        transposed = part.channels_last and channels_first(space.shape)
        self.shape = part.image or transposed or space.shape or ()
        self.convert: nn.Module = nn.Identity()
        if isinstance(space, Discrete | MultiDiscrete):
            sizes = np.ravel(space.n if isinstance(space, Discrete) else space.nvec).astype(int)
            self.convert = OneHot(sizes, np.zeros_like(sizes))
        elif part.normalized:
            self.convert = FixedStandardization(self.shape, part.frames)

    def forward(self, value: Tensor) -> Tensor:
        if self.part.channels_last or (self.part.image and value.shape[1:] != self.shape):
            value = value.movedim(-1, 1)
        numbers: Tensor = self.convert(value).float().reshape(-1, self.size)
        return numbers / 255 if self.part.pixels else numbers


class Preprocessing(Encoder):
    """The whole observation as one row of floats, by SB3's rules in place of relive's."""

    def __init__(self, space: Space[Any], parts: Sequence[Part]) -> None:
        nn.Module.__init__(self)
        spaces = parts_of(space)
        if spaces.keys() != {part.key for part in parts}:
            raise UsageError(f"The imported network was made for other observations than {space}.")
        self.readers = [PartReader(spaces[part.key], part) for part in parts]
        self.parts = nn.ModuleList(self.readers)
        self.size = sum(reader.size for reader in self.readers)

    def forward(self, obs: Nested, shifts: Shifts | None = None) -> Tensor:
        assert shifts is None, "A flat row has no images to shift."
        obs = as_given(obs)
        by_key = obs if isinstance(obs, dict) else {WHOLE: obs}
        return torch.cat([reader(by_key[reader.part.key]) for reader in self.readers], 1)


class Extractor(nn.Module):
    """Replaces the images within a preprocessed row by the features of a CNN each."""

    def __init__(self, inputs: Preprocessing) -> None:
        super().__init__()
        readers = inputs.readers
        self._sizes = [reader.size for reader in readers]
        self.size = sum(reader.part.cnn_features or reader.size for reader in readers)
        self.parts = nn.ModuleList(
            nn.Sequential(nn.Unflatten(1, reader.shape), CNN(reader.shape, NATURE, features))
            if (features := reader.part.cnn_features)
            else nn.Identity()
            for reader in readers
        )

    def forward(self, row: Tensor) -> Tensor:
        pairs = zip(self.parts, row.split(self._sizes, 1), strict=True)
        return torch.cat([part(values) for part, values in pairs], 1)


def _mlp(widths: Sequence[int], activation: Activation, outputs: int = 0) -> nn.Sequential:
    """The activation follows each layer between `widths`, but not a last one to `outputs`."""
    layers = nn.Sequential()
    for before, after in pairwise(widths):
        layers.extend([nn.Linear(before, after), getattr(nn, activation)()])
    return layers.append(nn.Linear(widths[-1], outputs)) if outputs else layers


class _TanhScale(ActionScale):
    def forward(self, action: Nested) -> Nested:
        return super().forward(action.tanh() if isinstance(action, Tensor) else np.tanh(action))


class ImportedActorCritic(ActorCriticPolicy):
    """The policy of PPO and A2C. Unless squashed, its means are in the environment's own units."""

    def __init__(
        self, inputs: Preprocessing, space: Space[Any], architecture: Architecture
    ) -> None:
        super().__init__()
        extractor = Extractor(inputs)
        shared = (extractor.size, *architecture.shared)
        actor, critic = (shared[-1], *architecture.actor), (shared[-1], *architecture.critic)
        self.encoder = inputs
        self.trunk = _mlp(shared, architecture.activation)
        self.actor = _mlp(actor, architecture.activation)
        self.head = ActionHead(space, actor[-1])
        self.critic = _mlp(critic, architecture.activation, 1)
        if architecture.separate_cnns:
            self.actor.insert(0, extractor)
            self.critic.insert(0, Extractor(inputs))
        else:
            self.trunk.insert(0, extractor)
        self.scale = _TanhScale(space) if architecture.squash else None

    def encode(self, obs: Nested) -> Tensor:
        features: Tensor = self.trunk(self.encoder(obs))
        return features

    def distribution(self, features: Tensor, mask: Nested | None) -> Distribution:
        return self.head.forward(self.actor(features), mask)

    def value(self, features: Tensor) -> Tensor:
        values: Tensor = self.critic(features)
        return values.squeeze(1)


class ImportedQNetwork(QPolicy):
    """The policy of DQN."""

    def __init__(self, inputs: Preprocessing, space: Discrete, architecture: Architecture) -> None:
        super().__init__(space)
        extractor = Extractor(inputs)
        self.encoder = inputs
        self.layers = _mlp(
            (extractor.size, *architecture.actor), architecture.activation, self.action_count
        )
        self.layers.insert(0, extractor)

    def forward(self, obs: Nested) -> Tensor:
        values: Tensor = self.layers(self.encoder(obs))
        return values


class _ClipMeans(nn.Module):
    def __init__(self, limit: float) -> None:
        super().__init__()
        self._limit = limit

    def forward(self, outputs: Tensor) -> Tensor:
        mean, log_std = outputs.chunk(2, 1)
        return torch.cat([mean.clamp(-self._limit, self._limit), log_std], 1)


class _ImportedCritics(Critics):
    def __init__(self, inputs: Preprocessing, action_size: int, architecture: Architecture) -> None:
        nn.Module.__init__(self)
        self.encoder = inputs
        self.extractor = Extractor(inputs)
        widths = (self.extractor.size + action_size, *architecture.critic)
        self.twins = nn.ModuleList(_mlp(widths, architecture.activation, 1) for _ in range(2))

    def outputs(self, features: Tensor, unit_action: Tensor) -> Tensor:
        return super().outputs(self.extractor(features), unit_action)


class ImportedSquashedPolicy(SquashedPolicy):
    """The policy of SAC, TD3 and DDPG. Its actor and its critics share only the preprocessing."""

    def __init__(self, inputs: Preprocessing, space: Box, architecture: Architecture) -> None:
        super().__init__(inputs, space, hidden=())
        size, extractor = math.prod(space.shape), Extractor(inputs)
        self.critics = _ImportedCritics(inputs, size, architecture)
        self.actor = _mlp((extractor.size, *architecture.actor), architecture.activation, 2 * size)
        self.actor.insert(0, extractor)
        if architecture.clip_mean:
            self.actor.append(_ClipMeans(architecture.clip_mean))
