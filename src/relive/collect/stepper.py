"""What the collector asks of a group of environments, however they are vectorised."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from gymnasium import Space

from relive.base.experience import Waiting
from relive.base.nested import Array, Nested
from relive.base.spaces import MAX_ITEMS, array_space, require_shallow
from relive.base.state import State


@dataclass(frozen=True)
class ObservationOptions:
    """How observations are put together. `RunSettings` describes the first two fields."""

    info_mask: bool | None = False
    max_items: int = MAX_ITEMS
    state: bool = False
    """Whether a game's `state()` comes with them."""

    def array_space(self, observation: Space[Any], action: Space[Any]) -> Space[Any]:
        """The observation space as arrays, once both spaces are known to be usable."""
        require_shallow(observation, "observation")
        require_shallow(action, "action")
        return array_space(observation, self.max_items)


class Outcome(NamedTuple):
    """The half of some transitions that their step brings."""

    reward: Array
    next_obs: Nested
    terminated: Array
    truncated: Array


class NotRestorableError(Exception):
    """The environments cannot be put back where they were. The text says why."""


class Stepper(Protocol):
    """Steps environments and starts their next episodes. What it returns is never changed later.

    A `BadValueError` from it has the environment's index as its `row`.
    """

    observation_space: Space[Any]
    """Final after the first `reset`, which shows whether there are masks."""
    action_space: Space[Any]
    num_envs: int
    waiting: Waiting
    masks_from_info: bool
    last_infos: dict[int, dict[str, float]]
    """By environment, the numbers in `info` of the episodes that the last step ended."""

    def reset(self, seed: int) -> None: ...

    def step(self, action: Nested) -> Outcome:
        """Step the `waiting` environments, and renew `waiting`."""

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None:
        """May raise `NotRestorableError`, after which the stepper needs a `reset`."""

    def close(self) -> None: ...
