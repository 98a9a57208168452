"""What a run shows of itself: metrics, evaluations and weights. Only rank 0 keeps them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from relive.base.experience import Episode
from relive.base.rng_lock import GLOBAL_GENERATORS
from relive.collect.environments import application_for
from relive.policies.policy import Policy
from relive.runs.checkpoint import Header
from relive.runs.config import Config
from relive.runs.folder import RunFolder
from relive.runs.metrics import Line, MetricsLog
from relive.runs.weights import PolicyFactory, Weights
from relive.training.baseline import Baseline
from relive.training.evaluator import Evaluator
from relive.training.progress import Show

Callback: TypeAlias = Callable[[Line], bool | None]
"""Gets each line of metrics after step 0 as it is written. Returning False ends the run."""


def asks_to_stop(verdict: Any) -> bool:
    """Whether a callback returned False: Python's, or that of a comparison in NumPy or torch."""
    return verdict is False or (getattr(verdict, "shape", None) in ((), (1,)) and not verdict)


@dataclass(frozen=True)
class RunWriter:
    """Writes a run's metrics and weights, and tells the user's callback and the display."""

    folder: RunFolder
    config: Config
    log: MetricsLog
    policy: Policy
    policy_factory: PolicyFactory
    evaluator: Evaluator | None
    baseline: Baseline | None
    callbacks: Sequence[Callback]
    show: Show

    def write_line(self, head: Line, episodes: Sequence[Episode]) -> bool:
        """Returns whether the callback ends the run."""
        line = self.log.write(head, episodes)
        self.show(line)
        verdicts = [callback(line) for callback in self.callbacks if line["step"]]
        return any(map(asks_to_stop, verdicts))

    def score(self, step: int, stopped: Callable[[], bool], *, last: bool = False) -> Line:
        """Evaluate the policy, and keep its weights unless earlier ones did better."""
        if self.evaluator is None:
            return {}
        evaluator, stored = self.evaluator, self._stored_best()
        if stored and stored.step < step:
            evaluator.adopt(stored)
        with GLOBAL_GENERATORS:  # An overlapped step may still be under way.
            scores = evaluator.challenge(self.policy_factory, step, stopped, last=last)
            if last and (confirm := application_for(self.config.env or "").confirm_best):
                evaluator.confirm(self.policy_factory, partial(confirm, self.config))
        if (best := evaluator.best) is None:  # No weights keep the run's limits.
            self.folder.best.unlink(missing_ok=True)
            changed = False
        elif stored is None:
            changed = True
        elif stored.step > step or (stored.step == step and not last):
            # It was written between the checkpoint and a crash, and the run has yet to catch up.
            changed = evaluator.ranks_by_score and best.score > stored.score
        else:
            changed = (best.step, best.score) != (stored.step, stored.score)
        if best and changed:
            self.policy_factory.with_known_masks(best).write(self.folder.best)
        if self.baseline:
            scores |= self.baseline.scores(stopped) | (self.conclude(step, stopped) if last else {})
        return scores

    def conclude(self, step: int, stopped: Callable[[], bool] = bool) -> Line:
        """Compare the best weights with the baseline, unless that has been done."""
        if not self.baseline or self.baseline.has_concluded or not (best := self._stored_best()):
            return {}
        return self.baseline.conclude(self.policy_factory.restored(best), step, stopped)

    def _stored_best(self) -> Weights | None:
        return Weights.read(self.folder.best) if self.folder.best.exists() else None

    def header(self, step: int) -> Header:
        """What a checkpoint holds, so that the run can go on without its other files."""
        return {
            "config": self.config.to_toml(),
            "weights": self.policy_factory.describe(step),
            "metrics": self.log.extent,
        }

    def write_weights(self, step: int) -> None:
        """Save the latest weights, which are also the best in a run that does not evaluate."""
        self.policy_factory.save(self.folder.latest, self.policy, step)
        if self.evaluator is None:
            self.policy_factory.save(self.folder.best, self.policy, step)
            return
        remembers_masks = self.policy_factory.traits.known_masks is not None
        if self.evaluator.best and (remembers_masks or not self.folder.best.exists()):
            best = self._stored_best() or self.evaluator.best
            self.policy_factory.with_known_masks(best).write(self.folder.best)
