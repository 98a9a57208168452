"""Starting and resuming runs. Under `torchrun` every rank comes here, and rank 0 has the folder."""

import dataclasses
import errno
import functools
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from relive.agents.agent import Agent
from relive.agents.evaluation import require_spaces
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.collect.environments import EnvFactory, EnvLike
from relive.learners.learner import Algorithm
from relive.runs.config import Config, read_layer
from relive.runs.folder import RunFolder
from relive.runs.metrics import Line, MetricsLog, read_metrics
from relive.runs.weights import Weights
from relive.training.assembly import Assembly, assembled
from relive.training.loop import Loop
from relive.training.ranks import joined
from relive.training.writer import Callback, RunWriter


@dataclass(frozen=True)
class Run:
    """A run that has ended."""

    folder: Path
    steps: int
    seconds: float
    """Spent on training alone, without start-up, evaluation or checkpoints."""
    _algorithm: Algorithm = field(repr=False)

    @functools.cached_property
    def agent(self) -> Agent:
        """The agent that `load` gives: the weights that evaluated best."""
        weights = Weights.read(self.folder)
        return Agent(weights.build(self._algorithm, self._algorithm.encoder), weights.spaces)

    @property
    def metrics(self) -> list[Line]:
        return read_metrics(RunFolder(self.folder).metrics)


def train(
    env: EnvLike,
    algorithm: Algorithm,
    *,
    steps: int | None = None,
    out: PathLike | None = None,
    callback: Callback | None = None,
    eval_env: EnvLike | None = None,
    init_from: PathLike | None = None,
    env_args: Mapping[str, Any] | None = None,
    config: PathLike | None = None,
    preset: str | None = "default",
    overwrite: bool = False,
    **settings: Any,
) -> Run:
    """Train an agent, and keep the run in a folder.

    Args:
        env: An id, `module:factory`, a function that makes an environment, or an environment or
            vector environment. The last two cannot be copied, so only `eval_env` evaluates them.
        algorithm: Such as `PPO()`. What it leaves unset comes from `config`, then from the preset.
        steps: The budget, over all environments.
        out: The run folder; by default a new one under `runs/`.
        callback: Gets each line of metrics, as a dict. Returning False ends the run.
        eval_env: Where to evaluate, if not in further copies of `env`.
        init_from: A run folder or weights file to take the first weights from. They are evaluated
            too, and stay the best ones unless training improves on them.
        env_args: Keyword arguments for the environment.
        config: A TOML file of settings.
        preset: The name of one of the environment's presets, or None for none.
        overwrite: Replace the run that is in `out`.
        **settings: The other `RunSettings`, such as `seed`, `minutes`, `num_envs` and `device`.
    """
    if not isinstance(algorithm, Algorithm):
        raise UsageError(f"algorithm must be an instance such as relive.PPO(), not {algorithm!r}.")
    kind = type(algorithm)
    given = {
        "run": {"steps": steps, **settings},
        "env_args": env_args or {},
        kind.name: algorithm.chosen(),
    }
    from_file = read_layer(config, kind) if config else {}
    name = env if isinstance(env, str) else None
    resolved = Config.resolve(name, kind, from_file, given, preset=preset)
    resolved.to_toml()  # Whatever cannot be stored is refused before any work.

    with joined() as peers, ExitStack() as stack:
        folder = restarted = initial = None
        if peers.rank == 0:
            initial = None if init_from is None else Weights.read(init_from)
            path = None if out is None else Path(out)
            restarted = RunFolder.started_by(peers.launch, path) if peers.launch else None
            folder = restarted or (path and RunFolder(path))
            if folder and not restarted:
                folder.require_free(overwrite=overwrite)
        env_factory = EnvFactory(env, resolved.env_args)
        assembly = stack.enter_context(assembled(resolved, env_factory, eval_env, initial, peers))
        if peers.rank == 0:
            folder = folder or RunFolder.unused(resolved)
            stack.enter_context(folder.locked())
            if not restarted:
                folder.require_free(overwrite=overwrite)
                _start(folder, resolved, assembly, trained=initial is not None)
        folder = RunFolder(Path(peers.broadcast(folder and str(folder.path))))
        loop = _loop(assembly, resolved, folder, callback)
        loop.load()
        return _finish(loop, resolved)


def resume(
    run: PathLike,
    *,
    steps: int | None = None,
    env: EnvLike | None = None,
    encoder: nn.Module | None = None,
    eval_env: EnvLike | None = None,
    callback: Callback | None = None,
) -> Run:
    """Go on with a run from its checkpoint, as if it had never stopped.

    Args:
        run: The run folder.
        steps: A new total budget. Schedules that have finished stay at their last value.
        env: The run's environment again, unless that was a registered id.
        encoder: A module like the one that the run was given, if any.
        eval_env: As for `train`. A run does not store it.
        callback: As for `train`.
    """
    folder = RunFolder(Path(run))
    with joined() as peers, ExitStack() as stack:
        weights = document = None
        if peers.rank == 0:
            folder.require_run()
            stack.enter_context(folder.locked())
            stored, weights = folder.read_config(), Weights.read(folder.latest)
            weights.with_encoder(stored.algorithm, encoder)
            document = stored.to_document()
        config = _continued(Config.from_document(peers.broadcast(document)), steps, encoder)
        env_factory = config.env_factory(env, folder.path)
        assembly = stack.enter_context(assembled(config, env_factory, eval_env, weights, peers))
        if weights:
            require_spaces(assembly.parts.source, weights.spaces)
        loop = _loop(assembly, config, folder, callback)
        if not loop.load() and weights and weights.description["step"]:
            raise UsageError(
                f"{folder.path} has lost its checkpoint. A new run can start from its weights, "
                "with init_from."
            )
        if steps and steps <= loop.clock.steps - assembly.parts.source.num_envs * peers.count:
            raise UsageError(
                f"The run has taken {loop.clock.steps:,} steps already. steps is the new "
                "total, so give more than that."
            )
        if steps and peers.rank == 0:
            folder.write_config(config)
        return _finish(loop, config)


def _start(folder: RunFolder, config: Config, assembly: Assembly, *, trained: bool) -> None:
    parts, policy_factory, evaluate = assembly
    score = evaluate() if trained and evaluate else None
    with folder.starting(config, parts.peers.launch):
        policy_factory.save(folder.latest, parts.policy, step=0)
        if score is not None:
            policy_factory.save(folder.best, parts.policy, 0, score)


def _continued(config: Config, steps: int | None, encoder: nn.Module | None) -> Config:
    settings = config.run
    if steps is not None:
        settings = dataclasses.replace(settings, steps=steps, minutes=None)
    algorithm = dataclasses.replace(config.algorithm, encoder=encoder)
    return dataclasses.replace(config, algorithm=algorithm, run=settings)


def _loop(assembly: Assembly, config: Config, folder: RunFolder, callback: Callback | None) -> Loop:
    parts, policy_factory, evaluate = assembly
    writer = None
    if parts.peers.rank == 0:
        log = MetricsLog(folder.metrics, folder.tensorboard if config.run.tensorboard else None)
        writer = RunWriter(folder, log, parts.policy, policy_factory, evaluate, callback)
    return Loop(parts, config.run, folder, writer)


def _finish(loop: Loop, config: Config) -> Run:
    try:
        loop.run()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        advice = f"Make room, then go on from the last checkpoint: relive resume {loop.folder.path}"
        raise OSError(error.errno, f"{error.strerror}. {advice}") from error
    return Run(loop.folder.path, loop.clock.steps, loop.clock.seconds, config.algorithm)
