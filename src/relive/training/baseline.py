"""What a run is measured against: the user's rule, or else random play."""

import logging
import math
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import NamedTuple

from relive.agents.agent import Agent
from relive.agents.comparison import Singly, compared
from relive.agents.contenders import RANDOM, RANDOM_PLAY, Contender, Entry, PlayerLike, contender
from relive.agents.costs import costs_of
from relive.agents.playing import Cutoffs, PlayedEpisode, StoppedError, means, play
from relive.base.comparison import PREFIX, Comparison
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.rng_lock import GLOBAL_GENERATORS
from relive.collect.source import SourceFailedError
from relive.policies.policy import Policy
from relive.runs.metrics import Line
from relive.runs.settings import RunSettings
from relive.training.devices import forked_generators
from relive.training.evaluator import Evaluator, eval_metrics

logger = logging.getLogger("relive")

NONE = "none"
"""The baseline of a run that is to have none."""
_FRESH_SEEDS = 2_000_000
"""Beyond those of any episode by which the best weights were chosen."""
_TRIAL_STEPS = 4
_ALL_EVALUATION = 0.5
_SHORTEST_ALLOWANCE = 40
_FREE_SECONDS = 1.0


class _Allowance(NamedTuple):
    """What the final comparison may cost, for both players together."""

    steps: float
    """As a share of the run's. It shrinks to `fewest_steps` if evaluations have taken many."""
    fewest_steps: float
    time: float
    episodes: int


_FOR_A_RULE, _FOR_RANDOM_PLAY = _Allowance(0.2, 0.1, 0.05, 200), _Allowance(0.05, 0, 0.015, 30)


def baseline_for(
    given: PlayerLike | None,
    evaluator: Evaluator | None,
    settings: RunSettings,
    load: Callable[[PathLike], Agent],
) -> "Baseline | None":
    """From the argument of `train`. Without one, it is random play."""
    if isinstance(given, str) and given.lower() == NONE:
        return None
    if evaluator is None and given is not None:
        raise UsageError(
            "A baseline plays in evaluations, and this run has none. Pass a function that makes "
            "the environment, or an eval_env, and leave eval_episodes above 0."
        )
    if evaluator is None:
        return None
    who = RANDOM_PLAY if given is None else contender(given, load)
    who = who._replace(name="the baseline") if isinstance(given, Agent) else who
    entry = evaluator.baseline_entry(who)
    return entry and Baseline(who, entry, evaluator, settings)


