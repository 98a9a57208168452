"""`relive import MODEL.zip --out DIR`."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import tyro

from relive.base.errors import UsageError
from relive.terminal.flags import (
    EnvArgs,
    Flag,
    Json,
    OverwriteRun,
    Wrappers,
    find_local_modules,
    keyword_arguments,
    parse,
    wrapper_names,
)
from relive.terminal.output import emit


@dataclass(frozen=True)
class Arguments:
    """Turn a Stable-Baselines3 model into a run. Nothing in its files is executed."""

    model: tyro.conf.Positional[Path]
    """The zip file of a PPO, A2C, DQN, SAC, TD3 or DDPG model."""
    out: Path
    """The run folder to write."""
    env: str | None = None
    """Its environment, as a Gymnasium id or module:factory."""
    env_args: EnvArgs = ()
    """Arguments for the environment."""
    wrapper: Wrappers = None
    """The wrappers that it was trained with, but VecNormalize, each as module:Name."""
    vecnormalize: Path | None = None
    """The file that VecNormalize.save wrote, if the model was trained under it."""
    no_vecnormalize: Flag = False
    """Say that the model's observations were not normalised."""
    overwrite: OverwriteRun = False
    json: Json = False


def main(argv: list[str]) -> None:
    """Write the run, and print how to score it and how to train on."""
    arguments = parse(Arguments, argv, "relive import")
    if arguments.vecnormalize and arguments.no_vecnormalize:
        raise UsageError("Give --vecnormalize or --no-vecnormalize, not both.")
    from relive.interop.from_sb3 import import_model

    find_local_modules(arguments.env)
    wrappers = wrapper_names(arguments.wrapper) or ()
    folder, source, algorithm, steps = import_model(
        arguments.model,
        arguments.out,
        arguments.env,
        vecnormalize=False if arguments.no_vecnormalize else arguments.vecnormalize,
        env_args=keyword_arguments(arguments.env_args),
        wrappers=wrappers,
        overwrite=arguments.overwrite,
    )
    out, env = shlex.quote(str(folder)), shlex.quote(arguments.env or "ENV")
    stored = arguments.env and ":" not in arguments.env
    again = f" --wrapper {shlex.join(wrappers)}" if wrappers else ""
    env_args = f" --env-args {shlex.join(arguments.env_args)}" if arguments.env_args else ""
    emit(
        {"out": str(folder), "source": source, "algorithm": algorithm, "steps": steps},
        f"Imported {source}, trained for {steps:,} steps, into {folder}.",
        f"To score it: relive eval {out}" + ("" if stored else f" --env {env}") + again,
        f"To train on: relive train {algorithm} {env} --init-from {out}{again}{env_args}",
        as_json=arguments.json,
    )
