"""The one runner of episodes, for agents, users' rules and games."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from relive.agents.matching import require_spaces
from relive.base.experience import Act, Decision, Episode, Transitions, Waiting
from relive.base.nested import Array
from relive.collect.environments import EnvFactory
from relive.collect.global_random import seeded_globals
from relive.collect.source import Source
from relive.policies.policy import Spaces
from relive.policies.seeding import private_torch
from relive.runs.metrics import Line, episode_means

LONGEST_EPISODE = 100_000
MOST_ENVS = 32


class PlayedEpisode(NamedTuple):
    """The result of one episode."""

    seed: int
    """What its `reset` was given."""
    total_reward: float
    length: int
    info: Mapping[str, Any]
    """The numbers in the `info` of its last step, and its text if the options ask for that."""
    cut: bool
    """Whether it was scored before its end."""
    detail: Any = None
    """What else its player knows of it."""


class Cutoffs(NamedTuple):
    """What ends an episode early, or leaves some unplayed."""

    max_steps: int = LONGEST_EPISODE
    """Of one episode, which is cut there."""
    max_seconds: float = math.inf
    """Of one episode. The length at which it is cut then holds for the later ones."""
    yield_to_time_limit: bool = False
    """Whether an environment's own time limit takes the place of those two."""
    total_steps: float = math.inf
    total_seconds: float = math.inf
    """After the first episode, only as many are played as seem to fit into both totals."""
    stopped: Callable[[], bool] = bool
    """Asked before every step. If it says so, `StoppedError` is raised."""


class StoppedError(Exception):
    """Play was told to stop."""


class Round(Protocol):
    """One episode in each of a source's environments."""

    @property
    def lengths(self) -> Sequence[int] | Array:
        """The steps so far, by environment."""

    def step(self) -> Sequence[int]:
        """Step the environments. Returns those whose episode has ended."""

    def result(self, env: int) -> tuple[float, int, Mapping[str, float], Any]:
        """The return, length, `info` and detail of an episode, as far as it has come."""


class Player(Protocol):
    """Whoever is scored."""

    @property
    def most_envs(self) -> int:
        """How many episodes it can play at once."""

    def start(self, source: Source, first: int) -> Round:
        """A round in which environment `j` plays the episode numbered `first + j`."""


@dataclass(frozen=True)
class Solo:
    """The player of an environment that has one agent."""

    make_act: Callable[[int], Act]
    """Gets the number of environments before each round, as `Actor.for_envs` does."""
    spaces: Spaces
    most_envs: int = MOST_ENVS
    on_step: Callable[[Transitions], None] = lambda _: None
    is_small: bool = False
    """Whether it is a network that gains little from torch's threads."""

    def start(self, source: Source, first: int) -> Round:
        require_spaces(source, self.spaces)
        return SoloRound(source, self.make_act(source.num_envs), self.on_step)


class SoloRound:
    """Sums the rewards of each environment."""

    def __init__(
        self, source: Source, act: Act, on_step: Callable[[Transitions], None] = lambda _: None
    ) -> None:
        self._source, self._act, self._on_step = source, act, on_step
        # For so few environments, lists beat NumPy's cost per call.
        self._totals, self.lengths = [0.0] * source.num_envs, [0] * source.num_envs
        self._infos: dict[int, Mapping[str, float]] = {}

    def step(self) -> Sequence[int]:
        step = self._source.collect(self._counting)
        self._on_step(step)
        self._infos = {episode.env_id: episode.info for episode in self._source.pop_episodes()}
        ended, flags = [], (step.terminated.tolist(), step.truncated.tolist())
        rows = zip(step.env_ids.tolist(), step.reward.tolist(), *flags, strict=True)
        for env, reward, terminated, truncated in rows:
            self._totals[env] += reward
            self.lengths[env] += 1
            if terminated or truncated:
                ended.append(env)
        return ended

    def _counting(self, waiting: Waiting) -> Decision:
        if any(waiting.first.tolist()):  # A replaced actor's episodes start again.
            for env in waiting.env_ids[waiting.first].tolist():
                self._totals[env], self.lengths[env] = 0.0, 0
        return self._act(waiting)

    def result(self, env: int) -> tuple[float, int, Mapping[str, float], Any]:
        info = self._infos.get(env) or getattr(self._source, "open_sums", lambda _: {})(env)
        return self._totals[env], self.lengths[env], info, None


