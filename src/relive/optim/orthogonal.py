"""Adam whose steps on hidden layers are orthogonalised, as in Muon (Jordan et al., 2024)."""

import math
from collections import defaultdict

import torch
from torch import Tensor

from relive.optim.adam import Adam

SMALLEST_SIDE = 32  # Narrower matrices are input and output layers, which keep Adam's step.
TYPICAL_STEP = 0.2  # Adam's root mean square, in learning rates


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

    def step(self, learning_rate: float) -> None:
        """Take Adam's step, and then replace that of each hidden matrix."""
        self.gather()
        by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for each in self.parameters:
            if each.requires_grad and each.ndim == 2 and min(each.shape) >= SMALLEST_SIDE:
                by_shape[each.shape].append(each.data)
        before = {shape: torch.stack(group) for shape, group in by_shape.items()}
        super().step(learning_rate)
        for shape, group in by_shape.items():
            direction = orthogonalize(torch.stack(group) - before[shape])
            after = before[shape] + learning_rate * TYPICAL_STEP * math.sqrt(max(shape)) * direction
            for matrix, value in zip(group, after, strict=True):
                matrix.copy_(value)
