"""Saying so if the imitation earns less than the rule."""

import logging
import math
from collections.abc import Sequence
from statistics import fmean

from relive.runs.metrics import Line
from relive.starting.trust import Ended, standard_error

logger = logging.getLogger("relive")

_SHARE, _NEGLIGIBLE = 0.02, 1e-6


class FirstEvaluationCheck:
    """A callback for a run whose baseline is the rule. Its first evaluation is the imitation's."""

    def __init__(self) -> None:
        self._has_looked = False

    def __call__(self, line: Line) -> None:
        if not self._has_looked and line.keys() >= {"eval_return", "baseline_return"}:
            self._has_looked = True
            _report(line["eval_return"], line["baseline_return"], "on the same episodes")


def check_training_episodes(of_imitation: Sequence[Ended], of_rule: Sequence[Ended]) -> None:
    """For any other run. These are not the same episodes, so the gap must stand out from luck."""
    own, rule = ([one.total for one in some] for some in (of_imitation, of_rule))
    if own and fmean(rule) - fmean(own) > 2 * math.hypot(*map(standard_error, (own, rule))):
        _report(fmean(own), fmean(rule), "in training, where the imitation also explores")


def _report(own: float, rule: float, where: str) -> None:
    if rule - own > max(_SHARE * abs(rule), _NEGLIGIBLE):
        logger.warning(
            f"The imitation falls short of the rule: its mean return is {own:.5g}, and the rule's "
            f"is {rule:.5g}, {where}. Training goes on from it."
        )
