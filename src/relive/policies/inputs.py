"""Turning raw observations into the float tensors that a network reads."""

from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.masks import MASK, as_given
from relive.base.nested import Array, Nested
from relive.base.peers import Peers
from relive.base.spaces import PaddedSequence, leaf_spaces
from relive.policies.moments import Moments
from relive.policies.small_images import has_channels_last

ImageEncoder: TypeAlias = Literal["cnn", "keypoints", "codes"]

_MOST_CHOICES = 10_000_000


def is_image(space: Space[Any]) -> bool:
    """A grid of 8 by 8 or more with channels, a stack of those, or a large plane of bytes."""
    if not isinstance(space, spaces.Box):
        return False
    if len(space.shape) == 2:
        return space.dtype == np.uint8 and min(space.shape) >= 32
    return len(space.shape) in (3, 4) and sorted(space.shape)[-2] >= 8


def is_picture(space: Space[Any]) -> bool:
    """An image, or a smaller plane whose values are declared as bytes or as shades from 0 to 1."""
    if is_image(space) or not isinstance(space, spaces.Box) or len(space.shape) != 2:
        return is_image(space)
    shades = space.low.dtype.kind == "f" and (space.low == 0).all() and (space.high == 1).all()
    return min(space.shape) >= 12 if holds_bytes(space) else bool(shades and min(space.shape) >= 20)


def is_grid(space: Space[Any]) -> bool:
    """Whole numbers from 0 to at most 255, in cells of 3 by 3 or more."""
    if not isinstance(space, spaces.Box) or len(space.shape) < 2 or sorted(space.shape)[-2] < 3:
        return False
    return bool(space.low.dtype.kind in "iu" and space.low.min() >= 0 and space.high.max() <= 255)


def holds_bytes(space: Space[Any]) -> bool:
    """Whether its values are bytes that range up to 255, which a network reads as fractions."""
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.max() == 255


class Numbers(nn.Module):
    """Numbers as they are; bytes that range up to 255 are scaled to [0, 1]."""

    def __init__(self, space: Space[Any]) -> None:
        super().__init__()
        self.scale = 1 / 255 if holds_bytes(space) else 1.0

    def forward(self, value: Tensor) -> Tensor:
        return value.float() if self.scale == 1 else value.float() * self.scale


class Codes(nn.Module):
    """Categories as they are, for an encoder that looks them up."""

    def forward(self, value: Tensor) -> Tensor:
        return value.float()


class Standardized(nn.Module):
    """Numbers less their running mean, over their running deviation, and clipped."""

    LIMIT = 10.0
    shift: Tensor
    scale: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.moments = Moments(shape)
        self.register_buffer("shift", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def update(self, batch: Array, peers: Peers) -> None:
        """Merge every peer's batch into the statistics."""
        self.moments.update(batch, peers)
        self.shift.copy_(self.moments.mean)
        self.scale.copy_(_inverse_deviation(self.moments.variance, self.moments.mean))

    def forward(self, value: Tensor) -> Tensor:
        return (_less_mean(value, self) * self.scale).clamp(-self.LIMIT, self.LIMIT)


class SpikeStandardized(Standardized):
    """The same, but a number with heavy tails is scaled down by the root of its kurtosis over 3.

    By its deviation alone, one that is nearly always zero, such as a contact force, would drown
    out all the others whenever it is not. This way its spikes come out near 1.7.

    Resting at zero explains a kurtosis of a few over the share of other values. A far higher one
    comes from an outlier, beside which the usual values would vanish, so there the damping recedes.
    """

    PLAUSIBLE_KURTOSIS = 30.0
    """Of the values that are not zero."""
    fourth: Tensor
    nonzero: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self.register_buffer("fourth", torch.zeros(shape, dtype=torch.float64))
        """The sum of the fourth powers of the deviations, each from the mean at its time."""
        self.register_buffer("nonzero", torch.zeros(shape, dtype=torch.float64))
        """The count of the values that were not zero."""

    def update(self, batch: Array, peers: Peers) -> None:
        """Merge every peer's batch into the statistics."""
        super().update(batch, peers)
        count, mean, variance = self.moments.buffers()
        powers = np.square(np.square(batch - mean.numpy(force=True)))
        for total, terms in (self.fourth, powers), (self.nonzero, batch != 0):
            total.add_(torch.as_tensor(peers.sum(terms.sum(0, float, keepdims=True))[0]).to(total))
        kurtosis = self.fourth / count / variance.square()
        plausible = self.PLAUSIBLE_KURTOSIS * count / self.nonzero
        kurtosis = kurtosis.minimum(plausible.square() / kurtosis).nan_to_num(0, 0)
        self.scale.copy_(_inverse_deviation(variance * (kurtosis / 3).clamp(min=1), mean))


def damp_spikes(network: nn.Module) -> None:
    """Have a new network scale its plain numbers as `SpikeStandardized` does."""
    for parts in [module.parts for module in network.modules() if isinstance(module, Inputs)]:
        for place, part in enumerate(parts):
            if type(part) is Standardized:
                parts[place] = SpikeStandardized(tuple(part.shift.shape))


def _inverse_deviation(variance: Tensor, mean: Tensor) -> Tensor:
    """1 for a number that has not varied, beyond the rounding of its mean."""
    deviation = variance.sqrt()
    return (1 / deviation).where(deviation > 1e-12 * mean.abs() + 1e-30, 1.0)


def _less_mean(value: Tensor, reader: Standardized) -> Tensor:
    """Wide numbers are narrowed only afterwards, or a large offset would swallow their changes."""
    if value.dtype in (torch.float64, torch.int64, torch.int32, torch.uint64, torch.uint32):
        return (value.double() - reader.moments.mean).float()
    return value.float() - reader.shift


class StandardizedItems(Standardized):
    """The items of a padded sequence, by statistics that they share. Padding stays zero."""

    def update(self, batch: Array, peers: Peers) -> None:
        """Merge every peer's batch into the statistics."""
        items = batch[batch[..., 0] != 0][:, 1:]
        if peers.sum(np.array([len(items)], float))[0]:
            super().update(items, peers)

    def forward(self, value: Tensor) -> Tensor:
        present = value[..., :1].float()
        return torch.cat([present, super().forward(value[..., 1:]) * present], -1)


class StandardizedImage(Standardized):
    """An image that is not of bytes, less the mean image. A channel's pixels share one scale."""

    def update(self, batch: Array, peers: Peers) -> None:
        """Merge every peer's batch into the statistics."""
        super().update(batch, peers)
        mean, variance = self.moments.mean, self.moments.variance
        pixels = (-3, -2) if has_channels_last(mean.shape) else (-2, -1)
        # Also the spread between pixels, or a still scene would make any change a huge one.
        spread = variance.mean(pixels, keepdim=True) + mean.var(pixels, keepdim=True)
        self.scale.copy_(_inverse_deviation(spread, mean.mean(pixels, keepdim=True)))

    def forward(self, value: Tensor) -> Tensor:
        return _less_mean(value, self) * self.scale


class Centered(nn.Module):
    """Pixels less the mean image, which leaves the few that move standing out from zero.

    All pixels share one scale: their own deviations are mostly zero.
    """

    SCALE = 1 / 32
    count: Tensor
    shift: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(shape))

    def update(self, batch: Array, peers: Peers) -> None:
        """Merge every peer's batch into the statistics."""
        added = peers.sum(np.array([len(batch)], float))[0]
        mean = torch.as_tensor(peers.sum(batch.sum(0, float)) / added).to(self.shift)
        self.count += added
        self.shift.lerp_(mean, float(added / self.count.item()))

    def forward(self, value: Tensor) -> Tensor:
        return value.float().sub_(self.shift).mul_(self.SCALE)


