"""The forward and backward pass of an MLP, and the bridge to the encoder in front of it."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from relive.base.compiled import kernel
from relive.base.masks import as_given
from relive.base.nested import Array, Nested
from relive.learners.fused.matmul import affine
from relive.learners.learner import training
from relive.policies.encoders import Encoder, Joined
from relive.policies.inputs import Numbers, Standardized
from relive.policies.policy import to_tensors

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
                _rectify(output)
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
def _rectify(output: Array) -> None:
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


class Features:
    """An encoder's output as `[features, batch]`: from NumPy for one vector, else from torch."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self.learns = any(parameter.requires_grad for parameter in encoder.parameters())
        reader, *others = encoder.inputs.parts
        single = not others and not isinstance(encoder.inputs.spaces, dict | tuple)
        plain = single and isinstance(encoder.module, Joined) and not list(encoder.parameters())
        self._as_is = plain and isinstance(reader, Numbers) and reader.scale == 1
        self._statistics = None
        if plain and isinstance(reader, Standardized):
            self._statistics = reader.shift.numpy().ravel(), reader.scale.numpy().ravel()

    def forward(self, obs: Nested, *, learn: bool = False) -> Array:
        if self._as_is or self._statistics:
            obs = as_given(obs)
            features: Array = np.ascontiguousarray(obs.reshape(len(obs), -1).T, np.float32)
            return _standardized(features, *self._statistics) if self._statistics else features
        tensors = to_tensors(obs, torch.device("cpu"))
        if learn and self.learns:
            with training(self._encoder.module):
                output = self._output = self._encoder.forward(tensors)
        else:
            with torch.no_grad():
                output = self._encoder.forward(tensors)
        return np.ascontiguousarray(output.detach().numpy().T, np.float32)

    def backward(self, gradient: Array) -> None:
        """Carry the features' gradient on into the encoder, if it `learns`."""
        if self.learns:
            self._output.backward(torch.from_numpy(np.ascontiguousarray(gradient.T)))


_LIMIT = np.float32(Standardized.LIMIT)


@kernel
def _standardized(values: Array, shift: Array, scale: Array) -> Array:
    out = np.empty_like(values)
    for row in range(len(values)):
        for column in range(values.shape[1]):
            value = (values[row, column] - shift[row]) * scale[row]
            out[row, column] = -_LIMIT if value < -_LIMIT else _LIMIT if value > _LIMIT else value
    return out
