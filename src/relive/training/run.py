"""Starting and resuming runs. Under `torchrun` every rank comes here, and rank 0 has the folder."""

import dataclasses
import errno
import functools
import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from relive.agents.agent import Agent, agent_of
from relive.auto.choice import Request, choose_for_all
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.collect.environments import EnvFactory, EnvLike
from relive.collect.wrappers import Wrapper, as_wrappers, name_of
from relive.games.opponents import Opponent
from relive.learners.learner import Algorithm
from relive.offline.assembly import dataset_for, note_episodes, without_env
from relive.offline.logs.dataset import Dataset
from relive.runs.config import Config, read_layer
from relive.runs.folder import RunFolder
from relive.runs.metrics import Line, MetricsLog, read_metrics
from relive.runs.recovery import recover
from relive.runs.weights import Weights
from relive.training.assembly import Assembly, RunInputs, assembled
from relive.training.initial import inherited
from relive.training.loop import Loop
from relive.training.progress import Show, progress_display
from relive.training.ranks import joined
from relive.training.writer import Callback, RunWriter

logger = logging.getLogger("relive")

_EXTENDED_RATE = 0.1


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
        policy = weights.build(self._algorithm, self._algorithm.encoder)
        return agent_of(weights, policy)

    @property
    def metrics(self) -> list[Line]:
        """The lines of its `metrics.jsonl`."""
        return read_metrics(RunFolder(self.folder).metrics)


