"""`relive offline train`, `estimate` and `record`."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro

from relive.base import plugins
from relive.base.errors import UsageError
from relive.tables.reading import Reading
from relive.terminal.flags import (
    Best,
    EnvArgs,
    Flag,
    Json,
    NewFolder,
    OtherEnv,
    OverwriteRun,
    RunWrappers,
    Wrappers,
    find_local_modules,
    given,
    keyword_arguments,
    parse,
    pick_verb,
    wrapper_names,
)
from relive.terminal.output import emit

_ALGORITHMS = "Before DATA, bcq, iql or cloning chooses the algorithm and adds its settings."


@dataclass(frozen=True, kw_only=True)
class LogFlags(Reading):
    """The flags that say how to read a log."""

    columns: Annotated[tuple[str, ...], tyro.conf.arg(metavar="ROLE=HEADING ...")] = ()
    """Roles: episode, action, reward, terminated, truncated, step, time, probability, category."""
    ignore: Annotated[tuple[str, ...], tyro.conf.arg(metavar="HEADING ...")] = ()
    """Columns that mean nothing for the agent."""
    skip_incomplete: Flag = False
    """Leave out the rows that lack a value, in place of refusing the file."""


@dataclass(frozen=True, kw_only=True)
class Train(LogFlags):
    """Train an agent on logged episodes, with no environment."""

    data: tyro.conf.Positional[str]
    """A spreadsheet with a row for each step, or a Minari dataset's folder or id."""
    out: NewFolder = None
    observations: tuple[str, ...] = ()
    """The columns that the agent sees; by default those that start with obs_."""
    holdout: float = 0.2
    """The share of the episodes to leave out, for relive offline estimate."""
    steps: int | None = None
    """The budget in updates: by default one for every five logged steps, 20,000 to 100,000."""
    minutes: float | None = None
    """The budget by the clock, in place of steps."""
    seed: int | None = None
    """The same seed gives the same weights on the same machine."""
    device: str | None = None
    """cpu, cuda or cuda:N."""
    env: str | None = None
    """An environment to evaluate in. The agent takes its spaces, and never learns from it."""
    env_args: EnvArgs = ()
    """Arguments for that environment."""
    wrapper: Wrappers = None
    """Wrappers to put around it, each as module:Name."""
    config: Path | None = None
    """A TOML file of settings."""
    init_from: Path | None = None
    """A run folder or weights file to take the first weights from."""
    overwrite: OverwriteRun = False
    json: Json = False


@dataclass(frozen=True, kw_only=True)
class Estimate(LogFlags):
    """Estimate an agent's return from logged episodes that it has not learned from."""

    dir: tyro.conf.Positional[Path]
    """The run folder."""
    data: tyro.conf.Positional[str]
    """The log that it was trained on, or another."""
    observations: tuple[str, ...] = ()
    """The columns that the agent sees; by default those that it was trained on."""
    best: Best = True
    json: Json = False


@dataclass(frozen=True, kw_only=True)
class Record:
    """Write a run's episodes as a Minari dataset."""

    dirs: tyro.conf.Positional[tuple[Path, ...]]
    """A run folder or a weights file, or several that take turns for a mixed dataset."""
    out: Path
    """The dataset's folder."""
    episodes: int = 100
    """How many to play."""
    steps: int | None = None
    """In place of that, whole episodes until there are this many steps."""
    epsilon: float = 0.0
    """The probability of a random legal action in place of the agent's."""
    deterministic: Flag = False
    """Take the agent's best action. By default it draws one, as in training."""
    seed: int = 0
    """Decides the episodes."""
    max_steps: int = 100_000
    """An episode that has not ended by then is cut off."""
    best: Best = True
    env: OtherEnv = None
    wrapper: RunWrappers = None
    overwrite: Flag = False
    """Replace the dataset that is in that folder."""
    json: Json = False


def main(argv: list[str]) -> None:
    """Run one of the verbs."""
    verbs = {"train": Train, "estimate": Estimate, "record": Record}
    verb, words = pick_verb("offline", verbs, argv)
    {"train": _train, "estimate": _estimate, "record": _record}[verb](words)


def _train(words: list[str]) -> None:
    command: type = Train
    kind = None
    if len(words) > 1 and words[0].lower() in plugins.installed("algorithm"):
        kind, words = _offline_algorithm(words[0].lower()), words[1:]
        command = dataclasses.make_dataclass(
            "Command", [(kind.name, kind)], bases=(Train,), frozen=True, kw_only=True
        )
    arguments: Train = parse(
        command, words, "relive offline train", f"{Train.__doc__} {_ALGORITHMS}"
    )
    from relive.offline import train
    from relive.terminal.progress import progress_bar, report_run

    algorithm = kind(**given(getattr(arguments, kind.name), words)) if kind else None
    options = _options(arguments, Train)
    options["env_args"] = keyword_arguments(arguments.env_args)
    with progress_bar() as callback:
        run = train(algorithm=algorithm, callback=callback, **options)
    report_run(run, as_json=arguments.json)


def _offline_algorithm(name: str) -> Any:
    from relive.offline.learners.learner import Offline

    if not issubclass(kind := plugins.load("algorithm", name), Offline):
        raise UsageError(f"{name} needs an environment. From a log alone: bcq, iql or cloning.")
    return kind


def _estimate(words: list[str]) -> None:
    arguments = parse(Estimate, words, "relive offline estimate")
    from relive.offline import estimate

    options = _options(arguments, Estimate)
    found = estimate(options.pop("dir"), **options)
    methods = {"fitted_q": found.fitted_q, "doubly_robust": found.doubly_robust}
    verdict = "The log cannot tell whether the agent would do better."
    if not found.low <= found.logged <= found.high:
        verdict = f"The agent is likely to do {'better' if found.low > found.logged else 'worse'}."
    emit(
        dataclasses.asdict(found) | {name: one and one._asdict() for name, one in methods.items()},
        f"Expected return {found.estimate:.5g} (95% interval {found.low:.5g} to {found.high:.5g}), "
        f"from {found.episodes:,} episodes that training left out.",
        *(
            "  {}: {:.5g} ({:.5g} to {:.5g})".format(name, *interval)
            for name, interval in methods.items()
            if interval and found.doubly_robust
        ),
        f"The log's own return is {found.logged:.5g}. {verdict}",
        as_json=arguments.json,
    )


def _record(words: list[str]) -> None:
    arguments = parse(Record, words, "relive offline record")
    from relive.offline import record

    options = _options(arguments, Record)
    recorded = record(options.pop("dirs"), **options)
    emit(
        {**recorded._asdict(), "out": str(arguments.out)},
        f"Recorded {recorded.steps:,} steps in {recorded.episodes:,} episodes, with a mean return "
        f"of {recorded.mean_return:.5g}.",
        f"The dataset is in {arguments.out}",
        as_json=arguments.json,
    )


def _options(arguments: Any, kind: type) -> dict[str, Any]:
    """The flags as the keyword arguments of the verb's function."""
    options = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(kind)}
    del options["json"]
    if "wrapper" in options:
        find_local_modules(options["env"])
        options["wrappers"] = wrapper_names(options.pop("wrapper"))
    return {name: value for name, value in options.items() if value not in (None, ())}
