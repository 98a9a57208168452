"""The wrappers around an environment, be they Gymnasium's, SB3's or PettingZoo's."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorWrapper

_HELD_AS = ("venv", "step_wait"), ("env", "max_num_agents"), ("aec_env", "max_num_agents")
"""Where other libraries' wrappers keep their environment, and an attribute that it has."""


def inside(layer: Any) -> Any:
    """What a wrapper wraps, or None if it is no wrapper."""
    if isinstance(layer, gym.Wrapper | VectorWrapper):
        return layer.env
    own = {} if isinstance(layer, gym.Env) else getattr(layer, "__dict__", {})
    held = ((own.get(name), sign) for name, sign in _HELD_AS)
    return next((env for env, sign in held if hasattr(type(env), sign)), None)


def layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, then the environment itself."""
    while env is not None:
        yield env
        env = inside(env)


def members(env: Any) -> list[Any]:
    """The single environments of a list or a vector environment, if they are in this process."""
    *_, core = layers(env)
    if isinstance(core, gym.Env):  # One with several tasks may call them `envs` too.
        return []
    found = core if isinstance(core, list | tuple) else getattr(core, "envs", None)
    listed = isinstance(found, list | tuple)
    return [one for one in found if isinstance(one, gym.Env)] if found and listed else []


def down_to_first(env: Any) -> list[Any]:
    """The layers of `env`, followed by those of its first member."""
    own = [] if isinstance(env, list | tuple) else list(layers(env))
    return own + [layer for first in members(env)[:1] for layer in layers(first)]


def with_adapted(chain: list[Any]) -> list[Any]:
    """Some layers, and those of another interface that the last holds as its `adapted_env`."""
    return [*chain, *layers(getattr(chain[-1], "__dict__", {}).get("adapted_env"))]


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
