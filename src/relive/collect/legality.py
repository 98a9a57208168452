"""The last check before a step: that no action is one that its mask forbids.

This reads masks as `relive.actions.build` does, but in NumPy and apart from any policy. A mask
whose shape fits no reading is the policy's to refuse.
"""

from collections.abc import Iterator
from typing import Any, TypeGuard

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from relive.actions.choose import Choose
from relive.base import nested
from relive.base.masks import MASK
from relive.base.nested import Array, Nested
from relive.collect.checks import BadValueError


def require_legal(space: Space[Any], action: Nested, mask: Nested) -> None:
    """Refuse a batch of actions, as `to_env` gives them, if `mask` forbids one."""
    if type(space) is Discrete and getattr(mask, "shape", None) == (len(action), space.n):
        start, size = int(space.start), mask.shape[1]
        for row, value in enumerate(action.tolist()):  # Quicker than NumPy for a handful of rows.
            if not (0 <= value - start < size and mask.item(row, value - start)):
                raise _forbidden(value, row)
        return
    for legal in _legal_parts(space, action, mask, []):
        if not legal.all():
            row = int(legal.argmin())
            raise _forbidden(nested.take(action, row), row)


def _forbidden(action: Nested, row: int) -> BadValueError:
    return BadValueError(
        f"The action {action} was chosen, but {MASK} forbids it, so it was not taken. An algorithm "
        "must choose among the legal actions, also when it explores.",
        row,
    )


def _legal_parts(
    space: Space[Any], action: Nested, mask: Nested, earlier: list[Array]
) -> Iterator[Array]:
    """bool[rows] for each masked part. `earlier` gathers the discrete choices, counted from 0."""
    match space:
        case Discrete():
            index = action.astype(np.int64) - int(space.start)
            if _is_array(mask) and mask.shape[-1] == space.n:
                yield from _allowed(_looked_up(mask, earlier, 1), index[:, None])
            earlier.append(index)
        case MultiDiscrete():
            columns = action.reshape(len(action), -1).T - space.start.reshape(-1, 1)
            sizes = space.nvec.ravel().tolist()
            for size, column, own in zip(sizes, columns, _entry_masks(space, mask), strict=True):
                yield from _legal_parts(Discrete(size), column, own, earlier)
        case MultiBinary() if _is_array(mask):
            bits, table = (
                action.reshape(len(action), -1),
                _looked_up(mask, earlier, action.ndim - 1),
            )
            if mask.shape[1:] == (2 * bits.shape[1],):  # May be off, and may be on.
                yield from _allowed(mask, 2 * np.arange(bits.shape[1]) + (bits != 0))
            elif table.shape == action.shape:
                yield ((bits == 0) | (table.reshape(bits.shape) != 0)).all(1)
        case Choose():
            yield from _legal_choice(space, action, mask, earlier)
        case Dict() | Tuple():
            parts = dict(space.items() if isinstance(space, Dict) else enumerate(space))
            masks = _part_masks(parts, mask)
            for key, part in parts.items():
                yield from _legal_parts(part, action[key], masks.get(str(key)), earlier)


def _legal_choice(
    space: Choose, action: Nested, mask: Nested, earlier: list[Array]
) -> Iterator[Array]:
    masks = mask if isinstance(mask, dict) else {"items": mask}
    items = action if space.sub_action is None else action["items"]
    if _is_array(own := masks.get("items")) and own.shape[-1] == space.n:
        yield from _allowed(_looked_up(own, earlier, 1), items)
    if space.sub_action is not None and masks.get("sub_actions") is not None:
        chosen = np.arange(len(items))[:, None], items
        parts = action["sub_actions"], nested.take(masks["sub_actions"], chosen)
        by_item = nested.apply(lambda leaf: leaf.reshape(items.size, *leaf.shape[2:]), parts)
        for legal in _legal_parts(space.sub_action, by_item[0], by_item[1], []):
            yield np.asarray(legal.reshape(items.shape).all(1))


def _allowed(mask: Array, indices: Array) -> Iterator[Array]:
    """Whether each row of `mask` allows all of that row's `indices`."""
    if mask.ndim == 2:
        within = indices.clip(0, mask.shape[1] - 1)
        yield ((within == indices) & (np.take_along_axis(mask, within, 1) != 0)).all(1)


def _looked_up(mask: Array, earlier: list[Array], own_axes: int) -> Array:
    """Extra leading axes belong to the choices just before. An axis of length 1 ignores its own."""
    extra = mask.ndim - 1 - own_axes
    if not 0 < extra <= len(earlier):
        return mask
    pairs = zip(earlier[-extra:], mask.shape[1:], strict=False)
    found: Array = mask[np.arange(len(mask)), *(index.clip(0, size - 1) for index, size in pairs)]
    return found


def _entry_masks(space: MultiDiscrete, mask: Nested) -> list[Any]:
    sizes = space.nvec.ravel().tolist()
    if isinstance(mask, tuple) and len(entries := nested.leaves(mask)) == len(sizes):
        return entries
    if _is_array(mask) and mask.shape[1:] == (sum(sizes),):
        return np.split(mask, np.cumsum(sizes)[:-1], 1)
    if _is_array(mask) and mask.shape[1:] == (*space.shape, max(sizes)):
        padded = mask.reshape(len(mask), len(sizes), -1)
        return [padded[:, entry, :size] for entry, size in enumerate(sizes)]
    return [None] * len(sizes)


def _part_masks(parts: dict[Any, Space[Any]], mask: Nested) -> dict[str, Nested]:
    if isinstance(mask, dict):
        return {str(key): own for key, own in mask.items()}
    discrete = [key for key, part in parts.items() if not isinstance(part, Box)]
    for keys in (list(parts), discrete) if isinstance(mask, tuple) else ():
        if len(keys) == len(mask):
            return dict(zip(map(str, keys), mask, strict=True))
    return {}


def _is_array(mask: Any) -> TypeGuard[Array]:
    return isinstance(mask, np.ndarray) and mask.ndim > 1
