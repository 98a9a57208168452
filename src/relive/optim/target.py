"""Target networks, which follow flat online weights in one pass."""

import copy
import inspect
from typing import Generic, TypeVar

from torch import Tensor, nn

from relive.optim.adam import Adam, flatten

Network = TypeVar("Network", bound=nn.Module)


class Target(Generic[Network]):
    """A frozen copy of a network that follows it. `optimizer` trains exactly that network."""

    def __init__(self, online: Network, optimizer: Adam) -> None:
        self._network = copy.deepcopy(online).eval()
        self._network.requires_grad_(False).zero_grad()
        self._optimizer = optimizer
        self._modules = list(zip(self._network.modules(), online.modules(), strict=True))
        self._buffers = [
            (own._buffers, theirs._buffers, name)
            for own, theirs in self._modules
            for name, _ in theirs.named_buffers(recurse=False)
        ]
        self._twins = dict(zip(online.parameters(), self._network.parameters(), strict=True))
        self._arrange()

    def _arrange(self) -> None:
        optimizer = self._optimizer
        members = [optimizer.parameters[member] for member in optimizer.members]
        self._weights = flatten([self._twins[each] for each in members])
        self._online_weights, flat = optimizer.weights, set(members)
        self._others: list[tuple[Tensor, Tensor]] = [
            (own, online) for online, own in self._twins.items() if online not in flat
        ]

    @property
    def network(self) -> Network:
        """The copy. It takes over the online network's settings, which a callback may anneal."""
        for own, online in self._modules:
            for name, value in vars(online).items():
                if name != "training" and _is_setting(value):
                    vars(own)[name] = value
        return self._network

    def follow(self, rate: float = 1.0) -> None:
        """Move this share of the way to the online weights (Polyak averaging)."""
        if self._online_weights is not self._optimizer.weights:
            self._arrange()
        self._weights.lerp_(self._online_weights, rate)
        for own, online in self._others:
            own.copy_(own.lerp(online.detach(), rate) if online.requires_grad else online)
        for own_buffers, buffers, name in self._buffers:
            own_buffers[name].copy_(buffers[name])  # type: ignore[arg-type, union-attr]


def _is_setting(value: object) -> bool:
    """A closure or a bound method may lead back to the online network, and so is none."""
    is_free_function = inspect.isfunction(value) and not value.__closure__
    return isinstance(value, int | float | str) or is_free_function or inspect.isbuiltin(value)
