"""`relive resume DIR`."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from relive.terminal.flags import Json, RunWrappers, find_local_modules, parse, wrapper_names
from relive.terminal.progress import progress_bar, report_run


@dataclass(frozen=True)
class Arguments:
    """Go on with a run from its checkpoint, or extend a finished one."""

    dir: tyro.conf.Positional[Path]
    """The run folder."""
    steps: int | None = None
    """A new total budget."""
    device: str | None = None
    """Another device than the run had: cpu, cuda or cuda:N."""
    env: str | None = None
    """Your own environment again, as module:factory or module:Id-v0."""
    wrapper: RunWrappers = ()
    opponents: tuple[str, ...] = ()
    """The run's opponents again: run folders or module:function."""
    json: Json = False


def main(argv: list[str]) -> None:
    """Go on with the run, and print how it ended."""
    arguments = parse(Arguments, argv, "relive resume")
    from relive.training.run import resume

    find_local_modules(arguments.env, *arguments.opponents)
    with progress_bar() as callback:
        run = resume(
            arguments.dir,
            steps=arguments.steps,
            env=arguments.env,
            callback=callback,
            wrappers=wrapper_names(arguments.wrapper),
            device=arguments.device,
            opponents=arguments.opponents,
        )
    report_run(run, as_json=arguments.json)
