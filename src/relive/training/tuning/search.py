"""A search from start to end: a pilot, the trials, and the winner against the default."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

from relive.base.cores import usable_cores
from relive.base.errors import ReliveError, UsageError
from relive.base.peers import launched_as
from relive.training.tuning.budget import Budget
from relive.training.tuning.folder import SearchFolder
from relive.training.tuning.pilot import begin
from relive.training.tuning.record import Confirmation, Record, Trial
from relive.training.tuning.request import Request
from relive.training.tuning.space import Dimension, dimensions
from relive.training.tuning.study import Study
from relive.training.tuning.tasks import STAGES, Scored, Tasks
from relive.training.tuning.verdict import MOST_SEEDS, Verdict, compare
from relive.training.tuning.workers import OverdueError, Task, Workers

Say: TypeAlias = Callable[[str], None]
_EXIT_SECONDS = 2
"""For ending the workers, writing the result and leaving Python."""
_HOPELESS = 8
"""The failures after which a search without one success gives up."""


class Result(NamedTuple):
    """A search that has ended."""

    config: Path
    """The file for `train --config`."""
    record: Record
    verdict: Verdict | None
    """None if the winner and the default did not both finish on any fresh seed."""

    @property
    def changes(self) -> dict[str, float]:
        """How the file differs from the default."""
        winner = self.record.winner
        return winner.changes if winner and self.verdict and self.verdict.keeps_winner else {}


def tune(
    request: Request,
    minutes: float,
    *,
    out: Path | None,
    trials: int,
    jobs: int | None,
    overwrite: bool,
    started: float,
    say: Say,
) -> Result:
    """Search for better settings, or go on with the search that is in the folder.

    Args:
        request: What to tune.
        minutes: The budget, of which an earlier start of this search has spent some.
        out: The folder; by default one under `runs/` that is named for the request.
        trials: The most to make.
        jobs: How many runs train at once; by default one for each core.
        overwrite: Replace the search that is in the folder.
        started: When the minutes began, by `time.monotonic`.
        say: Gets a line for each run that ends.
    """
    jobs = usable_cores() if jobs is None else jobs
    _check(minutes, trials, jobs)
    folder = SearchFolder(out) if out else SearchFolder.usual(request)
    tasks = Tasks(request, folder.scratch.absolute(), max(usable_cores() // jobs, 1))
    with folder.opened(), closing(Workers(jobs)) as workers:
        record = None if overwrite else folder.earlier(request)
        # Starting again is not charged, or a late kill would leave no time to confirm.
        spent = max(record.spent_seconds - record.start_up_seconds, 0) if record else 0
        budget = Budget(started + minutes * 60 - spent - _EXIT_SECONDS, jobs)
        record = record or begin(tasks, workers, budget, minutes)
        if minutes > record.minutes or trials > record.most_trials:
            record.phase = "searching"
        search = _Search(record, tasks, budget, folder, say)
        if overwrite:
            folder.config.unlink(missing_ok=True)
        if record.phase != "finished":
            record.minutes, record.most_trials = minutes, trials
            search.run(workers)

        rival = record.fresh_scores(record.winner.changes) if record.winner else {}
        result = Result(folder.config, record, compare(record.fresh_scores({}), rival))
        _require_a_score(result)
        folder.write_config(record.config(result.changes), record)
        return result


def _check(minutes: float, trials: int, jobs: int) -> None:
    if launched_as()[1] > 1:
        raise UsageError("A search starts its own processes. Run it without torchrun.")
    if not 0 < minutes < math.inf:
        raise UsageError(f"minutes must be a finite number above 0, not {minutes}.")
    if trials < 2:
        raise UsageError(f"trials must be at least 2, the default and one other, not {trials}.")
    if jobs < 1:
        raise UsageError(f"jobs must be at least 1, not {jobs}.")


def _require_a_score(result: Result) -> None:
    if result.record.default_scores():
        return
    if errors := [trial.error for trial in result.record.trials if trial.state == "failed"]:
        raise ReliveError(
            f"No run of the default finished. A trial failed with: {errors[0]} "
            "Once that is mended, start again (--overwrite)."
        )
    raise UsageError("The time ran out before the default had been scored. Give more --minutes.")


def _searched(record: Record, request: Request) -> list[Dimension]:
    default = record.config({}).algorithm
    if free := dimensions(default, fixed=request.named(type(default))):
        return free
    names = ", ".join(one.name for one in dimensions(default, fixed=())) or "nothing"
    raise UsageError(
        f"Nothing is left to search. For {default.name} that is {names}; a setting that a flag or "
        "the config file names stays fixed."
    )


class _Search:
    """Hands out runs while there is time for them, and saves the record as each one ends."""

    def __init__(
        self, record: Record, tasks: Tasks, budget: Budget, folder: SearchFolder, say: Say
    ) -> None:
        self._record, self._tasks, self._budget = record, tasks, budget
        self._folder, self._say = folder, say
        self._default, self._dimensions = record.config({}), _searched(record, tasks.request)
        self._study = Study(
            self._default.algorithm, self._dimensions, record.trials, self._default.run.seed
        )

    def run(self, workers: Workers) -> None:
        record = self._record
        self._save()
        self._say(self._opening())
        if record.phase == "searching":
            workers.run(self._trials())
            record.phase = "confirming"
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

    def _trials(self) -> Iterator[Task]:
        record, budget = self._record, self._budget
        for number in range(len(record.trials), record.most_trials):
            reserve = budget.reserve(record)
            needed = reserve + record.seconds_for() if number >= 2 else 0
            failures = sum(trial.state == "failed" for trial in record.trials)
            if budget.left <= needed or (failures >= _HOPELESS and not record.complete):
                return
            trial = self._study.ask()
            yield Task(
                partial(self._tasks.trial, record.config(trial.changes), warn=not trial.changes),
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

    def _confirmations(self) -> Iterator[Task]:
        record, budget = self._record, self._budget
        sides = [{}, record.winner.changes] if record.winner else [{}]
        first = self._default.run.seed + 1
        for seed in range(first, first + MOST_SEEDS):
            for changes in sides:
                if seed in record.fresh_scores(changes):
                    continue
                if budget.left <= (record.seconds_for(changes) if seed > first else 0):
                    return
                yield Task(
                    partial(self._tasks.confirmation, record.config(changes), seed),
                    budget.deadline(record),
                    on_end=partial(self._end_confirmation, changes, seed),
                )

    def _end_confirmation(
        self, changes: dict[str, float], seed: int, end: Scored | ReliveError
    ) -> None:
        if isinstance(end, OverdueError) and self._budget.left <= 0:
            return  # The end of the budget is no failure of these settings.
        score, seconds = end if isinstance(end, Scored) else (None, 0.0)
        self._record.confirmations.append(Confirmation(changes, seed, score, seconds))
        self._save()
        outcome = f"failed. {end}" if score is None else f"{score:.5g}"
        self._say(f"Seed {seed}, the {'winner' if changes else 'default'}: {outcome}")

    def _save(self) -> None:
        self._record.spent_seconds = self._record.minutes * 60 - self._budget.left
        self._folder.save(self._record)
