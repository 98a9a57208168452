"""Starting and resuming runs. Under `torchrun` every rank comes here, and rank 0 has the folder."""

import errno
import functools
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from relive.agents.agent import Agent
from relive.agents.contenders import RANDOM, PlayerLike, require_its_wrappers
from relive.base.comparison import Comparison
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.collect.environments import EnvFactory, EnvLike, application_for
from relive.collect.wrappers import as_wrappers
from relive.learners.learner import Algorithm
from relive.runs.config import Config
from relive.runs.dependencies import name_of, require_same
from relive.runs.folder import RunFolder
from relive.runs.metrics import Line, MetricsLog, read_metrics
from relive.runs.recovery import recover
from relive.runs.weights import Weights
from relive.training import settings
from relive.training.assembly import Assembly, RunPlan, assembled
from relive.training.baseline import NONE, Baseline, baseline_for
from relive.training.loop import Loop
from relive.training.progress import Show, announce_result, progress_display
from relive.training.ranks import joined
from relive.training.request import Request, Resumption
from relive.training.task import Task
from relive.training.writer import Callback, RunWriter


@dataclass(frozen=True)
class Run:
    """A run that has ended."""

    folder: Path
    steps: int
    seconds: float
    """Spent on training alone, without start-up, evaluation or checkpoints."""
    _algorithm: Algorithm = field(repr=False)
    _task: type[Task] = field(repr=False)
    comparison: Comparison | None = None
    """The best weights against the baseline on fresh episodes, if the budget had room for any."""
    verdict: str = ""
    """That in a sentence."""

    @functools.cached_property
    def agent(self) -> Agent:
        """The agent that `load` gives: the weights that evaluated best."""
        algorithm = self._algorithm
        return self._task.agent_of(Weights.read(self.folder), algorithm, algorithm.encoder)

    @property
    def metrics(self) -> list[Line]:
        """The lines of its `metrics.jsonl`."""
        return read_metrics(RunFolder(self.folder).metrics)


def train(task: Task, request: Request) -> Run:
    """Start a run, and spend its budget."""
    with joined() as peers, ExitStack() as stack:
        show = stack.enter_context(progress_display(wanted=request.progress))
        folder = restarted = initial = None
        if peers.rank == 0:
            path = None if request.out is None else Path(request.out)
            restarted = RunFolder.started_by(peers.launch, path) if peers.launch else None
            folder = restarted or (path and RunFolder(path))
            if folder and not restarted:
                folder.require_free(overwrite=request.overwrite)
            initial = request.first_weights()

        kind, layers = settings.gather(task, request, initial, peers)
        env_factory = EnvFactory(
            request.env, {}, request.wrappers, train_wrappers=as_wrappers(request.train_wrappers)
        )
        dependencies = _names(env_factory, request.eval_env, request.baseline)
        dependencies |= task.dependencies(kind)
        dependencies["init_from"] = None if request.init_from is None else str(request.init_from)
        plan = RunPlan(kind, layers, dependencies, env_factory, request.eval_env, initial)
        assembly = stack.enter_context(assembled(task, plan, peers))
        baseline = _baseline(task, assembly, request.baseline)

        if peers.rank == 0:
            folder = folder or RunFolder.unused(assembly.config, kind.name)
            stack.enter_context(folder.locked())
            if not restarted:
                folder.require_free(overwrite=request.overwrite)
                with folder.starting(assembly.config, peers.launch):
                    assembly.policy_factory.save(folder.latest, assembly.parts.policy, step=0)
                    task.start(folder, request.init_from)
        folder = RunFolder(Path(peers.broadcast(folder and str(folder.path))))
        writer = _writer(assembly, folder, baseline, request.callbacks, show)
        loop = _loop(assembly, folder, writer)
        loop.load()
        return _finish(task, loop, writer, assembly.config)


def resume(task: Task, request: Resumption) -> Run:
    """Go on from a checkpoint. Until that is sure to work, the folder stays as it is."""
    folder = RunFolder(Path(request.run))
    with joined() as peers, ExitStack() as stack:
        found = None
        if peers.rank == 0:
            if not folder.checkpoint.is_dir():
                folder.require_run()
            stack.enter_context(folder.locked())
            found = recover(folder, request.algorithm)
            found.weights.with_encoder(found.config.algorithm, request.encoder)
        text = peers.broadcast(found and found.config.to_toml())
        stored = Config.from_toml(text, folder.config, request.algorithm)
        if check := application_for(stored.env or "").check_resume:
            check(stored, folder.path)
        plan = _continued(task, stored, request, found and found.weights)
        assembly = stack.enter_context(assembled(task, plan, peers))
        show = stack.enter_context(progress_display(wanted=request.progress))
        baseline = _baseline(task, assembly, _baseline_again(stored, request))
        writer = _writer(assembly, folder, baseline, request.callbacks, show)
        loop = _loop(assembly, folder, writer)
        if not loop.load() and found and found.weights.description["step"]:
            raise UsageError(
                f"{folder.path} has lost its checkpoint. A new run can start from its weights, "
                "with init_from."
            )
        steps = request.settings.get("steps")
        if steps and steps <= loop.clock.steps - assembly.parts.source.num_envs * peers.count:
            raise UsageError(
                f"The run has taken {loop.clock.steps:,} steps already. steps is the new "
                "total, so give more than that."
            )
        if found:
            found.repair(assembly.config)
        return _finish(task, loop, writer, assembly.config)


