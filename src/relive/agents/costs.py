"""How played episodes stand to limits on the sums of keys of `info`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from relive.agents.contenders import Entry
from relive.agents.playing import PlayedEpisode, Player, Round
from relive.base import statistics
from relive.base.errors import UsageError
from relive.base.experience import Act, Transitions
from relive.collect.costs import sum_name


class Cost(NamedTuple):
    """The mean of episodes' sums of one key."""

    limit: float
    mean: float
    low: float | None
    high: float | None
    """The ends of its 95% interval, if the sums vary."""
    share: float
    """Of the episodes whose sum is above 0."""

    def described(self) -> str:
        """In words."""
        interval = "" if self.low is None else f" (95% interval {self.low:.4g} to {self.high:.4g})"
        side = "over" if self.mean > self.limit else "within"
        return (
            f"{self.mean:.4g}{interval}, {side} the limit of {self.limit:g}, and above 0 in "
            f"{self.share:.0%} of the episodes"
        )


def costs_of(episodes: Sequence[PlayedEpisode], limits: Mapping[str, float]) -> dict[str, Cost]:
    """By key."""
    costs = {}
    for key, limit in limits.items():
        sums = np.array([episode.info.get(sum_name(key), 0.0) for episode in episodes])
        mean, *ends = statistics.mean(sums)
        if sums.min() == 0:  # A rare cost, whose mean is not below 0.
            ends[0] = max(ends[0], 0.0)
        low, high = ends if np.ptp(sums) else (None, None)
        costs[key] = Cost(limit, mean, low, high, float(np.mean(sums > 0)))
    return costs


@contextmanager
def summing(entry: Entry, keys: Sequence[str], *, required: Sequence[str]) -> Iterator[Entry]:
    """The entry, with episodes that sum `keys`. A misspelt one would sum to a reassuring 0."""
    player, env_factory = entry
    options, watch = replace(env_factory.options, costs=tuple(keys)), _KeyWatch(player, len(keys))
    yield watch if required else player, replace(env_factory, options=options)
    for key in required:
        if not watch.came[keys.index(key)]:
            raise UsageError(
                f"There is a limit on '{key}', but no info had that key. Return it from every "
                "step(), as 0 where there is no cost."
            )


class _KeyWatch:
    """A player that stands in for its own source, to see which costs come."""

    def __init__(self, player: Player, count: int) -> None:
        self._player, self.most_envs, self.came = player, player.most_envs, np.zeros(count, bool)

    def start(self, source: Any, first: int) -> Round:
        self._source = source
        stand_in: Any = self
        return self._player.start(stand_in, first)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def collect(self, act: Act) -> Transitions:
        step: Transitions = self._source.collect(act)
        self.came |= ~np.isnan(step.extras[0]).all(0)
        return step
