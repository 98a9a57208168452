"""Finding the functions by which a goal environment judges goals that it never set."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from relive.base.goals import GoalFunction, GoalFunctions
from relive.collect.environments import EnvFactory
from relive.collect.global_random import seeded_globals


@contextmanager
def goal_functions(env_factory: EnvFactory) -> Iterator[GoalFunctions | None]:
    """Those of a spare environment, since the ones that train may be in other processes."""
    with seeded_globals(0):
        built = env_factory.build(1, training=False)
        env: Any = built[0] if isinstance(built, list | tuple) else built
        if env_factory.repeatable and isinstance(env, gym.Env):
            env.reset(seed=0)  # It may set up what the functions read.
    try:
        reward = _method(env, "compute_reward")
        yield reward and GoalFunctions(reward, _method(env, "compute_terminated"))
    finally:
        if env_factory.repeatable:
            env.close()


def _method(env: Any, name: str) -> GoalFunction | None:
    """The outermost wrapper's, or else the environment's own."""
    if isinstance(env, gym.Env):
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
    inner = getattr(env, "unwrapped", env)
    if method := getattr(inner, name, None):
        return functools.partial(method)
    if members := getattr(inner, "envs", None):
        return _method(members[0], name)
    if isinstance(inner, AsyncVectorEnv) and inner.call("has_wrapper_attr", name)[0]:
        return lambda *goals: inner.call(name, *goals)[0]
    if not isinstance(inner, VectorEnv) and hasattr(inner, "has_attr") and inner.has_attr(name):
        return lambda *goals: inner.env_method(name, *goals, indices=[0])[0]  # SB3's.
    return None
