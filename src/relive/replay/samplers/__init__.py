"""The ways to choose steps. Each setting here has a `SamplerIndex` that does the work."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, TypeAlias

from relive.base.settings import Fraction, Range, Settings

Exponent = Annotated[float, Range(0, 4)]


@dataclass(frozen=True)
class Uniform(Settings):
    """Every step is equally likely, with replacement."""

    prioritised: ClassVar[bool] = False


@dataclass(frozen=True)
class Shuffled(Settings):
    """Every step once, in random order, before any repeats. New steps join the current pass."""

    prioritised: ClassVar[bool] = False


@dataclass(frozen=True)
class Proportional(Settings):
    """A step's share is its priority to the power alpha (Schaul et al., 2016)."""

    alpha: Exponent = 0.6
    """0 draws uniformly; higher values favour large errors more."""
    beta: Fraction = 0.4
    """How much of the resulting bias the importance weights undo."""
    prioritised: ClassVar[bool] = True


@dataclass(frozen=True)
class Rank(Settings):
    """A step's share is its exact rank by priority to the power -alpha (Schaul et al., 2016)."""

    alpha: Exponent = 0.7
    """0 draws uniformly; higher values favour the first ranks more."""
    beta: Fraction = 0.5
    """How much of the resulting bias the importance weights undo."""
    prioritised: ClassVar[bool] = True


@dataclass(frozen=True)
class Greedy(Settings):
    """The highest priorities in descending order: new steps first, and the latest first on ties."""

    aging: Annotated[float, Range(0, 1_000)] = 0.0
    """How often a waiting step's priority doubles while as many steps get a new one as are
    drawable. At 0, noisy steps can fill every batch, and an error that was once small is never
    looked at again."""
    prioritised: ClassVar[bool] = True


Sampler: TypeAlias = Uniform | Shuffled | Proportional | Rank | Greedy
SAMPLERS: dict[str, type[Sampler]] = {
    "uniform": Uniform,
    "shuffled": Shuffled,
    "proportional": Proportional,
    "rank": Rank,
    "greedy": Greedy,
}
