"""Starting and resuming runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from torch import nn

from relive.agents.contenders import PlayerLike, names_rule
from relive.agents.rules import is_rule
from relive.auto.recommendation import Choice
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.collect.environments import EnvLike, NotGymnasiumError
from relive.collect.wrappers import Wrapper, as_wrappers
from relive.learners.learner import Algorithm
from relive.runs.algorithms import AlgorithmLike
from relive.runs.folder import RunFolder
from relive.runs.recovery import stored_inputs
from relive.training import run as runs
from relive.training import settings as layers
from relive.training.request import Request, Resumption
from relive.training.run import Run
from relive.training.seeds import run_seeds, seed_list
from relive.training.task import Task
from relive.training.writer import Callback

if TYPE_CHECKING:
    from relive.games.opponents import Opponent

Result = TypeVar("Result")


def train(
    env: EnvLike,
    algorithm: Algorithm | Choice | None = None,
    *,
    steps: int | None = None,
    out: PathLike | None = None,
    callback: Callback | Sequence[Callback] | None = None,
    eval_env: EnvLike | None = None,
    baseline: PlayerLike | None = None,
    init_from: Any = None,
    data: Any = None,
    env_args: Mapping[str, Any] | None = None,
    config: PathLike | None = None,
    preset: str | None = "default",
    overwrite: bool = False,
    wrappers: Sequence[Wrapper] = (),
    train_wrappers: Sequence[Wrapper] = (),
    opponents: Opponent | Sequence[Opponent] = (),
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Train an agent, and keep the run in a folder.

    Args:
        env: An id, `module:factory`, a function that makes an environment, or an environment or
            vector environment. The last two cannot be copied, so only `eval_env` evaluates them.
            It may be of Gymnasium or of PettingZoo, or OpenSpiel's game as `openspiel/NAME`.
        algorithm: Such as `PPO()`. What it leaves unset comes from `config`, then from the preset.
            Without one, relive chooses it and its settings for the environment and the budget.
        steps: The budget, over all environments.
        out: The run folder; by default a new one under `runs/`.
        callback: Gets each line of metrics after step 0, as a dict. Returning False ends the run.
            It may be a list of such functions.
        eval_env: Where to evaluate, if not in further copies of `env`.
        baseline: A rule, an agent or a run to score beside the agent. The run ends by comparing
            the two on fresh episodes. By default it is random play, and `"none"` leaves it out.
        init_from: A run folder or weights file to take the first weights from, with their layers,
            normalisation and action scale. They are evaluated at step 0, and stay the best ones
            unless training improves on them. Or a rule, also as `module:name`: the agent imitates
            it and then improves on it, and it is the baseline.
        data: Logged episodes to learn from as well: a spreadsheet or a Minari dataset. With
            `init_from` a run that had some, that run's own by default.
        env_args: Keyword arguments for the environment.
        config: A TOML file of settings.
        preset: The name of one of the environment's presets, or None for none.
        overwrite: Replace the run that is in `out`.
        wrappers: Classes or functions that take an environment, or their names as `module:Name`.
            They are put around each environment in turn, those that evaluate too.
        train_wrappers: Further ones, for training's environments alone, to shape rewards or vary
            the physics. They may not change the spaces.
        opponents: In a competitive game, further opponents for the evaluations: runs, agents, or
            functions from an observation to an action, also by name as `module:function`.
        progress: Show it in a terminal or a notebook. Nothing is ever written to a pipe.
        **settings: The other `RunSettings`, such as `seed`, `minutes`, `num_envs` and `device`.
            `limits={"cost": 25}` bounds the mean, over episodes, of the sum of `info["cost"]`.
    """
    if "seeds" in settings:
        raise UsageError("train makes one run. For several seeds, call relive.train_seeds.")
    request = Request(
        env=env,
        algorithm=algorithm,
        settings={"steps": steps, **settings},
        out=out,
        callback=callback,
        eval_env=eval_env,
        baseline=baseline,
        init_from=init_from,
        env_args=env_args,
        config=config,
        preset=preset,
        overwrite=overwrite,
        wrappers=as_wrappers(wrappers),
        train_wrappers=train_wrappers,
        progress=progress,
    )
    if _is_rule(init_from):
        from relive.starting.task import train_from_rule

        if data is not None or opponents:
            raise UsageError("A run that starts from a rule takes neither data nor opponents.")
        return train_from_rule(request)
    if data is not None or (init_from and RunFolder.around(init_from).episodes.is_file()):
        from relive.offline.task import LogTask

        return runs.train(LogTask(data, init_from), request)
    return _as_env_or_game(lambda task: runs.train(task, request), opponents)


