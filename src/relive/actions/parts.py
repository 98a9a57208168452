"""An action space as a flat list of parts, each with its share of the mask and the parameters."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple
from torch import Tensor

from relive.actions.choose import Choose
from relive.actions.spaces import unsupported
from relive.base import nested
from relive.base.errors import UsageError, suggest
from relive.base.nested import Nested

_Container: TypeAlias = "Dict | Tuple[Any]"


def parameter_count(space: Space[Any]) -> int:
    """How many numbers a network gives for one action: logits, and the means of Box parts."""
    match space:
        case Discrete():
            return int(space.n)
        case MultiDiscrete():
            return int(space.nvec.sum())
        case Box() | MultiBinary():
            return math.prod(space.shape)
        case Choose():
            each = 0 if space.sub_action is None else parameter_count(space.sub_action)
            return space.n * (1 + each)
        case Dict() | Tuple() if len(space):
            return sum(map(parameter_count, _children(space).values()))
    raise unsupported(space)


def log_std_count(space: Space[Any] | None) -> int:
    """One for each Box value. The items of a Choose share those of its sub-action."""
    match space:
        case Box():
            return math.prod(space.shape)
        case Choose():
            return log_std_count(space.sub_action)
        case Dict() | Tuple():
            return sum(map(log_std_count, _children(space).values()))
    return 0


class Part(NamedTuple):
    """One part of an action space, with its mask."""

    name: str  # of its mask, for messages
    space: Space[Any]  # after `Parts.split`, neither a Dict nor a Tuple
    mask: Nested  # None, or tensors; a MultiDiscrete has a tuple with one for each entry


@dataclass(frozen=True)
class Parts:
    """Dicts and Tuples are always taken apart; a MultiDiscrete only if `by_entry`."""

    space: Space[Any]
    by_entry: bool = False

    def split(self, mask: Nested = None, name: str = "action_mask") -> list[Part]:
        """The parts, each with its share of `mask`."""
        return list(self._split(Part(name, self.space, mask)))

    def pack(self, parts: Sequence[Nested]) -> Nested:
        """An action, from a value for each part."""
        return self._pack(self.space, iter(parts))

    def unpack(self, action: Nested) -> list[Nested]:
        """The inverse of `pack`."""
        return list(self._unpack(self.space, action))

    def _split(self, part: Part) -> Iterator[Part]:
        name, space, mask = part
        if isinstance(space, Dict | Tuple):
            masks = _child_masks(name, space, mask)
            for key, child in _children(space).items():
                yield from self._split(Part(f"{name}[{key!r}]", child, masks.get(key)))
        elif not isinstance(space, MultiDiscrete):
            yield part
        elif self.by_entry:
            entries = _entry_masks(name, space, mask) or [None] * space.nvec.size
            for i, (n, start) in enumerate(zip(space.nvec.flat, space.start.flat, strict=True)):
                yield Part(f"{name}[{i}]", Discrete(int(n), start=int(start)), entries[i])
        else:
            yield Part(name, space, _entry_masks(name, space, mask))

    def _pack(self, space: Space[Any], parts: Iterator[Nested]) -> Nested:
        if isinstance(space, Dict):
            return {key: self._pack(child, parts) for key, child in space.items()}
        if isinstance(space, Tuple):
            return tuple(self._pack(child, parts) for child in space.spaces)
        if isinstance(space, MultiDiscrete) and self.by_entry:
            return torch.stack([next(parts) for _ in space.nvec.flat], 1).reshape(-1, *space.shape)
        return next(parts)

    def _unpack(self, space: Space[Any], action: Nested) -> Iterator[Nested]:
        if isinstance(space, Dict | Tuple):
            for key, child in _children(space).items():
                yield from self._unpack(child, action[key])
        elif isinstance(space, MultiDiscrete) and self.by_entry:
            yield from action.flatten(1).unbind(1)
        else:
            yield action


def _children(space: _Container) -> dict[Any, Space[Any]]:
    return space.spaces if isinstance(space, Dict) else dict(enumerate(space.spaces))


def check_keys(name: str, mask: dict[Any, Any], known: Sequence[Any]) -> None:
    """Refuse a mask with a key that is not `known`."""
    for key in mask:
        if key not in known:
            hint = suggest(str(key), map(str, known))
            raise UsageError(f"{name} has the key {key!r}, which the action has not. {hint}")


def _child_masks(name: str, space: _Container, mask: Nested) -> dict[Any, Nested]:
    children = _children(space)
    if mask is None:
        return {}
    if isinstance(mask, dict):
        if isinstance(space, Tuple):  # Positions as keys, since a tuple cannot leave a part out.
            mask = {int(key) if str(key).isdecimal() else key: part for key, part in mask.items()}
        check_keys(name, mask, list(children))
        return dict(mask)
    if isinstance(space, Dict):
        raise UsageError(f"{name} must be a dict with some of the keys {list(children)}.")
    if isinstance(mask, tuple | list):
        discrete = [key for key, child in children.items() if not isinstance(child, Box)]
        for keys in (list(children), discrete):
            if len(mask) == len(keys):
                return dict(zip(keys, mask, strict=True))
    raise UsageError(
        f"{name} must be a tuple with a mask for each discrete part of {space}, "
        "or a dict from positions to masks."
    )


def _entry_masks(name: str, space: MultiDiscrete, mask: Nested) -> tuple[Tensor, ...] | None:
    """From a tuple of masks, their concatenation, or an array with a padded row for each entry."""
    if mask is None:
        return None
    sizes = space.nvec.ravel().tolist()
    if isinstance(mask, tuple | list):
        entries = tuple(nested.leaves(tuple(mask)))
        if len(entries) == len(sizes):
            return entries
    elif isinstance(mask, Tensor) and mask.shape[1:] == (sum(sizes),):
        return tuple(mask.split(sizes, 1))
    elif isinstance(mask, Tensor) and mask.shape[1:] == (*space.shape, max(sizes)):
        rows = mask.flatten(1, -2).unbind(1)
        return tuple(row[:, :size] for row, size in zip(rows, sizes, strict=True))
    raise UsageError(
        f"{name} must be a tuple with a mask for each of the {len(sizes)} entries of {space}, "
        f"or those masks joined into {sum(sizes)} flags."
    )
