"""Which settings to try next, by Optuna's TPE sampler, and which trials to prune."""

import statistics
from collections.abc import Mapping, Sequence

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.trial import TrialState

from relive.learners.learner import Algorithm
from relive.tuning.record import Trial
from relive.tuning.space import Dimension

_RANDOM_TRIALS = 6
_UNPRUNED_TRIALS = 3
_FIRST_PRUNED_STAGE = 2
"""Before it, a learner may hardly have begun, and its score is luck."""


class Study:
    """It lives in memory and is rebuilt from the record, so a kill leaves no storage locked."""

    def __init__(
        self,
        default: Algorithm,
        dimensions: Sequence[Dimension],
        earlier: Sequence[Trial],
        seed: int,
    ) -> None:
        self._default, self._dimensions = default, dimensions
        self._bounds = {one.name: one.bounds(getattr(default, one.name)) for one in dimensions}
        self._distributions: dict[str, BaseDistribution] = {
            name: FloatDistribution(*bounds, log=True) for name, bounds in self._bounds.items()
        }
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(
            direction="maximize",
            # With the same seed, a continued search would draw its first trials again.
            sampler=optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS, seed=(seed + len(earlier)) % 2**32
            ),
        )
        for trial in earlier:
            state, value = _outcome(trial)
            self._study.add_trial(
                optuna.trial.create_trial(
                    state=state,
                    value=value,
                    params=self._point(trial.changes),
                    distributions=self._distributions,
                    intermediate_values=dict(trial.scores),
                )
            )
        self._default_due = all(trial.changes or trial.state != "complete" for trial in earlier)
        self._complete = [trial for trial in earlier if trial.state == "complete"]
        self._running: dict[Trial, optuna.Trial] = {}

    def ask(self) -> Trial:
        """The next trial. The first is the default."""
        is_default, self._default_due = self._default_due, False
        if is_default:
            self._study.enqueue_trial(self._point({}))
        asked = self._study.ask(self._distributions)
        values = {one.name: one.value(asked.params[one.name]) for one in self._dimensions}
        trial = Trial({} if is_default else values)
        self._running[trial] = asked
        return trial

    def report(self, trial: Trial, stage: int, score: float) -> bool:
        """Note an evaluation. Returns whether the trial is worth going on with.

        Optuna's MedianPruner judges a trial by its best stage, and so keeps one that has collapsed.
        """
        trial.scores.append((stage, score))
        self._running[trial].report(score, stage)
        others = [own for one in self._complete for at, own in one.scores if at == stage]
        if not trial.changes or stage < _FIRST_PRUNED_STAGE or len(others) < _UNPRUNED_TRIALS:
            return True
        return score >= statistics.median(others)

    def tell(self, trial: Trial) -> None:
        """Note how a trial ended."""
        state, value = _outcome(trial)
        self._study.tell(self._running.pop(trial), value, state)
        if trial.state == "complete":
            self._complete.append(trial)

    def _point(self, changes: Mapping[str, float]) -> dict[str, float]:
        """Rounding may have taken a value just past its bounds."""
        point = {}
        for one in self._dimensions:
            low, high = self._bounds[one.name]
            value = changes.get(one.name, getattr(self._default, one.name))
            point[one.name] = min(max(one.coordinate(value), low), high)
        return point


def _outcome(trial: Trial) -> tuple[TrialState, float | None]:
    """A failure counts as pruned: the sampler avoids those, and would ignore a failed one."""
    if trial.state == "complete":
        return TrialState.COMPLETE, trial.score
    return TrialState.PRUNED, None
