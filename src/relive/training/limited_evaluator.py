"""The evaluations of a run that has limits. They steer its multipliers, and choose its weights."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Discrete, MultiBinary, MultiDiscrete

from relive.agents.acting import Actor, in_few_sizes
from relive.agents.playing import (
    LONGEST_EPISODE,
    Cutoffs,
    PlayedEpisode,
    Player,
    Solo,
    play,
)
from relive.base.errors import UsageError
from relive.base.experience import Transitions
from relive.base.nested import Array
from relive.base.state import State
from relive.collect.costs import sum_name
from relive.collect.environments import EnvFactory
from relive.policies.policy import Policy
from relive.runs.metrics import Line
from relive.runs.settings import RunSettings
from relive.runs.weights import PolicyFactory, Weights
from relive.training.devices import forked_generators
from relive.training.evaluator import (
    SEEDS,
    SHORTEST_CAP,
    EvalSetup,
    Evaluator,
    as_state,
    eval_metrics,
    from_state,
)
from relive.training.limits import KeptOpen, PenalizedSource
from relive.training.selection import Bounds, Candidate, Estimate, select, shortlist

logger = logging.getLogger("relive")


class _Shares(NamedTuple):
    """Of the budget."""

    evaluations: float
    races: float
    """Those during the run, together."""
    last_race: float


_OF_STEPS, _OF_TIME = _Shares(0.35, 0.2, 0.3), _Shares(0.18, 0.1, 0.14)
_FEWEST_EVALUATIONS, _RACES = 10, 5
_FEWEST_EPISODES, _MOST_EPISODES, _MOST_IN_A_RACE = 2, 1_000, 60_000
_SAMPLED_UNTIL, _LIKELIEST_UNTIL = 0.4, 0.6
"""A policy that may sample is steered each way for a while. It then goes back to sampling if that
has won, or if the likeliest actions leave much of a limit that has a price."""


class _Ledger(NamedTuple):
    """What the scheduled evaluations have come to. Effort is in the unit of the budget."""

    evaluated_at: float = 0.0
    raced_at: float = 0.0
    """Shares of the budget."""
    effort: float = 0.0
    episode_effort: float = 0.0
    seeds_used: int = 0


class LimitedEvaluator(Evaluator):
    """Plays new episodes each time, as the deployed agent acts, since it is that agent's cost that
    must be at the limit, and the exploring one's is not the same.

    `best` is None while no weights are known to keep the limits. An evaluation that is interrupted
    or was not scheduled changes nothing that the run goes on from.
    """

    evaluations = 100
    always_selects = ranks_by_score = False

    def __init__(self, source: PenalizedSource, setup: EvalSetup, stack: ExitStack) -> None:
        super().__init__(setup)
        settings, limits = self._settings, self._settings.limits or {}
        if settings.steps and (settings.eval_every or 0) * _FEWEST_EVALUATIONS > settings.steps:
            raise UsageError(
                f"It takes at least {_FEWEST_EVALUATIONS} evaluations to steer a run to its "
                "limits. Lower eval_every, or leave it out."
            )
        self._source, self._keys = source, list(limits)
        self._bounds = Bounds(np.array([*limits.values()], float), np.zeros(len(limits)))
        self._shares = _OF_TIME if settings.minutes else _OF_STEPS
        self._envs = setup.env_factory
        if settings.minutes and type(self._envs) is EnvFactory:  # Actors are kept in any case.
            self._envs = stack.enter_context(closing(KeptOpen.around(self._envs)))
        self._ledger, self._progress = _Ledger(), math.nan
        self._winner: Candidate | None = None
        self._challengers: list[Candidate] = []
        self._actors: dict[bool, Actor] = {}
        """They share one policy that takes all weights in turn, so that it is recorded once."""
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
        """The metrics of one evaluation. Now and then a race follows, which renews `best`."""
        scheduled, self._progress = self._progress, math.nan
        ledger, self._seeds_used = self._ledger, self._ledger.seeds_used
        steers, minutes = not math.isnan(scheduled), self._settings.minutes
        progress = scheduled if steers else ledger.evaluated_at
        stride = progress - ledger.evaluated_at
        # Progress is a share of the first budget, even in a run that has been extended.
        budget = 60 * minutes if minutes else step / progress if progress else 0.0

        weights = self._snapshot(factory, step)
        count, started = self._episodes_for(budget, stride), time.perf_counter()
        episodes = self._episodes(factory, weights, stopped, count, self._new_seeds(count))
        steps, seconds = sum(one.length for one in episodes), time.perf_counter() - started
        effort, usual = seconds if minutes else steps, self._settings.eval_episodes
        self._last = steps * usual // count, seconds * usual / count
        estimate = Estimate.of(self._results(episodes))
        bounds, winner, others = self._bounds.after(estimate), self._winner, self._challengers
        if self._are_whole(episodes) and all(one.weights.step != step for one in self._known):
            others = shortlist([*others, Candidate(weights, estimate)], bounds)

        episodes_in_budget, fewest = budget * count / effort, max(usual, _FEWEST_EPISODES)
        ends = not steers or last
        share = self._race_share(progress, ends=ends)
        length = int(share * episodes_in_budget)
        field = [*filter(None, [winner]), *others]
        if field and (length >= fewest or not step or (ends and (share or not winner))):
            trial = partial(self._trial, factory, stopped)
            winner, others = select(field, bounds, trial, min(length, _MOST_IN_A_RACE), fewest)
            ledger = ledger._replace(raced_at=progress)
        self.best = self._with_results(winner)

        if steers:
            self._bounds, self._winner, self._challengers = bounds, winner, others
            spent = ledger.effort + effort
            self._ledger = _Ledger(
                progress, ledger.raced_at, spent, effort / count, self._seeds_used
            )
            if step > factory.algorithm.first_update(self._source.num_envs):  # Else it winds up.
                last_race = min(self._shares.last_race * episodes_in_budget, _MOST_IN_A_RACE)
                aim, noise = bounds.aim(estimate, last_race), bounds.noise(estimate)
                self._source.penalty.steer(estimate.mean[1:], aim, noise, progress, stride)
        multipliers = zip(self._keys, self._source.penalty.multipliers.tolist(), strict=True)
        own = {f"multiplier/{key}": value for key, value in multipliers}
        return eval_metrics(episodes) | {"eval_episodes": count} | own

    def _race_share(self, progress: float, *, ends: bool) -> float:
        """The share of the budget for a race now, or 0. In a run by the clock, the last race
        starts early, so that it ends with the budget."""
        shares, raced_at = self._shares, self._ledger.raced_at
        if self._settings.minutes and 1 - shares.last_race <= progress < 1 + shares.last_race:
            return shares.last_race if raced_at < 1 - shares.last_race else 0.0
        if ends:
            return shares.last_race * progress
        is_due = int(_RACES * progress) > int(_RACES * raced_at)
        return shares.races * (progress - raced_at) if is_due else 0.0

    def _trial(
        self,
        factory: PolicyFactory,
        stopped: Callable[[], bool],
        entrants: Sequence[Weights],
        count: int,
    ) -> list[Array | None]:
        seed = self._new_seeds(count)
        played = (self._episodes(factory, one, stopped, count, seed) for one in entrants)
        return [self._results(one) if self._are_whole(one) else None for one in played]

    @property
    def _known(self) -> list[Candidate]:
        return [*filter(None, [self._winner]), *self._challengers]

    def _snapshot(self, factory: PolicyFactory, step: int) -> Weights:
        """With few states, only a mix of discrete actions can use a limit up (Altman, 1999)."""
        ledger, is_discrete = self._ledger, Discrete | MultiDiscrete | MultiBinary
        samples = ledger.evaluated_at < _SAMPLED_UNTIL
        if ledger.raced_at >= _LIKELIEST_UNTIL and (winner := self._winner):
            wasted = self._bounds.unused(winner.estimate) & (self._source.penalty.multipliers > 0)
            samples = winner.weights.traits.samples or bool(wasted.any())
        samples &= isinstance(self._spaces.action, is_discrete) and not factory.algorithm.off_policy
        traits = replace(factory.traits, samples=samples and step > 0)
        return replace(factory, traits=traits).snapshot(self._policy, step)

    def _episodes_for(self, budget: float, stride: float) -> int:
        """As many as the part of the budget since the last evaluation affords."""
        asked, each = self._settings.eval_episodes, self._ledger.episode_effort
        allowed = self._shares.evaluations * budget * min(stride, 1 / self.evaluations)
        count = min(int(allowed / each), _MOST_EPISODES) if each else 0
        return max(count, _FEWEST_EPISODES, 0 if asked == RunSettings.eval_episodes else asked)

    def _new_seeds(self, count: int) -> int:
        """The first of so many that no evaluation has had."""
        self._seeds_used += count
        return (self._seed + self._seeds_used - count) % SEEDS

    def _player(self, policy: Policy) -> Player:
        """For the best weights, to meet the baseline."""
        samples = bool(self.best and self.best.traits.samples)
        return Solo(Actor(policy, self._capture, deterministic=not samples).for_envs, self._spaces)

    def _episodes(
        self,
        factory: PolicyFactory,
        weights: Weights,
        stopped: Callable[[], bool],
        count: int,
        seed: int,
    ) -> list[PlayedEpisode]:
        """A cut episode has only part of its cost, so the cap is well above training's lengths."""
        if not self._actors:
            policy = factory.restored(weights)
            for samples in False, True:
                self._actors[samples] = Actor(policy, self._capture, deterministic=not samples)
        actor = self._actors[weights.traits.samples]
        weights.load_into(actor.policy)
        source, asked = self._source, self._settings.eval_max_steps
        usual = source.longest_episode or source.steps // source.num_envs
        cap = asked or min(max(2 * usual, SHORTEST_CAP), LONGEST_EPISODE)
        cutoffs = Cutoffs(cap, yield_to_time_limit=not asked, stopped=stopped)
        player = Solo(
            lambda envs: partial(in_few_sizes, actor.for_envs(envs)),
            self._spaces,
            on_step=self._note_keys,
        )
        with forked_generators(self._policy.device):
            return list(play(player, self._envs, count, seed, cutoffs))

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
            raise UsageError(
                f"There is a limit on '{key}', but only training's info has that key. Limits are "
                "checked in evaluations, which play in eval_env if there is one, and without "
                "train_wrappers."
            )
        return bool(self._settings.eval_max_steps) or not any(one.cut for one in episodes)

    def _with_results(self, winner: Candidate | None) -> Weights | None:
        """The winner's weights, if all keys have come: one that has not is not known to be kept."""
        if not winner or not (self._given | (self._source.given > 0)).all():
            return None
        weights, (mean, error, _, episodes) = winner
        rows = zip(self._keys, mean[1:].tolist(), error[1:].tolist(), strict=True)
        costs = {key: {"mean": value, "error": spread} for key, value, spread in rows}
        found = {"score": mean.item(0), "costs": costs, "episodes": episodes}
        return replace(weights, description=weights.description | found)

    def conclude(self) -> None:
        """Raise an error unless some weights keep the limits."""
        self._source.require_keys(self._given.tolist())
        if self._winner:
            if not self._bounds.surely_kept(self._winner.estimate):
                logger.warning(
                    f"The best weights had {self._told(self._winner)}, which is too few to be "
                    "sure of the limits. A larger budget affords more, as does eval_episodes."
                )
            return
        if not self._challengers:
            raise UsageError(
                "No weights are known to keep the limits, since their episodes did not end. Give "
                "the environment a time limit, or say how many steps the limits are on, with "
                "eval_max_steps (--eval-max-steps)."
            )
        nearest = max(self._challengers, key=lambda one: self._bounds.margins(one.estimate).min())
        raise UsageError(
            f"No weights kept the limits on fresh episodes. The nearest had {self._told(nearest)}. "
            "Train for longer (relive resume --steps N), or start anew with a looser limit."
        )

    def _told(self, candidate: Candidate) -> str:
        mean, error, _, episodes = candidate.estimate
        rows = zip(self._keys, mean[1:], error[1:], self._bounds.limits, strict=True)
        costs = (f"{key} {cost:.4g} ± {2 * se:.2g} (limit {top:g})" for key, cost, se, top in rows)
        return f"{', '.join(costs)} in {episodes:,} episodes"

    def state_dict(self) -> State:
        """It holds the candidates' weights, the winner's first."""
        return {
            "ledger": (tuple(self._ledger), self._shares is _OF_TIME),
            "given": self._given,
            "incident": self._bounds.incident,
            "candidates": [(as_state(one), tuple(known)) for one, known in self._known],
            "has_winner": self._winner is not None,
        }

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        (ledger, in_seconds), self._given[:] = state["ledger"], state["given"]
        self._ledger, self._bounds.incident[:] = _Ledger(*ledger), state["incident"]
        if in_seconds != (self._shares is _OF_TIME):  # A run by the clock goes on by steps.
            self._ledger = self._ledger._replace(effort=0.0, episode_effort=0.0)
        known = [Candidate(from_state(one), Estimate(*its)) for one, its in state["candidates"]]
        self._winner, self._challengers = known.pop(0) if state["has_winner"] else None, known
        self.best = self._with_results(self._winner)
