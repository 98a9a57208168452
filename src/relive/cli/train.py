"""`relive train ALGORITHM ENV`."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro

from relive.base import plugins
from relive.cli.flags import find_local_modules, given, keyword_arguments, parse
from relive.cli.progress import progress_bar, report_run

_ABOUT = "A known environment has tuned settings. --config overrides them, and flags override both."


@dataclass(frozen=True, kw_only=True)
class Arguments:
    env: tyro.conf.Positional[str]
    """A Gymnasium id, or your own environment as module:factory or module:Id-v0."""
    env_args: tuple[str, ...] = ()
    """Arguments for the environment, each as name=value."""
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
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print the result as one JSON object."""


def main(argv: list[str]) -> None:
    if not argv or argv[0] in ("-h", "--help"):
        names = ",".join(sorted(plugins.installed("algorithm")))
        print(f"usage: relive train {{{names}}} ENV [OPTIONS]\n\n{_ABOUT}")
        print("To list the options: relive train ppo --help")
        raise SystemExit(0 if argv else 2)
    kind = plugins.load("algorithm", argv[0].lower())
    from relive.runs.config import RunSettings
    from relive.runs.training import train

    sections = [("run", RunSettings), (kind.name, kind)]
    command = dataclasses.make_dataclass(
        "Command", sections, bases=(Arguments,), frozen=True, kw_only=True
    )
    arguments: Any = parse(
        command, argv[1:], f"relive train {kind.name}", f"{kind.__doc__} {_ABOUT}"
    )
    find_local_modules(arguments.env)
    with progress_bar() as callback:
        run = train(
            arguments.env,
            kind(**given(getattr(arguments, kind.name), argv)),
            out=arguments.out,
            callback=callback,
            init_from=arguments.init_from,
            env_args=keyword_arguments(arguments.env_args),
            config=arguments.config,
            preset=arguments.preset,
            overwrite=arguments.overwrite,
            **given(arguments.run, argv),
        )
    report_run(run, as_json=arguments.json)