class Baseline:
    """Plays the evaluations' episodes once, and fresh ones against the best weights at the end.

    It stores nothing: what it plays follows from the evaluator's state, so a resumed run finds the
    same. Random play was not asked for, so it gives way wherever it would cost much, or fails.
    """

    def __init__(
        self, who: Contender, entry: Entry, evaluator: Evaluator, settings: RunSettings
    ) -> None:
        self.name, self._entry = who.name, entry
        self._evaluator, self._settings = evaluator, settings
        self._is_random = who is RANDOM_PLAY
        self._allowance = _FOR_RANDOM_PLAY if self._is_random else _FOR_A_RULE
        self._scores: Line | None = None
        self.comparison: Comparison | None = None
        self._costs: list[str] = []
        self.has_concluded = False
        if not self._is_random:  # A rule that cannot act stops the run before it starts.
            list(self._play(entry, 1, 0, Cutoffs(_TRIAL_STEPS)))

    def scores(self, stopped: Callable[[], bool]) -> Line:
        """Its metrics, for the line of the evaluation that has just been played."""
        terms, steps, minutes = self._evaluator.terms, self._settings.steps, self._settings.minutes
        cutoffs = terms.cutoffs._replace(stopped=stopped, total_steps=math.inf)
        if self._is_random:
            cutoffs = self._within(cutoffs, steps or 0, (minutes or 0) * 60, spent=0)
            if terms.last[0] > cutoffs.total_steps or terms.last[1] > cutoffs.total_seconds:
                return {}
        if self._scores is None:
            scores = eval_metrics(
                self._affordable(self._entry, terms.episodes, terms.seed, cutoffs)
            )
            prefix = RANDOM if self._is_random else "baseline"
            self._scores = {prefix + name.removeprefix("eval"): x for name, x in scores.items()}
        return self._scores

    def conclude(self, best: Policy, steps: int, stopped: Callable[[], bool]) -> Line:
        """Compare the best weights of a run of `steps` with it, if that can be afforded."""
        terms, seconds = self._evaluator.terms, (self._settings.minutes or 0) * 60
        cutoffs = terms.cutoffs._replace(stopped=stopped, max_seconds=math.inf)
        cutoffs = self._within(cutoffs, steps, seconds, spent=terms.spent + terms.last[0])
        cutoffs = cutoffs._replace(
            total_steps=cutoffs.total_steps / 2, total_seconds=cutoffs.total_seconds / 2
        )
        each = [cost / terms.episodes for cost in terms.last]
        found: Line = {}
        if 2 * each[0] <= cutoffs.total_steps and 2 * each[1] <= cutoffs.total_seconds:
            player, env_factory = self._evaluator.entry(best)
            seed, most = terms.seed + _FRESH_SEEDS, self._allowance.episodes
            own = self._affordable((Singly(player), env_factory), most, seed, cutoffs)
            other = self._affordable(self._entry, len(own), seed, cutoffs)
            if len(other) > 1:
                self.comparison = compared(own := own[: len(other)], other)
                found |= self.comparison._asdict()
                found |= {f"baseline/{name}": value for name, value in means(other).items()}
                self._costs = [
                    f"\n  {key} with {name}: {cost.described()}"
                    for name, episodes in (("the agent", own), (self.name, other))
                    for key, cost in costs_of(episodes, self._settings.limits or {}).items()
                ]
        self.has_concluded = True
        return {PREFIX + name: value for name, value in found.items()}

    @property
    def verdict(self) -> str:
        """How the comparison came out, in words."""
        if self.comparison:
            sentence = self.comparison.sentence("the agent", self.name, "fresh episode")
            return sentence + "".join(self._costs)
        if self._is_random or not self.has_concluded:
            return ""
        return (
            f"Cannot tell whether the agent beats {self.name}: the budget leaves no room for fresh "
            "episodes. relive eval --baseline (relive.compare) plays as many as you like."
        )

    def _within(self, cutoffs: Cutoffs, steps: int, seconds: float, spent: int) -> Cutoffs:
        """The totals that a budget allows, of which evaluations have `spent` so many steps."""
        allowance = self._allowance
        if seconds:
            return cutoffs._replace(total_steps=math.inf, total_seconds=allowance.time * seconds)
        left = math.inf if self._settings.eval_every else _ALL_EVALUATION * steps - spent
        total = max(min(allowance.steps * steps, left), allowance.fewest_steps * steps)
        is_too_few = self._is_random and total < _SHORTEST_ALLOWANCE
        return cutoffs._replace(total_steps=0 if is_too_few else total, total_seconds=math.inf)

    def _affordable(
        self, entry: Entry, most: int, seed: int, cutoffs: Cutoffs
    ) -> list[PlayedEpisode]:
        """The runner always plays a first episode to its end, however long. This gives up."""
        calls, deadline = count(1), time.perf_counter() + 2 * cutoffs.total_seconds + _FREE_SECONDS

        def stopped() -> bool:
            is_over = next(calls) > 2 * cutoffs.total_steps or time.perf_counter() > deadline
            return is_over or cutoffs.stopped()

        episodes: list[PlayedEpisode] = []
        with self._failing_safely(), suppress(StoppedError):
            episodes.extend(self._play(entry, most, seed, cutoffs._replace(stopped=stopped)))
        if cutoffs.stopped():
            raise StoppedError
        return episodes

    def _play(
        self, entry: Entry, most: int, seed: int, cutoffs: Cutoffs
    ) -> Iterator[PlayedEpisode]:
        with GLOBAL_GENERATORS, forked_generators(self._evaluator.terms.device):
            yield from play(*entry, most, seed, cutoffs)

    @contextmanager
    def _failing_safely(self) -> Iterator[None]:
        """The loop saves the run before it passes on a `SourceFailedError`."""
        try:
            yield
        except Exception as error:  # The rule and the environment are the user's code.
            where = traceback.extract_tb(error.__traceback__)[-1]
            failure = f"The comparison with {self.name} raised {error!r}"
            if not self._is_random:
                raise SourceFailedError(f"{failure} at {where.filename}:{where.lineno}.") from error
            logger.info(failure)
