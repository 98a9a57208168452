"""Two-dimensional convolutions, as products over patches of images."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from relive.base.nested import Array
from relive.capture.rules.movement import pad
from relive.capture.rules.products import repacked
from relive.capture.rules.reductions import total
from relive.capture.rules.table import rule
from relive.capture.values import Value, emit, empty, require
from relive.kernels.scattered import Scattered, ScatteredProduct
from relive.kernels.simd import REGISTER

Pair = Sequence[int]
_GROUP_PIXELS = 3200
"""Output pixels that are worked on together, few enough to stay in the cache."""
_FEWEST_GROUPS, _FEWEST_PIXELS = 16, 256
"""For as many threads, unless the groups would have fewer pixels."""


class _Patches(NamedTuple):
    """Padded images `[count, height, width, channels]`, read as a matrix with a patch a row."""

    images: Value
    corners: Array
    """`[images of a group, output height, output width]`: where each patch starts."""
    terms: Array
    """The places within a patch."""

    def groups(self) -> Iterator[tuple[int, int, int]]:
        """The first image, the number of images and the number of patches of each group."""
        for first in range(0, self.images.shape[0], len(self.corners)):
            count = min(len(self.corners), self.images.shape[0] - first)
            yield first, count, count * self.corners[0].size


def _channels_last(x: Value) -> Value:
    return x.permute(0, 2, 3, 1)


def _channels_first(x: Value) -> Value:
    return x.permute(0, 3, 1, 2)


def _patches(
    x: Value, weight: Value, stride: Pair, padding: Pair, dilation: Pair, *, in_place: bool = True
) -> _Patches:
    """If `in_place`, images whose channels come first are not copied to put them last."""
    require(x.ndim == 4 and x.dtype == torch.float32)
    require(weight.shape[0] % REGISTER == 0 and weight.shape[1] == x.shape[1])
    require(len(stride) == len(padding) == 2 and set(dilation) == {1})
    images = _channels_last(x)
    if any(padding):
        images = pad(images, (0, 0, padding[1], padding[1], padding[0], padding[0]))
    height, width = weight.shape[2:]
    places: Array = np.arange(images.size // x.shape[0])
    if in_place and _channels_first(images).is_dense:
        places = places.reshape(_channels_first(images).shape[1:]).transpose(1, 2, 0)
    else:
        images, places = images.dense(), places.reshape(images.shape[1:])
    rows, columns = images.shape[1] - height + 1, images.shape[2] - width + 1
    corners = places[: rows : stride[0], : columns : stride[1], 0]
    pixels = np.clip(x.shape[0] * corners.size // _FEWEST_GROUPS, _FEWEST_PIXELS, _GROUP_PIXELS)
    # A power of two, so that the groups of one layer line up with those of the next.
    group = min(x.shape[0], 2 ** int(np.log2(max(1, pixels // corners.size))))
    starts = places.size * np.arange(group)[:, None, None]
    return _Patches(
        images, np.ascontiguousarray(starts + corners), places[:height, :width].flatten()
    )


def _dense_places(rows: int, columns: int) -> tuple[Array, Array]:
    return np.arange(rows) * columns, np.arange(columns)


@rule("convolution")
def _convolve(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    transposed: bool,
    output_padding: Pair,
    groups: int,
) -> Value:
    require(not transposed)
    images, corners, terms = patches = _patches(x, weight, stride, padding, dilation)
    channels = weight.shape[0]
    filters = repacked(_channels_last(weight).reshape(channels, len(terms)).transpose())
    out = empty((x.shape[0], *corners.shape[1:], channels))
    places = _dense_places(corners.size, channels)
    for first, count, rows in patches.groups():
        read = Scattered(images.narrow(0, first, count), corners, terms)
        write = Scattered(out.narrow(0, first, count).assign(0 if bias is None else bias), *places)
        emit(ScatteredProduct(read, filters, write, rows, len(terms), channels, channels))
    return _channels_first(out)


@rule("convolution_backward")
def _convolve_backward(
    gradient: Value,
    x: Value,
    weight: Value,
    bias_shape: Sequence[int] | None,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    transposed: bool,
    output_padding: Pair,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Value | None, ...]:
    require(not transposed)
    patches = _patches(x, weight, stride, padding, dilation, in_place=not wanted[0])
    gradient = _channels_last(gradient).dense()
    to_x = None
    if wanted[0]:
        padded = _channels_first(_to_images(patches, gradient, weight))
        to_x = padded.narrow(2, padding[0], x.shape[2]).narrow(3, padding[1], x.shape[3])
    return (
        to_x,
        _to_weight(patches, gradient, weight) if wanted[1] else None,
        total(gradient, (0, 1, 2)) if wanted[2] else None,
    )


def _to_images(patches: _Patches, gradient: Value, weight: Value) -> Value:
    images, corners, terms = patches
    channels, run = weight.shape[0], weight.shape[1] * weight.shape[3]
    require(run % REGISTER == 0)
    filters, out = _channels_last(weight).dense(), empty(images.shape)
    places = _dense_places(corners.size, channels)
    for first, count, rows in patches.groups():
        read = Scattered(gradient.narrow(0, first, count), *places)
        write = Scattered(out.narrow(0, first, count).assign(0), corners, terms)
        emit(ScatteredProduct(read, filters, write, rows, channels, len(terms), run))
    return out


def _to_weight(patches: _Patches, gradient: Value, weight: Value) -> Value:
    images, corners, terms = patches
    channels, groups = weight.shape[0], list(patches.groups())
    # Neighbouring groups add to one partial sum, and threads can work on different ones.
    sums = empty((min(len(groups), _FEWEST_GROUPS), len(terms), channels)).assign(0)
    places = _dense_places(len(terms), channels)
    for number, (first, count, rows) in enumerate(groups):
        read = Scattered(images.narrow(0, first, count), terms, corners)
        right = gradient.narrow(0, first, count)
        write = Scattered(sums.narrow(0, number * sums.shape[0] // len(groups), 1), *places)
        emit(ScatteredProduct(read, right, write, len(terms), rows, channels, channels))
    out = repacked(total(sums, 0).transpose())
    return _channels_first(out.reshape(*_channels_last(weight).shape))
