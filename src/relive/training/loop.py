"""The one training loop. It owns the budget, and says when to log, evaluate and save."""

import logging
import math
import threading
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

from relive.agents.playing import StoppedError
from relive.base.compiled import time_compiling
from relive.base.errors import UsageError
from relive.base.peers import Peers
from relive.capture import Capture
from relive.collect.actors.source import Asynchronous
from relive.collect.source import Source, SourceFailedError
from relive.learners.learner import Learner
from relive.policies.policy import Policy
from relive.runs.folder import RunFolder
from relive.runs.metrics import Line
from relive.runs.settings import RunSettings
from relive.training.checkpointer import Checkpointer
from relive.training.evaluator import Evaluator
from relive.training.interrupts import deferred_signals
from relive.training.writer import RunWriter

logger = logging.getLogger("relive")

DRY_RUN = 16
"""A budget of so few steps tries the set-up out. Nobody takes its weights for trained."""
_CHECKPOINT_SECONDS = 120
_SECONDS_BETWEEN_MEETINGS = 0.5


@dataclass
class Clock:
    """How far a run has come. Steps count over all ranks, and the times are rank 0's."""

    horizon_steps: int | None
    horizon_seconds: float | None
    """The first budget, which schedules follow even after the run is extended."""
    steps: int = 0
    seconds: float = 0.0
    """Spent on collecting and learning."""
    elapsed: float = 0.0
    """Also counts evaluations and checkpoints."""
    logged_steps: int = 0
    logged_seconds: float = 0.0
    evaluations: int = 0
    evaluation_due: bool = False
    """Whether one comes before the next step: of first weights, or one that was interrupted."""
    updated: bool = False

    def share_of(self, steps: int | None, seconds: float | None) -> float:
        """How much is spent of a budget in steps, or else in seconds."""
        return self.steps / steps if steps else self.elapsed / (seconds or math.inf)

    @property
    def progress(self) -> float:
        """The share of the first budget that is spent."""
        return self.share_of(self.horizon_steps, self.horizon_seconds)


class HeadStart(NamedTuple):
    """What went into a new run's first weights."""

    steps: int
    seconds: float


class Parts(NamedTuple):
    """What the loop drives."""

    source: Source
    learner: Learner
    policy: Policy
    peers: Peers
    lagging: Asynchronous | None
    """The actors behind the source, if they need to hear of updates."""
    capture: Capture
    head_start: HeadStart | None = None


