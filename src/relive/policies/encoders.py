"""Encoders: a batch of observations in, one row of features for each out."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import torch
from gymnasium import Space
from gymnasium.spaces import Dict, flatdim
from gymnasium.vector.utils import create_empty_array
from torch import Tensor, nn

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.masks import IDENTITY, MASK
from relive.base.nested import KeyPath, Nested
from relive.base.spaces import PaddedSequence
from relive.policies.augmentation import Shifts
from relive.policies.goals import GoalInputs
from relive.policies.inputs import ImageEncoder, Inputs, is_grid, is_image, is_picture
from relive.policies.item_lists import ItemList, ItemRows
from relive.policies.policy import to_tensors
from relive.policies.sets import SetEncoder
from relive.policies.small_images import CodeGrid, Keypoints, as_planes, has_channels_last

Activation: TypeAlias = Literal["relu", "tanh"]
Convolutions: TypeAlias = Sequence[tuple[int, int, int]]
"""The channels, kernel size and stride of each layer."""

NATURE: Convolutions = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
"""From Mnih et al. (2015). It needs images of 36 by 36 or more."""
_FEW_PIXELS = 2**17  # Up to here, narrowing the weights to bfloat16 costs more than it saves.


def mlp(
    inputs: int, hidden: Sequence[int], activation: Activation, *, layer_norm: bool = False
) -> nn.Sequential:
    """Linear layers, each followed by the activation, and before that perhaps a layer norm."""
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise((inputs, *hidden)):
        layers.append(nn.Linear(before, after))
        if layer_norm:
            layers.append(nn.LayerNorm(after, elementwise_affine=False))
        layers.append(nn.ReLU() if activation == "relu" else nn.Tanh())
    return nn.Sequential(*layers)


class ChannelNorm(nn.Module):
    """Standardises each pixel's channels, so that a large step cannot turn all its ReLUs off."""

    def forward(self, maps: Tensor) -> Tensor:
        pixels = maps.permute(0, 2, 3, 1)
        return nn.functional.layer_norm(pixels, pixels.shape[3:]).permute(0, 3, 1, 2)


