"""`relive train ALGORITHM ENV`."""

import dataclasses
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tyro

from relive.base import plugins
from relive.base.errors import UsageError
from relive.terminal.flags import (
    Wrappers,
    find_local_modules,
    given,
    keyword_arguments,
    parse,
    refuse_sb3_flags,
    wrapper_names,
)
from relive.terminal.output import emit
from relive.terminal.progress import outcome, progress_bar, report_run

if TYPE_CHECKING:
    from relive.training.run import Run

_ABOUT = "A known environment has tuned settings. --config overrides them, and flags override both."


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """The flags that are not settings."""

    env: tyro.conf.Positional[str]
    """A Gymnasium id, or your own environment as module:factory or module:Id-v0."""
    env_args: tuple[str, ...] = ()
    """Arguments for the environment, each as name=value."""
    wrapper: Wrappers = ()
    """Wrappers to put around each environment in turn, each as module:Name."""
    out: Path | None = None
    """The run folder; by default a new one under runs/."""
    overwrite: tyro.conf.FlagCreatePairsOff[bool] = False
    """Replace the run that is in that folder."""
    config: Path | None = None
    """A TOML file of settings, such as a run's config.toml."""
    preset: str = "default"
    """One of the environment's presets by name, or none."""
    init_from: Path | None = None
    """A run folder or weights file to take the first weights from."""
    seeds: tuple[int, ...] | None = None
    """Train several runs, in OUT/seed-N: how many, counting from --seed, or a list of seeds."""
    jobs: int | None = None
    """How many of those train at once; by default one for each core."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print the result as one JSON object."""


def main(argv: list[str]) -> None:
    """Train one run, or one for each seed."""
    if not argv or argv[0] in ("-h", "--help"):
        names = ",".join(sorted(plugins.installed("algorithm")))
        print(f"usage: relive train {{{names}}} ENV [OPTIONS]\n\n{_ABOUT}")
        print("To list the options: relive train ppo --help")
        raise SystemExit(0 if argv else 2)
    kind = plugins.load("algorithm", argv[0].lower())
    from relive.runs.config import RunSettings
    from relive.training.run import train
    from relive.training.seeds import train_seeds

    sections = [("run", RunSettings), (kind.name, kind)]
    refuse_sb3_flags(argv, {field.name for _, one in sections for field in dataclasses.fields(one)})
    command = dataclasses.make_dataclass(
        "Command", sections, bases=(Arguments,), frozen=True, kw_only=True
    )
    arguments: Any = parse(
        command, argv[1:], f"relive train {kind.name}", f"{kind.__doc__} {_ABOUT}"
    )
    find_local_modules(arguments.env)
    algorithm = kind(**given(getattr(arguments, kind.name), argv))
    options = {
        "out": arguments.out,
        "init_from": arguments.init_from,
        "env_args": keyword_arguments(arguments.env_args),
        "wrappers": wrapper_names(arguments.wrapper) or (),
        "config": arguments.config,
        "preset": arguments.preset,
        "overwrite": arguments.overwrite,
        **given(arguments.run, argv),
    }
    if arguments.seeds is not None:
        seeds = _seeds(arguments.seeds, options.pop("seed", None))
        with progress_bar() as callback:
            runs = train_seeds(
                arguments.env, algorithm, seeds, jobs=arguments.jobs, callback=callback, **options
            )
        _report_seeds(runs, as_json=arguments.json)
    elif arguments.jobs is not None:
        raise UsageError("--jobs says how many of --seeds train at once. Give --seeds too.")
    else:
        with progress_bar() as callback:
            run = train(arguments.env, algorithm, callback=callback, **options)
        report_run(run, as_json=arguments.json)


def _seeds(numbers: tuple[int, ...], first: int | None) -> Sequence[int]:
    if len(numbers) == 1 and 0 < numbers[0] < 2**31:
        return range(first or 0, (first or 0) + numbers[0])
    if len(numbers) < 2 or first is not None:
        raise UsageError(
            "Give how many seeds (--seeds 5, counting from --seed), or a list without --seed "
            "(--seeds 3 7 11)."
        )
    return numbers


def _report_seeds(runs: "dict[int, Run]", *, as_json: bool) -> None:
    results: list[dict[str, Any]] = []
    lines = []
    for seed, run in runs.items():
        result, summary = outcome(run)
        results.append({"seed": seed, **result})
        lines.append(f"Seed {seed}: {summary}")
    out = str(next(iter(runs.values())).folder.parent)
    totals = {name: sum(result[name] for result in results) for name in ("steps", "seconds")}
    advice = f"To compare them: relive report {shlex.quote(out)}"
    emit({**totals, "out": out, "runs": results}, *lines, advice, as_json=as_json)
