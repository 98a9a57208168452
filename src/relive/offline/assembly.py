"""Giving a run its logged data."""

import dataclasses

import numpy as np

from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.log import Log
from relive.base.nested import Array
from relive.base.peers import Peers
from relive.base.text import blaming
from relive.learners.learner import Algorithm
from relive.offline.logs.dataset import Dataset, fitted
from relive.offline.logs.settings import Data
from relive.policies.policy import Spaces
from relive.runs.config import Config
from relive.runs.folder import RunFolder
from relive.tables.files import Frame
from relive.training.progress import announce


def dataset_for(
    data: PathLike | Frame | Dataset | None, init_from: PathLike | None, kind: type[Algorithm]
) -> Dataset | None:
    """The data that was named, or else that of the run which this one goes on from."""
    if isinstance(data, Dataset):
        return data
    if isinstance(data, str) and data == "none":
        return None
    if data is not None and not kind.takes_data:
        raise UsageError(f"{kind.name} learns from its own steps only. dqn and sac take data.")
    earlier = None if init_from is None else data_of(init_from)
    if earlier:
        earlier = dataclasses.replace(earlier, holdout=0.0, offline=False)
    if data is not None:
        return Dataset.of(data, earlier)
    if earlier is None or not kind.takes_data:
        return None
    try:
        dataset = Dataset.read(earlier)
    except UsageError as error:
        raise UsageError(
            f"{error} {init_from} learned from this log. Name a log with --data, or go on without "
            "one with --data none."
        ) from None
    announce(f"Part of each batch comes from the log {earlier.path}.")
    return dataset


def data_of(run: PathLike) -> Data | None:
    """How a run, or the run around a weights file, read its log, if it had one."""
    folder = RunFolder.around(run)
    stored = folder.read_env_config().data if folder.episodes.is_file() else None
    return Data(**stored) if stored else None


def log_for(dataset: Dataset, config: Config, spaces: Spaces, peers: Peers) -> Log:
    """The episodes to learn from, in the run's spaces."""
    if config.offline and (peers.count > 1 or config.run.actors):
        raise UsageError("An offline run has one process: no actors, and no torchrun.")
    log = dataset.for_training
    if not len(log.complete):
        raise UsageError("No step is left to learn from. Lower holdout.")
    if (log.observation_space, log.action_space) == spaces:
        return log
    with blaming(dataset.settings.path):
        return fitted(log, *spaces)


def seen_by(run: PathLike) -> Array:
    """The fingerprints of the logged episodes that a run's weights have learned from."""
    path = RunFolder.around(run).episodes
    try:
        return np.load(path).astype(np.uint64) if path.is_file() else np.zeros(0, np.uint64)
    except (ValueError, EOFError) as error:
        raise UsageError(f"{path} is damaged: {error}") from error
