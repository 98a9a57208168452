"""Whether the winner of a search is better than the default, by their runs on fresh seeds."""

import math
import statistics
from collections.abc import Mapping
from typing import NamedTuple

_STUDENT_T = 12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262
"""Its 97.5th percentile, for one degree of freedom and up."""
MOST_SEEDS = len(_STUDENT_T) + 1


class Verdict(NamedTuple):
    """Their scores on each seed on which both finished, and how often each failed."""

    default: list[float]
    winner: list[float]
    default_failures: int
    winner_failures: int

    @property
    def gain(self) -> float:
        """The winner's mean less the default's."""
        return statistics.fmean(self.winner) - statistics.fmean(self.default)

    @property
    def noise(self) -> float:
        """Half the width of the gain's 95% interval, by a paired t-test."""
        gains = [won - usual for won, usual in zip(self.winner, self.default, strict=True)]
        if len(gains) < 2:
            return math.inf
        return _STUDENT_T[len(gains) - 2] * statistics.stdev(gains) / math.sqrt(len(gains))

    @property
    def keeps_winner(self) -> bool:
        """Whether it scored more than the default, and failed no more often."""
        return self.gain > 0 and self.winner_failures <= self.default_failures

    @property
    def significant(self) -> bool:
        """Whether the winner is kept, with a gain beyond the noise."""
        return self.keeps_winner and self.gain > self.noise


def compare(
    default: Mapping[int, float | None], winner: Mapping[int, float | None]
) -> Verdict | None:
    """From scores by seed, in which None is a failure. There is none without a pair of scores."""
    pairs = [(default[seed], winner[seed]) for seed in sorted(default.keys() & winner.keys())]
    scored = [(usual, won) for usual, won in pairs if usual is not None and won is not None]
    if not scored:
        return None
    return Verdict(
        default=[usual for usual, _ in scored],
        winner=[won for _, won in scored],
        default_failures=sum(usual is None for usual, _ in pairs),
        winner_failures=sum(won is None for _, won in pairs),
    )