class Loop:
    """Every rank runs one. `writer` is None on all but the first."""

    def __init__(
        self, parts: Parts, settings: RunSettings, folder: RunFolder, writer: RunWriter | None
    ) -> None:
        self._source, self._learner, self._peers = parts.source, parts.learner, parts.peers
        self._lagging, self._capture = parts.lagging, parts.capture
        self._head_start = parts.head_start
        self._checkpointer = Checkpointer(
            parts.policy,
            {"learner": parts.learner, "capture": parts.capture, "source": parts.source},
            parts.peers,
            folder,
            writer,
        )
        self._settings, self.folder, self._writer = settings, folder, writer
        self._evaluator = writer.evaluator if writer else None
        self._evaluations = (self._evaluator or Evaluator).evaluations
        # At least a step for each environment, which a game hands over a few at a time.
        steps = settings.steps and max(settings.steps, self._source.num_envs)
        self._budget = steps, settings.minutes and settings.minutes * 60
        self.clock = Clock(*self._budget)

    def run(self) -> None:
        """Spend the budget. On Ctrl-C or SIGTERM, save first and raise KeyboardInterrupt."""
        with ExitStack() as stack:
            if self._writer:
                self._writer.log.open(self.clock.steps)
                stack.enter_context(closing(self._writer.log))
            interrupted = stack.enter_context(deferred_signals())
            try:
                self._spend_budget(interrupted)
            except SourceFailedError as failure:
                message = f"{failure} The run had taken {self.clock.steps:,} steps."
                if self._peers.count == 1:  # Other ranks are not here to save with.
                    self._save()
                    message = f"{failure} {self._how_to_resume()}"
                raise type(failure)(message) from None
            self._save()
        if interrupted.is_set():
            if self._writer:
                logger.warning(self._how_to_resume())
            raise KeyboardInterrupt
        if self._writer and not self.clock.updated:
            self._report_no_update(self._writer)
        if self._evaluator and self._spent() >= 1:
            self._evaluator.conclude()

    def _report_no_update(self, writer: RunWriter) -> None:
        """A budget in minutes cannot be checked beforehand against the algorithm's warm-up."""
        message = (
            f"The run ended after {self.clock.steps:,} steps without an update, so it has learned "
            "nothing. Lower learning_starts or rollout_steps, or go on with: relive resume "
            f"{self.folder.path} --steps N"
        )
        dry = (self._settings.steps or math.inf) <= DRY_RUN
        if self._spent() >= 1 and writer.config.init_from is None and not dry:
            raise UsageError(message)
        logger.warning(message)

    def _how_to_resume(self) -> str:
        return f"Saved at step {self.clock.steps:,}. To go on: relive resume {self.folder.path}"

    def _spend_budget(self, interrupted: threading.Event) -> None:
        if self._head_start:
            self.clock.steps, self.clock.seconds = self._head_start
            self.clock.elapsed = self.clock.seconds
            self.clock.evaluation_due = self.clock.updated = True
            self._save()  # So that a resumed run never has to repeat it.
        self._saved_at = self.clock.elapsed
        over = self._spent() >= 1
        if self.clock.evaluation_due:
            over = self._log_and_save(self.clock.steps, interrupted, stopping=False)
        while not over:
            steps_before = self.clock.steps
            with time_compiling(self._discount_start_up):
                self._train(interrupted)
            if stopping := self._meet(interrupted.is_set()):
                interrupted.set()
            over = self._log_and_save(steps_before, interrupted, stopping=stopping)

    def _discount_start_up(self, seconds: float) -> None:
        """Kernels compile on their first call, which is neither training nor budget."""
        self.clock.seconds = max(self.clock.seconds - seconds, self.clock.logged_seconds + 1e-6)
        self.clock.elapsed -= seconds

    def _spent(self) -> float:
        return self.clock.share_of(*self._budget)

    def _train(self, interrupted: threading.Event) -> None:
        """Collect and learn until something else is due."""
        clock, source, learner, ranks = self.clock, self._source, self._learner, self._peers.count
        last_step = self._next_stop()
        deadline = min(self._budget[1] or math.inf, self._saved_at + _CHECKPOINT_SECONDS)
        if self._evaluator and ranks == 1 and (horizon := clock.horizon_seconds):
            deadline = min(deadline, horizon * (clock.evaluations + 1) / self._evaluations)
        before = clock.elapsed
        origin = time.perf_counter() - before
        while clock.steps < last_step:
            step = source.collect(learner.act)
            clock.steps += len(step.env_ids) * ranks
            if metrics := learner.learn(step, clock.progress):
                clock.updated = True
                if self._writer:
                    self._writer.log.note(metrics)
                if self._lagging:
                    self._lagging.note_update()
            if ranks == 1:  # Several ranks heed the time and signals only when they meet.
                clock.elapsed = time.perf_counter() - origin
                if clock.elapsed >= deadline or interrupted.is_set():
                    break
        self._capture.stream.wait()
        clock.elapsed = time.perf_counter() - origin
        clock.seconds += clock.elapsed - before

    def _next_stop(self) -> float:
        clock, settings = self.clock, self._settings
        periods = settings.log_every, self._eval_period(), settings.checkpoint_every
        stops = [(clock.steps // period + 1) * period for period in periods if period]
        if self._peers.count > 1:
            stride = clock.steps / max(clock.seconds, 1) * _SECONDS_BETWEEN_MEETINGS
            stops.append(clock.steps + 1 + int(stride))
        return min(self._budget[0] or math.inf, *stops)

    def _meet(self, stopping: bool) -> bool:
        """Take rank 0's times, and find out whether any rank wants to stop."""
        clock, leads = self.clock, self._peers.rank == 0
        own = np.array([stopping, clock.seconds * leads, clock.elapsed * leads])
        votes, clock.seconds, clock.elapsed = self._peers.sum(own).tolist()
        return bool(votes)

    def _eval_period(self) -> int | None:
        horizon = self.clock.horizon_steps
        return self._settings.eval_every or (horizon and -(-horizon // self._evaluations))

    def _log_and_save(
        self, steps_before: int, interrupted: threading.Event, *, stopping: bool
    ) -> bool:
        """Evaluate, log and save where they are due. Returns whether the run is over."""
        clock, settings, started = self.clock, self._settings, time.perf_counter()

        def passed(period: int | None) -> bool:
            return period is not None and clock.steps // period > steps_before // period

        period = self._eval_period()
        evaluations = clock.steps // period if period else int(clock.progress * self._evaluations)
        finished = self._spent() >= 1
        if self._evaluator and evaluations > clock.evaluations:
            clock.evaluation_due |= self._evaluator.within_share(clock.steps, clock.elapsed)
        clock.evaluations = evaluations
        evaluating = clock.evaluation_due = self._peers.broadcast(
            bool(self._evaluator and (finished or clock.evaluation_due))
        )
        scores = self._evaluate(interrupted, last=finished) if evaluating else {}
        if clock.evaluation_due:  # It was interrupted. A resumed run does it, and writes its line.
            interrupted.set()
            return True
        if (finished or evaluating or passed(settings.log_every)) and self._write_line(scores):
            stopping = True
            judged = finished or (evaluating and (self._evaluator or Evaluator).always_selects)
            if self._writer and not judged:  # The last weights may be the best.
                with suppress(StoppedError):
                    self._writer.score(clock.steps, interrupted.is_set)
        over = self._meet(finished or stopping)

        overdue = clock.elapsed >= self._saved_at + _CHECKPOINT_SECONDS
        if not over and (
            passed(settings.checkpoint_every) if settings.checkpoint_every else overdue
        ):
            self._save()
        elif overdue:
            self._saved_at = clock.elapsed
        clock.elapsed += time.perf_counter() - started
        return self._meet(over)

    def _evaluate(self, interrupted: threading.Event, *, last: bool) -> Line:
        """Rank 0's scores. The evaluation stays due if it is interrupted."""
        scores = None
        if self._evaluator:
            self._evaluator.schedule(self.clock.progress)
        with suppress(StoppedError):
            if self._writer:
                scores = self._writer.score(self.clock.steps, interrupted.is_set, last=last)
        self.clock.evaluation_due = self._peers.broadcast(scores is None)
        return scores or {}

    def _write_line(self, scores: Line) -> bool:
        """Returns whether the callback ends the run."""
        clock = self.clock
        rate = (clock.steps - clock.logged_steps) / max(clock.seconds - clock.logged_seconds, 1e-9)
        clock.logged_steps, clock.logged_seconds = clock.steps, clock.seconds
        head = {
            "step": clock.steps,
            "seconds": round(clock.seconds, 3),
            "steps_per_second": round(rate, 1),
            "progress": round(min(self._spent(), 1), 6),
            **(self._lagging.pop_lag() if self._lagging else {}),
        }
        episodes = self._source.pop_episodes()
        if self._writer is None:
            return False
        return self._writer.write_line(head | scores, episodes)

    def _save(self) -> None:
        self._capture.verify()
        self._checkpointer.save(asdict(self.clock), self.clock.steps)
        self._saved_at = self.clock.elapsed

    def load(self) -> bool:
        """Go back to the folder's checkpoint. Returns whether there is one."""
        if clock := self._checkpointer.load():
            self.clock = Clock(**clock)
        return bool(clock)
