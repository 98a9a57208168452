"""Target networks, which follow flat online weights in one pass."""

import copy
import inspect
from enum import Enum
from types import ModuleType
from typing import Any, Generic, TypeVar

import numpy as np
from torch import Tensor, nn

from relive.kernels.updates import CopyBytes, Lerp
from relive.optim.adam import Adam, flatten
from relive.optim.pieces import PiecewiseJob, pieces_of

Network = TypeVar("Network", bound=nn.Module)

_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_DEEPEST = 4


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
        self._job: PiecewiseJob | None = None

    def _make_job(self) -> PiecewiseJob:
        """For a network that nobody else holds, whose tensors therefore stay where they are."""
        own, online, rate = self._weights.numpy(), self._online_weights.numpy(), np.zeros(1)
        steps: list[Any] = [
            Lerp(own[piece], online[piece], len(own[piece]), rate) for piece in pieces_of(len(own))
        ]
        pairs: list[Any] = [(ours[name], theirs[name]) for ours, theirs, name in self._buffers]
        steps += [CopyBytes(out.data_ptr(), given.data_ptr(), out.nbytes) for out, given in pairs]
        return PiecewiseJob([steps], rate, self._optimizer.stream)

    @property
    def network(self) -> Network:
        """The copy. It takes over the online network's settings, which a callback may anneal."""
        for own, online in self._modules:
            is_users = not type(online).__module__.startswith(("relive.", "torch."))
            given = {k: v for k, v in vars(online).items() if k not in _OF_EVERY_MODULE}
            _take_over(vars(own), given, _DEEPEST if is_users else 0)
        return self._network

    def follow(self, rate: float = 1.0) -> None:
        """Move this share of the way to the online weights (Polyak averaging).

        Where jobs are pending in the optimiser's stream, this joins them.
        """
        optimizer = self._optimizer
        if self._online_weights is not optimizer.weights:
            self._arrange()
        if optimizer.stream.pending and optimizer.is_native and not self._others:
            self._job = self._job or self._make_job()
            self._job.run((rate,))
            return
        optimizer.stream.wait()
        self._weights.lerp_(self._online_weights, rate)
        for own, online in self._others:
            own.copy_(own.lerp(online.detach(), rate) if online.requires_grad else online)
        for own_buffers, buffers, name in self._buffers:
            own_buffers[name].copy_(buffers[name])  # type: ignore[arg-type, union-attr]


def _take_over(own: dict[Any, Any], online: dict[Any, Any], depth: int) -> None:
    """Containers and config objects stay the target's own, and only their content changes."""
    for name, value in online.items():
        if _is_setting(value) or (depth and _is_constant(value)):
            own[name] = value
        elif not depth or callable(value) or isinstance(value, Tensor | ModuleType):
            continue
        elif isinstance(value, list) and isinstance(own.get(name), list):
            if all(map(_is_constant, value)):
                own[name][:] = value
        elif isinstance(value, dict) and isinstance(own.get(name), dict):
            _take_over(own[name], value, depth - 1)
        elif hasattr(value, "__dict__") and type(own.get(name)) is type(value):
            _take_over(vars(own[name]), vars(value), depth - 1)


def _is_setting(value: object) -> bool:
    """A closure or a bound method may lead back to the online network, and so is none."""
    is_free_function = inspect.isfunction(value) and not value.__closure__
    return isinstance(value, int | float | str) or is_free_function or inspect.isbuiltin(value)


def _is_constant(value: object) -> bool:
    """Whether both networks can hold this very object."""
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    if isinstance(value, Tensor):
        return not (value.requires_grad or isinstance(value, nn.Parameter))
    return value is None or isinstance(value, np.ndarray | np.generic | Enum) or _is_setting(value)
