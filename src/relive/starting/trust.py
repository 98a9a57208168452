"""How far the agent may stray from the rule, by what its training episodes earn."""

import math
from collections.abc import Sequence

import numpy as np

from relive.base.experience import Transitions
from relive.learners.checkpointed import Checkpointed

_FIRST_RADIUS, _SMALLEST, _LARGEST = 0.01, 0.001, 10.0
_TOLERANCE = 0.1
"""The radius grows while the return is within this share of the rule's, and else shrinks."""
_STEPS_PER_FOLD, _FOLDS_PER_BUDGET = 700, 50
"""At the rule's return the radius grows e-fold in no fewer steps, and no more often."""
_FASTEST = 2.0
"""The most by which a return above or below that multiplies the rate."""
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
        if not len(envs):
            return []
        episodes = list(zip(self.totals[envs].tolist(), self.lengths[envs].tolist(), strict=True))
        self.totals[envs] = self.lengths[envs] = 0
        return episodes

    def cut_episodes(self) -> list[float]:
        """The returns so far. From now on, no episode counts for longer than these did."""
        totals, self.longest = self.totals[self.lengths > 0].tolist(), int(self.lengths.max())
        self.totals[:] = self.lengths[:] = 0
        return totals  # type: ignore[no-any-return]

    def measure_by(self, rule: Sequence[float], imitation: Sequence[float]) -> None:
        """Set the return to keep up with: the rule's, or its imitation's if that is clearly less.

        Keeping close to a poor imitation would keep the agent poor. The rule's episodes are few,
        so the imitation's count too where they are about as good.
        """
        mean, deviation = float(np.mean(rule)), float(np.std(rule))
        self.size = max(abs(mean), deviation / 2) or 1.0
        self.reference = max(mean - _error(rule), float(np.mean([*rule, *imitation])))
        if imitation:
            self.reference = min(self.reference, float(np.mean(imitation)) + 2 * _error(imitation))
        self.recent = self.reference

    def follow(self, step: Transitions, progress: float, used: float, *, may_grow: bool) -> None:
        """Adjust the radius after a step. The policy has `used` so much of it."""
        for total, length in self.ended(step):
            share = min(length / _REMEMBERED_STEPS, 1 / _FEWEST_REMEMBERED)
            self.recent += share * (total - self.recent)
        slack = 1.0
        if self.heeds_returns:
            slack += (self.recent - self.reference) / (_TOLERANCE * self.size)
        if slack < 0:  # Shrinking the part that is not used would change nothing.
            self.radius = min(self.radius, max(2 * used, _FIRST_RADIUS))
        steps, spent = len(step.env_ids), progress - self.progress
        folds = min(steps / _STEPS_PER_FOLD, spent * _FOLDS_PER_BUDGET)
        growth = math.exp(folds * min(max(slack, -_FASTEST), _FASTEST * may_grow))
        self.radius, self.progress = min(max(self.radius * growth, _SMALLEST), _LARGEST), progress


def _error(returns: Sequence[float]) -> float:
    return float(np.std(returns)) / math.sqrt(len(returns))
