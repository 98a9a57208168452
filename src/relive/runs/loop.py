"""The one training loop. It owns the budget, logging, evaluation and checkpoints."""

import math
import signal
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from typing import NamedTuple, TypeAlias

import torch

from relive.base.compiled import time_compiling
from relive.base.state import State
from relive.collect.source import Source
from relive.learners.learner import Learner, Part, restore, snapshot
from relive.policies.policy import Policy
from relive.runs.checkpoint import write_checkpoint
from relive.runs.config import RunSettings
from relive.runs.folder import RunFolder
from relive.runs.metrics import Line, MetricsLog
from relive.runs.weights import Blueprint, Weights

Callback: TypeAlias = Callable[[Line], bool | None]
"""Gets each line of metrics as it is written. Returning False ends the run."""

_CHECKPOINT_SECONDS = 120
_EVALUATIONS = 20


@dataclass
class Clock:
    """How far a run has come."""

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

    def share_of(self, steps: int | None, seconds: float | None) -> float:
        return self.steps / steps if steps else self.elapsed / (seconds or math.inf)

    @property
    def progress(self) -> float:
        return self.share_of(self.horizon_steps, self.horizon_seconds)


class Parts(NamedTuple):
    source: Source
    learner: Learner
    policy: Policy
    blueprint: Blueprint
    evaluate: Callable[[], list[float]] | None


class Loop:
    def __init__(
        self, parts: Parts, folder: RunFolder, settings: RunSettings, callback: Callback | None
    ) -> None:
        self.folder, self.settings, self.callback = folder, settings, callback
        self.source, self.learner, self.policy, self.blueprint, self.evaluate = parts
        self._budget = settings.steps, settings.minutes and settings.minutes * 60
        self.clock = Clock(*self._budget)
        self._log = MetricsLog(folder.metrics, folder.tensorboard if settings.tensorboard else None)

    def run(self) -> None:
        """Spend the budget. On Ctrl-C or SIGTERM, save first and raise KeyboardInterrupt."""
        self._log.open(self.clock.steps)
        with closing(self._log), _deferred_signals() as interrupted:
            self._saved_at = self.clock.elapsed
            finished = self._spent() >= 1
            while not finished and not interrupted.is_set():
                steps_before = self.clock.steps
                with time_compiling(self._discount_start_up):
                    self._train(interrupted)
                finished = self._keep_records(steps_before)
            self._save()
        if interrupted.is_set():
            raise KeyboardInterrupt

    def _discount_start_up(self, seconds: float) -> None:
        """Kernels compile on their first call, which is neither training nor budget."""
        self.clock.seconds = max(self.clock.seconds - seconds, self.clock.logged_seconds + 1e-6)
        self.clock.elapsed -= seconds

    def _spent(self) -> float:
        return self.clock.share_of(*self._budget)

    def _train(self, interrupted: threading.Event) -> None:
        """Collect and learn until something else is due."""
        clock, source, learner, settings = self.clock, self.source, self.learner, self.settings
        periods = settings.log_every, self._eval_period(), settings.checkpoint_every
        last_step = min(
            settings.steps or math.inf,
            *((clock.steps // period + 1) * period for period in periods if period),
        )
        deadline = min(self._budget[1] or math.inf, self._saved_at + _CHECKPOINT_SECONDS)
        before = clock.elapsed
        origin = time.perf_counter() - before
        while True:
            step = source.collect(learner.act)
            clock.steps += len(step.env_ids)
            if metrics := learner.learn(step, clock.progress):
                self._log.note(metrics)
            clock.elapsed = time.perf_counter() - origin
            if clock.steps >= last_step or clock.elapsed >= deadline or interrupted.is_set():
                break
        clock.seconds += clock.elapsed - before

    def _eval_period(self) -> int | None:
        horizon = self.clock.horizon_steps
        return self.settings.eval_every or (horizon and -(-horizon // _EVALUATIONS))

    def _keep_records(self, steps_before: int) -> bool:
        """Evaluate, log and save where they are due. Returns whether the run is over."""
        clock, settings, started = self.clock, self.settings, time.perf_counter()

        def passed(period: int | None) -> bool:
            return period is not None and clock.steps // period > steps_before // period

        period = self._eval_period()
        evaluations = clock.steps // period if period else int(clock.progress * _EVALUATIONS)
        finished = self._spent() >= 1
        evaluates = self.evaluate is not None and (finished or evaluations > clock.evaluations)
        clock.evaluations = evaluations
        if finished or evaluates or passed(settings.log_every):
            line = self._write_line(self._evaluate() if evaluates else {})
            if self.callback and self.callback(line) is False and not finished:
                finished = True
                if not evaluates:
                    self._evaluate()

        overdue = clock.elapsed >= self._saved_at + _CHECKPOINT_SECONDS
        if passed(settings.checkpoint_every) or (overdue and not settings.checkpoint_every):
            if not finished:
                self._save()
        elif overdue:
            self._saved_at = clock.elapsed
        clock.elapsed += time.perf_counter() - started
        return finished

    def _evaluate(self) -> Line:
        """Score the policy, and keep its weights unless earlier ones did better."""
        if self.evaluate is None:
            return {}
        score, best = statistics.fmean(self.evaluate()), self.folder.best
        record = Weights.read(best).description["score"] if best.exists() else None
        if record is None or score >= record:
            self.blueprint.save(best, self.policy, self.clock.steps, score)
        return {"eval_return": score}

    def _write_line(self, evaluation: Line) -> Line:
        clock = self.clock
        rate = (clock.steps - clock.logged_steps) / (clock.seconds - clock.logged_seconds)
        clock.logged_steps, clock.logged_seconds = clock.steps, clock.seconds
        head = {
            "step": clock.steps,
            "seconds": round(clock.seconds, 3),
            "steps_per_second": round(rate, 1),
            "progress": round(min(self._spent(), 1), 6),
        }
        return self._log.write(head | evaluation, self.source.pop_episodes())

    def _save(self) -> None:
        write_checkpoint(self.folder.checkpoint, self.state_dict())
        self.blueprint.save(self.folder.latest, self.policy, self.clock.steps)
        if self.evaluate is None:
            self.blueprint.save(self.folder.best, self.policy, self.clock.steps)
        self._saved_at = self.clock.elapsed

    def _stateful(self) -> dict[str, Part]:
        return {
            "policy": self.policy,
            "learner": self.learner,
            "source": self.source,
            "log": self._log,
        }

    def state_dict(self) -> State:
        device = self.policy.device
        return snapshot(self._stateful()) | {
            "clock": asdict(self.clock),
            "torch": torch.get_rng_state().numpy(),
            "cuda": torch.cuda.get_rng_state(device).numpy() if device.type == "cuda" else None,
        }

    def load_state_dict(self, state: State) -> None:
        restore(self._stateful(), state)
        self.clock = Clock(**state["clock"])
        torch.set_rng_state(torch.from_numpy(state["torch"]))
        if state["cuda"] is not None and self.policy.device.type == "cuda":
            torch.cuda.set_rng_state(torch.from_numpy(state["cuda"]), self.policy.device)


@contextmanager
def _deferred_signals() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into a flag. A second one interrupts at once."""
    received = threading.Event()

    def handle(*_: object) -> None:
        if received.is_set():
            raise KeyboardInterrupt
        received.set()

    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
