"""The evaluations of a run that has limits. They steer its multipliers, and choose its weights."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from relive.agents.acting import Actor
from relive.agents.playing import LONGEST_EPISODE, MOST_ENVS, Limits, PlayedEpisode, Solo, play
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Transitions
from relive.base.nested import Array, Nested
from relive.base.state import State
from relive.collect.costs import sum_name
from relive.policies.policy import Policy
from relive.runs.metrics import Line
from relive.runs.settings import RunSettings
from relive.runs.weights import PolicyFactory, Weights
from relive.training.devices import forked_generators
from relive.training.evaluator import (
    SEEDS,
    SHORTEST_CAP,
    Evaluator,
    as_state,
    eval_metrics,
    from_state,
)
from relive.training.limits import PenalizedSource
from relive.training.selection import Candidate, Estimate, select, shortlist

logger = logging.getLogger("relive")


class _Shares(NamedTuple):
    """Of the budget."""

    evaluations: float
    selections: float
    """Those during the run, together."""
    last_selection: float


_OF_STEPS, _OF_TIME = _Shares(0.35, 0.2, 0.2), _Shares(0.17, 0.1, 0.05)
_FEWEST_EVALUATIONS = 10
_BATCH_SIZES = 1, 2, 8, MOST_ENVS
_BETWEEN_SELECTIONS, _UNTIL_A_FIRST_WINNER = 0.2, 0.05
_FEWEST_EPISODES, _MOST_EPISODES, _MOST_IN_A_SELECTION = 2, 1_000, 40_000
_PRECISION = 0.02
"""An evaluation need not know a cost to better than this share of its limit."""


class _Ledger(NamedTuple):
    """What the scheduled evaluations have come to. Effort is in the unit of the budget."""

    evaluated_at: float = 0.0
    selected_at: float = 0.0
    """Shares of the budget."""
    effort: float = 0.0
    episode_effort: float = 0.0
    enough_episodes: int = _FEWEST_EPISODES
    seeds_used: int = 0


class _PaddingActor(Actor):
    """Repeats rows up to one of a few batch sizes, since each size needs a recording."""

    def decide(self, obs: Nested, memory: Array) -> tuple[Nested, Array]:
        count = len(memory)
        size = next((size for size in _BATCH_SIZES if size >= count), count)
        if size == count:
            return super().decide(obs, memory)
        action, memory = super().decide(*nested.take((obs, memory), np.arange(size) % count))
        return nested.take(action, slice(count)), memory[:count]


class LimitedEvaluator(Evaluator):
    """Plays new episodes each time, as the deployed agent acts, since it is that agent's cost that
    must be at the limit, and the exploring one's is not the same.

    `best` is None while no weights are known to keep the limits. An evaluation that is interrupted
    or was not scheduled changes nothing that the run goes on from.
    """

    evaluations = 100
    always_selects = ranks_by_score = False

    def __init__(self, source: PenalizedSource, *arguments: Any) -> None:
        super().__init__(*arguments)
        settings, limits = self._settings, self._settings.limits or {}
        if settings.steps and (settings.eval_every or 0) * _FEWEST_EVALUATIONS > settings.steps:
            raise UsageError(
                f"It takes at least {_FEWEST_EVALUATIONS} evaluations to steer a run to its "
                "limits. Lower eval_every, or leave it out."
            )
        self._source, self._keys, self._bounds = source, list(limits), np.array([*limits.values()])
        self._shares = _OF_TIME if settings.minutes else _OF_STEPS
        self._ledger, self._progress = _Ledger(), math.nan
        self._candidates: list[Candidate] = []
        self._actor = _PaddingActor(self._policy, self._capture)
        self._spare: Actor | None = None
        self._given = np.zeros(len(limits), bool)
        """Whether each key has come in an evaluation."""

    def within_share(self, steps: int, seconds: float) -> bool:
        """Whether a run that has come this far can afford another. `eval_every` always can."""
        allowed = self._shares.evaluations * (seconds if self._settings.minutes else steps)
        return bool(self._settings.eval_every) or self._ledger.effort <= allowed

    def schedule(self, progress: float) -> None:
        """The next evaluation is one that steers the run."""
        self._progress = progress

    def adopt(self, stored: Weights) -> None:
        """Weights on disk may be from after the checkpoint, and will then be found again."""

    def confirm(self, factory: PolicyFactory, prefers: Callable[[Policy, Policy], bool]) -> None:
        """The first weights may break the limits. If not, they were among the candidates."""

    def challenge(
        self, factory: PolicyFactory, step: int, stopped: Callable[[], bool], *, last: bool
    ) -> Line:
        """The metrics of one evaluation. Now and then a selection follows, which renews `best`."""
        scheduled, self._progress = self._progress, math.nan
        ledger, self._seeds_used = self._ledger, self._ledger.seeds_used
        progress = ledger.evaluated_at if math.isnan(scheduled) else scheduled
        stride, minutes = progress - ledger.evaluated_at, self._settings.minutes
        # Progress is a share of the first budget, even in a run that has been extended.
        budget = 60 * minutes if minutes else step / progress if progress else 0.0

        started, count = (
            time.perf_counter(),
            self._episodes_for(budget * min(stride, 1 / self.evaluations)),
        )
        episodes = self._episodes(self._actor, stopped, count, self._new_seeds(count))
        steps, seconds = sum(one.length for one in episodes), time.perf_counter() - started
        effort, usual = seconds if minutes else steps, self._settings.eval_episodes
        self._last = steps * usual // count, seconds * usual / count
        estimate = Estimate.of(self._results(episodes))
        candidates = list(self._candidates)
        if self._are_whole(episodes) and all(one.weights.step != step for one in candidates):
            candidates.append(Candidate(factory.snapshot(self._policy, step), estimate))
        candidates = shortlist(candidates, self._bounds)
        winner = _winner_of(candidates)

        waited = progress - ledger.selected_at
        is_due = waited >= (_BETWEEN_SELECTIONS if winner else _UNTIL_A_FIRST_WINNER) or not step
        ends = last or math.isnan(scheduled)
        if candidates and (is_due or ends):
            share = (
                self._shares.last_selection * progress if ends else self._shares.selections * waited
            )
            affordable = min(int(share * budget * count / effort), _MOST_IN_A_SELECTION)
            candidates = self._select(candidates, factory, stopped, affordable)
            ledger = ledger._replace(selected_at=progress)
        self.best = self._best_of(candidates)

        if not math.isnan(scheduled):
            self._candidates = candidates
            self._ledger = ledger._replace(
                evaluated_at=progress,
                effort=ledger.effort + effort,
                episode_effort=effort / count,
                enough_episodes=self._enough_episodes(estimate),
                seeds_used=self._seeds_used,
            )
            if step:
                self._source.penalty.steer(estimate.mean[1:] - self._bounds, progress, stride)
        multipliers = zip(self._keys, self._source.penalty.multipliers.tolist(), strict=True)
        own = {f"multiplier/{key}": value for key, value in multipliers}
        return eval_metrics(episodes) | {"eval_episodes": count} | own

    def _episodes_for(self, spent: float) -> int:
        """As many as the effort `spent` since the last evaluation affords, and the noise needs."""
        asked, ledger = self._settings.eval_episodes, self._ledger
        fewest = (
            _FEWEST_EPISODES if asked == RunSettings.eval_episodes else max(asked, _FEWEST_EPISODES)
        )
        if not ledger.episode_effort:
            return fewest
        allowed = self._shares.evaluations * spent
        return max(min(int(allowed / ledger.episode_effort), ledger.enough_episodes), fewest)

    def _enough_episodes(self, estimate: Estimate) -> int:
        """A small sample may have missed a rare cost, so the number falls only slowly."""
        if not self._bounds.all() or not estimate.mean[1:].all():
            return _MOST_EPISODES
        noise = (estimate.error[1:] / (_PRECISION * np.abs(self._bounds))).max()
        needed = int(min(estimate.episodes * noise**2, _MOST_EPISODES))
        return max(needed, self._ledger.enough_episodes * 3 // 4, self._settings.eval_episodes)

    def _select(
        self,
        candidates: list[Candidate],
        factory: PolicyFactory,
        stopped: Callable[[], bool],
        episodes: int,
    ) -> list[Candidate]:
        # One policy takes all weights in turn, so that it is recorded only once.
        spare = self._spare or _PaddingActor(factory.restored(candidates[0].weights), self._capture)
        self._spare = spare

        def trial(entrants: Sequence[Weights], count: int) -> list[Array | None]:
            seed, results = self._new_seeds(count), list[Array | None]()
            for weights in entrants:
                weights.load_into(spare.policy)
                played = self._episodes(spare, stopped, count, seed)
                results.append(self._results(played) if self._are_whole(played) else None)
            return results

        fewest = max(self._settings.eval_episodes, _FEWEST_EPISODES)
        return select(candidates, self._bounds, trial, episodes, fewest)

    def _new_seeds(self, count: int) -> int:
        """The first of so many that no evaluation has had."""
        self._seeds_used += count
        return (self._seed + self._seeds_used - count) % SEEDS

    def _episodes(
        self, actor: Actor, stopped: Callable[[], bool], count: int, seed: int
    ) -> list[PlayedEpisode]:
        """A cut episode has only part of its cost, so the cap is well above training's lengths."""
        source, asked = self._source, self._settings.eval_max_steps
        usual = source.longest_episode or source.steps // source.num_envs
        cap = asked or min(max(2 * usual, SHORTEST_CAP), LONGEST_EPISODE)
        limits = Limits(cap, yield_to_time_limit=not asked, stopped=stopped)
        player = Solo(actor.for_envs, self._spaces, on_step=self._note_keys)
        with forked_generators(self._policy.device):
            return list(play(player, self._env_factory, count, seed, limits))

    def _note_keys(self, step: Transitions) -> None:
        if not self._given.all():
            self._given |= ~np.isnan(step.extras[0]).all(0)

    def _results(self, episodes: Sequence[PlayedEpisode]) -> Array:
        names = list(map(sum_name, self._keys))
        return np.array(
            [[one.total_reward, *(one.info.get(n, 0.0) for n in names)] for one in episodes]
        )

    def _are_whole(self, episodes: Sequence[PlayedEpisode]) -> bool:
        """Whether their sums are what the limits are on."""
        everywhere = (self._source.given == self._source.steps) & (self._source.steps > 0)
        for key in np.array(self._keys)[everywhere & ~self._given]:
            raise UsageError(f"There is a limit on '{key}', but eval_env's info lacks that key.")
        return bool(self._settings.eval_max_steps) or not any(one.cut for one in episodes)

    def _best_of(self, candidates: Sequence[Candidate]) -> Weights | None:
        """The winner's weights, with their results. A key that never came has not been kept."""
        winner = _winner_of(candidates)
        if not winner or not (self._given | (self._source.given > 0)).all():
            return None
        weights, (mean, error, episodes), _ = winner
        rows = zip(self._keys, mean[1:].tolist(), error[1:].tolist(), strict=True)
        costs = {key: {"mean": value, "error": spread} for key, value, spread in rows}
        found = {"score": mean.item(0), "costs": costs, "episodes": episodes}
        return replace(weights, description=weights.description | found)

    def conclude(self) -> None:
        """Raise an error unless some weights keep the limits."""
        self._source.require_keys(self._given.tolist())
        winner = _winner_of(self._candidates)
        if winner and not winner.estimate.surely_keeps(self._bounds):
            logger.warning(
                f"The best weights kept the limits, but narrowly: {self._told(winner)}. "
                "A larger budget affords more episodes."
            )
        if winner:
            return
        if not self._candidates:
            raise UsageError(
                "No weights are known to keep the limits, since their episodes did not end. Give "
                "the environment a time limit, or say how many steps the limits are on, with "
                "eval_max_steps (--eval-max-steps)."
            )
        size = np.abs(self._bounds) + np.mean(
            [abs(one.estimate.mean[1:]) for one in self._candidates], 0
        )
        nearest = min(
            self._candidates,
            key=lambda one: (
                (one.estimate.mean[1:] - self._bounds) / np.where(size, size, 1)
            ).max(),
        )
        raise UsageError(
            f"No weights kept the limits on fresh episodes. The nearest had {self._told(nearest)}. "
            "Train for longer (relive resume --steps N), or start anew with a looser limit."
        )

    def _told(self, candidate: Candidate) -> str:
        mean, error, episodes = candidate.estimate
        rows = zip(self._keys, mean[1:], error[1:], self._bounds, strict=True)
        costs = (f"{key} {cost:.4g} ± {2 * se:.2g} (limit {top:g})" for key, cost, se, top in rows)
        return f"{', '.join(costs)} in {episodes:,} episodes"

    def state_dict(self) -> State:
        """It holds the candidates' weights."""
        held = [(as_state(one), tuple(known), won) for one, known, won in self._candidates]
        ledger = tuple(self._ledger), self._shares is _OF_TIME
        return {"ledger": ledger, "given": self._given, "candidates": held}

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        (ledger, in_seconds), self._given[:] = state["ledger"], state["given"]
        self._ledger = _Ledger(*ledger)
        if in_seconds != (self._shares is _OF_TIME):  # A run by the clock goes on by steps.
            self._ledger = self._ledger._replace(effort=0.0, episode_effort=0.0)
        self._candidates = [
            Candidate(from_state(one), Estimate(*known), won)
            for one, known, won in state["candidates"]
        ]
        self.best = self._best_of(self._candidates)


def _winner_of(candidates: Sequence[Candidate]) -> Candidate | None:
    return next((one for one in candidates if one.is_winner), None)
