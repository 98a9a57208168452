"""A log as a run uses it: read, split, fitted to an environment, and as a source."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Act, Episode, Transitions
from relive.base.log import Log
from relive.base.masks import as_given, join_mask, mask_of
from relive.base.nested import Array, Nested
from relive.base.spaces import leaf_spaces
from relive.base.state import State
from relive.base.text import blaming, warn
from relive.collect.checks import BadValueError
from relive.collect.observations import ObservationReader
from relive.offline.logs.minari_files import find_dataset, read_minari
from relive.offline.logs.settings import Data
from relive.offline.logs.spreadsheet import read_spreadsheet

_GOLDEN_RATIO = (5**0.5 - 1) / 2
_FEWEST_TO_SPLIT = 10


class Dataset(NamedTuple):
    """A log, and the settings that read it again."""

    log: Log
    settings: Data

    @classmethod
    def read(cls, data: Data) -> Self:
        """Refuses a file that no longer has the settings' checksum, if they have one."""
        path = Path(data.path)
        with blaming(data.path):
            if folder := find_dataset(data.path):
                if data.sheet or data.encoding or (data.observations and not data.actions):
                    raise UsageError("--observations, --sheet and --encoding are for spreadsheets.")
                log, found = read_minari(folder), data
                path = folder.parent if folder.name == "data" else folder
            elif path.is_file():
                log, found = read_spreadsheet(data)
            else:
                raise UsageError("There is no such spreadsheet, and no such Minari dataset.")
            if not len(log.complete):
                raise UsageError(
                    "No step has a known outcome: each is cut off before a next observation. If "
                    "every episode is one decision, set terminated to 1."
                )
            if data.checksum not in (None, checksum := log.checksum()):
                raise UsageError("The data has changed since the run read it.")
        return cls(log, replace(found, path=str(path.resolve()), checksum=checksum))

    @property
    def held_out(self) -> Array:
        """Which episodes training leaves out: the same for all seeds, and spread over the log."""
        count = len(self.log.lengths)
        share = self.settings.holdout if count >= _FEWEST_TO_SPLIT else 0
        return (np.arange(1, count + 1) * _GOLDEN_RATIO) % 1 < share

    @property
    def for_training(self) -> Log:
        """The other episodes."""
        return self.log.episodes(~self.held_out) if self.settings.holdout else self.log


def fitted(log: Log, observation_space: Space[Any], action_space: Space[Any]) -> Log:
    """The log in an environment's or an agent's spaces. Columns fill their parts in turn."""
    observations = log.observations
    if (mask := mask_of(observation_space)) is not None and mask_of(observations) is None:
        inner = as_given(observation_space)
        if inner is not observation_space:  # A log without masks forbids nothing.
            legal = nested.apply(
                lambda part: np.ones(
                    (len(nested.leaves(observations)[0]), *part.shape), part.dtype
                ),
                leaf_spaces(mask),
            )
            observations = join_mask(_in_space(observations, inner, "observation"), legal)
    return replace(
        log,
        observation_space=observation_space,
        action_space=action_space,
        observations=_in_space(observations, observation_space, "observation"),
        action=_clipped(_in_space(log.action, action_space, "action"), action_space),
    )


def _in_space(values: Nested, space: Space[Any], name: str) -> Nested:
    leaves, count = leaf_spaces(space), len(nested.leaves(values)[0])
    shapes = [leaf.shape for leaf in nested.leaves(leaves)]
    if isinstance(values, np.ndarray) and values.ndim <= 2:
        sizes, columns = list(map(math.prod, shapes)), values.reshape(count, -1)
        if sum(sizes) != columns.shape[1]:
            raise UsageError(
                f"An {name} has {columns.shape[1]} numbers here, but {sum(sizes)} in {space}."
            )
        if isinstance(space, Box) and (values.shape[1:], values.dtype) == (*shapes, space.dtype):
            return values
        parts = zip(np.split(columns, np.cumsum(sizes)[:-1], 1), shapes, strict=True)
        values = nested.rebuild(leaves, (part.reshape(count, *shape) for part, shape in parts))
    try:
        return ObservationReader(space, name).copy(values, count)
    except BadValueError as error:
        raise UsageError(f"The data's {name}s do not fit {space}. {error}") from None


def _clipped(action: Nested, space: Space[Any]) -> Nested:
    if not isinstance(space, Box):
        return action
    clipped = action.clip(space.low, space.high)
    beyond = np.abs(action - clipped) > 0.01 * (space.high - space.low)
    if (share := beyond.reshape(len(action), -1).any(1).mean()) > 0.01:
        warn(f"{share:.0%} of the logged actions lie outside {space}, and count as its bounds.")
    return clipped


class LoggedSource:
    """A log's steps, one at a time and over and over. Nobody is asked to act.

    A learner has the whole log in its store from the start, so these only set the pace.
    """

    num_envs = 1

    def __init__(self, log: Log) -> None:
        self.observation_space, self.action_space = log.observation_space, log.action_space
        self._log, self._steps = log, log.transitions(1)

    def collect(self, act: Act) -> Transitions:
        if (step := next(self._steps, None)) is None:
            self._steps = self._log.transitions(1)
            return next(self._steps)
        return step

    def pop_episodes(self) -> list[Episode]:
        """None, since the log's returns are not the agent's."""
        return []

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        """No learner depends on which step comes next."""

    def close(self) -> None:
        """Nothing is open."""
