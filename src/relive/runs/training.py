"""Starting and resuming runs: putting the loop's parts together."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from relive.base.errors import UsageError, import_extra
from relive.base.files import PathLike
from relive.collect.collector import Collector, Overlapped
from relive.collect.environments import EnvLike, Recipe
from relive.learners.learner import Algorithm, Context
from relive.policies.policy import Spaces
from relive.runs.agent import Agent
from relive.runs.checkpoint import read_checkpoint
from relive.runs.config import Config, read_layer
from relive.runs.evaluation import require_spaces, score
from relive.runs.folder import RunFolder
from relive.runs.loop import Callback, Loop, Parts
from relive.runs.machine import place, private_torch
from relive.runs.metrics import Line, read_metrics
from relive.runs.weights import Blueprint, Weights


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
        init_from: A run folder or weights file to take the first weights from.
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
    initial = None if init_from is None else Weights.read(init_from)
    chosen = None if out is None else RunFolder(Path(out))
    if chosen:
        chosen.require_free(overwrite=overwrite)

    with _assembled(resolved, Recipe(env, resolved.env_args), eval_env, initial) as parts:
        folder = chosen or RunFolder.unused(resolved)
        with folder.locked():
            folder.require_free(overwrite=overwrite)
            folder.clear()
            parts.blueprint.save(folder.latest, parts.policy, step=0)
            folder.write_config(resolved)
            return _finish(Loop(parts, folder, resolved.run, callback))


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
    folder.require_run()
    with folder.locked():
        config, weights = folder.read_config(), Weights.read(folder.latest)
        settings = config.run
        if steps is not None:
            settings = dataclasses.replace(settings, steps=steps, minutes=None)
        algorithm = weights.with_encoder(config.algorithm, encoder)
        config = dataclasses.replace(config, algorithm=algorithm, run=settings)
        with _assembled(config, folder.recipe(env), eval_env, weights) as parts:
            require_spaces(parts.source, weights.spaces)
            loop = Loop(parts, folder, settings, callback)
            if state := read_checkpoint(folder.checkpoint):
                loop.load_state_dict(state)
            del state  # It can be as large as the store.
            if steps is not None and steps < loop.clock.steps - parts.source.num_envs:
                raise UsageError(
                    f"The run has taken {loop.clock.steps:,} steps already. steps is the new "
                    "total, so give more than that."
                )
            folder.write_config(config)
            return _finish(loop)


def _finish(loop: Loop) -> Run:
    loop.run()
    return Run(loop.folder.path, loop.clock.steps, loop.clock.seconds, loop.blueprint.algorithm)


@contextmanager
def _assembled(
    config: Config, recipe: Recipe, eval_env: EnvLike | None, initial: Weights | None
) -> Iterator[Parts]:
    """Build everything that can fail, without touching the run folder."""
    settings = config.run
    if settings.tensorboard:
        import_extra("tensorboard", "tensorboard")
    seeds = np.random.SeedSequence(settings.seed).generate_state(4).tolist()
    env_seed, torch_seed, learner_seed, eval_seed = seeds

    with ExitStack() as stack:
        stack.enter_context(private_torch(torch_seed))
        source = stack.enter_context(recipe.opened(settings.num_envs or 1, env_seed))
        if settings.overlap and isinstance(source, Collector):
            source = stack.enter_context(closing(Overlapped(source)))
        spaces = Spaces(source.observation_space, source.action_space)
        blueprint = Blueprint(config.algorithm, spaces)
        policy = blueprint.build()
        if initial:
            initial.load_into(policy)
        place(policy, settings)
        context = Context(spaces, source.num_envs, learner_seed)
        learner = config.algorithm.make_learner(policy, context)

        evaluate = None
        if settings.eval_episodes and (eval_env is not None or recipe.repeatable):
            if eval_env is not None and eval_env is recipe.env and not recipe.repeatable:
                raise UsageError("eval_env must be another environment than the one that trains.")
            if eval_env is not None:
                recipe = Recipe(eval_env, recipe.args if eval_env == recipe.env else {})
                with recipe.opened(1, eval_seed, training=False) as trial:
                    require_spaces(trial, spaces)
            episodes = settings.eval_episodes
            evaluate = functools.partial(score, policy, spaces, recipe, episodes, eval_seed)
        yield Parts(source, learner, policy, blueprint, evaluate)