def play(
    player: Player, env_factory: EnvFactory, count: int, seed: int, cutoffs: Cutoffs
) -> Generator[PlayedEpisode, None, None]:
    """`count` episodes in order, of which episode `i` begins with `reset(seed=seed + i)`.

    They are played in rounds of one episode to an environment, since the first to end would be
    the shortest. `seed` also decides what the player draws; the caller's generators are untouched.
    """
    rounds = -(-count // player.most_envs)
    at_once = -(-count // max(rounds, 1))
    done = steps = longest = 0
    seconds = 0.0
    with ExitStack() as stack:
        source: Any = None
        while size := min(count - done, _affordable(cutoffs, done, steps, seconds)):
            with _seeded(seed + done):
                if not hasattr(source, "begin"):  # A user's own source starts only when it is made.
                    stack.close()
                    opened = env_factory.opened(at_once, seed + done, training=False)
                    source = stack.enter_context(opened)
                    cutoffs = _within_time_limit(cutoffs, source)
                started, begun = time.perf_counter(), source.num_envs
                if hasattr(source, "begin"):
                    begun = source.begin(seed + done, min(size, at_once, source.num_envs))
                seeds = range(seed + done, seed + min(done + begun, count))
                episodes = _play_round(player.start(source, done), seeds, cutoffs, longest)
            seconds += time.perf_counter() - started
            for episode in episodes:
                done, steps = done + 1, steps + episode.length
                longest = max(longest, episode.length)
                if episode.cut:
                    cutoffs = cutoffs._replace(max_steps=episode.length, max_seconds=math.inf)
            yield from episodes


def _play_round(round_: Round, seeds: range, cutoffs: Cutoffs, longest: int) -> list[PlayedEpisode]:
    """No episode is cut shorter than `longest`, the length of one that was played whole."""
    episodes: dict[int, PlayedEpisode] = {}
    playing = set(range(len(seeds)))
    max_steps, deadline = cutoffs.max_steps, time.perf_counter() + cutoffs.max_seconds
    while playing:
        if cutoffs.stopped():
            raise StoppedError
        for env in round_.step():
            if env in playing:
                total, length, info, detail = round_.result(env)
                episodes[env] = PlayedEpisode(seeds[env], total, length, info, False, detail)
                playing.remove(env)
                longest = max(longest, length)
        lengths = round_.lengths
        if time.perf_counter() > deadline:
            max_steps, deadline = min(max(longest, int(max(lengths)), 1), max_steps), math.inf
        for env in [env for env in playing if lengths[env] >= max_steps]:
            total, _, info, detail = round_.result(env)
            episodes[env] = PlayedEpisode(seeds[env], total, max_steps, info, True, detail)
            playing.remove(env)
    return [episodes[env] for env in range(len(seeds))]


def _affordable(cutoffs: Cutoffs, done: int, steps: int, seconds: float) -> int:
    """How many more episodes fit, at the cost of those so far."""
    if cutoffs.total_steps == cutoffs.total_seconds == math.inf:
        return MOST_ENVS * 2**20
    if not done:
        return 1
    times = min(cutoffs.total_steps / max(steps, 1), cutoffs.total_seconds / max(seconds, 1e-9))
    return max(int(times * done) - done, 0)


def _within_time_limit(cutoffs: Cutoffs, source: Source) -> Cutoffs:
    declared = getattr(source, "episode_limit", None)
    if not (cutoffs.yield_to_time_limit and declared and declared <= LONGEST_EPISODE):
        return cutoffs
    return cutoffs._replace(max_steps=max(declared, cutoffs.max_steps), max_seconds=math.inf)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """A player must not draw the very numbers that an environment draws from the same seed."""
    own = np.random.SeedSequence(seed, spawn_key=(1,)).generate_state(1).item()
    with seeded_globals(own), private_torch(own):
        yield


def means(episodes: Sequence[PlayedEpisode]) -> Line:
    """The mean return and length, and the means of the numbers in `info`."""
    ended = [Episode(0, one.total_reward, one.length, _numbers(one.info)) for one in episodes]
    return episode_means(ended)


def _numbers(info: Mapping[str, Any]) -> dict[str, float]:
    return {key: value for key, value in info.items() if not isinstance(value, str)}
