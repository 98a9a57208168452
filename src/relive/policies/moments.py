"""Running mean and variance, kept with the weights."""

import numpy as np
import torch
from torch import Tensor, nn

from relive.base.nested import Array
from relive.base.peers import Peers


class Moments(nn.Module):
    """The mean and variance of everything seen so far; 0 and 1 before that."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))

    def update(self, batch: Array, peers: Peers) -> None:
        """Merge in the rows of every peer's batch (Chan, Golub and LeVeque, 1979)."""
        count, mean, variance = (part.numpy(force=True) for part in self.buffers())
        added = peers.sum(np.array([len(batch)], float))[0]
        batch_mean = peers.sum(batch.sum(0, float, keepdims=True))[0] / added
        batch_squares = peers.sum(np.square(batch - batch_mean).sum(0, keepdims=True))[0]
        shift, total = batch_mean - mean, count + added
        squares = variance * count + batch_squares + shift**2 * count * added / total
        self.variance.copy_(torch.as_tensor(squares / total))
        self.mean.copy_(torch.as_tensor(mean + shift * added / total))
        self.count.fill_(float(total))
