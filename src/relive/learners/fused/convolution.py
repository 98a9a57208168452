"""The forward and backward pass of convolutions with ReLU.

Images are `[count, height, width, channels]`. Read as a matrix with one patch in each row, they
make the output, the weights' gradient and their own gradient one product each, with no copy.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from relive.base.compiled import kernel
from relive.base.nested import Array
from relive.learners.fused.activations import rectify
from relive.learners.fused.matmul import aligned
from relive.learners.fused.mlp import views
from relive.learners.fused.scattered import Layout, add_product
from relive.learners.fused.simd import REGISTER, load, multiply_add, store, zeros

_GROUP = 8
"""Images that go through all the layers together, few enough to stay in the cache."""


class Convolutions:
    """Those of a `CNN`. Build it after the optimiser, which moves the weights."""

    @staticmethod
    def accepts(modules: nn.Sequential) -> bool:
        return all(
            module.out_channels % REGISTER == 0
            and module.weight.is_contiguous(memory_format=torch.channels_last)
            for module in modules
            if isinstance(module, nn.Conv2d)
        )

    def __init__(self, modules: nn.Sequential, shape: tuple[int, ...]) -> None:
        self._layers: list[_Layer] = []
        for module in modules:
            if isinstance(module, nn.Conv2d):
                self._layers.append(_Layer(module, shape))
                shape = self._layers[-1].shape
        self._size = math.prod(shape)

    def forward(self, raw: Array, as_images: Callable[[Array], Array], *, learn: bool) -> Array:
        """`[batch, features]`. `as_images` prepares a few rows of `raw` at a time."""
        for layer in self._layers:
            layer.read_weights()
        if learn:
            self._activations: list[list[Array]] = []
        features = np.empty((len(raw), self._size), np.float32)
        for start in range(0, len(raw), _GROUP):
            activations = [as_images(raw[start : start + _GROUP])]
            for layer in self._layers:
                activations.append(layer.forward(activations[-1]))
            features[start : start + _GROUP] = activations[-1]
            if learn:
                self._activations.append(activations)
        return features

    def backward(self, gradient: Array) -> None:
        """Add to the weights' gradient, from that of the features that were last learnt from."""
        for group, activations in enumerate(self._activations):
            above = gradient[group * _GROUP : (group + 1) * _GROUP]
            for index, layer in reversed(list(enumerate(self._layers))):
                images, out = activations[index : index + 2]
                above = layer.backward(images, out, above, inputs=index > 0)
        for layer in self._layers:
            layer.write_gradient()


class _Layer:
    """Takes and gives each image as one flat row."""

    def __init__(self, module: nn.Conv2d, shape: tuple[int, ...]) -> None:
        (size, _), (stride, _), channels = module.kernel_size, module.stride, module.out_channels
        (self._weight, self._weight_gradient), (self._bias, self._bias_gradient) = map(
            views, module.parameters()
        )
        index = np.arange(_GROUP * math.prod(shape)).reshape(_GROUP, *shape)
        corners = index[:, : shape[0] - size + 1 : stride, : shape[1] - size + 1 : stride, 0]
        self.shape = *corners.shape[1:], channels
        self._pixels = corners[0].size
        self._patches = Layout(corners.flatten(), index[0, :size, :size].flatten())
        self._outputs = Layout.dense(corners.size, channels)
        terms = len(self._patches.columns)
        self._filter_layout = Layout.dense(terms, channels)
        self._filters = aligned(terms * channels).reshape(terms, channels)
        self._filter_gradient = _zeros(terms * channels)

    def read_weights(self) -> None:
        self._filters[:] = _by_channel(self._weight).T

    def write_gradient(self) -> None:
        _by_channel(self._weight_gradient)[:] += self._filter_gradient.reshape(-1, self.shape[-1]).T
        self._filter_gradient.fill(0)

    def forward(self, images: Array) -> Array:
        patches, outputs = self._layouts(len(images))
        out = _repeated(self._bias, len(outputs.rows))
        add_product(images.ravel(), patches, self._filters, out.ravel(), outputs)
        out = out.reshape(len(images), -1)
        rectify(out)
        return out

    def backward(self, images: Array, out: Array, gradient: Array, *, inputs: bool) -> Array:
        """The gradient of `images` if `inputs` asks for it, from that of `out`."""
        patches, outputs = self._layouts(len(images))
        gradient = _through_relu(out.ravel(), gradient.ravel(), self._bias_gradient)
        add_product(
            images.ravel(), patches.transposed, gradient, self._filter_gradient, self._filter_layout
        )
        if not inputs:
            return gradient
        below = _zeros(images.size)
        add_product(gradient.ravel(), outputs, _by_channel(self._weight), below, patches)
        return below

    def _layouts(self, count: int) -> tuple[Layout, Layout]:
        return self._patches.head(count * self._pixels), self._outputs.head(count * self._pixels)


def _by_channel(weight: Array) -> Array:
    """A view of channels-last weights as `[output channel, place in a patch]`."""
    return weight.transpose(0, 2, 3, 1).reshape(len(weight), -1)


def _zeros(size: int) -> Array:
    array = aligned(size)
    array.fill(0)
    return array


@kernel
def _repeated(bias: Array, pixels: int) -> Array:
    out = aligned(pixels * len(bias)).reshape(pixels, len(bias))
    for pixel in range(pixels):
        for channel in range(0, len(bias), REGISTER):
            store(out, (pixel, channel), load(bias, channel, zeros(REGISTER)))
    return out


@kernel
def _through_relu(out: Array, gradient: Array, sums: Array) -> Array:
    """The gradient before the ReLU, as `[pixel, channel]`. Adds its columns to `sums`."""
    flat = aligned(len(out))
    for i in range(len(out)):
        flat[i] = gradient[i] * np.float32(out[i] > 0)
    before = flat.reshape(-1, len(sums))
    for channel in range(0, len(sums), REGISTER):
        total = load(sums, channel, zeros(REGISTER))
        for pixel in range(len(before)):
            total = multiply_add(np.float32(1), load(before, (pixel, channel), total), total)
        store(sums, channel, total)
    return before