def train(
    env: EnvLike,
    algorithm: Algorithm | None = None,
    *,
    steps: int | None = None,
    out: PathLike | None = None,
    callback: Callback | None = None,
    eval_env: EnvLike | None = None,
    init_from: PathLike | None = None,
    data: PathLike | Dataset | None = None,
    env_args: Mapping[str, Any] | None = None,
    config: PathLike | None = None,
    preset: str | None = "default",
    overwrite: bool = False,
    wrappers: Sequence[Wrapper] = (),
    opponents: Opponent | Sequence[Opponent] = (),
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Train an agent, and keep the run in a folder.

    Args:
        env: An id, `module:factory`, a function that makes an environment, or an environment or
            vector environment. The last two cannot be copied, so only `eval_env` evaluates them.
            It may be of Gymnasium or of PettingZoo.
        algorithm: Such as `PPO()`. What it leaves unset comes from `config`, then from the preset.
            Without one, relive chooses it and its settings for the environment and the budget.
        steps: The budget, over all environments.
        out: The run folder; by default a new one under `runs/`.
        callback: Gets each line of metrics after step 0, as a dict. Returning False ends the run.
        eval_env: Where to evaluate, if not in further copies of `env`.
        init_from: A run folder or weights file to take the first weights from, with their layers,
            normalisation and action scale. They are evaluated at step 0, and stay the best ones
            unless training improves on them.
        data: Logged episodes to learn from as well: a spreadsheet or a Minari dataset. With
            `init_from` a run that had some, that run's own by default.
        env_args: Keyword arguments for the environment.
        config: A TOML file of settings.
        preset: The name of one of the environment's presets, or None for none.
        overwrite: Replace the run that is in `out`.
        wrappers: Classes or functions that take an environment, or their names as `module:Name`.
            They are put around each environment in turn, those that evaluate too.
        opponents: In a competitive game, further opponents for the evaluations: runs, agents, or
            functions from an observation to an action, also by name as `module:function`.
        progress: Show it in a terminal or a notebook. Nothing is ever written to a pipe.
        **settings: The other `RunSettings`, such as `seed`, `minutes`, `num_envs` and `device`.
    """
    if not isinstance(algorithm, Algorithm | None):
        raise UsageError(f"algorithm must be an instance such as relive.PPO(), not {algorithm!r}.")
    name = env if isinstance(env, str) else None
    settings, wrappers = {"steps": steps, **settings}, as_wrappers(wrappers)

    with joined() as peers, ExitStack() as stack:
        show = stack.enter_context(progress_display(wanted=progress))
        if algorithm is None:
            request = Request(env, settings, env_args, wrappers, config, init_from, preset)
            algorithm, settings = choose_for_all(request, peers)
        kind = type(algorithm)
        given = {"run": settings, "env_args": env_args or {}, kind.name: algorithm.chosen()}
        from_file = read_layer(config, kind) if config else {}
        folder = restarted = None
        initial = None if init_from is None or peers.rank else Weights.read(init_from)
        from_source = peers.broadcast(inherited(initial, kind) if initial else {})
        dataset = dataset_for(data, init_from, kind)
        resolved = dataclasses.replace(
            Config.resolve(name, kind, from_source, from_file, given, preset=preset),
            wrappers=tuple(map(name_of, wrappers)),
            init_from=None if init_from is None else str(init_from),
            data=dataset.settings if dataset else None,
        )
        resolved.to_toml()  # Whatever cannot be stored is refused before any work.
        if peers.rank == 0:
            path = None if out is None else Path(out)
            restarted = RunFolder.started_by(peers.launch, path) if peers.launch else None
            folder = restarted or (path and RunFolder(path))
            if folder and not restarted:
                folder.require_free(overwrite=overwrite)
        env_factory = EnvFactory(env, resolved.env_args, wrappers, resolved.run.observation_options)
        env_factory = without_env(resolved, dataset) or env_factory
        inputs = RunInputs(env_factory, eval_env, initial, dataset, opponents)
        assembly = stack.enter_context(assembled(resolved, inputs, peers))
        if peers.rank == 0:
            folder = folder or RunFolder.unused(resolved)
            stack.enter_context(folder.locked())
            if not restarted:
                folder.require_free(overwrite=overwrite)
                with folder.starting(assembly.config, peers.launch):
                    assembly.policy_factory.save(folder.latest, assembly.parts.policy, step=0)
                    note_episodes(folder, dataset, init_from)
        folder = RunFolder(Path(peers.broadcast(folder and str(folder.path))))
        loop = _loop(assembly, folder, callback, show)
        loop.load()
        return _finish(loop, assembly.config)


def resume(
    run: PathLike,
    *,
    steps: int | None = None,
    env: EnvLike | None = None,
    encoder: nn.Module | None = None,
    eval_env: EnvLike | None = None,
    callback: Callback | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    device: str | None = None,
    opponents: Opponent | Sequence[Opponent] = (),
    progress: bool = True,
) -> Run:
    """Go on with a run from its checkpoint, as if it had never stopped.

    Damage to any of its other files gives a warning, and the checkpoint stands in for the file.

    Args:
        run: The run folder.
        steps: A new total budget. Schedules that have finished stay at their last value, but a
            learning rate that would end at 0 ends at a tenth of its start.
        env: The run's environment again, unless that was a registered id.
        encoder: A module like the one that the run was given, if any.
        eval_env: As for `train`. A run does not store it.
        callback: As for `train`.
        wrappers: The run's wrappers again, if it had any.
        device: Another device than the run had.
        opponents: As for `train`. A run does not store them.
        progress: As for `train`.
    """
    folder = RunFolder(Path(run))
    with joined() as peers, ExitStack() as stack:
        weights = document = None
        if peers.rank == 0:
            if not folder.checkpoint.is_dir():
                folder.require_run()
            stack.enter_context(folder.locked())
            stored, weights = recover(folder)
            weights.with_encoder(stored.algorithm, encoder)
            document = stored.to_document()
        stored = Config.from_document(peers.broadcast(document))
        config = _continued(stored, steps, device, encoder)
        dataset = Dataset.read(config.data) if config.data else None
        env_factory = without_env(config, dataset) or config.env_factory(env, folder.path, wrappers)
        inputs = RunInputs(env_factory, eval_env, weights, dataset, opponents)
        assembly = stack.enter_context(assembled(config, inputs, peers, resuming=True))
        show = stack.enter_context(progress_display(wanted=progress))
        loop = _loop(assembly, folder, callback, show)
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
        if (steps or device) and peers.rank == 0:
            folder.write_config(assembly.config)
        return _finish(loop, assembly.config)


def _continued(
    config: Config, steps: int | None, device: str | None, encoder: nn.Module | None
) -> Config:
    settings = dataclasses.replace(config.run, device=device or config.run.device)
    if steps is not None:
        settings = dataclasses.replace(settings, steps=steps, minutes=None)
    changes: dict[str, Any] = {"encoder": encoder}
    extended = steps is not None and steps > (config.run.steps or 0)
    if extended and getattr(config.algorithm, "final_learning_rate_scale", None) == 0:
        changes["final_learning_rate_scale"] = _EXTENDED_RATE
        logger.warning(f"The learning rate falls to {_EXTENDED_RATE} of its start now, not to 0.")
    algorithm = dataclasses.replace(config.algorithm, **changes)
    return dataclasses.replace(config, algorithm=algorithm, run=settings)


def _loop(assembly: Assembly, folder: RunFolder, callback: Callback | None, show: Show) -> Loop:
    config, parts, factory, evaluator = assembly
    writer = None
    if parts.peers.rank == 0:
        log = MetricsLog(folder.metrics, folder.tensorboard if config.run.tensorboard else None)
        writer = RunWriter(folder, config, log, parts.policy, factory, evaluator, callback, show)
    loop = Loop(parts, config.run, folder, writer)
    loop.clock.evaluation_due = config.init_from is not None
    return loop


def _finish(loop: Loop, config: Config) -> Run:
    try:
        loop.run()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        advice = f"Make room, then go on from the last checkpoint: relive resume {loop.folder.path}"
        raise OSError(error.errno, f"{error.strerror}. {advice}") from error
    return Run(loop.folder.path, loop.clock.steps, loop.clock.seconds, config.algorithm)
