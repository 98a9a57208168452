"""Action masks that an environment gives beside its observation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from relive.base import nested
from relive.base.masks import MASK, join_mask
from relive.base.nested import Array, Nested
from relive.collect.checks import BadValueError
from relive.collect.observations import ObservationReader

_MAPPINGS = dict, Mapping  # The first is much quicker to test.
OR_IGNORE = "or ignore it with info_mask=False (--info-mask False)."


def as_mask(mask: Nested) -> Nested:
    """A mask as an environment or a user gave it, as boolean arrays."""
    if isinstance(mask, list | tuple):
        if all(np.isscalar(flag) for flag in mask):
            return _as_flags(mask)
        return tuple(map(as_mask, mask))
    if isinstance(mask, dict):
        return {key: as_mask(part) for key, part in mask.items()}
    return _as_flags(mask)


def _as_flags(mask: Any) -> Array:
    given = np.asarray(mask)
    if given.dtype.kind == "f" and not (given >= 0).all():
        raise BadValueError(
            f"An {MASK} holds {given.min()}, as one that is added to logits would. Give 1 or True "
            "for a legal action, and 0 or False for a forbidden one."
        )
    return given.astype(bool)


def mask_from(env: Any) -> Nested:
    """That of a single environment's `action_masks`, be it a method or a property."""
    found = env.get_wrapper_attr("action_masks")
    return found() if callable(found) else found


def mask_in(info: Any) -> Nested:
    """The mask in an environment's `info`, or None."""
    return info.get(MASK) if info and isinstance(info, _MAPPINGS) else None


class MaskReader:
    """Stacks masks that are shaped like the first one."""

    def __init__(self, first: Nested) -> None:
        first = as_mask(first)
        self._space = _space_of(first)
        self._reader = ObservationReader(self._space, MASK)
        self.everything_legal = nested.apply(np.ones_like, first)

    def joined_space(self, observation: Space[Any]) -> spaces.Dict:
        """The space of observations with their masks."""
        return spaces.Dict(join_mask(observation, self._space))

    def stack(self, masks: Sequence[Nested]) -> Nested:
        """A checked batch of boolean arrays."""
        for row, mask in enumerate(masks):
            if mask is None:
                raise BadValueError(
                    f"The environment gave an {MASK} at first, but not now. Give one with every "
                    f"observation, a truncated episode's last too, {OR_IGNORE}",
                    row,
                )
        return self._reader.stack([as_mask(mask) for mask in masks])


def _space_of(mask: Nested) -> Space[Any]:
    if isinstance(mask, dict):
        return spaces.Dict({key: _space_of(part) for key, part in mask.items()})
    if isinstance(mask, tuple):
        return spaces.Tuple(map(_space_of, mask))
    return spaces.Box(0, 1, mask.shape, bool)
