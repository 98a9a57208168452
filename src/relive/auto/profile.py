"""What can be known of an environment before training in it."""

import time
from typing import Any, NamedTuple

import gymnasium as gym

from relive.agents.playing import Greedy
from relive.base.experience import Decision, Waiting
from relive.collect.environments import EnvFactory
from relive.collect.global_random import seeded_globals
from relive.collect.source import Source
from relive.learners.ppo import PPO
from relive.policies.allocation import refusing_huge_networks
from relive.policies.policy import Spaces
from relive.policies.seeding import one_thread, private_torch

_TIMED_STEPS, _TIMED_SECONDS = 300, 0.3


class EnvProfile(NamedTuple):
    """The facts that the choice of an algorithm rests on."""

    spaces: Spaces
    episode_limit: int | None = None
    step_seconds: float | None = None
    """The time of one step of one environment, if it was measured."""
    fixed_envs: int | None = None
    """The number of environments, unless more can be made."""


def profile_env(env_factory: EnvFactory, *, timed: bool) -> EnvProfile:
    """Look at one environment, and if `timed` step it for a moment."""
    with seeded_globals(0):
        built = env_factory.build(1, training=False)
        source = built if isinstance(built, Source) else env_factory.collector(built, seed=0)
        try:
            spaces = Spaces.of(source)
            fixed = None if env_factory.repeatable and source.num_envs == 1 else source.num_envs
            seconds = _step_seconds(source, spaces) if timed and source is not built else None
            return EnvProfile(spaces, _episode_limit(built), seconds, fixed)
        finally:
            if env_factory.repeatable:
                source.close()


def _episode_limit(built: Any) -> int | None:
    env = getattr(built, "envs", built)
    env = env[0] if isinstance(env, list | tuple) else env
    if isinstance(env, gym.Env) and env.has_wrapper_attr("_max_episode_steps"):
        return int(env.get_wrapper_attr("_max_episode_steps"))  # A TimeLimit need not have a spec.
    return getattr(getattr(env, "spec", None), "max_episode_steps", None)


def _step_seconds(source: Source, spaces: Spaces) -> float:
    """An untrained policy acts, since it keeps to the masks of any action space."""
    with private_torch(0), one_thread(), refusing_huge_networks():
        untrained = Greedy(PPO(hidden=()).make_policy(spaces).eval()).for_envs(source.num_envs)
    acting = 0.0

    def act(waiting: Waiting) -> Decision:
        nonlocal acting
        acting -= time.perf_counter()
        decision = untrained(waiting)
        acting += time.perf_counter()
        return decision

    source.collect(untrained)  # The first step may load or compile something.
    steps, seconds, started = 0, 0.0, time.perf_counter()
    while steps < _TIMED_STEPS and seconds < _TIMED_SECONDS:
        steps += len(source.collect(act).env_ids)
        seconds = time.perf_counter() - started
    return (seconds - acting) / steps
