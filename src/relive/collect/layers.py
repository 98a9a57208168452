"""The wrappers around an environment, be they Gymnasium's, its vector ones or SB3's."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorWrapper


def inside(layer: Any) -> Any:
    """What a wrapper wraps, or None if it is no wrapper."""
    if isinstance(layer, gym.Wrapper | VectorWrapper):
        return layer.env
    return getattr(layer, "__dict__", {}).get("venv")


def layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, then the environment itself."""
    while env is not None:
        yield env
        env = inside(env)


def members(env: Any) -> list[Any]:
    """The single environments of a list or a vector environment, if they are in this process."""
    *_, core = layers(env)
    found = core if isinstance(core, list | tuple) else getattr(core, "envs", None)
    listed = isinstance(found, list | tuple)
    return [one for one in found if isinstance(one, gym.Env)] if found and listed else []


def down_to_first(env: Any) -> list[Any]:
    """The layers of `env`, followed by those of its first member."""
    own = [] if isinstance(env, list | tuple) else list(layers(env))
    return own + [layer for first in members(env)[:1] for layer in layers(first)]


@contextmanager
def intercepted(envs: Iterable[Any], name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """Meanwhile, `env.name(*args)` calls `replacement(env, the method, *args)` for each of them."""
    with ExitStack() as stack:
        for env in envs:
            own = vars(env)
            if name in own:
                stack.callback(own.__setitem__, name, own[name])
            else:
                stack.callback(own.pop, name)
            own[name] = partial(replacement, env, getattr(env, name))
        yield


def episode_limit(env: Any) -> int | None:
    """The most steps in an episode, if a time limit says so. A `TimeLimit` need not have a spec."""
    chain = down_to_first(env)
    limits = [getattr(layer, "__dict__", {}).get("_max_episode_steps") for layer in chain]
    if not any(limits):
        limits = [getattr(getattr(chain[-1], "spec", None), "max_episode_steps", None)]
    return min((int(limit) for limit in limits if limit), default=None)
