"""What the collector asks of a group of environments, however they are vectorised."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import Space, spaces

from relive.base import nested
from relive.base.experience import Waiting
from relive.base.masks import MASK, WRAPPED
from relive.base.nested import Array, Nested
from relive.base.state import State


class Outcome(NamedTuple):
    reward: Array
    next_obs: Nested
    terminated: Array
    truncated: Array


class NotRestorableError(Exception):
    """The environments cannot be put back where they were. The text says why."""


class Stepper(Protocol):
    """Steps environments and starts their next episodes. What it returns is never changed later."""

    observation_space: Space[Any]
    action_space: Space[Any]
    num_envs: int
    waiting: Waiting

    def reset(self, seed: int) -> None: ...

    def step(self, action: Nested) -> Outcome:
        """Step the `waiting` environments, and renew `waiting`."""

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None:
        """May raise `NotRestorableError`, after which the stepper needs a `reset`."""

    def close(self) -> None: ...


def space_with_mask(space: Space[Any], mask: Nested) -> spaces.Dict:
    """The space of observations joined to masks like `mask`."""

    def space_of(part: Nested) -> Space[Any]:
        if isinstance(part, dict):
            return spaces.Dict({key: space_of(value) for key, value in part.items()})
        if isinstance(part, tuple):
            return spaces.Tuple(map(space_of, part))
        return spaces.Box(0, 1, part.shape, bool)

    return spaces.Dict({MASK: space_of(mask), WRAPPED: space})


def as_mask(mask: Nested) -> Nested:
    """What `action_masks()` returned, as boolean arrays."""
    if isinstance(mask, list | tuple):
        if all(np.isscalar(flag) for flag in mask):
            return np.array(mask, bool)
        return tuple(map(as_mask, mask))
    if isinstance(mask, dict):
        return {key: as_mask(part) for key, part in mask.items()}
    return np.array(mask, bool)


def everything_legal(mask: Nested) -> Nested:
    return nested.apply(np.ones_like, mask)
