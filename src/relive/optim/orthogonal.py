"""Adam whose steps on hidden layers are orthogonalised, as in Muon (Jordan et al., 2024)."""

import math
from collections import defaultdict

import torch
from torch import Tensor

from relive.optim.adam import Adam

SMALLEST_SIDE = 32  # Narrower matrices are input and output layers, which keep Adam's step.


def orthogonalize(matrices: Tensor) -> Tensor:
    """`[B, M, N]` with the same singular vectors, and singular values of about 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    result: Tensor = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-20)
    for _ in range(5):  # Newton-Schulz, with coefficients that trade exactness for speed
        gram = result @ result.mT
        result = (
            3.4445 * result + torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315) @ result
        )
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
