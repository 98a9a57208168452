"""Which of two players has the higher mean return, judged on the same episodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from relive.agents.playing import MOST_ENVS, Cutoffs, PlayedEpisode, Player, Round, play
from relive.base import statistics
from relive.base.comparison import Comparison
from relive.collect.environments import EnvFactory
from relive.collect.source import Source

_FEW_OUTCOMES = 3
_SHOWS_DETERMINISM = 10
_REPLAYED = 3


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
    difference, low, high = (figure + 0.0 for figure in interval)  # No negative zero.
    return Comparison(difference, low, high, own, others, len(first), cut)


@dataclass(frozen=True)
class Singly:
    """A player that takes its episodes one after another, in one environment."""

    player: Player
    most_envs: int = 1

    def start(self, source: Source, first: int) -> Round:
        return self.player.start(source, first)


def independent(
    player: Player, env_factory: EnvFactory, count: int, seed: int, cutoffs: Cutoffs
) -> list[PlayedEpisode]:
    """As `play`, but no episode is a mere copy of another, which would narrow an interval.

    Copies of an environment that seeds itself, and ignores the seed of `reset`, all play the same
    episode. So if a round's results are all alike, they must be so in one copy too.
    """
    episodes = list(play(player, env_factory, count, seed, cutoffs))
    results = [(episode.total_reward, episode.length) for episode in episodes]
    if player.most_envs == 1 or count == 1 or len(set(results[: MOST_ENVS // 2])) > 1:
        return episodes
    again = list(play(Singly(player), env_factory, min(count, _REPLAYED), seed, cutoffs))
    if np.allclose([(one.total_reward, one.length) for one in again], results[: len(again)]):
        return episodes
    return list(play(Singly(player), env_factory, count, seed, cutoffs))
