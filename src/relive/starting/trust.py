"""How far the agent may stray from the rule, by what its training episodes earn."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from relive.base.experience import Transitions
from relive.base.nested import Array
from relive.learners.checkpointed import Checkpointed

_FIRST_RADIUS, _SMALLEST, _LARGEST = 0.01, 0.001, 10.0
_TOLERANCE = 0.1
"""The radius grows while the return is within this share of the rule's, and else shrinks."""
_FOLDS_PER_BUDGET = 50
"""At the rule's return the radius grows e-fold no more often, nor before the cost can show."""
_FASTEST = 2.0
"""The most by which a return above or below that multiplies the rate."""
_FEWEST_STEPS, _FEWEST_EPISODES, _MOST_EPISODES = 500, 2, 32


class Ended(NamedTuple):
    """A training episode."""

    total: float
    length: int


class Trust(Checkpointed):
    """A trust region around the rule, whose radius is a distance as `Cloner` measures it."""

    def __init__(self, num_envs: int) -> None:
        self.radius = _FIRST_RADIUS
        self.totals, self.lengths = np.zeros(num_envs), np.zeros(num_envs, np.int64)
        self.longest = math.inf
        """If the rule ended no episode, returns are of stretches of this many steps."""
        self.reference = self.size = self.recent = self.progress = 0.0
        self.infeasible = math.inf
        """The return at which a limit was last exceeded. Keeping it may have to earn less."""
        self.count = 0
        """The episodes that `reference` rests on."""
        self.window = self.lag = math.inf
        """The episodes that `recent` averages, and the steps before it shows a change."""
        self.error = 0.0
        """The standard error of `recent`."""

    @property
    def is_complete(self) -> bool:
        """Whether the agent may explore as it would without a rule."""
        return self.radius >= _LARGEST

    @property
    def noise(self) -> float:
        """The size of exploration, as a multiple of that at the start."""
        return math.sqrt(self.radius / _FIRST_RADIUS)

    def ended(self, step: Transitions) -> list[Ended]:
        """Take in a step, and give the episodes that it ends."""
        envs = step.env_ids
        self.totals[envs] += step.reward
        self.lengths[envs] += 1
        envs = envs[step.terminated | step.truncated | (self.lengths[envs] >= self.longest)]
        return self._end(envs) if len(envs) else []

    def cut_episodes(self) -> list[Ended]:
        """Those under way. From now on, no episode counts for longer than these did."""
        begun, self.longest = self.lengths > 0, int(self.lengths.max())
        return self._end(begun.nonzero()[0])

    def _end(self, envs: Array) -> list[Ended]:
        episodes = list(map(Ended, self.totals[envs].tolist(), self.lengths[envs].tolist()))
        self.totals[envs] = self.lengths[envs] = 0
        return episodes

    def measure_by(self, of_rule: Sequence[Ended], of_imitation: Sequence[Ended]) -> None:
        """Set the return to keep up with: the rule's, or its imitation's if that is clearly less.

        Keeping close to a poor imitation would keep the agent poor. The rule's episodes are few,
        so the imitation's count too where they are about as good.
        """
        rule, imitation = ([one.total for one in some] for some in (of_rule, of_imitation))
        mean, deviation = float(np.mean(rule)), float(np.std(rule))
        self.size = max(abs(mean), deviation / 2) or 1.0
        self.reference = max(mean - 2 * standard_error(rule), float(np.mean([*rule, *imitation])))
        if imitation:
            self.reference = min(
                self.reference, float(np.mean(imitation)) + 2 * standard_error(imitation)
            )
        self.recent, self.count = self.reference, len(rule) + len(imitation)
        length = float(np.mean([one.length for one in of_rule]))
        needed = (deviation / (_TOLERANCE * self.size)) ** 2  # For a standard error of that size.
        episodes = min(max(needed, _FEWEST_EPISODES), _MOST_EPISODES)
        self.window = max(episodes, _FEWEST_STEPS / 4 / length)
        self.error = deviation / math.sqrt(2 * self.window - 1)
        self.lag = max(max(self.window, len(self.lengths)) * length, _FEWEST_STEPS)

    def follow(
        self,
        step: Transitions,
        progress: float,
        used: float,
        speed: float = 1.0,
        *,
        over_limit: bool = False,
    ) -> None:
        """Adjust the radius after a step. The policy has `used` so much of it.

        A `speed` below 1 slows its growth, for a critic that needs more steps to keep up.
        """
        for total, _ in self.ended(step):
            self.recent += (total - self.recent) / self.window
            if self.radius < 2 * _SMALLEST:  # This is the imitation again. Its start was lucky.
                self.count += 1
                self.reference += (total - self.reference) / self.count
        if over_limit:
            self.infeasible = self.recent
        slack = 1 + (self.recent - min(self.reference, self.infeasible)) / (_TOLERANCE * self.size)
        # Shrinking the part that is not used would change nothing. Dropping it cuts exploration
        # too, so that takes more than an unlucky episode.
        if slack < -self.error / (_TOLERANCE * self.size):
            self.radius = min(self.radius, max(2 * used, _FIRST_RADIUS))
        steps, spent = len(step.env_ids), progress - self.progress
        folds = min((speed if slack > -1 else 1) * steps / self.lag, spent * _FOLDS_PER_BUDGET)
        growth = math.exp(folds * min(max(slack, -_FASTEST), _FASTEST))
        self.radius, self.progress = min(max(self.radius * growth, _SMALLEST), _LARGEST), progress


def standard_error(returns: Sequence[float]) -> float:
    """Of their mean."""
    return float(np.std(returns)) / math.sqrt(len(returns))