def train_seeds(
    env: EnvLike,
    algorithm: Algorithm | None = None,
    *,
    seeds: int | Iterable[int],
    out: PathLike | None = None,
    jobs: int | None = None,
    **options: Any,
) -> list[Run]:
    """Train one run for each seed, side by side in processes of their own, in `out/seed-N`.

    Args:
        env: As for `train`. Like the algorithm, it may be defined in a script or a notebook.
        algorithm: As for `train`. Without one, one choice is made for all seeds.
        seeds: How many, counting from `seed`, or a list of them.
        out: The folder of the runs; by default a new one under `runs/`.
        jobs: How many train at once: by default one for each core, or two for each GPU.
        **options: Those of `train`. `callback` gets the lines of every run, each with its `seed`.
    """
    listed = seed_list(seeds, options.pop("seed", None))
    chosen = choose(env, algorithm, **options)
    return run_seeds(train, env, chosen, listed, out=out, jobs=jobs, **options)


def choose(env: EnvLike, algorithm: Algorithm | None = None, **options: Any) -> Algorithm | Choice:
    """What `train` would choose with these arguments, to give several runs the same settings."""
    if algorithm is not None:
        return algorithm
    if _is_rule(options.get("init_from")):
        del options["init_from"]
    request = Request.from_options(env, options)
    if (data := options.get("data")) is not None:
        from relive.offline.task import LogTask

        return layers.choose(LogTask(data), request, request.first_weights())
    return _as_env_or_game(lambda task: layers.choose(task, request, request.first_weights()), ())


def resume(
    run: PathLike,
    *,
    steps: int | None = None,
    env: EnvLike | None = None,
    env_args: Mapping[str, Any] | None = None,
    algorithm: AlgorithmLike | None = None,
    encoder: nn.Module | None = None,
    eval_env: EnvLike | None = None,
    data: Any = None,
    callback: Callback | Sequence[Callback] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    train_wrappers: Sequence[Wrapper] = (),
    baseline: PlayerLike | None = None,
    device: str | None = None,
    capture: bool | None = None,
    opponents: Opponent | Sequence[Opponent] = (),
    progress: bool = True,
) -> Run:
    """Go on with a run from its checkpoint, as if it had never stopped.

    It needs again whatever it had that is code, and refuses to go on without. The checkpoint
    stands in for any of its other files that is damaged.

    Args:
        run: The run folder.
        steps: A new total budget. Schedules that have finished stay at their last value, but a
            learning rate that would end at 0 ends at a tenth of its start.
        env: The run's environment again, unless that was a registered id.
        env_args: Arguments that replace the stored ones, such as a path that has changed.
        algorithm: The run's class, if it is neither installed nor imported.
        encoder: A module like the one that the run was given, if any.
        eval_env: The run's own again, unless that was a registered id.
        data: The run's log, if it has moved or was no file.
        callback: As for `train`.
        wrappers: The run's wrappers again, if it had any.
        train_wrappers: Likewise.
        baseline: The run's baseline again, if it had one.
        device: Another device than the run had.
        capture: False goes on without record and replay.
        opponents: The run's opponents again, if it had any.
        progress: As for `train`.
    """
    request = Resumption(
        run=run,
        settings={"steps": steps, "device": device, "capture": capture},
        env=env,
        env_args=env_args,
        algorithm=algorithm,
        encoder=encoder,
        eval_env=eval_env,
        callback=callback,
        wrappers=wrappers,
        train_wrappers=train_wrappers,
        baseline=baseline,
        progress=progress,
    )
    if (stored := stored_inputs(RunFolder(Path(run)))) and stored.data:
        from relive.offline.task import resumed_task

        return runs.resume(resumed_task(stored, data), request)
    if data is not None:
        raise UsageError(f"{run} had no log. A new run can start from it, with init_from and data.")
    if stored and stored.from_rule:
        from relive.starting.task import resume_from_rule

        return resume_from_rule(stored.from_rule, request)
    return _as_env_or_game(lambda task: runs.resume(task, request), opponents)


def _is_rule(given: Any) -> bool:
    return is_rule(given) or names_rule(given)


def _as_env_or_game(
    call: Callable[[Task], Result], opponents: Opponent | Sequence[Opponent]
) -> Result:
    """What a function makes shows only when it is called, which is before anything is written."""
    if not opponents:
        with suppress(NotGymnasiumError):
            return call(Task())
    from relive.games.task import GameTask

    return call(GameTask(opponents))
