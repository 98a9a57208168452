"""Values as histograms, which a network learns by classification (HL-Gauss; Farebrother, 2024)."""

import math

import torch
from torch import Tensor, nn

LIMIT = 100.0
"""The outermost bin. Values up to half of it are held exactly, and larger ones fall short."""
_UNIT = 0.5
"""The bins are evenly spaced up to about here, and grow with their value beyond."""
_BLUR = 0.75  # bins


class Histogram(nn.Module):
    """Bins that are evenly spaced in the inverse hyperbolic sine of the value."""

    places: Tensor
    support: Tensor

    def __init__(self, bins: int) -> None:
        super().__init__()
        self._reach = math.asinh(LIMIT / _UNIT)
        self._deviation = _BLUR * 2 * self._reach / (bins - 1)
        places = torch.linspace(-self._reach, self._reach, bins)
        # The blur raises the mean of a sinh by this factor, which would act as a larger discount.
        support = _UNIT * places.sinh() / math.exp(self._deviation**2 / 2)
        self.register_buffer("places", places, persistent=False)
        self.register_buffer("support", support, persistent=False)

    def values(self, outputs: Tensor) -> Tensor:
        """The means of `[..., bins]` logits."""
        return (outputs.softmax(-1) * self.support).sum(-1)

    def mean(self, values: Tensor) -> Tensor:
        return values

    def around(self, values: Tensor) -> Tensor:
        """`[B, bins]` probabilities: for each value, a narrow Gaussian with that mean."""
        size = values.abs().clamp(max=LIMIT) / _UNIT
        place = values.sign() * (size + (size.square() + 1).sqrt()).log()
        return (-((self.places - place[:, None]) / self._deviation).square() / 2).softmax(1)

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The cross-entropy of `[B, bins]` logits from the histograms around `[B]` targets."""
        return -(self.around(target) * outputs.log_softmax(1)).sum(1)
