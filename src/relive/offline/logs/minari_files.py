"""Logs in Minari's format, read and written by Minari itself."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from relive.base import nested
from relive.base.errors import UsageError, import_extra
from relive.base.log import Log
from relive.base.nested import Array, Nested
from relive.collect.checks import BadValueError
from relive.collect.observations import ObservationReader
from relive.collect.stepper import ObservationOptions

METADATA = "metadata.json"
PROBABILITY = "probability"
"""The key in `infos`. As there is an entry for each observation, a step's is the one after it."""
_DAMAGE = AssertionError, AttributeError, LookupError, NotImplementedError, OSError, TypeError


def find_dataset(name: str) -> Path | None:
    """The folder with the metadata of a dataset that is given by a path in it, or by its id."""
    path = Path(name)
    if path.is_file():
        return path.parent if path.name in (METADATA, "main_data.hdf5") else None
    if not path.exists():  # Minari's own look-up would create this folder.
        path = (
            Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser() / name
        )
    return next((one for one in (path / "data", path) if (one / METADATA).is_file()), None)


def read_minari(folder: Path) -> Log:
    """The log in a folder that `find_dataset` gave."""
    minari = import_extra("minari", "offline")
    try:
        if not {"observation_space", "action_space"} <= _metadata(folder).keys():
            raise UsageError(
                "The dataset does not state its spaces. Minari would find them by running the "
                "environment's code, which relive does not do for a file. If you trust it, save "
                "it again with a current Minari."
            )
        return _log_of(minari.MinariDataset(folder))
    except UsageError:
        raise
    except ImportError as error:
        raise UsageError(f"The dataset's format needs another package: {error}") from error
    except (*_DAMAGE, ValueError, RecursionError) as error:
        raise UsageError(f"This is not a Minari dataset that can be read ({error!r}).") from error


def registered_env(folder: Path) -> tuple[str, dict[str, Any]] | None:
    """The id and arguments of the dataset's environment, if making it needs no code of its own."""
    spec = json.loads(_metadata(folder).get("env_spec") or "{}")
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


def _log_of(dataset: Any) -> Log:
    observation = ObservationOptions().array_space(dataset.observation_space, dataset.action_space)
    spaces = observation, dataset.action_space
    readers = ObservationReader(spaces[0]), ObservationReader(spaces[1], "action")
    episodes = [_read(one, *readers) for one in dataset.iterate_episodes() if len(one.rewards)]
    if not episodes:
        raise UsageError("The dataset has no steps.")
    lengths = np.array([len(episode[2]) for episode in episodes])
    observations, action, reward, terminated, probability = nested.concatenate(episodes)
    rows = np.arange(len(reward)) + np.repeat(np.arange(len(lengths)), lengths)
    known = isinstance(spaces[1], gym.spaces.Discrete) and ((probability > 0) & (probability <= 1))
    chances = probability if np.all(known) else None
    return Log(*spaces, observations, rows, rows + 1, action, reward, terminated, lengths, chances)


def _read(
    episode: Any, observations: ObservationReader, actions: ObservationReader
) -> tuple[Nested, Nested, Array, Array, Array]:
    count = len(episode.rewards)
    try:
        obs = observations.copy(episode.observations, count + 1)
        action = actions.copy(episode.actions, count)
    except BadValueError as error:
        raise UsageError(f"Episode {episode.id}: {error}") from None
    reward = np.asarray(episode.rewards, float).reshape(count)
    terminated = np.asarray(episode.terminations, bool).reshape(count)
    if not (np.abs(reward) <= np.finfo(np.float32).max).all():
        raise UsageError(f"Episode {episode.id} has a reward that is NaN or infinite.")
    if terminated[:-1].any():
        raise UsageError(f"Episode {episode.id} goes on after it has terminated.")
    given = np.ravel((episode.infos or {}).get(PROBABILITY, ()))
    usable = len(given) in (count, count + 1) and given.dtype.kind == "f"
    return obs, action, reward, terminated, given[-count:] if usable else np.full(count, np.nan)


def write_minari(
    folder: Path,
    name: str,
    episodes: Iterable[Mapping[str, Any]],
    spaces: tuple[gym.Space[Any], gym.Space[Any]],
    spec: EnvSpec | None,
) -> None:
    """Write a dataset into an empty folder. An episode is the arguments of an `EpisodeBuffer`."""
    minari = import_extra("minari", "offline")
    storages = import_extra("minari.dataset.minari_storage", "offline")
    buffer = import_extra("minari.data_collector", "offline").EpisodeBuffer
    try:
        storage = storages.MinariStorage.new(folder / "data", *spaces, spec, jpeg_encoding=False)
    except NotImplementedError as error:
        raise UsageError(f"Minari cannot store this environment's spaces: {error}") from error
    storage.update_episodes(buffer(**episode) for episode in episodes)
    name = re.sub(r"[^-\w]", "_", name)
    dataset_id = name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0"
    storage.update_metadata({"dataset_id": dataset_id, "minari_version": minari.__version__})
