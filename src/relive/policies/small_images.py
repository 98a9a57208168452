"""Encoders for small pictures and for grids of categories, cheap enough for one core."""

import math

import torch
from torch import Tensor, nn

_CHANNELS, _FEATURES = 16, 64
_MOST_CELLS = 200
"""In the feature map. The stride grows with the image to keep within it."""
_LARGEST_LOGIT = 30.0
_CODE_WIDTH = 8
CODES = 16
"""Bytes below this are read as categories."""


def has_channels_last(shape: tuple[int, ...]) -> bool:
    """Whether an image of this shape has its channels on the last axis."""
    return len(shape) > 2 and shape[-1] < shape[-3]


def sides_of(shape: tuple[int, ...]) -> tuple[int, int]:
    """An image's height and width."""
    height, width = shape[-3:-1] if has_channels_last(shape) else shape[-2:]
    return height, width


def as_planes(images: Tensor, channels_last: bool) -> Tensor:
    """`[batch, channels, height, width]`, from images with channels first, last or absent."""
    if channels_last:
        images = images.movedim(-1, 1)
    return images.reshape(images.shape[0], -1, *images.shape[-2:])


class Keypoints(nn.Module):
    """One narrow convolution, read by a spatial softmax (Levine et al., 2016) and as a map.

    The softmax gives the position and strength of each channel's peak, so that an object need
    not be learned anew in each place. A dense layer over the map keeps what peaks leave out.
    """

    coordinates: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self._channels_last = has_channels_last(shape)
        sides = sides_of(shape)
        channels = math.prod(shape) // math.prod(sides)
        stride = math.ceil(math.sqrt(math.prod(sides) / _MOST_CELLS))
        size = max(stride, 3)
        padding = [-(-((size - side) % stride) // 2) for side in sides]
        self.convolution = nn.Conv2d(channels, _CHANNELS, size, stride, (padding[0], padding[1]))
        self.convolution.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        cells = self.convolution(torch.zeros(1, channels, *sides)).shape[2:]
        places = torch.cartesian_prod(*(torch.linspace(-2, 2, count) for count in cells))
        coordinates = torch.cat([torch.ones(len(places), 1), places], 1).T.contiguous()
        self.register_buffer("coordinates", coordinates, persistent=False)
        self.linear = nn.Linear(_CHANNELS * len(places), _FEATURES)

    def forward(self, images: Tensor) -> Tensor:
        """`[batch, features]`."""
        planes = as_planes(images, self._channels_last)
        maps = self.convolution(planes.contiguous(memory_format=torch.channels_last))
        maps = maps.permute(0, 2, 3, 1).flatten(1, 2)
        weights = maps.clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT).exp()
        moments = self.coordinates.expand(maps.shape[0], -1, -1).bmm(weights)
        total, peaks = moments[:, :1], moments[:, 1:]
        strength = (total[:, 0] / maps.shape[1]).log() / 4
        dense = self.linear(maps.relu().flatten(1)).relu()
        return torch.cat([(peaks / total).flatten(1), strength, dense], 1)


class CodeGrid(nn.Module):
    """For each cell of a grid of bytes, the sum of an embedding of each channel's value.

    Small values start as unrelated categories. Larger ones start along a line, as amounts.
    """

    offsets: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self._channels_last = has_channels_last(shape)
        channels = math.prod(shape) // math.prod(sides_of(shape))
        table = torch.linspace(0, 2, 256)[:, None] * torch.randn(channels, 1, _CODE_WIDTH)
        table[:, :CODES] = torch.randn(channels, CODES, _CODE_WIDTH)
        self.table = nn.Parameter(table.flatten(0, 1) / math.sqrt(channels) / 2)
        self.register_buffer("offsets", 256 * torch.arange(channels)[:, None], persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        """`[batch, cells * width]`."""
        rows = as_planes(codes, self._channels_last).flatten(2).long() + self.offsets
        return nn.functional.embedding(rows, self.table).flatten(2).sum(1)