class CNN(nn.Module):
    """Convolutions and one linear layer, for images with their channels first, last or absent."""

    def __init__(
        self,
        shape: tuple[int, ...],
        convolutions: Convolutions | None = None,
        features: int = 512,
        *,
        layer_norm: bool = False,
        channel_norm: bool = False,
    ) -> None:
        super().__init__()
        self.dtype = torch.float32
        self._channels_last = has_channels_last(shape)
        channels, height, width = as_planes(torch.zeros(1, *shape), self._channels_last).shape[1:]
        self._sides = height, width
        self._layers = convolutions or _convolutions_for(min(height, width))
        layers: list[nn.Module] = []
        for after, size, stride in self._layers:
            norm = [ChannelNorm()] if channel_norm else []
            layers += [nn.Conv2d(channels, after, size, stride), *norm, nn.ReLU(inplace=not norm)]
            channels = after
            height, width = (height - size) // stride + 1, (width - size) // stride + 1
        self.convolutions = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.linear = nn.Linear(channels * height * width, features)
        self.norm = nn.LayerNorm(features) if layer_norm else nn.Identity()

    def cover_edges(self) -> None:
        """Pad the image, and widen the linear layer, if the strides miss its last pixels."""
        field, step = 1, 1  # The receptive field of an output, and the distance to the next.
        for _, size, stride in self._layers:
            field, step = field + (size - 1) * step, step * stride
        lacking = [(field - side) % step for side in self._sides]
        if any(lacking):
            self.convolutions[0].padding = tuple(-(-pixels // 2) for pixels in lacking)
            height, width = (-(-(side - field) // step) + 1 for side in self._sides)
            self.linear = nn.Linear(self._layers[-1][0] * height * width, self.linear.out_features)

    def forward(self, images: Tensor) -> Tensor:
        """`[batch, features]`."""
        narrow = self.dtype == torch.bfloat16 and (self.training or images.numel() > _FEW_PIXELS)
        planes = as_planes(images, self._channels_last)
        with torch.autocast(images.device.type, torch.bfloat16, narrow):
            maps = self.convolutions(planes).permute(0, 2, 3, 1).flatten(1)
            return torch.relu(self.norm(self.linear(maps).float()))


def cover_edges(network: nn.Module) -> None:
    """Let each of a new network's CNNs see every pixel."""
    for module in list(network.modules()):
        if isinstance(module, CNN):
            module.cover_edges()


def _convolutions_for(side: int) -> Convolutions:
    if side >= 36:
        return NATURE
    if side >= 16:
        return ((16, 4, 2), (32, 3, 2))
    return ((16, 3, 1), (32, 3, 1)) if side >= 5 else ((32, 1, 1),)


class Joined(nn.Module):
    """The default encoder: images through CNNs, sequences as sets, and all else flattened."""

    def __init__(
        self, spaces: Nested, images: ImageEncoder = "cnn", skip: Sequence[KeyPath] = ()
    ) -> None:
        super().__init__()
        self._skip = skip
        self.parts = nn.ModuleList(_encoder_of(space, images) for space in self._visible(spaces))
        if not (self.parts or skip):
            raise UsageError("The observation holds nothing but its action mask.")

    def _visible(self, obs: Nested) -> list[Any]:
        shown = [(path, leaf) for path, leaf in nested.items(obs) if path[:1] != (MASK,)]
        return [leaf for path, leaf in shown if path not in self._skip]

    def forward(self, inputs: Nested) -> Tensor:
        features = [
            part(value).reshape(value.shape[0], -1)
            for part, value in zip(self.parts, self._visible(inputs), strict=True)
        ]
        return torch.cat(features, 1) if len(features) > 1 else features[0]


def _encoder_of(space: Any, images: ImageEncoder) -> nn.Module:
    if isinstance(space, PaddedSequence):
        return SetEncoder(space.shape)
    if images == "codes" and is_grid(space):
        return CodeGrid(space.shape)
    if images == "keypoints" and is_picture(space):
        return Keypoints(space.shape)
    return CNN(space.shape) if is_image(space) else nn.Identity()


class Encoder(nn.Module):
    """Raw observations to `size` features, through the user's module or the default one.

    With a list of `items`, its rows come first among the features, for a head that scores them.
    """

    memory_size = 0

    def __init__(
        self,
        space: Space[Any],
        module: nn.Module | None = None,
        *,
        normalize: bool = False,
        goal_offset: bool = False,
        pad_images: bool = True,
        images: ImageEncoder = "cnn",
        items: ItemList | None = None,
    ) -> None:
        super().__init__()
        images = images if module is None else "cnn"
        inputs = GoalInputs if goal_offset else Inputs
        self.inputs = inputs(space, normalize=normalize, images=images)
        self.items = ItemRows(space, items, normalize=normalize) if items else None
        skip = items.paths if items else ()
        self.module = Joined(self.inputs.spaces, images, skip) if module is None else module
        self._only_items = isinstance(self.module, Joined) and not self.module.parts
        if pad_images and module is None:
            cover_edges(self.module)
        identity = space.spaces.get(IDENTITY) if isinstance(space, Dict) else None
        self._identified = identity is not None
        self.size = 0 if self._only_items else self._measure(space)
        self.size += 0 if self.items is None else self.items.size
        self.size += 0 if identity is None else flatdim(identity)

    def forward(self, obs: Nested, shifts: Shifts | None = None) -> Tensor:
        inputs = self.inputs(obs)
        if shifts is not None:  # After the mean image is gone, which would no longer line up.
            inputs = shifts.apply(self.inputs.spaces, inputs)
        parts: list[Tensor] = [] if self.items is None else [self.items(obs, inputs)]
        parts += [] if self._only_items else [self.module(inputs)]
        parts += [obs[IDENTITY].float()] if self._identified else []
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]

    def perceive(self, obs: Nested, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The features of one step, and the next memory."""
        return self(obs), memory

    def _measure(self, space: Space[Any]) -> int:
        inputs = self.inputs(to_tensors(create_empty_array(space, 2), torch.device("cpu")))
        shapes = nested.apply(lambda tensor: list(tensor.shape), inputs)
        try:
            with torch.no_grad():
                features = self.module.cpu().eval()(inputs)
        except (RuntimeError, TypeError, KeyError) as error:
            raise UsageError(
                f"The encoder failed on a batch of 2 observations of shape {shapes}: {error!r}"
            ) from error
        if not isinstance(features, Tensor) or features.shape[:-1] != (2,):
            found = list(features.shape) if isinstance(features, Tensor) else type(features)
            raise UsageError(f"An encoder must return a [batch, features] tensor, not {found}.")
        return features.shape[1]


def initialize_orthogonally(module: nn.Module, gain: float = math.sqrt(2)) -> None:
    """Give linear and convolutional layers orthogonal weights and zero biases.

    The first layer of an MLP with ReLUs gets small ones: a constant observation is normalised to 0,
    where a ReLU has no gradient.
    """
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            with torch.no_grad():
                layer.weight.copy_(nn.init.orthogonal_(torch.empty(layer.weight.shape), gain))
                if layer.bias is not None:
                    layer.bias.zero_()
    match list(module.children()):
        case [nn.Linear(bias=Tensor() as bias), nn.ReLU(), *_]:
            nn.init.constant_(bias, 0.01)


def use_bfloat16(network: nn.Module) -> None:
    """Run the network's CNNs in bfloat16. Their weights stay float32."""
    for module in network.modules():
        if isinstance(module, CNN):
            module.dtype = torch.bfloat16
