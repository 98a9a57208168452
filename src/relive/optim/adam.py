"""Adam on flat parameters: one pass over one array, whatever the layers."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from relive.base.compiled import kernel
from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.base.peers import Peers
from relive.base.state import State

BETA1, BETA2 = 0.9, 0.999


def trainable_only(parameters: Iterable[nn.Parameter]) -> list[nn.Parameter]:
    """Those that are not frozen."""
    return [parameter for parameter in parameters if parameter.requires_grad]


def _views(flat: Tensor, parameters: list[nn.Parameter]) -> list[Tensor]:
    """Pieces of `flat` with the parameters' shapes and memory formats."""
    pieces = flat.split([parameter.numel() for parameter in parameters])
    return [
        piece.as_strided(parameter.shape, torch.empty_like(parameter, device="meta").stride())
        for piece, parameter in zip(pieces, parameters, strict=True)
    ]


def flatten(parameters: list[nn.Parameter]) -> Tensor:
    """Move the parameters into one tensor, of which they become views."""
    flat = parameters[0].new_empty(sum(parameter.numel() for parameter in parameters))
    for parameter, view in zip(parameters, _views(flat, parameters), strict=True):
        parameter.data = view.copy_(parameter.detach())
    return flat


class _Arrays(NamedTuple):
    weights: Array
    gradient: Array
    mean: Array
    square: Array


class Adam:
    """Kingma and Ba (2015), with clipping by the gradient's norm (0 for none).

    `step` averages the gradient over the peers, uses it and zeroes it. Never set a `.grad` to
    None: they are views of `gradient`.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        peers: Peers,
        *,
        max_norm: float = 0.0,
        epsilon: float = 1e-8,
    ) -> None:
        trainable = trainable_only(parameters)
        self.weights = flatten(trainable)
        self.gradient, self._mean, self._square = self.weights.new_zeros(3, len(self.weights))
        for parameter, view in zip(trainable, _views(self.gradient, trainable), strict=True):
            parameter.grad = view
        self._peers, self._max_norm, self._epsilon = peers, max_norm or math.inf, epsilon
        self._steps = 0
        self._last_norm = torch.zeros(())
        tensors = self.weights, self.gradient, self._mean, self._square
        self._arrays = _Arrays(*(t.numpy() for t in tensors)) if self.weights.is_cpu else None

    def step(self, learning_rate: float) -> None:
        """Update the weights. Raises if the gradient is not finite."""
        if self._peers.count > 1:
            total = self._peers.sum(self.gradient.numpy(force=True))
            self.gradient.copy_(torch.from_numpy(total / self._peers.count))
        self._steps += 1
        correction = math.sqrt(1 - BETA2**self._steps)
        size = learning_rate * correction / (1 - BETA1**self._steps)
        if self._arrays:
            _require_finite(_step(*self._arrays, size, self._epsilon * correction, self._max_norm))
        else:
            self._step_on_device(size, self._epsilon * correction)

    def _step_on_device(self, size: float, epsilon: float) -> None:
        _require_finite(float(self._last_norm))  # One step late, so as not to wait for the device.
        self._last_norm = torch.linalg.vector_norm(self.gradient)
        self.gradient.mul_((self._max_norm / (self._last_norm + 1e-6)).clamp(max=1))
        self._mean.lerp_(self.gradient, 1 - BETA1)
        self._square.lerp_(self.gradient.square(), 1 - BETA2)
        self.weights.addcdiv_(self._mean, self._square.sqrt().add_(epsilon), value=-size)
        self.gradient.zero_()

    def state_dict(self) -> State:
        """The moments, without the weights."""
        _require_finite(float(self._last_norm))
        mean, square = self._mean.numpy(force=True), self._square.numpy(force=True)
        return {"steps": self._steps, "mean": mean, "square": square}

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        self._steps = state["steps"]
        self._mean.copy_(torch.from_numpy(state["mean"]))
        self._square.copy_(torch.from_numpy(state["square"]))


@kernel(fastmath={"reassoc", "contract"})
def _step(
    weights: Array,
    gradient: Array,
    mean: Array,
    square: Array,
    size: float,
    epsilon: float,
    max_norm: float,
) -> float:
    """Clip, update and zero. Returns the norm, and changes nothing if that is not finite."""
    single = np.float32
    total = 0.0
    for i in range(len(gradient)):
        total += np.float64(gradient[i]) ** 2
    norm = math.sqrt(total)
    if not math.isfinite(norm):
        return norm
    scale = single(min(1.0, max_norm / (norm + 1e-6)))
    for i in range(len(gradient)):
        clipped = gradient[i] * scale
        first = single(BETA1) * mean[i] + single(1 - BETA1) * clipped
        second = single(BETA2) * square[i] + single(1 - BETA2) * clipped * clipped
        # The moments of a dead unit would decay into denormals, which are very slow.
        mean[i] = first if abs(first) > single(1e-25) else single(0)
        square[i] = second if second > single(1e-35) else single(0)
        weights[i] -= single(size) * first / (np.sqrt(second) + single(epsilon))
        gradient[i] = 0
    return norm


def _require_finite(norm: float) -> None:
    if not math.isfinite(norm):
        raise UsageError(
            "The loss or its gradient is not finite (NaN or infinity). Lower learning_rate, scale "
            "the rewards down, and check that the observations are finite."
        )
