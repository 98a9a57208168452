"""The forward and backward pass of an MLP."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from relive.base.compiled import kernel
from relive.base.nested import Array
from relive.learners.fused.activations import (
    LINEAR,
    RELU,
    TANH,
    rectify,
    squash,
    through_activation,
)
from relive.learners.fused.matmul import affine, aligned

WIDEST = 1024
"""Past this, the products dominate and torch's threads do better."""
_ZEROS = np.zeros(WIDEST, np.float32)


class Layer(NamedTuple):
    weight: Array
    bias: Array
    weight_gradient: Array
    bias_gradient: Array
    activation: int


def fits(*networks: nn.Module) -> bool:
    linears = [m for network in networks for m in network.modules() if isinstance(m, nn.Linear)]
    return all(m.weight.is_cpu and max(m.weight.shape) <= WIDEST for m in linears)


def views(parameter: Tensor) -> tuple[Array, Array]:
    """NumPy views of a parameter and of its gradient, which a frozen one does not have."""
    gradient = torch.empty(0) if parameter.grad is None else parameter.grad
    return parameter.detach().numpy(), gradient.numpy()


class Mlp:
    """Linear layers with ReLU or tanh. Build it after the optimiser, which moves the weights.

    What it returns is overwritten by the next call with a batch of the same size.
    """

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._layers: list[Layer] = []
        for module in modules:
            if isinstance(module, nn.Linear):
                (weight, weight_gradient), (bias, bias_gradient) = map(views, module.parameters())
                self._layers.append(Layer(weight, bias, weight_gradient, bias_gradient, LINEAR))
            else:
                activation = {nn.ReLU: RELU, nn.Tanh: TANH}[type(module)]
                self._layers[-1] = self._layers[-1]._replace(activation=activation)
        shapes = [layer.weight.shape for layer in self._layers]

        @functools.lru_cache(maxsize=8)
        def buffers(batch: int, axis: int) -> list[Array]:
            return [aligned(shape[axis] * batch).reshape(shape[axis], batch) for shape in shapes]

        self._buffers = buffers  # Fresh arrays of this size would cost more in page faults.

    def forward(self, inputs: Array) -> Array:
        outputs = self._buffers(inputs.shape[1], 0)
        self._activations = [inputs, *outputs]
        for layer, output in zip(self._layers, outputs, strict=True):
            _forward(layer.weight, layer.bias, layer.activation, inputs, output)
            inputs = output
        return inputs

    def backward(self, gradient: Array, *, weights: bool = True, inputs: bool = False) -> Array:
        """From the gradient of the last `forward`'s outputs, set that of the weights or inputs."""
        below = self._buffers(gradient.shape[1], 1)
        for index in reversed(range(len(self._layers))):
            layer, (given, output) = self._layers[index], self._activations[index : index + 2]
            sums = layer.bias_gradient if weights else np.empty_like(layer.bias)
            through_activation(layer.activation, output, gradient, sums)
            if weights:
                affine(gradient, given.T, _ZEROS, layer.weight_gradient)
            if index or inputs:
                affine(layer.weight.T, gradient, _ZEROS, below[index])
                gradient = below[index]
        return gradient


@kernel
def _forward(weight: Array, bias: Array, activation: int, inputs: Array, output: Array) -> None:
    affine(weight, inputs, bias, output)
    if activation == RELU:
        rectify(output)
    elif activation == TANH:
        squash(output)
