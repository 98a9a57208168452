"""A log as a run uses it: read, split, fitted to an environment, and as a source."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Act, Episode, Transitions
from relive.base.files import PathLike
from relive.base.log import UNKNOWN, Log
from relive.base.masks import as_given, join_mask, mask_of
from relive.base.nested import Array, Nested
from relive.base.spaces import leaf_spaces
from relive.base.state import State
from relive.base.text import blaming, warn, words
from relive.base.wording import counted
from relive.collect.checks import BadValueError
from relive.collect.observations import ObservationReader
from relive.offline.logs.minari_files import find_dataset, read_minari
from relive.offline.logs.settings import FRAME, Data
from relive.offline.logs.spreadsheet import read_spreadsheet
from relive.tables.files import Frame, is_frame

_GOLDEN_RATIO = (5**0.5 - 1) / 2
_FEWEST_TO_SPLIT = 10
_MOST_OUTSIDE = 0.1


class Dataset(NamedTuple):
    """A log, and the settings that read it again."""

    log: Log
    settings: Data

    @classmethod
    def of(
        cls,
        source: PathLike | Frame,
        earlier: Data | None = None,
        *,
        has_env: bool = False,
        **flags: Any,
    ) -> Self:
        """A log, with the columns, categories and units of an `earlier` one if there is any.

        `flags` are fields of `Data`; those that are empty are as if not given. `has_env` says
        that an environment's spaces will check the columns.
        """
        path, given = _path_of(source), {name: flag for name, flag in flags.items() if flag}
        for name in given.keys() & {"observations", "columns", "ignore"}:
            names = given[name]
            if isinstance(names, Mapping):
                names = [f"{role}={heading}" for role, heading in names.items()]
            given[name] = (names,) if isinstance(names, str) else tuple(names)
        if earlier is None:
            return cls.read(Data(path=path, **given), source, has_env=has_env)
        if sorted(map(words, given.get("observations", ()))) == sorted(
            map(words, earlier.observations)
        ):
            given.pop("observations", None)
        for name in given.keys() & {"columns", "ignore"}:
            given[name] = getattr(earlier, name) + given[name]
        return cls.read(replace(earlier.like(path), **given), source)

    @classmethod
    def read(cls, data: Data, source: PathLike | Frame = None, *, has_env: bool = False) -> Self:
        """The log at `data.path`, or in `source`. It must have the checksum, if `data` has one."""
        if source is not None:
            data = replace(data, path=_path_of(source))
        path = Path(data.path)
        with blaming(data.path):
            try:
                if is_frame(source) or (path.is_file() and not find_dataset(data.path)):
                    frame = source if is_frame(source) else None
                    log, found = read_spreadsheet(data, frame, has_env=has_env)
                elif folder := find_dataset(data.path):
                    log, found = read_minari(folder, data)
                    path = folder.parent if folder.name == "data" else folder
                elif data.path == FRAME:
                    raise UsageError(
                        "The run learned from a DataFrame. Pass it again as data=, or save it with "
                        "to_csv and give --data."
                    )
                else:
                    raise UsageError("There is no such file, and no such Minari dataset.")
            except MemoryError:
                raise UsageError("The log does not fit in memory. Use fewer rows.") from None
            if (log.next_row == UNKNOWN).all():
                raise UsageError(
                    "No step has a known outcome: each is cut off before a next observation. If "
                    "every episode is one decision, set terminated to 1."
                )
            if data.checksum not in (None, checksum := log.checksum()):
                raise UsageError(
                    "These are not the steps that the run read. Either the data has changed, or "
                    "the version of relive that began the run misread its dates, units or numbers."
                )
        where = FRAME if is_frame(source) else str(path.resolve())
        return cls(log, replace(found, path=where, checksum=checksum))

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


def _path_of(source: object) -> str:
    if is_frame(source):
        return FRAME
    if not isinstance(source, str | os.PathLike):
        kind = type(source).__name__
        raise UsageError(f"data must be a path, a Minari id or a pandas DataFrame, not a {kind}.")
    return os.fspath(source)


def fitted(log: Log, observation_space: Space[Any], action_space: Space[Any]) -> Log:
    """The log in an environment's or an agent's spaces.

    Columns go to the keys of a Dict space that they name, or else fill its parts in turn.
    """
    is_same = log.observation_space == observation_space
    observations = log.observations if is_same else _observations_in(log, observation_space)
    action, next_row = _in_space(log.action, action_space, "action", log.headings[1]), log.next_row
    if isinstance(action_space, Box):
        next_row = np.where(_outside(action, action_space), UNKNOWN, next_row)
        action = action.clip(action_space.low, action_space.high)
    return replace(
        log,
        observation_space=observation_space,
        action_space=action_space,
        observations=observations,
        action=action,
        next_row=next_row,
    )


def _observations_in(log: Log, observation_space: Space[Any]) -> Nested:
    inner = as_given(observation_space)
    observations = _in_space(as_given(log.observations), inner, "observation", log.headings[0])
    if inner is not observation_space and (mask := mask_of(observation_space)) is not None:
        legal, count = mask_of(log.observations), len(nested.leaves(observations)[0])
        if legal is None:  # A log without masks forbids nothing.
            parts = leaf_spaces(mask)
            legal = nested.apply(lambda part: np.ones((count, *part.shape), part.dtype), parts)
        observations = _in_space(join_mask(observations, legal), observation_space, "observation")
    return observations


def _in_space(values: Nested, space: Space[Any], name: str, headings: Sequence[str] = ()) -> Nested:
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
        if isinstance(space, Dict) and headings:
            columns = columns[:, _by_key(headings, space)]
        parts = zip(np.split(columns, np.cumsum(sizes)[:-1], 1), shapes, strict=True)
        values = nested.rebuild(leaves, (part.reshape(count, *shape) for part, shape in parts))
    try:
        return ObservationReader(space, name).copy(values, count)
    except BadValueError as error:
        raise UsageError(f"The data's {name}s do not fit {space}. {error}") from None


def _by_key(headings: Sequence[str], space: Dict) -> list[int]:
    """The columns in the order of the space's keys, if each heading names one of them."""
    keys, owners = [f" {' '.join(words(name))} " for name in space.spaces], []
    for heading in headings:
        named = [key for key in keys if key in f" {' '.join(words(heading))} "]
        owners.append(keys.index(max(named, key=len)) if named else -1)
    return sorted(range(len(headings)), key=None if -1 in owners else owners.__getitem__)


def _outside(action: Array, space: Box) -> Array:
    """The steps whose reward was earned by an action that the agent cannot take."""
    beyond = np.abs(action - action.clip(space.low, space.high)) > 1e-3 * (space.high - space.low)
    outside: Array = beyond.reshape(len(action), -1).any(1)
    fault = f"In {counted(int(outside.sum()), 'step')} the logged action lies outside {space}."
    if outside.mean() > _MOST_OUTSIDE:
        raise UsageError(
            f"{fault} Bring the log into the space's units or, if the environment clipped these "
            "actions, clip them in the log too."
        )
    if outside.any():
        warn(f"{fault} Those steps are left out.")
    return outside


class LoggedSource:
    """A log's steps, one at a time and over and over. Nobody is asked to act.

    A learner has the whole log in its store from the start, so these only set the pace.
    """

    num_envs = 1

    def __init__(self, log: Log) -> None:
        self.observation_space, self.action_space = log.observation_space, log.action_space
        self.masks_from_info = as_given(log.observation_space) is not log.observation_space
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
