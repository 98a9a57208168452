"""All that a search has found so far, as plain values."""

import dataclasses
import math
import statistics
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from relive.runs.config import Config

_FINALISTS = 3


@dataclass(eq=False)
class Trial:
    """One training with some settings changed. The default's has no changes."""

    changes: dict[str, float]
    scores: list[tuple[int, float]] = field(default_factory=list)
    """Each stage that was evaluated, with its mean return."""
    state: Literal["complete", "pruned", "failed"] = "complete"
    seconds: float = 0.0
    error: str | None = None

    @property
    def score(self) -> float:
        """The evaluations' mean, later ones weighing more.

        It is less noisy than the last one, and tells apart two trials that both reach the top.
        """
        stages, scores = zip(*self.scores, strict=True)
        return statistics.fmean(scores, stages)


@dataclass
class Rerun:
    """One training on another seed than the trials'."""

    changes: dict[str, float]
    seed: int
    score: float | None
    """None if it failed."""
    seconds: float


@dataclass
class Record:
    """The content of `search.json`."""

    request: dict[str, Any]
    default: str
    """The text of its config, with the budget of a trial."""
    box_actions: bool
    full_steps: int | None
    """The default's own budget, if trials have a smaller one."""
    expected_seconds: float
    """Of a trial, by the pilot."""
    start_up_seconds: float
    minutes: float
    most_trials: int = 0
    spent_seconds: float = 0.0
    shared_seconds: float = 0.0
    """What the phases share: the time that was left when the search began or was extended."""
    phase: Literal["trials", "playoff", "confirmation", "finished"] = "trials"
    trials: list[Trial] = field(default_factory=list)
    playoff: list[Rerun] = field(default_factory=list)
    """Of the finalists, since the best of many single runs is often only the luckiest."""
    confirmations: list[Rerun] = field(default_factory=list)
    """Of the winner and the default, on seeds that had no part in the choice."""
    checksums: list[int] = field(default_factory=list)
    """Of each config file that the search wrote. Any other is the user's."""

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`."""
        record = cls(**document)
        record.trials = [Trial(**one) for one in document["trials"]]
        record.playoff = [Rerun(**one) for one in document["playoff"]]
        record.confirmations = [Rerun(**one) for one in document["confirmations"]]
        return record

    def config(self, changes: dict[str, Any]) -> Config:
        """The default, with these changes."""
        default = Config.from_toml(self.default, "search.json")
        algorithm = dataclasses.replace(default.algorithm, **changes)
        origins: Any = {**default.origins, **{("algorithm", name): "tuned" for name in changes}}
        return dataclasses.replace(default, algorithm=algorithm, origins=origins)

    @property
    def complete(self) -> list[Trial]:
        """The trials that were neither pruned nor failed."""
        return [trial for trial in self.trials if trial.state == "complete"]

    @property
    def finalists(self) -> list[Trial]:
        """The best trials but the default's, which the winner meets in any case."""
        others = [trial for trial in self.complete if trial.changes]
        return sorted(others, key=lambda trial: -trial.score)[:_FINALISTS]

    @property
    def winner(self) -> Trial | None:
        """The best finalist, over its trial and the seeds of the playoff that all have run."""
        played = {trial: scores_by_seed(self.playoff, trial.changes) for trial in self.finalists}

        def total(trial: Trial) -> float:
            own = played[trial]
            shared = [own[seed] for seed in own if all(seed in one for one in played.values())]
            return trial.score + sum(-math.inf if score is None else score for score in shared)

        return max(played, key=total, default=None)

    def default_scores(self) -> list[float]:
        """The default's on fresh seeds, or for want of those its trial's last evaluation."""
        scores = scores_by_seed(self.confirmations, {}).values()
        fresh = [score for score in scores if score is not None]
        return fresh or [trial.scores[-1][1] for trial in self.complete if not trial.changes]

    def seconds_for(self, changes: dict[str, float] | None = None) -> float:
        """How long a run takes: one with these changes if that is known, or else a usual one."""
        scored = [one for one in self.playoff + self.confirmations if one.score is not None]
        runs: list[Trial | Rerun] = [*self.complete, *scored]
        alike = [run for run in runs if run.changes == changes] or runs
        return statistics.median([run.seconds for run in alike] or [self.expected_seconds])


def scores_by_seed(runs: list[Rerun], changes: dict[str, float]) -> dict[int, float | None]:
    """Of those runs that had these changes."""
    return {run.seed: run.score for run in runs if run.changes == changes}
