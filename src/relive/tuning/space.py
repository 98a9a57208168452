"""The few settings of each algorithm that are searched, and how far from the default."""

import math
from dataclasses import dataclass

from relive.learners.learner import Algorithm


@dataclass(frozen=True)
class Dimension:
    """A setting that is searched on a log scale, from its default over `factor` to times it."""

    name: str
    factor: float
    least: float = 1e-8
    most: float = math.inf
    """These two bound the coordinate, whatever the default is."""
    from_one: bool = False
    """The coordinate is 1 minus the value, as suits a discount."""
    multiple: int = 0
    """For a whole number, what it is a multiple of."""
    needs_box: bool = False
    """It has no effect on other actions than a Box."""

    def coordinate(self, value: float) -> float:
        """Where a value of the setting lies on the scale."""
        return min(max(1 - value if self.from_one else value, self.least), self.most)

    def value(self, coordinate: float) -> float:
        """The value of the setting there, rounded so that it reads well in a file."""
        if self.multiple:
            return max(round(coordinate / self.multiple), 1) * self.multiple
        rounded = float(f"{coordinate:.2g}")
        return round(1 - rounded, 10) if self.from_one else rounded

    def bounds(self, default: float) -> tuple[float, float]:
        """The ends of the scale."""
        middle = self.coordinate(default)
        return max(middle / self.factor, self.least), min(middle * self.factor, self.most)


_ANY = (
    Dimension("learning_rate", 5),
    Dimension("gamma", 5, least=1e-4, most=0.5, from_one=True),
)
_OFF_POLICY = (
    *_ANY,
    Dimension("n_step", 4, least=1, multiple=1),
    Dimension("batch_size", 2, least=16, multiple=16),
)
# Settings that cost time get a factor of 2, so that no trial is far slower than the default.
_DIMENSIONS = {
    "ppo": (
        *_ANY,
        Dimension("gae_lambda", 4, least=0.01, most=0.5, from_one=True),
        Dimension("entropy_weight", 10, least=1e-4),
        Dimension("rollout_steps", 4, least=8, multiple=8),
        Dimension("epochs", 2, least=1, multiple=1),
        Dimension("initial_std", 3, needs_box=True),
    ),
    "dqn": (
        *_OFF_POLICY,
        Dimension("target_every", 4, least=1, multiple=1),
        Dimension("exploration_fraction", 3, least=0.01, most=1),
    ),
    "sac": (
        *_OFF_POLICY,
        Dimension("tau", 4, most=1),
        Dimension("target_entropy", 2, least=0.5, from_one=True),
    ),
}


def dimensions(algorithm: Algorithm, *, box_actions: bool) -> list[Dimension]:
    """What is worth searching. Any other algorithm gets a learning rate and a discount."""
    return [
        dimension
        for dimension in _DIMENSIONS.get(algorithm.name, _ANY)
        if (box_actions or not dimension.needs_box)
        and isinstance(getattr(algorithm, dimension.name, None), int | float)
    ]
