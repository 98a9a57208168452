"""The start of a search: what the default is, and how long a trial of it can be."""

import dataclasses
import math
from collections.abc import Iterator
from functools import partial

from relive.base.errors import ReliveError, UsageError
from relive.training.workers import Job, OverdueError, Workers
from relive.tuning.budget import Budget
from relive.tuning.record import Record
from relive.tuning.trainer import Pilot, Trainer

_LONGEST_SECONDS = 20
_ATTEMPTS = 3
_FEWEST_IN_A_ROW = 3
"""Runs that a worker must have time for: a trial, and the two of a confirmation."""


def begin(trainer: Trainer, workers: Workers, budget: Budget, minutes: float) -> Record:
    """The record of a new search. Trials get the default's budget, or as much of it as fits."""
    config, pace, box_actions = _measure(trainer, workers, budget)
    if not config.run.eval_episodes:
        raise UsageError("Trials are compared by evaluations, so eval_episodes must be at least 1.")
    steps = config.run.steps
    if steps and "steps" not in trainer.request.named(type(config.algorithm)):
        fitting = float(f"{pace * budget.trial_seconds:.2g}")
        steps = min(steps, max(int(fitting), 1))
    seconds = steps / pace if steps else 60 * (config.run.minutes or 0)
    if _FEWEST_IN_A_ROW * seconds > budget.left:
        needed = math.ceil(minutes * seconds / max(budget.trial_seconds, 1e-3))
        raise UsageError(
            f"One trial would take about {seconds:,.0f} s, which leaves no time for a search. "
            f"Give about --minutes {needed}, or a smaller budget for a trial (--steps)."
        )
    default = dataclasses.replace(config, run=dataclasses.replace(config.run, steps=steps))
    return Record(
        request=trainer.request.describe(),
        default=default.to_toml(),
        box_actions=box_actions,
        full_steps=None if steps == config.run.steps else config.run.steps,
        expected_seconds=seconds,
        start_up_seconds=minutes * 60 - budget.left,
        minutes=minutes,
    )


def _measure(trainer: Trainer, workers: Workers, budget: Budget) -> Pilot:
    """Every worker runs the pilot, so that each is warm and the pace is a busy machine's."""
    ends: list[Pilot | ReliveError] = []
    work = partial(trainer.pilot, min(budget.trial_seconds, _LONGEST_SECONDS))

    def attempts() -> Iterator[Job]:
        for _ in range(workers.count + _ATTEMPTS - 1):
            if budget.left <= 0 or any(isinstance(end, Pilot) for end in ends):
                return
            yield Job(work, budget.end, ends.append)

    workers.run(attempts())
    pilots = [end for end in ends if isinstance(end, Pilot)]
    errors = [end for end in ends if not isinstance(end, Pilot | OverdueError)]
    if pilots and budget.left > 0:
        return min(pilots, key=lambda pilot: pilot.steps_per_second)
    if errors and isinstance(errors[0], UsageError):
        raise errors[0]
    if errors:
        raise ReliveError(f"The default does not train. {errors[0]}")
    raise UsageError(
        "The time ran out before the first trial. Give more --minutes: starting takes some "
        "seconds, and up to a minute when kernels have to be compiled."
    )
