"""Which run comes next: trials, then a playoff of the best, then the confirmation."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

from relive.base.errors import ReliveError, UsageError
from relive.training.workers import Job, OverdueError, Workers
from relive.tuning.budget import MOST_SEEDS, PLAYOFF_SEEDS, Budget
from relive.tuning.folder import SearchFolder
from relive.tuning.record import Record, Rerun, Trial, scores_by_seed
from relive.tuning.request import Request
from relive.tuning.space import Dimension, dimensions
from relive.tuning.study import Study
from relive.tuning.trainer import STAGES, Scored, Trainer

Say: TypeAlias = Callable[[str], None]
_HOPELESS = 8
"""The failures after which a search without one success gives up."""


class Schedule:
    """Hands out runs while there is time for them, and saves the record as each one ends."""

    def __init__(
        self, record: Record, trainer: Trainer, budget: Budget, folder: SearchFolder, say: Say
    ) -> None:
        self._record, self._trainer, self._budget = record, trainer, budget
        self._folder, self._say = folder, say
        self._default, self._dimensions = record.config({}), _searched(record, trainer.request)
        self._study = Study(
            self._default.algorithm, self._dimensions, record.trials, self._default.run.seed
        )

    def run(self, workers: Workers) -> None:
        """Go through the phases that are still to do."""
        record = self._record
        self._save()
        self._say(self._opening())
        if record.phase == "trials":
            workers.run(self._trials())
            record.phase = "playoff"
        if record.phase == "playoff":
            workers.run(self._playoff())
            record.phase = "confirmation"
        if record.complete:
            workers.run(self._confirmations())
        record.phase = "finished"
        self._save()

    def _opening(self) -> str:
        run, done = self._default.run, len(self._record.trials)
        names = ", ".join(one.name for one in self._dimensions)
        length = f"{run.steps:,} steps" if run.steps else f"{run.minutes:g} minutes"
        return (
            f"Searching {self._default.algorithm.name}'s {names}, with trials of {length}, "
            f"{self._budget.jobs} at a time.{f' Going on after trial {done}.' if done else ''}"
        )

    def _trials(self) -> Iterator[Job]:
        record, budget = self._record, self._budget
        for number in range(len(record.trials), record.most_trials):
            reserve = budget.for_confirmation(record)
            needed = reserve + budget.for_playoff(record) + record.seconds_for()
            failures = sum(trial.state == "failed" for trial in record.trials)
            hopeless = failures >= _HOPELESS and not record.complete
            # The default and one other are tried even if that leaves less for the rest.
            if hopeless or budget.left <= (needed if number >= 2 else 0):
                return
            trial = self._study.ask()
            yield Job(
                partial(self._trainer.trial, record.config(trial.changes), warn=not trial.changes),
                budget.deadline(record, keeping=reserve / 2),
                on_end=partial(self._end_trial, trial),
                on_report=partial(self._judge, trial),
            )

    def _judge(self, trial: Trial, news: tuple[int, float]) -> bool:
        stage, score = news
        if not self._study.report(trial, stage, score) and stage < STAGES:
            trial.state = "pruned"
        return trial.state != "pruned"

    def _end_trial(self, trial: Trial, end: float | ReliveError) -> None:
        if isinstance(end, ReliveError):
            trial.state = "pruned" if isinstance(end, OverdueError) else "failed"
            trial.error = str(end)
            outcome = f"{trial.state}. {end}"
        elif trial.state == "pruned":
            stage, score = trial.scores[-1]
            trial.seconds, outcome = end, f"pruned at {score:.5g}, after {stage / STAGES:.0%}"
        else:
            trial.seconds, outcome = end, f"{trial.score:.5g}"
        self._study.tell(trial)
        self._record.trials.append(trial)
        self._save()
        which = "" if trial.changes else ", the default"
        self._say(f"Trial {len(self._record.trials)}{which}: {outcome}")

    def _playoff(self) -> Iterator[Job]:
        record, budget = self._record, self._budget
        sides = {f"trial {record.trials.index(one) + 1}": one.changes for one in record.finalists}
        first = self._default.run.seed + 1 + MOST_SEEDS
        for seed in range(first, first + PLAYOFF_SEEDS) if len(sides) > 1 else ():
            reserve = budget.for_confirmation(record)
            if budget.left <= reserve + sum(map(record.seconds_for, sides.values())) / budget.jobs:
                return
            yield from self._reruns(record.playoff, sides, seed, keeping=reserve / 2)

    def _confirmations(self) -> Iterator[Job]:
        record, budget = self._record, self._budget
        sides: dict[str, dict[str, float]] = {"the default": {}}
        if record.winner:
            sides["the winner"] = record.winner.changes
        first = self._default.run.seed + 1
        for seed in range(first, first + MOST_SEEDS):
            if seed > first and budget.left <= max(map(record.seconds_for, sides.values())):
                return
            yield from self._reruns(record.confirmations, sides, seed, keeping=0)

    def _reruns(
        self, runs: list[Rerun], sides: dict[str, dict[str, float]], seed: int, keeping: float
    ) -> Iterator[Job]:
        """Each side on this seed, unless `runs` has it already."""

        def note(name: str, end: Scored | ReliveError) -> None:
            if isinstance(end, OverdueError) and self._budget.left <= keeping:
                return  # The end of the budget is no failure of these settings.
            score, seconds = end if isinstance(end, Scored) else (None, 0.0)
            runs.append(Rerun(sides[name], seed, score, seconds))
            self._save()
            outcome = f"failed. {end}" if score is None else f"{score:.5g}"
            self._say(f"Seed {seed}, {name}: {outcome}")

        for name, changes in sides.items():
            if seed not in scores_by_seed(runs, changes) and self._budget.left > keeping:
                work = partial(self._trainer.rerun, self._record.config(changes), seed)
                yield Job(work, self._budget.deadline(self._record, keeping), partial(note, name))

    def _save(self) -> None:
        self._record.spent_seconds = self._record.minutes * 60 - self._budget.left
        self._folder.save(self._record)


def _searched(record: Record, request: Request) -> list[Dimension]:
    default = record.config({}).algorithm
    usual, fixed = dimensions(default, box_actions=record.box_actions), request.named(type(default))
    if free := [one for one in usual if one.name not in fixed]:
        return free
    names = ", ".join(one.name for one in usual) or "nothing"
    raise UsageError(
        f"Nothing is left to search. For {default.name} that is {names}; a setting that a flag or "
        "the config file names stays fixed."
    )
