"""Target networks, which follow flat online weights in one pass."""

import copy
from typing import Generic, TypeVar

from torch import nn

from relive.optim.adam import Adam, flatten, trainable_only

Network = TypeVar("Network", bound=nn.Module)


class Target(Generic[Network]):
    """A frozen copy of a network that follows it. `optimizer` trains exactly that network."""

    def __init__(self, online: Network, optimizer: Adam) -> None:
        self.network = copy.deepcopy(online).eval()
        self._weights, self._online_weights = (
            flatten(trainable_only(self.network.parameters())),
            optimizer.weights,
        )
        self.network.requires_grad_(False).zero_grad()
        self._buffers = list(zip(self.network.buffers(), online.buffers(), strict=True))

    def follow(self, rate: float = 1.0) -> None:
        """Move this share of the way to the online weights."""
        self._weights.lerp_(self._online_weights, rate)
        for own, online in self._buffers:
            own.copy_(online)
