"""A search from start to end: its folder, its workers and its result."""

import math
import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from relive.base.cores import usable_cores
from relive.base.errors import ReliveError, UsageError
from relive.base.peers import launched_as
from relive.runs.config import Config
from relive.training.workers import Workers
from relive.tuning.budget import Budget
from relive.tuning.folder import SearchFolder
from relive.tuning.pilot import begin
from relive.tuning.record import Record, scores_by_seed
from relive.tuning.request import Request
from relive.tuning.schedule import Say, Schedule
from relive.tuning.trainer import Api, Trainer
from relive.tuning.verdict import Verdict, compare

_SPARE_SECONDS, _SPARE_SHARE = 3, 0.01
"""For starting and leaving Python, ending the workers and writing the result."""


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
        return winner.changes if winner and self.verdict and self.verdict.significant else {}


def tune(
    request: Request,
    minutes: float,
    *,
    api: Api,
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
        api: The functions that train and evaluate.
        out: The folder; by default one under `runs/` that is named for the request.
        trials: The most to make.
        jobs: How many runs train at once; by default one for each core, or two for each GPU.
        overwrite: Replace the search that is in the folder.
        started: When the minutes began, by `time.monotonic`.
        say: Gets a line for each run that ends.
    """
    _check(minutes, trials)
    workers = Workers(jobs)
    folder = SearchFolder(out) if out else SearchFolder.usual(request)
    trainer = Trainer(
        api, request, folder.scratch.absolute(), max(usable_cores() // workers.most, 1)
    )
    with folder.opened(), closing(workers):
        record = None if overwrite else folder.earlier(request)
        # Starting again is not charged, or a late kill would leave no time to confirm.
        spent = max(record.spent_seconds - record.start_up_seconds, 0) if record else 0
        seconds = (1 - _SPARE_SHARE) * minutes * 60 - spent - _SPARE_SECONDS
        budget = Budget(started + seconds, workers)
        record = record or begin(trainer, workers, budget, minutes)
        if minutes > record.minutes or trials > record.most_trials:
            record.phase, record.shared_seconds = "trials", max(budget.left, 0)
        schedule = Schedule(record, trainer, budget, folder, say)
        if overwrite:
            folder.config.unlink(missing_ok=True)
        if record.phase != "finished":
            record.minutes, record.most_trials = minutes, trials
            schedule.run(workers)

        result = Result(folder.config, record, _verdict(record))
        _require_a_score(result)
        folder.write_config(_with_full_budget(record, result.changes), record)
        return result


def _check(minutes: float, trials: int) -> None:
    if not hasattr(os, "killpg"):
        raise UsageError("Tuning needs Linux or macOS. On Windows, run relive under WSL.")
    if launched_as()[1] > 1:
        raise UsageError("A search starts its own processes. Run it without torchrun.")
    if not 0 < minutes < math.inf:
        raise UsageError(f"minutes must be a finite number above 0, not {minutes}.")
    if trials < 2:
        raise UsageError(f"trials must be at least 2, the default and one other, not {trials}.")


def _verdict(record: Record) -> Verdict | None:
    if record.winner is None:
        return None
    runs = record.confirmations
    return compare(scores_by_seed(runs, {}), scores_by_seed(runs, record.winner.changes))


def _with_full_budget(record: Record, changes: dict[str, float]) -> Config:
    """With a trial's shorter one, the file would train a worse agent than no file does."""
    config = record.config(changes)
    return replace(config, run=replace(config.run, steps=record.full_steps or config.run.steps))


def _require_a_score(result: Result) -> None:
    if result.record.default_scores():
        return
    if errors := [trial.error for trial in result.record.trials if trial.state == "failed"]:
        raise ReliveError(
            f"No run of the default finished. A trial failed with: {errors[0]} "
            "Once that is mended, start again (--overwrite)."
        )
    raise UsageError("The time ran out before the default had been scored. Give more --minutes.")
