"""Adam whose steps on hidden layers are orthogonalised, as in Muon (Jordan et al., 2024)."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from relive.base.peers import Peers
from relive.capture import Capture
from relive.optim.adam import Adam

SMALLEST_SIDE = 32  # Narrower matrices are input and output layers, which keep Adam's step.


def orthogonalize(matrices: Tensor) -> Tensor:
    """`[B, M, N]` with the same singular vectors, and singular values of about 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    result = matrices / (matrices.square().sum((1, 2), keepdim=True).sqrt() + 1e-20)
    for _ in range(5):  # Newton-Schulz, with coefficients that trade exactness for speed
        gram = result @ result.mT
        result = 3.4445 * result + (2.0315 * (gram @ gram) - 4.775 * gram) @ result
    return result


class OrthogonalAdam(Adam):
    """Rare directions then move as fast as common ones, which suits small transformers."""

    typical_step = 0.2
    """The root mean square of such a step, in learning rates. This is Adam's."""

    def matrices(self) -> list[Tensor]:
        """The weights of the hidden layers, as views."""
        trained = (each.data for each in self.parameters if each.requires_grad)
        return [each for each in trained if each.ndim == 2 and min(each.shape) >= SMALLEST_SIDE]

    def step(self, learning_rate: float) -> None:
        """Take Adam's step, and then replace that of each hidden matrix."""
        self.gather()
        by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for each in self.matrices():
            by_shape[each.shape].append(each)
        before = {shape: torch.stack(group) for shape, group in by_shape.items()}
        super().step(learning_rate)
        for shape, group in by_shape.items():
            direction = orthogonalize(torch.stack(group) - before[shape])
            size = learning_rate * self.typical_step * math.sqrt(max(shape))
            after = before[shape] + size * direction
            for matrix, value in zip(group, after, strict=True):
                matrix.copy_(value)


def filters_of(network: nn.Module) -> list[Tensor]:
    """The weights of its convolutions, each once."""
    layers = (each for each in network.modules() if isinstance(each, nn.Conv2d))
    return list({each.weight: None for each in layers if isinstance(each.weight, nn.Parameter)})


class OrthogonalFilters(Adam):
    """The same for the filters of a network's convolutions, whose patches are highly correlated.

    Filters are small, so this costs little. It is recorded, and queued with Adam's step.
    """

    def __init__(self, network: nn.Module, peers: Peers, capture: Capture, **options: Any) -> None:
        super().__init__(network.parameters(), peers, stream=capture.stream, **options)
        self.filters = filters_of(network)
        self._before = [torch.empty_like(each) for each in self.filters]
        self._start_remembering = capture.inference(self._remember, network).start
        self._start_replacing = capture.inference(self._replace, network).start

    def step(self, learning_rate: float) -> None:
        """Take Adam's step, and then replace that of each convolution."""
        if not self.stream.pending:
            self.gather()
        self._start_remembering()
        super().step(learning_rate)
        size = learning_rate * OrthogonalAdam.typical_step
        self._start_replacing(size, self._kept(learning_rate))

    def _remember(self) -> tuple[()]:
        for before, weight in zip(self._before, self.filters, strict=True):
            before.copy_(weight)
        return ()

    def _replace(self, size: Tensor, kept: Tensor) -> tuple[()]:
        for before, weight in zip(self._before, self.filters, strict=True):
            decayed = torch.where(weight != before, kept * before, before)  # A fixed one stays.
            step = (weight - decayed).permute(0, 2, 3, 1)
            matrix = step.reshape(1, len(step), -1)
            direction = orthogonalize(matrix).reshape(step.shape).permute(0, 3, 1, 2)
            weight.copy_(decayed + size * math.sqrt(max(matrix.shape)) * direction)
        return ()
