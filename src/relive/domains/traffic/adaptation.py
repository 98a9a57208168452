"""Fitting each signal's weighted pressure to one scenario, and keeping the result if it wins."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.nested import Array
from relive.domains.traffic.actor_critic import ActorCritic
from relive.domains.traffic.coefficients import (
    Coefficients,
    from_table,
    merged,
    to_table,
    unadapted,
)
from relive.domains.traffic.comparison import run_controllers
from relive.domains.traffic.env import TRAINING_SEEDS
from relive.domains.traffic.hooks import FINAL_SEEDS
from relive.domains.traffic.learned import SHIPPED, control_of, network_of
from relive.domains.traffic.loading import load_scenario
from relive.domains.traffic.rounds import ROLLOUTS, Rounds
from relive.domains.traffic.scores import Score
from relive.domains.traffic.signals import Control
from relive.domains.traffic.training import fit
from relive.domains.traffic.verdicts import is_improvement
from relive.runs.folder import RunFolder

MINUTES = 10.0
ADAPTED: dict[str, Any] = {"margin": 0}
"""The network has not seen the new coefficients, so it gets no say."""
CHECK_SHARE, MOST_CHECKS = 0.12, 24
"""The share of the budget, and the most episodes, for each side of the final check."""
MOST_COEFFICIENTS = 100_000  # A run's config holds them, and may have 1 MB.

logger = logging.getLogger("relive")


@dataclass(frozen=True)
class Adaptation:
    """How `adapt` ended. The scores are those of the final check, on the same seeds."""

    folder: Path
    episodes: int
    steps: int
    seconds: float
    before: Sequence[Score]
    after: Sequence[Score]
    kept: bool
    """Whether the run has the new coefficients, and not those that it started from."""

    def summary(self) -> dict[str, Any]:
        """What `relive traffic adapt --json` prints."""
        before, after = (fmean(s.road_user_delay for s in by) for by in (self.before, self.after))
        outcome = "The run keeps them."
        if not self.kept:
            outcome = "That is no clear and safe gain, so the run keeps its start. Try more time."
        return {
            "out": str(self.folder),
            **{name: getattr(self, name) for name in ("episodes", "steps", "seconds", "kept")},
            "delay_before": before,
            "delay_after": after,
            "verdict": f"On {len(self.after)} fresh seeds, the delay is {after:.1f} s with the new "
            f"coefficients and {before:.1f} s without ({after / max(before, 1e-9) - 1:+.1%}). "
            + outcome,
        }


def adapt(
    scenario: PathLike,
    run: PathLike | None = None,
    *,
    flow: PathLike | None = None,
    end: float | None = None,
    control: dict[str, Any] | None = None,
    minutes: float | None = None,
    episodes: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    overwrite: bool = False,
    show: Callable[[dict[str, float]], None] = lambda _: None,
) -> Adaptation:
    """Start from a run, or else from the shipped controller. Ctrl-C ends the learning early.

    A budget in `minutes` includes the final check. Any budget is rounded up to one round.
    """
    began, given = time.monotonic(), control or {}
    _require_one_budget(minutes=minutes, episodes=episodes, steps=steps)
    if not 0 <= seed < 2**32:
        raise UsageError(f"seed must be from 0 to {2**32 - 1}, not {seed}.")
    _require_free(out, run, overwrite)
    loaded, old = load_scenario(scenario, flow, end), control_of(run, given)
    new = old | ADAPTED | given
    start, limits = Control(**old), Control(**new)
    rounds = Rounds(loaded, limits)
    for notice in rounds.notices + unadapted(rounds.signals, limits.coefficients):
        logger.warning(notice)
    table = to_table(rounds.signals, limits.coefficients, limits.routes)

    def to_store(table: Array) -> Coefficients:
        return merged(limits.coefficients, from_table(rounds.signals, table), limits.routes)

    _require_room(to_store(table))
    decisions = math.ceil(rounds.seconds / limits.interval) * len(table)
    episodes = math.ceil(steps / decisions) if steps else episodes
    seconds = math.inf if episodes else 60 * (minutes or MINUTES)

    def check(control: Control, seeds: range) -> list[Score]:
        with network_of(run, control) as act:
            return run_controllers(loaded, ["learned"], seeds, control, act).scores["learned"]

    checking = time.monotonic()
    before = check(start, FINAL_SEEDS)
    affordable = episodes or seconds * len(before) / (time.monotonic() - checking)
    seeds = range(FINAL_SEEDS.start, FINAL_SEEDS.start + int(CHECK_SHARE * affordable))
    if more := seeds[len(before) : MOST_CHECKS]:
        before += check(start, more)
    deadline = began + seconds - (time.monotonic() - checking)

    def report(played: int, progress: float) -> None:
        pace = played * decisions / (time.monotonic() - began)
        show({"progress": progress, "step": played * decisions, "steps_per_second": pace})

    table, played = _learn(rounds, table, seed, episodes or math.inf, deadline, report)
    new["coefficients"] = to_store(table)
    after = check(Control(**new), range(FINAL_SEEDS.start, FINAL_SEEDS.start + len(before)))
    kept = is_improvement(after, before)
    options: dict[str, Any] = {"seed": seed, "out": out, "overwrite": overwrite}
    options |= {"flow": flow, "end": end, "control": new if kept else old}
    folder = _save(scenario, init_from=run or SHIPPED, **options)
    spent = time.monotonic() - began
    return Adaptation(folder, played, played * decisions, spent, before, after, kept)


def _learn(
    rounds: Rounds,
    table: Array,
    seed: int,
    episodes: float,
    deadline: float,
    report: Callable[[int, float], None],
) -> tuple[Array, int]:
    """The new table, and the number of episodes that it took."""
    learner, random = ActorCritic(table), np.random.default_rng(seed)
    began, played, progress = time.monotonic(), 0, 0.0
    try:
        while progress < 1:
            learner.learn(rounds.play(learner.table, int(random.integers(*TRAINING_SEEDS))))
            played += ROLLOUTS
            after_next = (time.monotonic() - began) * (1 + ROLLOUTS / played)
            progress = min(max(played / episodes, after_next / max(deadline - began, 1e-9)), 1)
            report(played, progress)
    except KeyboardInterrupt:
        logger.warning("Checking what has been learned. Another Ctrl-C would discard it.")
    return learner.table, played


def _save(scenario: PathLike, **options: Any) -> Path:
    """A run of one step leaves the network as it is, and has all that the other verbs need."""
    level = logger.level
    logger.setLevel(logging.ERROR)  # It would repeat the notices, and say that it made no update.
    try:
        return fit("adapt", [scenario], steps=1, eval_episodes=0, progress=False, **options).folder
    finally:
        logger.setLevel(level)


def _require_room(coefficients: Coefficients) -> None:
    signals, most = len(coefficients["signals"]), MOST_COEFFICIENTS // (len(coefficients) - 1)
    if signals > most:
        raise UsageError(
            f"A run can hold {most} of these signals, not {signals}, which includes any of the run "
            "that it starts from. Choose fewer with --signals."
        )


def _require_one_budget(**budgets: float | None) -> None:
    given = {name: value for name, value in budgets.items() if value is not None}
    if len(given) > 1:
        raise UsageError("Give one budget: episodes, steps or minutes.")
    for name, value in given.items():
        if not 0 < value < math.inf:
            raise UsageError(f"{name} must be a number above 0, not {value}.")


def _require_free(out: PathLike | None, run: PathLike | None, overwrite: bool) -> None:
    """Refuse now what would be refused when the run is saved."""
    if out is None:
        return
    if run is not None and RunFolder.around(run).path.resolve() == Path(out).resolve():
        raise UsageError(f"{out} is the run to start from. Choose another folder for the new one.")
    RunFolder(Path(out)).require_free(overwrite=overwrite)
    Path(out).mkdir(parents=True, exist_ok=True)
