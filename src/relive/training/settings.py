"""The layers of a run's settings: gathered for a new run, or read back for one that goes on."""

import functools
import logging
from dataclasses import replace
from typing import Any

from relive.auto.choice import OVERRIDES
from relive.auto.recommendation import Choice
from relive.base import plugins
from relive.base.cores import usable_cores
from relive.base.errors import UsageError, suggest
from relive.base.peers import Peers
from relive.collect.environments import EnvFactory, application_for
from relive.learners.learner import Algorithm
from relive.runs.algorithms import class_name, stored_class
from relive.runs.config import Config
from relive.runs.config_file import algorithm_in, read_layer
from relive.runs.layers import Layer, Rank, merged, preset_layers, run_settings, winners
from relive.runs.weights import Weights
from relive.training.initial import inherited
from relive.training.progress import announce
from relive.training.request import Request, Resumption
from relive.training.task import Task

logger = logging.getLogger("relive")

_EXTENDED_RATE = 0.1


def gather(task: Task, request: Request, initial: Weights | None, peers: Peers) -> Choice:
    """The algorithm and all its layers. Rank 0 gathers them: it alone has the first weights."""
    given = request.algorithm if isinstance(request.algorithm, Algorithm) else None
    shared = None
    if peers.rank == 0:
        kind, chosen = choose(task, request, initial)
        layers = [*task.defaults(), *preset_layers(request.env, kind.name, request.preset), *chosen]
        layers += inherited(initial, kind) if initial else ()
        if initial and task.takes_limits:
            layers.append(Layer(Rank.SOURCE, "init_from", {"limits": initial.traits.limits}))
        layers += _from_application(request, kind, [*layers, *_from_user(request, kind)])
        if merged([*layers, *_from_user(request, kind)], "run").get("limits"):
            # Evaluations steer such a run, and a preset's are too few for that.
            layers = [replace(one, run={**one.run, "eval_every": None}) for one in layers]
        shared = (
            kind.name,
            class_name(kind),
            [vars(one) | {"rank": int(one.rank)} for one in layers],
        )
    name, own_class, plain = peers.broadcast(shared)
    kind = stored_class(name, own_class, given) if peers.rank else kind
    return Choice(kind, [*(Layer(**one) for one in plain), *_from_user(request, kind)])


def choose(task: Task, request: Request, initial: Weights | None) -> Choice:
    """The caller's algorithm, that of `config`, `init_from` or the preset, or a recommended one."""
    if isinstance(request.algorithm, Choice):
        return request.algorithm
    if request.algorithm is not None:
        return Choice(type(request.algorithm), ())
    if request.config and (named := algorithm_in(request.config)):
        return Choice(stored_class(*named, None), ())
    if initial and (kind := task.successor(initial.algorithm())):
        return Choice(kind, ())
    if task.takes_presets() and (name := _algorithm_of_preset(request)):
        announce(f"Chose {name}, with this environment's preset.")
        return Choice(plugins.load("algorithm", name), ())
    layers = _from_user(request, None)
    run = run_settings(layers)
    args = merged(layers, "env_args")
    env_factory = EnvFactory(request.env, args, request.wrappers, run.observation_options, None)
    cores = 1 if "actors" in winners(layers, "run") else usable_cores()
    choice = task.recommend(env_factory, run, cores, merged(layers, "algorithm"))
    announce(choice.summary(merged(layers, "run")))
    return choice


def _from_user(request: Request, kind: type[Algorithm] | None) -> list[Layer]:
    chosen = request.algorithm.chosen() if isinstance(request.algorithm, Algorithm) else {}
    run = dict(request.settings)
    overrides = {name: run.pop(name, None) for name in OVERRIDES}
    chosen = {**chosen, **{name: value for name, value in overrides.items() if value is not None}}
    given = Layer(Rank.CALLER, "given", run, chosen, request.env_args or {})
    if not request.config:
        return [given]
    from_file = read_layer(request.config, kind)
    bound = request.env.keywords if isinstance(request.env, functools.partial) else {}
    unbound = {name: value for name, value in from_file.env_args.items() if name not in bound}
    settings = dict(from_file.algorithm)
    if from_file.is_stored and settings.get("initial_std") == 0:  # That run had first weights.
        del settings["initial_std"]
    return [replace(from_file, algorithm=settings, env_args=unbound), given]


def _from_application(request: Request, kind: type[Algorithm], layers: list[Layer]) -> list[Layer]:
    env = request.env
    if request.preset in (None, "none") or not isinstance(env, str):
        return []
    if (fit := application_for(env).fit) is None:
        return []
    others: dict[str, Any] = {
        "run": merged(layers, "run"),
        "env_args": merged(layers, "env_args"),
        kind.name: merged(layers, "algorithm"),
        "init_from": request.init_from and str(request.init_from),
    }
    own = fit(env, kind.name, others)
    return [Layer.of_sections(Rank.APPLICATION, "chosen: to suit the environment", own, kind.name)]


def _algorithm_of_preset(request: Request) -> str | None:
    """An application's first algorithm that has the preset."""
    env, preset = request.env, request.preset
    if preset in (None, "none"):
        return None
    presets = application_for(env).presets if isinstance(env, str) else {}
    for name, own in presets.items():
        if preset == "default" or preset in own:
            return name
    if preset != "default":
        known = {"default", "none", *(name for own in presets.values() for name in own)}
        raise UsageError(
            f"There is no preset '{preset}' for this environment. {suggest(str(preset), known)}"
        )
    return None


def continued(stored: Config, request: Resumption, env_factory: EnvFactory) -> list[Layer]:
    """A stored run's layer, and what the caller changes."""
    encoder = {"encoder": request.encoder} if request.encoder else {}
    layers = [
        replace(stored.as_layer(), env_args=stored.env_args_for(env_factory.env)),
        Layer(Rank.CALLER, "given to resume", request.settings, encoder, request.env_args or {}),
    ]
    extended = (request.settings.get("steps") or 0) > (stored.run.steps or 0)
    if extended and getattr(stored.algorithm, "final_learning_rate_scale", None) == 0:
        logger.warning(f"The learning rate falls to {_EXTENDED_RATE} of its start now, not to 0.")
        rate = {"final_learning_rate_scale": _EXTENDED_RATE}
        layers.append(Layer(Rank.CALLER, "chosen: the run was extended", algorithm=rate))
    return layers
