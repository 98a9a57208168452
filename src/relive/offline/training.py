"""Setting up a run that learns from a log alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gymnasium.spaces import Discrete

from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.wording import counted, listed
from relive.collect.environments import EnvLike
from relive.offline.learners.learner import Offline
from relive.offline.logs.dataset import Dataset, LoggedSource
from relive.offline.logs.minari_files import find_dataset, registered_env
from relive.offline.task import OfflineTask, data_of
from relive.tables.files import Frame
from relive.tables.reading import DateOrder, Decimal
from relive.training import run
from relive.training.progress import announce
from relive.training.request import Request

HOLDOUT = 0.2


def train(
    data: PathLike | Frame,
    algorithm: Offline | None = None,
    *,
    observations: Sequence[str] = (),
    columns: Mapping[str, str] | Sequence[str] = (),
    ignore: Sequence[str] = (),
    holdout: float = HOLDOUT,
    env: EnvLike | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: Decimal | None = None,
    date_order: DateOrder | None = None,
    skip_incomplete: bool = False,
    **options: Any,
) -> run.Run:
    """Train an agent on logged episodes, and keep the run in a folder.

    Args:
        data: A file or a DataFrame with a row for each step, or a Minari dataset's folder or id.
        algorithm: By default `BCQ()` for discrete actions and `IQL()` for continuous ones.
        observations: The columns that the agent sees; by default those that start with obs_.
        columns: Roles that the headings do not tell, such as `{"terminated": "done"}`.
        ignore: The columns that mean nothing for the agent.
        holdout: The share of the episodes to leave out, for `estimate`.
        env: An environment to evaluate in. The agent takes its spaces, and never learns from it.
        sheet: The sheet of a workbook, if several hold a log.
        encoding: That of a text file. By default it is detected.
        decimal: The decimal mark, where the file cannot tell.
        date_order: Day or month first, where the file cannot tell.
        skip_incomplete: Leave out the rows that lack a value, in place of refusing the file.
        **options: As for `relive.train`, such as `out`, `seed` and `minutes`. `steps` counts
            updates: by default one for every five logged steps, from 20,000 to 100,000.
    """
    if not isinstance(algorithm, Offline | None):
        raise UsageError(f"algorithm must be BCQ(), IQL() or Cloning(), not {algorithm!r}.")
    earlier = data_of(options["init_from"]) if options.get("init_from") else None
    dataset = Dataset.of(
        data,
        earlier and replace(earlier, holdout=0.0),
        observations=observations,
        columns=columns,
        ignore=ignore,
        sheet=sheet,
        encoding=encoding,
        decimal=decimal,
        date_order=date_order,
        skip_incomplete=skip_incomplete,
        holdout=holdout,
        offline=True,
    )
    for line in describe(dataset):
        announce(line)
    if env is None:
        options["eval_episodes"] = 0
        if (folder := find_dataset(dataset.settings.path)) and (named := registered_env(folder)):
            env, options["env_args"] = named  # It is only noted, for `relive eval`.
    request = Request.from_options(env or LoggedSource(dataset.log), options, algorithm=algorithm)
    return run.train(OfflineTask(dataset), request)


def describe(dataset: Dataset) -> list[str]:
    """How a log was understood."""
    log, settings = dataset
    cut, held_out = int((~log.terminated[log.ends]).sum()), int(dataset.held_out.sum())
    read = (
        f"Read {counted(len(log), 'step')} in {counted(len(log.lengths), 'episode')}, {cut:,} of "
        "them cut off."
    )
    if log.whole.any():
        whose = "Their" if log.whole.all() else f"In the {log.whole.sum():,} without gaps, the"
        read += f" {whose} mean return is {log.returns[log.whole].mean():.5g}."
    lines = [
        read,
        f"Training leaves out {counted(held_out, 'episode')}, for relive offline estimate.",
    ]
    if not settings.actions:
        return lines
    seen = [
        f"{name}={label}" if label else name
        for name in settings.observations
        for label in settings.labels(name) or [""]
    ]
    action = f"is continuous: {listed(settings.actions)}, within the logged range"
    if isinstance(space := log.action_space, Discrete):
        action = f"is discrete, from {space.start} to {space.start + space.n - 1}"
        if labels := settings.labels(settings.actions[0]):
            action += f", which stand for {listed(labels)}"
    return [*lines, f"The agent sees {listed(seen)}. Its action {action}."]
