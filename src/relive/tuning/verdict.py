"""Whether the winner of a search is better than the default, by their runs on fresh seeds."""

from collections.abc import Mapping
from typing import NamedTuple

from relive.base.statistics import Interval, paired_difference


class Verdict(NamedTuple):
    """Their scores on each seed on which both finished, and how often each failed."""

    default: list[float]
    winner: list[float]
    default_failures: int
    winner_failures: int

    @property
    def gain(self) -> Interval:
        """The winner's mean less the default's."""
        return paired_difference(self.winner, self.default)

    @property
    def noise(self) -> float:
        """From the gain down to the lower end of its 95% interval."""
        return float(self.gain.estimate - self.gain.low)

    @property
    def significant(self) -> bool:
        """Whether the gain is beyond the noise, and the winner failed no more often."""
        return self.gain.low > 0 and self.winner_failures <= self.default_failures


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
