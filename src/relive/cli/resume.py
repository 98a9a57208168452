"""`relive resume DIR`."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from relive.terminal.flags import (
    AlgorithmClass,
    Json,
    RunEnvArgs,
    RunWrappers,
    TrainWrappers,
    algorithm_class,
    find_local_modules,
    keyword_arguments,
    parse,
    wrapper_names,
)
from relive.terminal.progress import progress_bar, report_run
from relive.terminal.start_up import import_libraries


@dataclass(frozen=True)
class Arguments:
    """Go on with a run from its checkpoint, or extend a finished one."""

    dir: tyro.conf.Positional[Path]
    """The run folder."""
    steps: int | None = None
    """A new total budget."""
    device: str | None = None
    """Another device than the run had: cpu, cuda or cuda:N."""
    capture: bool | None = None
    """Record and replay, if that is to differ from before."""
    env: str | None = None
    """Your own environment again, as module:factory or module:Id-v0."""
    env_args: RunEnvArgs = ()
    eval_env: str | None = None
    """The environment that the run evaluated in again, if it had another."""
    algorithm: AlgorithmClass = None
    data: str | None = None
    """The run's log, if it has moved."""
    wrapper: RunWrappers = None
    train_wrapper: TrainWrappers = None
    baseline: str | None = None
    """The run's baseline again: module:rule or a run folder."""
    opponents: tuple[str, ...] = ()
    """The run's opponents again: run folders or module:function."""
    json: Json = False


def main(argv: list[str]) -> None:
    """Go on with the run, and print how it ended."""
    arguments = parse(Arguments, argv, "relive resume")
    import_libraries()
    from relive.api.training import resume

    find_local_modules(arguments.env, arguments.eval_env, arguments.baseline, *arguments.opponents)
    with progress_bar() as callback:
        run = resume(
            arguments.dir,
            steps=arguments.steps,
            env=arguments.env,
            env_args=keyword_arguments(arguments.env_args),
            eval_env=arguments.eval_env,
            algorithm=algorithm_class(arguments.algorithm),
            data=arguments.data,
            callback=callback,
            wrappers=wrapper_names(arguments.wrapper),
            train_wrappers=wrapper_names(arguments.train_wrapper) or (),
            baseline=arguments.baseline,
            device=arguments.device,
            capture=arguments.capture,
            opponents=arguments.opponents,
        )
    report_run(run, as_json=arguments.json)
