"""What the collector asks of a group of environments, however they are vectorised."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from relive.base.errors import UsageError
from relive.base.experience import Waiting
from relive.base.masks import MASK, mask_of
from relive.base.nested import Array, Nested
from relive.base.spaces import MAX_ITEMS, array_space, require_shallow
from relive.base.state import State
from relive.collect.checks import BadValueError
from relive.collect.infos import numbers_in, values_in
from relive.collect.layers import down_to_first
from relive.collect.masks import OR_IGNORE, MaskReader, mask_in
from relive.collect.observations import ObservationReader


@dataclass(frozen=True)
class ObservationOptions:
    """How observations are put together. `RunSettings` describes the first two fields."""

    info_mask: bool | None = False
    max_items: int = MAX_ITEMS
    state: bool = False
    """Whether a game's `state()` comes with them."""
    final_masks: bool = False
    """Whether the learner bootstraps through the mask of a truncated episode's last observation."""
    info_text: bool = False
    """Whether an episode keeps the text of its last `info`, beside the numbers."""
    costs: tuple[str, ...] = ()
    """The keys of `info` to read in every step. See `relive.collect.costs`."""

    check_env: bool = True
    """As in `RunSettings`."""
    unmasked_agents: frozenset[int] = frozenset()
    """In a game that resumes, the indices of the agents that trained without masks from `info`."""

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


class Stepper(ABC):
    """Steps environments and starts their next episodes. What it returns is never changed later.

    A `BadValueError` from it has the environment's index as its `row`.
    """

    waiting: Waiting
    unused_seed: int | None = None
    """Environment 0's, while all are fresh from a reset with consecutive seeds."""

    def __init__(
        self, observation: Space[Any], action: Space[Any], count: int, options: ObservationOptions
    ) -> None:
        self.observation_space = options.array_space(observation, action)
        """Final after the first `reset`, which shows whether there are masks."""
        self.action_space, self.num_envs = action, count
        self.masks_from_info = False
        self.last_infos: dict[int, dict[str, float]] = {}
        """By environment, the numbers in `info` of the episodes that the last step ended."""
        self.last_costs = np.zeros((0, len(options.costs)))
        """A row for each of the last step's transitions, if any costs are read."""
        self._cost_keys = options.costs
        self._info_mask, self._ids = options.info_mask, np.arange(count)
        self._read_info = values_in if options.info_text else numbers_in
        self._reader = ObservationReader(self.observation_space)
        self._masks: MaskReader | None = None
        self._expects_no_mask = False

    def _read_masks_like(self, first: Nested) -> None:
        self._masks = MaskReader(first)
        self.observation_space = self._masks.joined_space(self.observation_space)

    def _look_for_info_mask(self, env: Any, infos: Sequence[Any]) -> None:
        """Settle by the first `infos` whether masks are read from there."""
        wanted = self._info_mask
        if wanted is False or mask_of(self.observation_space) is not None:
            return
        if wanted is None and isinstance(self.action_space, Box):
            return
        if offered := [mask for mask in map(mask_in, infos) if mask is not None]:
            self.masks_from_info = True
            self._read_masks_like(offered[0])
        elif wanted:
            raise UsageError(f"info_mask is on, but the info from reset() has no '{MASK}'.")
        elif any(mask_of(_observation_space(layer)) is not None for layer in down_to_first(env)):
            raise UsageError(
                f"A wrapper takes the observation's '{MASK}' away, so forbidden actions would be "
                "taken. Leave the wrapper out (relive reads Dict observations as they are), keep "
                f"the key, {OR_IGNORE}"
            )
        else:
            self._expects_no_mask = True

    @staticmethod
    def _late_mask(row: int) -> BadValueError:
        return BadValueError(
            f"The environment's info has an '{MASK}' now, but had none after the first reset(). "
            f"Return one from every reset() too, and train anew, {OR_IGNORE}",
            row,
        )

    @abstractmethod
    def reset(self, seed: int, *, numbered: bool = False) -> None:
        """Start fresh episodes. If `numbered`, environment j's has the seed `seed + j`."""

    @abstractmethod
    def begin(self, seed: int, count: int) -> int:
        """See `Collector.begin`."""

    @abstractmethod
    def step(self, action: Nested) -> Outcome:
        """Step the `waiting` environments, and renew `waiting`."""

    @abstractmethod
    def state_dict(self) -> State: ...

    @abstractmethod
    def load_state_dict(self, state: State, returns: Sequence[float]) -> None:
        """`returns` are those of the episodes so far, which a replay must earn again.

        May raise `NotRestorableError`, after which the stepper needs a `reset`.
        """

    @abstractmethod
    def close(self) -> None: ...


def _observation_space(layer: Any) -> Any:
    return getattr(layer, "observation_space", None)
