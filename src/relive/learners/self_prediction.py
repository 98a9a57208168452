"""Teaching an encoder to predict its own later features, as in SPR (Schwarzer et al., 2021)."""

import torch
from torch import Tensor, nn


class SelfPrediction(nn.Module):
    """A linear guess, from a step's features, at the target network's features n steps later.

    Rewards may be rare, but this gives the encoder something to learn from at every step.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        # Zeros are the same on every peer, and leave the encoder alone until the guess is a fit.
        self.weight = nn.Parameter(torch.zeros(size, size))
        self.bias = nn.Parameter(torch.zeros(size))

    def forward(self, features: Tensor, later: Tensor) -> Tensor:
        """`[B]` mean squared errors. `later` is standardised, so that its scale does not count."""
        guess = nn.functional.linear(features, self.weight, self.bias)
        return (guess - nn.functional.layer_norm(later, later.shape[1:])).square().mean(1)
