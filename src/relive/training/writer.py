"""What a run shows of itself: metrics, evaluations and weights. Only rank 0 keeps them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from relive.base.experience import Episode
from relive.policies.policy import Policy
from relive.runs.folder import RunFolder
from relive.runs.metrics import Line, MetricsLog
from relive.runs.weights import PolicyFactory, Weights

Callback: TypeAlias = Callable[[Line], bool | None]
"""Gets each line of metrics as it is written. Returning False ends the run."""


@dataclass(frozen=True)
class RunWriter:
    folder: RunFolder
    log: MetricsLog
    policy: Policy
    policy_factory: PolicyFactory
    evaluate: Callable[[], float] | None
    callback: Callback | None

    def write_line(self, head: Line, episodes: Sequence[Episode], *, evaluating: bool) -> bool:
        """Returns whether the callback ends the run, whose last weights are then evaluated."""
        step = int(head["step"])
        line = self.log.write(head | (self._score(step) if evaluating else {}), episodes)
        stops = self.callback is not None and self.callback(line) is False
        if stops and not evaluating:
            self._score(step)
        return stops

    def _score(self, step: int) -> Line:
        """Score the policy, and keep its weights unless earlier ones did better."""
        if self.evaluate is None:
            return {}
        score, best = self.evaluate(), self.folder.best
        record = Weights.read(best).description["score"] if best.exists() else None
        if record is None or score >= record:
            self.policy_factory.save(best, self.policy, step, score)
        return {"eval_return": score}

    def write_weights(self, step: int) -> None:
        self.policy_factory.save(self.folder.latest, self.policy, step)
        if self.evaluate is None:
            self.policy_factory.save(self.folder.best, self.policy, step)
