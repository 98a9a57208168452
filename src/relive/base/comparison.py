"""The result of playing two players on the same episodes."""

import math
import re
from typing import Any, Literal, NamedTuple

from relive.base.wording import counted

PREFIX = "comparison/"
"""Of its fields' names in a run's last line of metrics."""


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
            f"{re.sub('^the ', 'The ', found)}, with mean "
            f"returns of {self.first:.5g} and {self.second:.5g} on the same "
            f"{counted(self.episodes, episode)}{cut}."
        )
