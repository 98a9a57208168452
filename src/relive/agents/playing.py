"""A greedy policy, played for whole episodes."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from relive.agents.matching import require_spaces
from relive.base.experience import Act, Decision, Episode, Waiting
from relive.base.nested import Array, Nested
from relive.capture import Capture
from relive.collect.environments import EnvFactory
from relive.collect.source import Source
from relive.policies.memory import EpisodeMemories
from relive.policies.policy import Policy, Spaces

LONGEST_EPISODE = 100_000
_MOST_ENVS = 32


class Limits(NamedTuple):
    """What ends play early."""

    max_steps: int = LONGEST_EPISODE
    """Of one episode, which is scored there."""
    seconds: float = math.inf
    """Of all play. There may then be fewer episodes than were asked for."""
    cuts_short: bool = True
    """Whether `seconds` may end an episode, or only keeps further environments from starting."""
    stopped: Callable[[], bool] = bool
    """Asked at every step. If it says so, `StoppedError` is raised."""


class StoppedError(Exception):
    """Play was told to stop, and has no result."""


class Played(NamedTuple):
    """The result of play."""

    episodes: list[Episode]
    cut_at: int | None
    """The length at which some of them were scored without an end, if any were."""


class Greedy:
    """A policy's best actions. Torch runs it, unless there is a `capture` to replay it."""

    def __init__(self, policy: Policy, capture: Capture | None = None) -> None:
        self.policy = policy
        decide = partial(policy.decide, deterministic=True)
        self._decide = (capture or Capture(enabled=False)).inference(decide, policy)

    def for_envs(self, num_envs: int) -> Act:
        """A function that acts, with a memory of its own for each environment."""
        return remembering(self._decide, num_envs, self.policy.memory_size)


def remembering(decide: Callable[[Nested, Array], Any], num_envs: int, memory_size: int) -> Act:
    """A function that acts by `decide`, and carries each environment's memory between calls."""
    memories = EpisodeMemories(num_envs, memory_size)

    def act(waiting: Waiting) -> Decision:
        action, memory = decide(waiting.obs, memories.of(waiting))
        memories.keep(waiting, memory)
        return Decision(action)

    return act


def play(
    greedy: Greedy, spaces: Spaces, env_factory: EnvFactory, count: int, seed: int, limits: Limits
) -> Played:
    """Play `count` episodes in fresh environments."""
    episodes: list[Episode] = []
    cut_at = None
    # An environment whose episode was cut plays no more, so the rest needs fresh ones.
    while (missing := count - len(episodes)) and limits.seconds > 0:
        num_envs = -(-missing // -(-missing // _MOST_ENVS))
        with env_factory.opened(num_envs, seed + len(episodes), training=False) as source:
            require_spaces(source, spaces)
            started = time.perf_counter()
            played = _play_in(source, greedy.for_envs(source.num_envs), missing, limits)
            limits = limits._replace(seconds=limits.seconds - (time.perf_counter() - started))
        if episodes and limits.seconds <= 0 and played.cut_at not in (None, limits.max_steps):
            break
        episodes, cut_at = episodes + played.episodes, played.cut_at or cut_at
    return Played(episodes, cut_at)


def _play_in(source: Source, act: Act, count: int, limits: Limits) -> Played:
    totals, lengths = np.zeros(source.num_envs), np.zeros(source.num_envs, int)
    # Each environment owes a fixed number: the first to finish would be the shortest episodes.
    owed = np.bincount(np.arange(count) % source.num_envs, minlength=source.num_envs)
    episodes: list[Episode] = []
    cut_at, deadline = None, time.perf_counter() + limits.seconds

    def counting(waiting: Waiting) -> Decision:
        opening = waiting.env_ids[waiting.first]
        totals[opening] = lengths[opening] = 0  # A replaced actor's episodes stop without an end.
        return act(waiting)

    while owed.any():
        if limits.stopped():
            raise StoppedError
        step = source.collect(counting)
        totals[step.env_ids] += step.reward
        lengths[step.env_ids] += 1
        infos = {episode.env_id: episode.info for episode in source.pop_episodes()}
        for env in step.env_ids[step.terminated | step.truncated].tolist():
            if owed[env]:
                owed[env] -= 1
                episodes.append(Episode(env, totals.item(env), lengths.item(env), infos.get(env)))
            totals[env] = lengths[env] = 0
        late, longest = limits.cuts_short and time.perf_counter() > deadline, limits.max_steps
        if late:  # An episode that has only just begun says nothing, and is left out.
            longest = max([episode.length for episode in episodes], default=1)
        for env in np.flatnonzero((lengths >= longest) & (owed > 0)).tolist():
            owed[env], cut_at = 0, lengths.item(env)
            episodes.append(Episode(env, totals.item(env), cut_at))
        if late:
            break
    return Played(sorted(episodes, key=lambda episode: episode.env_id), cut_at)
