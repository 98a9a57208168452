"""Finding the functions by which a goal environment judges goals that it never set."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.goals import GoalFunction, GoalFunctions, achieved_goal, desired_goal, has_goals
from relive.collect.adapters import is_vector
from relive.collect.environments import EnvFactory
from relive.collect.global_random import seeded_globals
from relive.collect.layers import down_to_first, inside, layers
from relive.collect.wrapper_copy import InconclusiveError, Step, WrapperCopy, is_sb3, may_transform

_REWARD = "compute_reward"
_TRIED_STEPS = 8


@contextmanager
def goal_functions(env_factory: EnvFactory) -> Iterator[GoalFunctions | None]:
    """Those of a spare environment, since the ones that train may be in other processes.

    Rewards are in the units that the wrappers give them in.
    """
    with ExitStack() as stack:
        env = _spare(env_factory, stack)
        if not (reward := _method(env, _REWARD)):
            yield None
            return
        chain = down_to_first(env)
        owner = next((at for at, layer in enumerate(chain) if _defines(layer)), len(chain))
        for layer in filter(may_transform, reversed(chain[:owner])):
            with suppress(InconclusiveError):  # What is stored will show a scale or a bonus.
                reward = _through(layer, reward)
        yield GoalFunctions(reward, _method(env, "compute_terminated"))


def _spare(env_factory: EnvFactory, stack: ExitStack) -> Any:
    """Where no further copy opens, the one that trains."""
    training = env_factory.in_training()
    try:
        with seeded_globals(0), ExitStack() as own:
            env = _first(env_factory.build(1, training=False))
            if env_factory.repeatable:
                own.callback(env.close)
                if isinstance(env, gym.Env) and not is_vector(env):
                    env.reset(seed=0)  # It may set up what the functions read.
            stack.push(own.pop_all())
            return env
    except Exception:
        if not training:
            raise
        return _first(training.built)


def _first(built: Any) -> Any:
    return built[0] if isinstance(built, list | tuple) else built


def _defines(layer: Any) -> bool:
    return hasattr(type(layer), _REWARD) or _REWARD in vars(layer)


def _through(wrapper: Any, reward: GoalFunction) -> GoalFunction:
    """`reward` as it comes out of a wrapper, found by feeding steps to a copy of that."""
    copy, given, paid = WrapperCopy(wrapper), [], []
    for obs, batched in _examples(wrapper):
        own = nested.take(obs, 0) if batched else obs
        for achieved in achieved_goal(own), desired_goal(own):
            try:
                value = float(np.ravel(reward(achieved, desired_goal(own), {}))[0])
            except Exception as error:  # The caller tries the function too, and says why it fails.
                raise InconclusiveError from error
            count = wrapper.num_envs if batched else 0
            info: Any = [{}] * count if is_sb3(wrapper) else {}
            step = Step(obs, np.full(count, value) if batched else value, info)
            (outcome,) = copy.play([[step]])
            _require_same_goals(wrapper, obs, outcome.obs)
            given.append(value)
            paid.append(float(np.ravel(outcome.reward)[0]))
    if np.allclose(np.subtract(paid, given), paid[0] - given[0]):
        return reward  # Hindsight keeps what is added under any goal.
    if isinstance(wrapper, gym.RewardWrapper):
        change = np.vectorize(wrapper.reward, [float])
        return lambda *goals: change(reward(*goals))
    if np.ptp(given):
        slope, offset = np.polyfit(given, paid, 1)
        if np.allclose(slope * np.array(given) + offset, paid, atol=1e-6 * np.abs(paid).max()):
            return lambda *goals: slope * np.asarray(reward(*goals)) + offset
        if _is_function(given, paid):
            raise _unknown_to_reward(wrapper, "rewards")
    return reward


def _is_function(given: list[float], paid: list[float]) -> bool:
    """False where equal rewards come out unequal, as they do after a cost of the state."""
    return len(set(zip(given, paid, strict=True))) == len(set(given))


def _examples(wrapper: Any) -> Iterator[tuple[Any, bool]]:
    """Observations of what it wraps, and whether they are batches."""
    inner = inside(wrapper)
    space = deepcopy(inner.observation_space)
    if not has_goals(space):
        raise InconclusiveError
    space.seed(0)
    for _ in range(_TRIED_STEPS):
        obs = space.sample()
        yield nested.stack([obs] * inner.num_envs) if is_sb3(wrapper) else obs, is_vector(inner)


def _require_same_goals(wrapper: Any, before: Any, after: Any) -> None:
    if not has_goals(after):
        raise InconclusiveError
    for goal in achieved_goal, desired_goal:
        one, other = (
            np.hstack(list(map(np.ravel, nested.leaves(goal(obs))))) for obs in (before, after)
        )
        if one.shape != other.shape or not np.allclose(one, other):
            raise _unknown_to_reward(wrapper, "goals")


def _unknown_to_reward(wrapper: Any, what: str) -> UsageError:
    return UsageError(
        f"The wrapper {type(wrapper).__name__} changes the {what}, which compute_reward does not "
        "know of. Give the wrapper a compute_reward(achieved_goal, desired_goal, info) of its own."
    )


def _method(env: Any, name: str) -> GoalFunction | None:
    """The outermost wrapper's, or else the environment's own."""
    if isinstance(env, gym.Env) and not is_vector(env):
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
    *_, inner = chain = list(layers(env))
    for layer in chain:
        if hasattr(type(layer), name) or name in vars(layer):
            return getattr(layer, name) and functools.partial(getattr(layer, name))
    if members := getattr(inner, "envs", None):
        return _method(members[0], name)
    if isinstance(inner, AsyncVectorEnv) and inner.call("has_wrapper_attr", name)[0]:
        return lambda *goals: inner.call(name, *goals)[0]
    if not isinstance(inner, VectorEnv) and hasattr(inner, "has_attr") and inner.has_attr(name):
        return lambda *goals: inner.env_method(name, *goals, indices=[0])[0]  # SB3's.
    return None
