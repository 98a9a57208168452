"""Logs in Minari's format, read and written by Minari itself."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Discrete

from relive.actions.spaces import from_json, to_json
from relive.base import nested
from relive.base.errors import UsageError, import_extra
from relive.base.log import Log
from relive.base.masks import MASK, as_given, join_mask, mask_of
from relive.base.nested import Array, Nested
from relive.base.text import warn
from relive.base.wording import counted
from relive.collect.checks import BadValueError
from relive.collect.masks import MaskReader
from relive.collect.observations import ObservationReader
from relive.collect.stepper import ObservationOptions
from relive.offline.logs.settings import Data

METADATA, _STEPS = "metadata.json", "main_data.hdf5"
_OVERHEAD = 2**14  # bytes, more than HDF5 takes to index an array
PROBABILITY = "probability"
"""The key in `infos`. As there is an entry for each observation, a step's is the one after it."""
_OWN_SPACE = "relive_observation_space"
"""In the metadata. Minari's own entry has padded sequences and hashed text as plain arrays."""
_DAMAGE = AssertionError, AttributeError, LookupError, NotImplementedError, OSError, TypeError


def find_dataset(name: str) -> Path | None:
    """The folder with the metadata of a dataset that is given by a path in it, or by its id."""
    path = Path(name)
    if path.is_file():
        return path.parent if path.name in (METADATA, _STEPS) else None
    if not path.exists():
        path = _root() / name
    return next((one for one in (path / "data", path) if (one / METADATA).is_file()), None)


def read_minari(folder: Path, data: Data) -> tuple[Log, Data]:
    """The log in a folder that `find_dataset` gave, and the settings with what reading found."""
    flags = data.observations, data.columns, data.ignore
    if data.sheet or data.encoding or (any(flags) and not data.actions):
        raise UsageError("Flags such as --observations and --sheet are for tables, not for Minari.")
    minari = import_extra("minari", "offline")
    try:
        if not {"observation_space", "action_space"} <= _metadata(folder).keys():
            raise UsageError(
                "The dataset does not state its spaces. Minari would find them by running the "
                "environment's code, which relive does not do for a file. If you trust it, save "
                "it again with a current Minari."
            )
        return _log_of(minari.MinariDataset(folder), _metadata(folder).get(_OWN_SPACE), data)
    except UsageError:
        raise
    except ImportError as error:
        raise UsageError(f"The dataset's format needs another package: {error}") from error
    except (*_DAMAGE, ValueError, RecursionError) as error:
        raise UsageError(f"This is not a Minari dataset that can be read ({error!r}).") from error


def registered_env(folder: Path) -> tuple[str, dict[str, Any]] | None:
    """The id and arguments of the environment to evaluate in, if it needs no code of its own."""
    metadata = _metadata(folder)
    spec = json.loads(metadata.get("eval_env_spec") or metadata.get("env_spec") or "{}")
    known = gym.registry.get(spec.get("id"))
    if known is None or spec.get("additional_wrappers"):
        return None
    own = {"max_episode_steps": spec.get("max_episode_steps"), **(spec.get("kwargs") or {})}
    usual = {"max_episode_steps": known.max_episode_steps, "render_mode": None, **known.kwargs}
    changed = {name: own[name] for name in own if name not in usual or usual[name] != own[name]}
    return known.id, {name: value for name, value in changed.items() if name != "render_mode"}


def _metadata(folder: Path) -> dict[str, Any]:
    metadata: dict[str, Any] = json.loads((folder / METADATA).read_bytes())
    return metadata


def _root() -> Path:
    """Minari's own look-up would create this folder."""
    return Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()


class _Episode(NamedTuple):
    observations: Nested
    action: Nested
    reward: Array
    terminated: Array
    probability: Array
    mask: Array | None


class _IncompleteError(UsageError):
    """An episode lacks a value."""


def _log_of(dataset: Any, own_space: Any, data: Data) -> tuple[Log, Data]:
    action_space = dataset.action_space
    space = ObservationOptions().array_space(dataset.observation_space, action_space)
    readers = ObservationReader(space), ObservationReader(action_space, "action")
    episodes, faults = [], []
    for episode in dataset.iterate_episodes():
        try:
            episodes += [_read(episode, *readers, action_space)] if len(episode.rewards) else []
        except _IncompleteError as error:
            if not data.skip_incomplete:
                raise UsageError(f"{error} --skip-incomplete leaves such episodes out.") from None
            faults.append(error)
    if faults:
        warn(f"{faults[0]} {counted(len(faults), 'such episode')} left out.")
    if not episodes:
        raise UsageError("The dataset has no steps.")
    lengths = np.array([len(episode.reward) for episode in episodes])
    observations, action, reward, terminated, probability = nested.concatenate(
        [episode[:5] for episode in episodes]
    )
    masks = [episode.mask for episode in episodes if episode.mask is not None]
    reads_masks = (data.masked or data.checksum is None) and mask_of(space) is None
    if masked := reads_masks and len(masks) == len(episodes):
        space = MaskReader(masks[0][0]).joined_space(space)
        observations = join_mask(observations, np.concatenate(masks))
        observations = ObservationReader(space).copy(observations, len(reward) + len(lengths))
    if own_space and (own := from_json(own_space)) == as_given(space):
        space = MaskReader(masks[0][0]).joined_space(own) if masked else own
    rows = np.arange(len(reward)) + np.repeat(np.arange(len(lengths)), lengths)
    known = isinstance(action_space, Discrete) and ((probability > 0) & (probability <= 1)).all()
    steps = rows, rows + 1, action, reward, terminated, lengths, probability if known else None
    return Log(space, action_space, observations, *steps), replace(data, masked=masked)


