"""Judging a run against its own imitation of the rule, and that imitation against the rule."""

import logging
import math
from collections.abc import Callable

from relive.agents.playing import means
from relive.runs.metrics import Line
from relive.runs.weights import PolicyFactory
from relive.training.evaluator import Evaluator

logger = logging.getLogger("relive")

_FRESH_SEEDS = 3_000_000
_SHARE_OF_STEPS, _SHARE_OF_TIME, _MOST_EPISODES = 0.1, 0.03, 100
_SHORTFALL = 0.02


class ImitationEvaluator(Evaluator):
    """The imitation stays the best unless other weights also beat it on fresh episodes."""

    def challenge(
        self, factory: PolicyFactory, step: int, stopped: Callable[[], bool], *, last: bool
    ) -> Line:
        """The highest of many scores is partly luck, so the `last` evaluation checks it."""
        scores = super().challenge(factory, step, stopped, last=last)
        self._first = self._first or self.best
        if last and self.best and self._first and self.best.step != self._first.step:
            count, seed = self._affordable_episodes(), self._seed + _FRESH_SEEDS
            best, first = (
                means(self._play(self._player(factory.restored(one)), stopped, count, seed))
                for one in (self.best, self._first)
            )
            if best["return"] < first["return"]:
                self.best = self._first
        return scores

    def _affordable_episodes(self) -> int:
        """For each of two policies, and no fewer than an evaluation has."""
        terms, settings = self.terms, self._settings
        steps, seconds = terms.last
        if settings.minutes:
            evaluations = _SHARE_OF_TIME * settings.minutes * 60 / seconds
        else:
            evaluations = _SHARE_OF_STEPS * (settings.steps or 0) / steps
        affordable = min(math.floor(terms.episodes * evaluations / 2), _MOST_EPISODES)
        return max(affordable, terms.episodes)


class ShortfallNotice:
    """A callback that says so if the first evaluation, the imitation's, is below the rule's."""

    def __init__(self) -> None:
        self._has_looked = False

    def __call__(self, line: Line) -> None:
        if self._has_looked or not line.keys() >= {"eval_return", "baseline_return"}:
            return
        self._has_looked, own, rule = True, line["eval_return"], line["baseline_return"]
        if own < rule - _SHORTFALL * abs(rule):
            logger.warning(
                f"The imitation falls short of the rule: its mean return is {own:.5g}, and the "
                f"rule's is {rule:.5g} on the same episodes. Training goes on from it. A larger "
                "budget gives it more labels."
            )
