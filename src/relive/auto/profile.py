"""What can be known of an environment before training in it."""

import math
import time
from dataclasses import replace
from typing import NamedTuple

from relive.agents.acting import Actor
from relive.base.experience import Decision, Waiting
from relive.base.nested import Nested
from relive.collect.checks import BadValueError
from relive.collect.collector import Collector
from relive.collect.environments import EnvFactory
from relive.collect.global_random import seeded_globals
from relive.collect.source import Source
from relive.learners.ppo import PPO
from relive.policies.allocation import refusing_huge_networks
from relive.policies.item_lists import find_list
from relive.policies.policy import Spaces
from relive.policies.seeding import one_thread, private_torch
from relive.runs.layers import DEFAULT_STEPS
from relive.runs.settings import RunSettings

_TIMED_STEPS, _TIMED_SECONDS = 300, 0.3
_LIST_SECONDS = 3.0
"""Time enough to see episodes end, also on a busy machine."""
_LONG = 1_024


class EnvProfile(NamedTuple):
    """The facts that the choice of an algorithm rests on."""

    spaces: Spaces
    episode_limit: int | None = None
    step_seconds: float | None = None
    """The time of one step of one environment, if it was measured."""
    fixed_envs: int | None = None
    """The number of environments, unless more can be made."""
    first_obs: Nested = None
    """A batch of them."""
    episode_lengths: tuple[int, ...] = ()
    """Of the episodes that an untrained policy finished, if it played."""
    batched_step_seconds: float | None = None
    """The time of a step among those of several environments, which share the overhead."""

    def steps_within(self, run: RunSettings, learning_seconds: float) -> float:
        """About how many the budget allows, if learning from each takes so long."""
        if run.minutes and self.step_seconds:
            stepping = min(self.step_seconds, self.batched_step_seconds or math.inf)
            return 60 * run.minutes / (stepping + learning_seconds)
        return run.steps or DEFAULT_STEPS


def profile_env(env_factory: EnvFactory, *, timed: bool) -> EnvProfile:
    """Look at one environment. Step it for a moment if `timed`, or if it has a list."""
    try:
        return _profile(env_factory, timed)
    except BadValueError:  # Perhaps a long sequence, for which `max_items` is yet to be chosen.
        roomy = replace(env_factory.options, max_items=max(env_factory.options.max_items, _LONG))
        return _profile(replace(env_factory, options=roomy), timed)


def _profile(env_factory: EnvFactory, timed: bool) -> EnvProfile:
    with seeded_globals(0), env_factory.opened(1, 0, training=False) as source:
        spaces = Spaces.of(source)
        fixed = None if env_factory.repeatable and source.num_envs == 1 else source.num_envs
        if not isinstance(source, Collector):
            return EnvProfile(spaces, fixed_envs=fixed)
        facts = EnvProfile(spaces, source.episode_limit, None, fixed, source.obs)
        if not ((has_list := find_list(spaces)) or timed):
            return facts
        most = _LIST_SECONDS if has_list else _TIMED_SECONDS
        with one_thread():  # On busy cores, threads wait for each other at every small operation.
            seconds = _step_seconds(source, spaces, most if timed else math.inf)
        lengths = tuple(episode.length for episode in source.pop_episodes())
        return facts._replace(step_seconds=seconds if timed else None, episode_lengths=lengths)


def _step_seconds(source: Source, spaces: Spaces, most_seconds: float) -> float:
    """An untrained policy acts, since it keeps to the masks of any action space."""
    with private_torch(0), refusing_huge_networks():
        untrained = Actor(PPO(hidden=()).make_policy(spaces).eval()).for_envs(source.num_envs)
    acting = 0.0

    def act(waiting: Waiting) -> Decision:
        nonlocal acting
        acting -= time.perf_counter()
        decision = untrained(waiting)
        acting += time.perf_counter()
        return decision

    source.collect(untrained)  # The first step may load or compile something.
    steps, seconds, started = 0, 0.0, time.perf_counter()
    while steps < _TIMED_STEPS and seconds < most_seconds:
        steps += len(source.collect(act).env_ids)
        seconds = time.perf_counter() - started
    return (seconds - acting) / steps
