"""What a user's rule returns, as arrays. An action outside its space or mask is refused."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from relive.actions import Choose
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.nested import Array, Nested
from relive.collect.checks import BadValueError
from relive.collect.legality import require_legal


def checked_action(action: Any, space: Space[Any], mask: Any, agent: str | None) -> Nested:
    """The action as arrays. A Box's is clipped later, as an agent's is."""
    try:
        arrays = _as_arrays(action, space)
        if mask is not None:
            require_legal(space, batch_of(arrays), batch_of(mask))
    except (_OutsideSpaceError, BadValueError):
        raise UsageError(
            f"The rule chose {action!r}, which {agent or 'it'} may not play here. The action space "
            f"is {space}" + ("." if mask is None else f", and the mask is {mask}.")
        ) from None
    return arrays


class _OutsideSpaceError(Exception):
    pass


def _as_arrays(action: Any, space: Space[Any]) -> Nested:
    # The usual spaces come first, since this runs at every step and the other tests are slow.
    if isinstance(space, Discrete):
        action = int(action) if isinstance(action, bool | np.bool_) else action
        _require(action in space)
        return np.asarray(action)
    if isinstance(space, Box):
        return _numbers(action, space.shape)
    if isinstance(space, Dict):
        _require(isinstance(action, Mapping) and action.keys() == space.keys())
        return {key: _as_arrays(action[key], part) for key, part in space.items()}
    if isinstance(space, Tuple):
        _require(np.iterable(action) and len(parts := tuple(action)) == len(space))
        return tuple(map(_as_arrays, parts, space))
    if isinstance(space, Choose):
        arrays = _as_arrays(action, space.arrays)
        items = arrays if space.sub_action is None else arrays["items"]
        _require(np.diff(np.sort(items)).all())
        return arrays
    array = _numbers(action, space.shape or ())
    whole = array.astype(space.dtype)
    _require((whole == array).all() and whole in space)
    return whole


def _numbers(action: Any, shape: tuple[int, ...]) -> Array:
    array = np.asarray(action)
    if array.shape != shape:
        _require(array.size == 1 == math.prod(shape))
        array = array.reshape(shape)
    _require(array.dtype.kind in "biuf" and not np.count_nonzero(np.isnan(array)))
    return array


def _require(holds: bool | np.bool_) -> None:
    if not holds:
        raise _OutsideSpaceError


def batch_of(*rows: Nested) -> Nested:
    """As `nested.stack`, at a fifth of its cost for so few rows."""
    return nested.apply(lambda *arrays: np.array(arrays), *rows)
