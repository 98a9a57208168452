"""Which of two players has the higher mean return, judged on the same episodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from relive.agents.playing import MOST_ENVS, Limits, PlayedEpisode, Player, Round, play
from relive.base import statistics
from relive.base.wording import counted
from relive.collect.environments import EnvFactory
from relive.collect.source import Source

_FEW_OUTCOMES = 3
_SHOWS_DETERMINISM = 10
_REPLAYED = 3


class Comparison(NamedTuple):
    """Two players' mean returns on the same episodes."""

    difference: float
    """The first's less the second's."""
    low: float
    high: float
    """The ends of its 95% interval, which are infinite for a single episode."""
    first: float
    second: float
    episodes: int
    cut_episodes: int
    """In how many either was scored before the end."""

    @property
    def verdict(self) -> Literal["better", "worse", "unclear"]:
        """On the first player: `unclear` if the interval holds 0."""
        return "better" if self.low > 0 else "worse" if self.high < 0 else "unclear"

    def as_json(self) -> dict[str, Any]:
        """With the verdict, and None for an infinite end."""
        figures = {name: x if math.isfinite(x) else None for name, x in self._asdict().items()}
        return figures | {"verdict": self.verdict}

    def sentence(self, first: str, second: str, episode: str = "episode") -> str:
        """The verdict and its figures, for players with these names."""
        gain, low, high = self[:3]
        if self.verdict == "unclear":
            found = f"Cannot tell whether {first} beats {second}: the difference is {gain:+.4g}"
        elif self.verdict == "better":
            found = f"{first} beats {second} by {gain:.4g}"
        else:
            found, low, high = f"{first} loses to {second} by {-gain:.4g}", -high, -low
        if math.isfinite(low):
            found += f" (95% interval {low:.4g} to {high:.4g})"
        cut = f", of which {self.cut_episodes:,} were cut short" if self.cut_episodes else ""
        return (
            f"{found[0].upper() if found.startswith('the ') else found[0]}{found[1:]}, with mean "
            f"returns of {self.first:.5g} and {self.second:.5g} on the same "
            f"{counted(self.episodes, episode)}{cut}."
        )


def compared(first: Sequence[PlayedEpisode], second: Sequence[PlayedEpisode]) -> Comparison:
    """From two players' episodes, which share their seeds."""
    returns = np.array([[episode.total_reward for episode in side] for side in (first, second)])
    within = None
    # Where an episode is won or lost, a sample often misses the rarer outcome, and then has no
    # variance. The range of the outcomes gives an interval that allows for that.
    is_deterministic = len(first) >= _SHOWS_DETERMINISM and not np.ptp(returns, axis=1).any()
    if len(first) > 1 and len(np.unique(returns)) <= _FEW_OUTCOMES and not is_deterministic:
        within = -np.ptp(returns), np.ptp(returns)
    interval = statistics.mean(returns[0] - returns[1], within)
    cut = sum(one.cut or other.cut for one, other in zip(first, second, strict=True))
    own, others = returns.mean(1).tolist()
    return Comparison(*(x + 0.0 for x in interval), own, others, len(first), cut)


@dataclass(frozen=True)
class Singly:
    """A player that takes its episodes one after another, in one environment."""

    player: Player
    most_envs: int = 1

    def start(self, source: Source, first: int) -> Round:
        return self.player.start(source, first)


def independent(
    player: Player, env_factory: EnvFactory, count: int, seed: int, limits: Limits
) -> list[PlayedEpisode]:
    """As `play`, but no episode is a mere copy of another, which would narrow an interval.

    Copies of an environment that seeds itself, and ignores the seed of `reset`, all play the same
    episode. So if a round's results are all alike, they must be so in one copy too.
    """
    episodes = list(play(player, env_factory, count, seed, limits))
    results = [(episode.total_reward, episode.length) for episode in episodes]
    if player.most_envs == 1 or count == 1 or len(set(results[: MOST_ENVS // 2])) > 1:
        return episodes
    again = list(play(Singly(player), env_factory, min(count, _REPLAYED), seed, limits))
    if np.allclose([(one.total_reward, one.length) for one in again], results[: len(again)]):
        return episodes
    return list(play(Singly(player), env_factory, count, seed, limits))
