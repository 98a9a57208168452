"""The user's wrappers, and the modules that the user names."""

import functools
import importlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import gymnasium as gym
from gymnasium.vector import AutoresetMode, VectorEnv

from relive.base.errors import UsageError
from relive.collect.adapters import WithoutAutoreset, adapted, autoreset_mode
from relive.collect.layers import layers

Wrapper: TypeAlias = str | Callable[[Any], Any]
"""A function or class that takes an environment, or its name as `module:Name`."""


def import_named(module: str, name: str) -> ModuleType:
    """The module of `name`, which the user gave."""
    try:
        return importlib.import_module(module.removesuffix(".py"))
    except ModuleNotFoundError as error:
        raise UsageError(
            f"Cannot load '{name}': {error}. Run from the module's folder, or install it."
        ) from error


def as_wrappers(given: Any) -> tuple[Wrapper, ...]:
    """The argument `wrappers`, checked."""
    wrappers = tuple(given) if isinstance(given, list | tuple) else (given,)
    for wrapper in wrappers:
        if not (all(wrapper.partition(":")) if isinstance(wrapper, str) else callable(wrapper)):
            raise UsageError(
                "A wrapper is a class or function that takes the environment, or its name as "
                f"module:Name, such as gymnasium.wrappers:FlattenObservation; not {wrapper!r}."
            )
    return wrappers


def qualified_name(wrapper: Wrapper) -> str:
    """`module:Name`, for messages. `runs.dependencies.name_of` gives the name that a run stores."""
    if isinstance(wrapper, functools.partial):
        return qualified_name(wrapper.func)
    if isinstance(wrapper, str):
        return wrapper
    named = wrapper if hasattr(wrapper, "__qualname__") else type(wrapper)
    return f"{named.__module__}:{named.__name__}"


def wrapped(built: Any, wrappers: Sequence[Wrapper]) -> Any:
    """Each environment of a list, or a whole vector environment, inside the wrappers in turn."""
    if wrappers and isinstance(built, list):
        return [wrapped(env, wrappers) for env in built]
    try:
        return functools.reduce(_apply, wrappers, built)
    except (AssertionError, ValueError) as error:
        # Gymnasium's vector observation wrappers cannot reach a same-step final observation.
        same_step = (
            isinstance(built, VectorEnv) and autoreset_mode(built) is AutoresetMode.SAME_STEP
        )
        if "autoreset" not in str(error).lower():
            raise
        if not same_step or any(hasattr(layer, "action_masks") for layer in layers(built)):
            raise UsageError(f"A wrapper does not fit this vector environment: {error}") from error
    return wrapped(WithoutAutoreset(adapted(built)), wrappers)


def wrapped_alike(built: Any, wrappers: Sequence[Wrapper]) -> Any:
    """As `wrapped`, for wrappers that evaluation lacks, and that must so keep the spaces."""
    for wrapper in wrappers:
        before = _spaces(built)
        if (after := _spaces(built := wrapped(built, [wrapper]))) != before:
            raise UsageError(
                f"{qualified_name(wrapper)} changes the spaces from {before} to {after}, so the "
                "agent could not act without it. Pass it as wrappers (--wrapper), not "
                "train_wrappers."
            )
    return built


def _spaces(built: Any) -> list[Any]:
    env = built[0] if isinstance(built, list) else built
    spaces = [env.observation_space, env.action_space]
    if callable(env.action_space):  # A game has spaces for each agent.
        return [space(agent) for agent in env.possible_agents for space in spaces]
    return spaces


def _apply(env: Any, wrapper: Wrapper) -> Any:
    function = _load(wrapper) if isinstance(wrapper, str) else wrapper
    name = qualified_name(wrapper)
    kind = function.func if isinstance(function, functools.partial) else function
    if isinstance(env, VectorEnv) and isinstance(kind, type) and issubclass(kind, gym.Wrapper):
        raise UsageError(
            f"{name} wraps a single environment, and this is a vector environment. Use a wrapper "
            "from gymnasium.wrappers.vector, or give a function that makes a single one."
        )
    try:
        result = function(env)
    except TypeError as error:
        if "required" not in str(error):
            raise
        raise UsageError(
            f"The wrapper {name} needs more than the environment: {error}. Give a function of "
            "your own that passes the rest."
        ) from error
    if not hasattr(result, "action_space"):
        raise UsageError(f"The wrapper {name} must return an environment, not {result!r}.")
    return result


def _load(name: str) -> Any:
    module, _, attribute = name.rpartition(":")
    if not callable(wrapper := getattr(import_named(module, name), attribute, None)):
        raise UsageError(f"Cannot load '{name}': {module} has no class or function {attribute}.")
    return wrapper