class OneHot(nn.Module):
    """Each discrete number as a one-hot vector, side by side."""

    position: Tensor
    choice: Tensor

    def __init__(self, sizes: Array, starts: Array) -> None:
        super().__init__()
        choices = [start + np.arange(size) for size, start in zip(sizes, starts, strict=True)]
        position = np.repeat(np.arange(len(sizes)), sizes)
        self.register_buffer("position", torch.tensor(position), persistent=False)
        self.register_buffer("choice", torch.tensor(np.concatenate(choices)), persistent=False)

    def forward(self, value: Tensor) -> Tensor:
        numbers = value.reshape(value.shape[0], -1).long()
        if numbers.shape[1] > 1:  # A single one broadcasts.
            numbers = numbers[:, self.position]
        return (numbers == self.choice).float()


class Normalizing(nn.Module):
    """A module that keeps statistics of observations."""

    def update(self, obs: Nested, peers: Peers) -> None:
        """Merge in every peer's batch of NumPy observations."""
        raise NotImplementedError


class Inputs(Normalizing):
    """A batch of observations as float32 tensors, nested as the environment gives them."""

    def __init__(
        self, space: Space[Any], *, normalize: bool = False, images: ImageEncoder = "cnn"
    ) -> None:
        super().__init__()
        self.spaces = leaf_spaces(as_given(space))
        self.parts = nn.ModuleList(
            _reader(part, normalize and MASK not in path, images, nested.describe("obs", path))
            for path, part in nested.items(self.spaces)
        )

    def forward(self, obs: Nested) -> Nested:
        parts = iter(self.parts)
        return nested.apply(lambda _, value: next(parts)(value), self.spaces, as_given(obs))

    def update(self, obs: Nested, peers: Peers) -> None:
        """Show a batch of NumPy observations to the parts that normalise."""
        values = nested.leaves(nested.apply(lambda _, value: value, self.spaces, as_given(obs)))
        for part, value in zip(self.parts, values, strict=True):
            if isinstance(part, Standardized | Centered):
                part.update(value, peers)


def update_statistics(network: nn.Module, obs: Nested, peers: Peers) -> None:
    """Show a batch of NumPy observations to whatever in the network normalises them."""
    for module in network.modules():
        if isinstance(module, Normalizing):
            module.update(obs, peers)


def _reader(space: Space[Any], normalize: bool, images: ImageEncoder, name: str) -> nn.Module:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        choices = int(np.sum(space.n if isinstance(space, spaces.Discrete) else space.nvec))
        if choices > _MOST_CHOICES:
            raise UsageError(
                f"{name} has {choices:,} values, too many for the memory as one-hot inputs. "
                "Give its parts as a MultiDiscrete, or give it as a Box if it is a quantity."
            )
    if isinstance(space, spaces.Discrete):
        return OneHot(np.array([space.n]), np.array([space.start], np.int64))
    if isinstance(space, spaces.MultiDiscrete):
        return OneHot(space.nvec.ravel().astype(int), space.start.ravel().astype(int))
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        raise UsageError(
            f"A network cannot read {name}, which is a {type(space).__name__} space. Wrap the "
            "environment so that it gives Box, Discrete, MultiDiscrete or MultiBinary values."
        )
    if images == "codes" and is_grid(space):
        return Codes()
    if not normalize or isinstance(space, spaces.MultiBinary):
        return Numbers(space)
    if isinstance(space, PaddedSequence):
        return StandardizedItems((space.shape[1] - 1,))
    if is_picture(space) if images == "keypoints" else is_image(space):
        return Centered(space.shape) if holds_bytes(space) else StandardizedImage(space.shape)
    return Standardized(space.shape)
