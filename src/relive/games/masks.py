"""Action masks of agents whose first turn comes after the observation space is fixed."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from relive.base import nested
from relive.base.nested import Nested
from relive.collect.masks import as_mask


def everything_legal(action: Space[Any]) -> Nested:
    """A mask in Gymnasium's layout that forbids nothing, or None if the space implies none."""
    match action:
        case spaces.Discrete():
            return np.ones(action.n, bool)
        case spaces.MultiBinary():
            return np.ones(action.shape, bool)
        case spaces.MultiDiscrete():
            return tuple(np.ones(size, bool) for size in action.nvec.flat)
        case spaces.Tuple():
            parts = [everything_legal(part) for part in action]
            return tuple(part for part in parts if part is not None) or None
        case spaces.Dict():
            named = {key: everything_legal(part) for key, part in action.items()}
            return {key: part for key, part in named.items() if part is not None} or None
    return None


def in_layout(mask: Nested, unmasked: Nested) -> Nested:
    """`mask`, laid out as `unmasked`. What does not fit is left to the check of observations."""
    if mask is None:
        return unmasked
    if isinstance(unmasked, dict) and isinstance(mask, dict):
        given = {key: part for key, part in mask.items() if part is not None}
        return unmasked | {key: in_layout(part, unmasked.get(key)) for key, part in given.items()}
    if not isinstance(unmasked, tuple) or isinstance(mask, dict):
        return as_mask(mask)
    sizes = [leaf.size for leaf in nested.leaves(unmasked)]
    if len(mask) == sum(sizes) and np.isscalar(mask[0]):  # The parts' masks, concatenated.
        return tuple(np.split(as_mask(mask), np.cumsum(sizes)[:-1]))
    if isinstance(mask, np.ndarray) and mask.shape == (len(sizes), max(sizes)):  # Padded rows.
        return tuple(row[:size] for row, size in zip(as_mask(mask), sizes, strict=True))
    parts = mask if len(mask) == len(unmasked) else [part for part in mask if part is not None]
    return tuple(map(in_layout, parts, unmasked)) if len(parts) == len(unmasked) else as_mask(mask)


def is_empty(mask: Nested) -> bool:
    """Whether some part allows nothing, as is usual once an agent has ended."""
    return not all(leaf.any() for leaf in nested.leaves(mask))
