"""The forward and backward pass of an MLP."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from relive.base.compiled import kernel
from relive.base.nested import Array
from relive.learners.fused.matmul import affine

LINEAR, RELU, TANH = range(3)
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
            return [np.empty((shape[axis], batch), np.float32) for shape in shapes]

        self._buffers = buffers  # Fresh arrays of this size would cost more in page faults.

    def forward(self, inputs: Array) -> Array:
        outputs = self._buffers(inputs.shape[1], 0)
        self._activations = [inputs, *outputs]
        for layer, output in zip(self._layers, outputs, strict=True):
            affine(layer.weight, inputs, layer.bias, output)
            if layer.activation == RELU:
                rectify(output)
            elif layer.activation == TANH:
                np.tanh(output, out=output)  # NumPy's is vectorised; numba's is not.
            inputs = output
        return inputs

    def backward(self, gradient: Array, *, weights: bool = True, inputs: bool = False) -> Array:
        """From the gradient of the last `forward`'s outputs, set that of the weights or inputs."""
        below = self._buffers(gradient.shape[1], 1)
        for index in reversed(range(len(self._layers))):
            layer, (given, output) = self._layers[index], self._activations[index : index + 2]
            sums = layer.bias_gradient if weights else np.empty_like(layer.bias)
            _through_activation(layer.activation, output, gradient, sums)
            if weights:
                affine(gradient, given.T, _ZEROS, layer.weight_gradient)
            if index or inputs:
                affine(layer.weight.T, gradient, _ZEROS, below[index])
                gradient = below[index]
        return gradient


@kernel
def rectify(output: Array) -> None:
    for row in range(len(output)):
        for column in range(output.shape[1]):
            value = output[row, column]
            output[row, column] = np.float32(0) if value < 0 else value


@kernel(fastmath={"reassoc"})
def _through_activation(activation: int, output: Array, gradient: Array, sums: Array) -> None:
    """Multiply the gradient by the activation's slope. Its row sums are the bias's gradient."""
    for row in range(len(output)):
        total = np.float32(0)
        for column in range(output.shape[1]):
            value, slope = output[row, column], np.float32(1)
            if activation != LINEAR:
                slope = np.float32(value > 0) if activation == RELU else slope - value * value
            gradient[row, column] *= slope
            total += gradient[row, column]
        sums[row] = total
