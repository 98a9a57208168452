"""Observation spaces as arrays of fixed shapes, which is how stores and networks take them."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from relive.base.errors import UsageError
from relive.base.nested import Nested, leaves

MAX_ITEMS = 32
_DEEPEST = 32
_WAY_ROUND = {
    "Graph": "Give its nodes as a Sequence, or as a padded Box beside an adjacency matrix",
    "OneOf": "Give a Dict of all its spaces, with a Discrete that says which one holds",
}


class HashedText(spaces.MultiBinary):
    """Text as flags: each word, and each pair of neighbouring words, sets one by its hash."""

    def __init__(self, n: int = 512) -> None:
        super().__init__(n)


class PaddedSequence(spaces.Box):
    """A sequence as `max_items` rows. An item's row is a 1 and its values; padding is zeros."""

    def __init__(self, item: Space[Any], max_items: int, *, stacked: bool = False) -> None:
        self.item, self.stacked = item, stacked
        boxes = [leaf for leaf in leaves(leaf_spaces(item)) if isinstance(leaf, spaces.Box)]
        wide = not all(np.can_cast(box.low.dtype, np.float32) for box in boxes)
        shape = max_items, 1 + spaces.flatdim(item)
        super().__init__(-np.inf, np.inf, shape, np.float64 if wide else np.float32)


class EitherLayout(spaces.Box):
    """An image of bytes that a policy reads with its channels first or last."""

    def __init__(self, shape: tuple[int, ...], *, channels_last: bool) -> None:
        super().__init__(0, 255, shape, np.uint8)
        self.channels_last = channels_last
        self.other_shape = (shape[2], *shape[:2]) if channels_last else (*shape[1:], shape[0])


class LoggedBox(spaces.Box):
    """The range of a spreadsheet's actions. The environment's own bounds may differ."""


class LoggedDiscrete(spaces.Discrete):
    """The range of a spreadsheet's actions. The environment may have further ones."""


def leaf_spaces(space: Space[Any]) -> Nested:
    """The space as plain dicts and tuples of array spaces, nested like its values."""
    if isinstance(space, spaces.Dict):
        return {key: leaf_spaces(part) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(leaf_spaces, space.spaces))
    return space


def array_space(space: Space[Any], max_items: int, name: str = "observation") -> Space[Any]:
    """`space` with text hashed and sequences padded. What has no such form is refused."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict(
            [(key, array_space(part, max_items, f"{name}[{key!r}]")) for key, part in space.items()]
        )
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(
            array_space(part, max_items, f"{name}[{index}]") for index, part in enumerate(space)
        )
    if isinstance(space, spaces.Sequence):
        item = array_space(space.feature_space, max_items, f"{name}[i]")
        return PaddedSequence(item, max_items, stacked=space.stack)
    if _holds_text(space):
        return HashedText()
    if not isinstance(space, Space) or space.shape is None or space.dtype is None:
        kind = type(space).__name__
        advice = _WAY_ROUND.get(kind, "Give Box, Discrete, MultiDiscrete or MultiBinary values")
        raise UsageError(
            f"A network cannot read the {name}, which is a {kind} space. {advice}. Wrap the "
            "environment in a gymnasium.ObservationWrapper for that: wrappers=, or --wrapper."
        )
    return space


def _holds_text(space: Space[Any]) -> bool:
    """MiniGrid's missions are not a `Text`, but a space of their own with a string dtype."""
    dtype = getattr(space, "dtype", None)
    return isinstance(space, spaces.Text) or (dtype is not None and np.dtype(dtype).kind == "U")


def require_shallow(space: Space[Any], name: str) -> None:
    """Refuse a space that would overflow the stack of the functions that walk it."""
    level = [space]
    for _ in range(_DEEPEST + 1):
        level = [part for whole in level for part in _parts(whole)]
    if level:
        raise UsageError(f"The {name} space is nested more than {_DEEPEST} deep. Flatten it.")


def _parts(space: Space[Any]) -> list[Space[Any]]:
    if isinstance(space, spaces.Dict):
        return list(space.values())
    if isinstance(space, spaces.Sequence):
        return [space.feature_space]
    return list(space) if isinstance(space, spaces.Tuple) else []
