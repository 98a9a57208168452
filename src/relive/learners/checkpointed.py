"""Saving all that an object holds, so that nothing can be left off a list."""

from collections import deque
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from relive.base.errors import UsageError
from relive.base.peers import Peers
from relive.base.settings import Settings
from relive.base.state import State, Stateful
from relive.learners.learner import Context, restore, snapshot
from relive.optim import Target

_PLAIN = np.ndarray | np.generic | bool | int | float | str | None
_PART = nn.Module | np.random.Generator
_CONSTANT = Settings, Context, Peers, Space, torch.device, torch.dtype
_TENSOR = "torch.Tensor"


class Checkpointed:
    """Its state is its attributes, by their names.

    They may be modules, optimisers, targets, generators, tensors, arrays, numbers, text, whatever
    has `state_dict` and `load_state_dict`, and lists, tuples, deques and dicts of those. Functions,
    settings and spaces are passed over. Anything else is refused.
    """

    transient: ClassVar[tuple[str, ...]] = ()
    """Attributes to leave out, with their submodules. A subclass's add to its bases'."""

    def state_dict(self) -> State:
        """The state of each attribute."""
        kind = type(self).__name__
        return {name: _state_of(value, f"{kind}.{name}") for name, value in _held(self)}

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`. Modules and tensors are filled in place."""
        held = dict(_held(self))
        for name in held | state:
            setattr(self, name, _restored(held.get(name), state[name]))


def _held(owner: Checkpointed) -> Iterator[tuple[str, Any]]:
    names = {name for kind in type(owner).__mro__ for name in vars(kind).get("transient", ())}
    left_out = [value for name, value in vars(owner).items() if name in names]
    modules = {part for one in left_out if isinstance(one, nn.Module) for part in one.modules()}
    for name, value in vars(owner).items():
        elsewhere = name in names or (isinstance(value, nn.Module) and value in modules)
        if not (elsewhere or _is_constant(value)):
            yield name, value


def _is_constant(value: Any) -> bool:
    return isinstance(value, _CONSTANT) or (callable(value) and not isinstance(value, Stateful))


def _state_of(value: Any, name: str) -> Any:
    if isinstance(value, _PLAIN):
        return value
    if _is_constant(value):
        return None
    if isinstance(value, Target):
        return _state_of(value.network, name)
    if isinstance(value, _PART):
        return snapshot({name: value})[name]
    if isinstance(value, Stateful):  # Torch's optimisers have tensors in their state.
        return _state_of(value.state_dict(), name)
    if isinstance(value, torch.Generator):
        return value.get_state().numpy()
    if isinstance(value, Tensor):
        return {_TENSOR: value.numpy(force=True)}
    if isinstance(value, dict):
        return {key: _state_of(part, f"{name}[{key!r}]") for key, part in value.items()}
    if isinstance(value, list | tuple | deque):
        parts = [_state_of(part, f"{name}[{at}]") for at, part in enumerate(value)]
        return tuple(parts) if isinstance(value, tuple) else parts
    raise UsageError(
        f"{name} is a {type(value).__name__}, which a checkpoint cannot hold. Derive its class "
        "from Checkpointed, or give it state_dict and load_state_dict. If training does not "
        "depend on its state, name the attribute in `transient`."
    )


def _restored(value: Any, state: Any) -> Any:
    """`value` as it was when `state` was taken. It is None where there is none yet."""
    if isinstance(value, Target):
        _restored(value.network, state)
    elif isinstance(value, _PART):
        restore({"": value}, {"": state})
    elif isinstance(value, Checkpointed):
        value.load_state_dict(state)
    elif isinstance(value, Stateful):
        value.load_state_dict(_with_tensors(state))
    elif isinstance(value, torch.Generator):
        value.set_state(torch.tensor(state))
    elif not _is_constant(value):
        return _restored_data(value, state)
    return value


def _restored_data(value: Any, state: Any) -> Any:
    if isinstance(state, dict) and _TENSOR in state:
        tensor = torch.tensor(state[_TENSOR])
        if not isinstance(value, Tensor):
            return tensor
        if (value.shape, value.dtype) != (tensor.shape, tensor.dtype):
            return tensor.to(value.device)
        value.detach().copy_(tensor)
        return value
    if isinstance(state, dict):
        whole = value if isinstance(value, dict) else {}
        parts = {key: _restored(whole.get(key), part) for key, part in state.items()}
        whole.clear()
        whole.update(parts)
        return whole
    if isinstance(state, list | tuple):
        present = iter(value if isinstance(value, list | tuple | deque) else ())
        items = [_restored(next(present, None), part) for part in state]
        if isinstance(value, deque):
            return deque(items, value.maxlen)
        return getattr(value, "_make", type(state))(items)
    return deepcopy(state)


def _with_tensors(state: Any) -> Any:
    """Arrays are not copied, since a replay buffer's are large."""
    if isinstance(state, dict):
        if _TENSOR in state:
            return torch.tensor(state[_TENSOR])
        return {key: _with_tensors(part) for key, part in state.items()}
    return type(state)(map(_with_tensors, state)) if type(state) in (list, tuple) else state
