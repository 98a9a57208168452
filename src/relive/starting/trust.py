"""How far the agent may stray from the rule, by what its training episodes earn."""

import math

import numpy as np

from relive.base.experience import Transitions
from relive.learners.checkpointed import Checkpointed

_FIRST_RADIUS, _SMALLEST, _LARGEST = 0.01, 0.001, 10.0
_TOLERANCE = 0.1
"""The radius grows while the return is within this share of the rule's, and else shrinks."""
_STEPS_PER_FOLD, _FOLDS_PER_BUDGET = 700, 50
"""The radius grows e-fold in no fewer steps, and no more often."""
_REMEMBERED_STEPS, _FEWEST_REMEMBERED = 500, 8


class Trust(Checkpointed):
    """A trust region around the rule, whose radius is a distance as `Cloner` measures it."""

    def __init__(self, num_envs: int, *, heeds_returns: bool) -> None:
        self.radius, self.heeds_returns = _FIRST_RADIUS, heeds_returns
        self.totals, self.lengths = np.zeros(num_envs), np.zeros(num_envs, np.int64)
        self.longest = math.inf
        """If the rule ended no episode, returns are of stretches of this many steps."""
        self.reference = self.size = self.recent = self.progress = 0.0

    @property
    def is_complete(self) -> bool:
        """Whether the agent may explore as it would without a rule."""
        return self.radius >= _LARGEST

    @property
    def noise(self) -> float:
        """The size of exploration, as a multiple of that at the start."""
        return math.sqrt(self.radius / _FIRST_RADIUS)

    def ended(self, step: Transitions) -> list[tuple[float, int]]:
        """Take in a step, and give the return and the length of each episode that it ends."""
        envs = step.env_ids
        self.totals[envs] += step.reward
        self.lengths[envs] += 1
        envs = envs[step.terminated | step.truncated | (self.lengths[envs] >= self.longest)]
        episodes = list(zip(self.totals[envs].tolist(), self.lengths[envs].tolist(), strict=True))
        self.totals[envs] = self.lengths[envs] = 0
        return episodes

    def measure_by(self, rule: list[float], imitation: list[float]) -> None:
        """Take the rule's returns as the reference, or its imitation's if those are clearly less.

        Keeping close to a poor imitation would keep the agent poor.
        """
        mean, deviation = float(np.mean(rule)), float(np.std(rule))
        self.reference = mean - deviation / len(rule) ** 0.5
        self.size = max(abs(mean), deviation / 2) or 1.0
        if imitation:
            error = np.std(imitation) / len(imitation) ** 0.5
            self.reference = min(self.reference, float(np.mean(imitation) + 2 * error))
        self.recent = self.reference

    def follow(self, step: Transitions, progress: float, *, may_grow: bool) -> None:
        """Adjust the radius after a step."""
        for total, length in self.ended(step):
            self.recent += (total - self.recent) * min(
                length / _REMEMBERED_STEPS, 1 / _FEWEST_REMEMBERED
            )
        slack = 1 + (self.recent - self.reference) / (_TOLERANCE * self.size)
        folds = min(
            len(step.env_ids) / _STEPS_PER_FOLD, (progress - self.progress) * _FOLDS_PER_BUDGET
        )
        growth = math.exp(folds * min(max(slack, -2 if self.heeds_returns else 1), may_grow))
        self.radius, self.progress = min(max(self.radius * growth, _SMALLEST), _LARGEST), progress