def _read(
    episode: Any, observations: ObservationReader, actions: ObservationReader, space: gym.Space[Any]
) -> _Episode:
    count, infos = len(episode.rewards), episode.infos or {}
    if (held := len(nested.leaves(episode.observations)[0])) != count + 1:
        raise _IncompleteError(
            f"Episode {episode.id} has {held:,} observations for {count:,} steps, not one more."
        )
    try:
        obs = observations.copy(episode.observations, count + 1)
        action = actions.copy(episode.actions, count)
    except BadValueError as error:
        raise _IncompleteError(f"Episode {episode.id}: {error}") from None
    reward = np.asarray(episode.rewards, float).reshape(count)
    terminated = np.asarray(episode.terminations, bool).reshape(count)
    if not (np.abs(reward) <= np.finfo(np.float32).max).all():
        raise _IncompleteError(f"Episode {episode.id} has a reward that is NaN or infinite.")
    if terminated[:-1].any():
        raise UsageError(f"Episode {episode.id} goes on after it has terminated.")
    given = np.ravel(infos.get(PROBABILITY, ()))
    usable = len(given) in (count, count + 1) and given.dtype.kind == "f"
    probability = given[-count:] if usable else np.full(count, np.nan)
    mask = np.asarray(infos.get(MASK, ()))
    # A mask that the logged actions did not keep to was only advice.
    binds = (
        isinstance(space, Discrete)
        and mask.shape == (count + 1, space.n)
        and mask[np.arange(count), action - space.start].all()
    )
    return _Episode(obs, action, reward, terminated, probability, mask != 0 if binds else None)


def dataset_id(folder: Path) -> str:
    """Under Minari's own folder an id is the path, and Minari fails on one without a version."""
    root = _root().resolve()
    if folder.is_relative_to(root):
        name = folder.relative_to(root).as_posix()
        if not re.fullmatch(r"([-\w]{2,}/)*[-\w]+-v\d+", name):
            raise UsageError(
                f"In Minari's folder, a dataset needs a name such as cart/expert-v0, not '{name}'."
            )
        return name
    name = re.sub(r"[^-\w]", "_", folder.name)
    return name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0"


def write_minari(
    folder: Path,
    name: str,
    episodes: Iterable[dict[str, Any]],
    spaces: tuple[gym.Space[Any], gym.Space[Any]],
    spec: EnvSpec | None,
) -> None:
    """Write a dataset into an empty folder. An episode is the arguments of an `EpisodeBuffer`.

    A mask that came beside the observation goes back into `infos`, where Minari's users expect it.
    """
    minari = import_extra("minari", "offline")
    storages = import_extra("minari.dataset.minari_storage", "offline")
    buffer = import_extra("minari.data_collector", "offline").EpisodeBuffer
    own = as_given(spaces[0]), spaces[1]
    try:
        storage = storages.MinariStorage.new(folder / "data", *own, spec, jpeg_encoding=False)
    except NotImplementedError as error:
        raise UsageError(f"Minari cannot store this environment's spaces: {error}") from error
    for episode in episodes:
        if own[0] is not spaces[0]:
            seen = episode["observations"]
            infos = {**episode.get("infos", {}), MASK: mask_of(seen)}
            episode = episode | {"observations": as_given(seen), "infos": infos}
        _require_room(folder / "data" / _STEPS, nested.leaves(episode))
        storage.update_episodes([buffer(**episode)])
    metadata = {"dataset_id": name, "minari_version": minari.__version__}
    storage.update_metadata(metadata | {_OWN_SPACE: to_json(own[0])})


def _require_room(path: Path, arrays: Sequence[Array]) -> None:
    """Grow the file by more than the arrays need, and back: HDF5 crashes when a write fails."""
    with path.open("ab") as file:
        size = file.tell()
        for array in arrays:
            file.write(bytes(2 * np.asarray(array).nbytes + _OVERHEAD))
        file.truncate(size)
