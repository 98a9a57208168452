"""A log as what a run learns from: beside an environment, or alone."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from gymnasium.spaces import Discrete

from relive.auto.recommendation import Choice
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.log import Log
from relive.base.peers import Peers
from relive.base.text import blaming, warn
from relive.collect.environments import EnvFactory, EnvLike
from relive.collect.source import Source
from relive.learners.learner import Algorithm, Context, Learner
from relive.learners.sac import SAC
from relive.offline.learners.bcq import BCQ
from relive.offline.learners.cloning import Cloning
from relive.offline.learners.iql import IQL
from relive.offline.learners.learner import Offline
from relive.offline.logs.dataset import Dataset, LoggedSource, fitted
from relive.offline.logs.settings import Data
from relive.offline.seen import note_episodes
from relive.policies.policy import Policy, Spaces
from relive.runs.config import Config, EnvConfig
from relive.runs.folder import RunFolder
from relive.runs.layers import Layer, found
from relive.runs.settings import RunSettings
from relive.runs.weights import PolicyFactory
from relive.tables.files import Frame
from relive.training.progress import announce
from relive.training.task import Opened, Task

_FEWEST_UPDATES, _MOST_UPDATES = 20_000, 100_000


class LogTask(Task):
    """An environment, with part of each batch drawn from a log."""

    takes_limits = False

    def __init__(self, data: PathLike | Dataset | None, init_from: PathLike | None = None) -> None:
        self._data, self._init_from = data, init_from
        self.has_log = not _is_none(data)

    def dependencies(self, kind: type[Algorithm]) -> dict[str, Any]:
        """The log that was named, or else that of `init_from`, and how it is read."""
        self._dataset = _dataset_for(self._data, self._init_from, kind)
        values = self._dataset.settings.values() if self._dataset else {}
        return {"data": {name: one for name, one in values.items() if one is not None} or None}

    def prepare(self, config: Config, run: Opened) -> tuple[Source, PolicyFactory]:
        """Also fit the log to the environment's spaces."""
        source, factory = super().prepare(config, run)
        self._log = self._dataset and _log_for(self._dataset, config, factory.spaces, run.peers)
        return source, factory

    def make_learner(
        self, config: Config, factory: PolicyFactory, policy: Policy, context: Context
    ) -> tuple[Learner, PolicyFactory]:
        """One that has the log."""
        context = dataclasses.replace(context, log=self._log, offline=config.offline)
        return super().make_learner(config, factory, policy, context)

    def start(self, folder: RunFolder, init_from: PathLike | None) -> None:
        """Note which episodes the weights learn from."""
        note_episodes(folder, self._dataset, init_from)


class OfflineTask(LogTask):
    """A log alone. An environment, if there is one, only evaluates."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset)
        self._whole = dataset.log

    def successor(self, source: Algorithm) -> type[Algorithm] | None:
        """The same algorithm, if it needs no environment."""
        return type(source) if isinstance(source, Offline) else None

    def takes_presets(self) -> bool:
        """An environment's presets are for training in it."""
        return False

    def recommend(
        self, env_factory: EnvFactory, run: RunSettings, cores: int, given: Mapping[str, Any]
    ) -> Choice:
        """The algorithm for the log's actions."""
        if isinstance(space := self._whole.action_space, Discrete):
            return Choice(BCQ, ())
        if SAC.takes(space):
            return Choice(IQL, ())
        warn(f"Only cloning takes actions in {space}, so the agent will imitate the log.")
        return Choice(Cloning, ())

    def defaults(self) -> list[Layer]:
        """The budget."""
        updates = min(max(len(self._whole) // 5, _FEWEST_UPDATES), _MOST_UPDATES)
        return [found(f"the log has {len(self._whole):,} steps", run={"steps": updates})]

    def dependencies(self, kind: type[Algorithm]) -> dict[str, Any]:
        """The log."""
        if not issubclass(kind, Offline):
            raise UsageError(f"{kind.name} needs an environment. Use BCQ, IQL or Cloning.")
        return super().dependencies(kind)

    def stand_in(self, stored: Config) -> EnvLike | None:
        """The log, for a run that does not evaluate."""
        return None if stored.run.eval_episodes or stored.env else LoggedSource(self._whole)

    def env_factory(self, given: EnvFactory, config: Config) -> EnvFactory:
        """The log, for a run that does not evaluate."""
        return given if config.run.eval_episodes else EnvFactory(LoggedSource(self._whole))

    def prepare(self, config: Config, run: Opened) -> tuple[Source, PolicyFactory]:
        """A source whose steps count the updates."""
        _, factory = super().prepare(config, run)
        assert self._log is not None
        return LoggedSource(self._log), factory


def resumed_task(stored: EnvConfig, data: Any) -> Task:
    """For a run that had a log. `data` is where that is now, if it has moved."""
    try:
        dataset = Dataset.read(Data(**(stored.data or {})), data)
    except UsageError as error:
        raise UsageError(
            f"{error} If the run's log is elsewhere, name it with --data. To learn from the log as "
            "it is read now, start a new run; --init-from takes this one's weights."
        ) from None
    return OfflineTask(dataset) if stored.offline else LogTask(dataset)


def _dataset_for(
    data: PathLike | Frame | Dataset | None, init_from: PathLike | None, kind: type[Algorithm]
) -> Dataset | None:
    """The data that was named, or else that of the run which this one goes on from."""
    if isinstance(data, Dataset):
        return data
    if _is_none(data):
        return None
    if data is not None and not kind.takes_data:
        raise UsageError(f"{kind.name} learns from its own steps only. dqn and sac take data.")
    earlier = None if init_from is None else data_of(init_from)
    if earlier:
        earlier = dataclasses.replace(earlier, holdout=0.0, offline=False)
    if data is not None:
        try:
            return Dataset.of(data, earlier, has_env=True)
        except UsageError as error:
            advice = " Only relive offline train takes such flags: edit the file, or begin there."
            raise UsageError(f"{error}{advice * (' --' in str(error))}") from None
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


def _is_none(data: object) -> bool:
    return isinstance(data, str) and data == "none"


def data_of(run: PathLike) -> Data | None:
    """How a run, or the run around a weights file, read its log, if it had one."""
    folder = RunFolder.around(run)
    stored = folder.read_env_config().data if folder.episodes.is_file() else None
    return Data(**stored) if stored else None


def _log_for(dataset: Dataset, config: Config, spaces: Spaces, peers: Peers) -> Log:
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
