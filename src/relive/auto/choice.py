"""Which algorithm trains, and with what settings, when the user names none."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from relive.auto.profile import profile_env
from relive.auto.recommendation import Choice, recommend
from relive.base import plugins
from relive.base.cores import usable_cores
from relive.base.errors import UsageError, suggest
from relive.base.files import PathLike
from relive.base.peers import Peers
from relive.collect.environments import EnvFactory, EnvLike, application_for
from relive.collect.wrappers import Wrapper, as_wrappers
from relive.games.settings import recommend_for_game
from relive.learners.learner import Algorithm
from relive.learners.ppo import PPO
from relive.offline.learners.learner import Offline
from relive.runs.config import Config, algorithm_in, read_layer
from relive.runs.settings import RunSettings
from relive.runs.weights import Weights
from relive.training.progress import announce


class Request(NamedTuple):
    """The arguments of `train` that bear on the choice."""

    env: EnvLike
    settings: Mapping[str, Any]
    env_args: Mapping[str, Any] | None = None
    wrappers: Sequence[Wrapper] = ()
    config: PathLike | None = None
    init_from: PathLike | None = None
    preset: str | None = "default"


def choose(request: Request) -> Choice:
    """The algorithm of `config`, or else of `init_from` or the preset, or else a recommended one.

    The result has the request's settings among its own.
    """
    settings = {name: value for name, value in request.settings.items() if value is not None}
    if request.config and (name := algorithm_in(request.config)):
        return Choice(plugins.load("algorithm", name)(), settings)
    if request.init_from is not None:
        stored = Weights.read(request.init_from).algorithm()
        return Choice(stored.for_online() if isinstance(stored, Offline) else stored, settings)
    if (algorithm := _of_preset(request.env, request.preset)) is not None:
        announce(f"Chose {algorithm.name}, with this environment's preset.")
        return Choice(algorithm, settings)
    choice = _recommended(request._replace(settings=settings))
    return Choice(choice.algorithm, choice.settings | settings)


def choose_for_options(
    env: EnvLike, options: Mapping[str, Any]
) -> tuple[Algorithm, dict[str, Any]]:
    """The algorithm for these keyword arguments of `train`, and those with the chosen settings."""
    names = {field.name for field in dataclasses.fields(RunSettings)}
    settings = {name: value for name, value in options.items() if name in names}
    others = {name: value for name, value in options.items() if name in Request._fields}
    algorithm, settings = choose(Request(env, settings, **others))
    return algorithm, {**options, **settings}


def choose_for_all(request: Request, peers: Peers) -> Choice:
    """Rank 0's choice, since each rank would time the environment differently."""
    plain = None
    if peers.rank == 0:
        algorithm, settings = choose(request)
        plain = algorithm.name, algorithm.chosen(), settings
    name, chosen, settings = peers.broadcast(plain)
    return Choice(plugins.load("algorithm", name)(**chosen), settings)


def _recommended(request: Request) -> Choice:
    # Any algorithm will do to read the settings that are not an algorithm's.
    from_file = read_layer(request.config, PPO) if request.config else {}
    given = {"run": request.settings, "env_args": request.env_args or {}}
    resolved = Config.resolve(None, PPO, from_file, given)
    run, named = resolved.run, from_file.get("run", {}).keys() | request.settings.keys()
    wrappers = as_wrappers(request.wrappers)
    env_factory = EnvFactory(request.env, resolved.env_args, wrappers, run.observation_options)
    facts = profile_env(env_factory, timed=bool(run.minutes))
    if "num_envs" in named or run.actors:
        facts = facts._replace(fixed_envs=facts.fixed_envs or run.num_envs)
    cores = 1 if "actors" in named else usable_cores()
    choice = (recommend_for_game if facts.game else recommend)(facts, run, cores)
    announce(choice.summary())
    return choice


def _of_preset(env: EnvLike, preset: str | None) -> Algorithm | None:
    """An application's first algorithm that has the preset."""
    if preset in (None, "none"):
        return None
    presets = application_for(env).presets if isinstance(env, str) else {}
    for name, own in presets.items():
        if preset == "default" or preset in own:
            algorithm: Algorithm = plugins.load("algorithm", name)()
            return algorithm
    if preset != "default":
        known = {"default", "none", *(name for own in presets.values() for name in own)}
        raise UsageError(
            f"There is no preset '{preset}' for this environment. {suggest(str(preset), known)}"
        )
    return None