def _names(
    env_factory: EnvFactory, eval_env: EnvLike | None, baseline: PlayerLike | None
) -> dict[str, Any]:
    env, is_usual = env_factory.env, baseline is None or str(baseline).lower() == RANDOM
    return {
        "env": env if isinstance(env, str) else None,
        "env_name": None if isinstance(env, str) else name_of(env),
        "wrappers": tuple(map(name_of, env_factory.wrappers)),
        "train_wrappers": tuple(map(name_of, env_factory.train_wrappers)),
        "eval_env": None if eval_env is None else name_of(eval_env),
        "compared_with": None if is_usual else name_of(baseline),
    }


def _baseline_again(stored: Config, request: Resumption) -> PlayerLike | None:
    return NONE if request.baseline is None and stored.compared_with == NONE else request.baseline


def _baseline(task: Task, assembly: Assembly, given: PlayerLike | None) -> Baseline | None:
    def load(run: PathLike) -> Agent:
        weights = Weights.read(run)
        return task.agent_of(weights, weights.algorithm(), None)

    if assembly.parts.peers.rank > 0:
        return None
    if given is None and assembly.evaluator:
        given = task.usual_baseline
    require_its_wrappers(given, assembly.config)
    return baseline_for(given, assembly.evaluator, assembly.config.run, load)


def _continued(task: Task, stored: Config, request: Resumption, latest: Weights | None) -> RunPlan:
    """The run as it was, if it has been given again all that it depends on."""
    path, kind, eval_env = Path(request.run), type(stored.algorithm), request.eval_env
    env = task.stand_in(stored) if request.env is None else request.env
    env_factory = stored.env_factory(env, path, request.wrappers, request.env_args)
    env_factory = replace(env_factory, train_wrappers=as_wrappers(request.train_wrappers))
    if eval_env is None and stored.eval_env:
        eval_env = stored.eval_env if stored.eval_env in gym.registry else None
    now = _names(env_factory, eval_env, _baseline_again(stored, request)) | task.dependencies(kind)
    require_same(path, stored.dependencies, now, env_factory.args)
    # The names that were stored stay, since wrappers may now be inside the environment.
    kept = {"wrappers": now["wrappers"] or stored.wrappers, "init_from": stored.init_from}
    kept |= {"env": stored.env} if stored.env and not now["env"] else {}
    layers = settings.continued(stored, request, env_factory)
    return RunPlan(kind, layers, now | kept, env_factory, eval_env, latest, resuming=True)


def _writer(
    assembly: Assembly,
    folder: RunFolder,
    baseline: Baseline | None,
    callbacks: Sequence[Callback],
    show: Show,
) -> RunWriter | None:
    config, parts, factory, evaluator = assembly
    if parts.peers.rank > 0:
        return None
    log = MetricsLog(folder.metrics, folder.tensorboard if config.run.tensorboard else None)
    return RunWriter(
        folder, config, log, parts.policy, factory, evaluator, baseline, callbacks, show
    )


def _loop(assembly: Assembly, folder: RunFolder, writer: RunWriter | None) -> Loop:
    loop = Loop(assembly.parts, assembly.config.run, folder, writer)
    loop.clock.evaluation_due = assembly.config.init_from is not None
    return loop


def _finish(task: Task, loop: Loop, writer: RunWriter | None, config: Config) -> Run:
    try:
        loop.run()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        advice = f"Make room, then go on from the last checkpoint: relive resume {loop.folder.path}"
        raise OSError(error.errno, f"{error.strerror}. {advice}") from error
    run = Run(loop.folder.path, loop.clock.steps, loop.clock.seconds, config.algorithm, type(task))
    if not (writer and (baseline := writer.baseline)):
        return run
    writer.conclude(run.steps)  # A run that a callback ended has yet to.
    announce_result(baseline.verdict)
    return replace(run, comparison=baseline.comparison, verdict=baseline.verdict)
