"""What a user's encoder holds outside its `state_dict`: an annealed gain, a fixed projection.

Without these, the same weights act otherwise in a fresh module. Each is stored as a tensor, under
a name that gives its kind and its path.
"""

import dataclasses
import json
import re
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

PREFIX = "relive.attribute."

_OF_EVERY_MODULE = frozenset(vars(nn.Module())) | frozenset(dir(nn.Module))
_MODE = re.compile(r"(?!cpu|cuda|mps)[a-z_]{1,16}")
"""Text such as `soft`. Any other may be a path or a credential, and a device is the machine's."""
_DEEPEST, _MOST_ITEMS, _MOST_NUMBERS = 3, 64, 2**20


def attributes_of(network: nn.Module) -> dict[str, Tensor]:
    """Copies, by their names in a weights file."""
    found = {}
    for name, module in network.named_modules():
        for path, value in _leaves(_own_attributes(module), _DEEPEST):
            if encoded := _encoded(value):
                found[PREFIX + json.dumps([encoded[0], name, *path])] = encoded[1]
    return found


def set_attributes(network: nn.Module, stored: Mapping[str, Tensor], *, arrays_only: bool) -> None:
    """The inverse of `attributes_of`. What has no place in this network is passed over."""
    for key, tensor in changes(attributes_of(network), stored).items():
        kind, name, *path = json.loads(key.removeprefix(PREFIX))
        if kind in ("tensor", "array") or not arrays_only:
            with suppress(AttributeError, LookupError, TypeError):
                _assign(network.get_submodule(name), path, _decoded(kind, tensor))


def changes(before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Those of the attributes `after` that are new or different."""
    return {
        key: now
        for key, now in after.items()
        if not (key in before and before[key].dtype == now.dtype and before[key].equal(now))
    }


def _own_attributes(module: nn.Module) -> dict[str, Any]:
    """Of torch's layers only the floats, such as a dropout rate: the rest is their structure."""
    home = type(module).__module__
    if home.startswith("relive."):
        return {}
    if home.startswith("torch."):
        return {name: value for name, value in vars(module).items() if isinstance(value, float)}
    defaults = {
        name: value
        for kind in reversed(type(module).__mro__)
        for name, value in vars(kind).items()
        if isinstance(value, int | float | str)  # A container there is shared by all instances.
    }
    unsaved = {name: module._buffers.get(name) for name in module._non_persistent_buffers_set}
    own = defaults | vars(module) | unsaved
    return {name: own[name] for name in own if not (name in _OF_EVERY_MODULE or name[:2] == "__")}


def _leaves(parts: Mapping[Any, Any], depth: int) -> Iterator[tuple[list[Any], Any]]:
    for key, value in parts.items():
        if not isinstance(key, str | int):
            continue
        if (inner := _parts(value)) is None:
            yield [key], value
        elif depth and len(inner) <= _MOST_ITEMS:
            yield from (([key, *path], leaf) for path, leaf in _leaves(inner, depth - 1))


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """Those of a container or a config object."""
    if isinstance(value, list):
        return dict(enumerate(value))
    if isinstance(value, SimpleNamespace | Namespace):
        return vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {one.name: getattr(value, one.name, None) for one in dataclasses.fields(value)}
    return value if isinstance(value, dict) else None


def _encoded(value: Any) -> tuple[str, Tensor] | None:
    if isinstance(value, Tensor):
        is_plain = not value.requires_grad and value.layout == torch.strided
        if is_plain and value.numel() <= _MOST_NUMBERS:
            return "tensor", value.to("cpu", copy=True).contiguous()
    elif type(value) is str:
        if _MODE.fullmatch(value):
            return "text", torch.tensor(list(value.encode()), dtype=torch.uint8)
    elif type(value) in (bool, int, float) or isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        if array.dtype.kind in "bif" and array.size <= _MOST_NUMBERS:
            kind = "array" if isinstance(value, np.ndarray) else "number"
            return kind, torch.from_numpy(array.copy())
    return None


def _decoded(kind: str, tensor: Tensor) -> Any:
    if kind == "text":
        return tensor.numpy().tobytes().decode()
    if kind == "number":
        return tensor.item()
    return tensor.numpy().copy() if kind == "array" else tensor.clone()


def _assign(holder: Any, path: list[Any], value: Any) -> None:
    *way, last = path
    for key in way:
        holder = holder[key] if isinstance(holder, dict | list) else getattr(holder, key)
    if isinstance(holder, dict | list):
        holder[last] = value
    elif isinstance(holder, nn.Module):
        before = getattr(holder, last, None)
        if isinstance(before, Tensor) and isinstance(value, Tensor):
            value = value.to(before.device)
        setattr(holder, last, value)
    else:
        object.__setattr__(holder, last, value)  # A dataclass may be frozen.
