"""`relive watch DIR --out FILE`."""

import os
from dataclasses import dataclass
from pathlib import Path

import tyro

from relive.terminal.flags import (
    AlgorithmClass,
    Best,
    EpisodeSeed,
    Json,
    OtherEnv,
    OverwriteFile,
    RunEnvArgs,
    RunWrappers,
    Simulations,
    algorithm_class,
    find_local_modules,
    keyword_arguments,
    parse,
    wrapper_names,
)
from relive.terminal.output import console, emit
from relive.terminal.start_up import import_libraries


@dataclass(frozen=True)
class Arguments:
    """Record a run's agent, or a rule, as it plays."""

    dir: tyro.conf.Positional[Path]
    """The run folder, or a rule as module:name."""
    out: Path
    """The file to write, ending in .gif or .mp4."""
    episodes: int = 1
    """How many to play, one after another."""
    seed: EpisodeSeed = 0
    max_steps: int = 10_000
    """The video ends after this many steps in all."""
    fps: float | None = None
    """Steps to a second of video; by default the environment's own pace."""
    best: Best = True
    env: OtherEnv = None
    env_args: RunEnvArgs = ()
    wrapper: RunWrappers = None
    opponent: str | None = None
    """In a competitive game: random, a run folder or module:function. By default, itself."""
    simulations: Simulations = None
    algorithm: AlgorithmClass = None
    overwrite: OverwriteFile = False
    json: Json = False


def main(argv: list[str]) -> None:
    """Write the video, and print what it shows."""
    arguments = parse(Arguments, argv, "relive watch")
    import_libraries()
    from relive.api.agents import record

    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # pygame needs no screen or speaker here.
        os.environ.setdefault(driver, "dummy")
    find_local_modules(str(arguments.dir), arguments.env, arguments.opponent)
    with console.status("Recording"):
        returns, steps = record(
            arguments.dir,
            arguments.out,
            arguments.env,
            episodes=arguments.episodes,
            seed=arguments.seed,
            max_steps=arguments.max_steps,
            fps=arguments.fps,
            best=arguments.best,
            wrappers=wrapper_names(arguments.wrapper),
            opponent=arguments.opponent,
            env_args=keyword_arguments(arguments.env_args),
            algorithm=algorithm_class(arguments.algorithm),
            overwrite=arguments.overwrite,
            simulations=arguments.simulations,
        )
    summary = f"Recorded {steps:,} steps in {arguments.out}."
    if returns:
        summary += f" Return: {', '.join(f'{value:.5g}' for value in returns)}."
    if len(returns) < arguments.episodes:
        summary += " The last episode was cut short; --max-steps allows more."
    result = {"out": str(arguments.out), "steps": steps, "returns": returns}
    emit(result, summary, as_json=arguments.json)
