"""The evaluations within a run: what they may cost, and which weights they find best."""

import json
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from relive.agents.acting import Actor
from relive.agents.contenders import Contender, Entry
from relive.agents.playing import LONGEST_EPISODE, Cutoffs, PlayedEpisode, Player, Solo, means, play
from relive.base.state import State
from relive.capture import Capture
from relive.collect.environments import EnvFactory
from relive.collect.source import Source
from relive.policies.policy import Policy, Spaces
from relive.runs.metrics import Line
from relive.runs.settings import RunSettings
from relive.runs.weights import PolicyFactory, Weights
from relive.training.devices import forked_generators

logger = logging.getLogger("relive")

_SHARE_OF_STEPS = 0.25
_SHARE_OF_TIME = 0.1
_FREE_SECONDS = 1.0
"""So little is not worth saving, however small the budget."""
SHORTEST_CAP = 1_000
"""The longest of the usual time limits, so that such episodes are whole even if undeclared."""
_FEWEST_COMPARED, _MOST_COMPARED = 10, 200
"""The episodes that each policy plays in a comparison."""
_COMPARISON_TIME = 0.04
_OTHER_SEEDS = 1_000_000
SEEDS = 2**30
"""Some vector environments take a signed 32-bit seed, and count up from it."""


def eval_metrics(episodes: Sequence[PlayedEpisode]) -> Line:
    """The means of an evaluation's episodes, under their names in `metrics.jsonl`."""
    line = {f"eval_{name}": value for name, value in means(episodes).items() if name != "length"}
    cut = sum(episode.cut for episode in episodes)
    return line | ({"eval_cut_episodes": cut} if cut else {})


class EvalSetup(NamedTuple):
    """What every kind of evaluator is built from."""

    policy: Policy
    capture: Capture
    spaces: Spaces
    env_factory: EnvFactory
    settings: RunSettings
    seed: int


class Terms(NamedTuple):
    """The episodes of a run's evaluations, and what they cost."""

    seed: int
    episodes: int
    cutoffs: Cutoffs
    last: tuple[int, float]
    """The steps and seconds of the last one."""
    spent: int
    """The steps of all."""
    device: torch.device


class Evaluator:
    """Scores the policy as it is, and keeps the best weights. Training does not notice.

    Two scores are compared only if they are of the same episodes, cut at the same length. So the
    first evaluation fixes the number of episodes, and the first cut fixes that length.
    """

    evaluations = 20
    """How many a run has, at most, unless `eval_every` says otherwise."""
    always_selects = True
    """Whether each scheduled evaluation renews `best`, as the last and unscheduled ones do."""
    ranks_by_score = True
    """Whether weights with a higher score are always better."""
    _matches = 1
    """How many times `eval_episodes` one evaluation plays."""

    def __init__(self, setup: EvalSetup) -> None:
        policy, capture, spaces, env_factory, settings, seed = setup
        self._policy, self._spaces, self._env_factory = policy, spaces, env_factory
        self._settings, self._seed, self._actor = settings, seed % SEEDS, Actor(policy, capture)
        self._capture, self._cutoffs = capture, _cutoffs_for(settings, self._matches)
        self._count: int | None = None
        self._cut_at: int | None = None
        self._steps, self._seconds = self._last = 0, 0.0
        self.best: Weights | None = None
        self._first: Weights | None = None
        """The weights at step 0, if the run started from trained ones."""
        self._score_is_stale = False

    def require_fit(self, source: Source) -> None:
        """Refuse an environment that the policy cannot be evaluated in."""
        self._player(self._policy).start(source, 0)

    @property
    def terms(self) -> Terms:
        """For a baseline to play on."""
        cutoffs, count = self._cutoffs, self._count or self._settings.eval_episodes
        if self._cut_at:
            cutoffs = cutoffs._replace(max_steps=self._cut_at, max_seconds=math.inf)
        return Terms(self._seed, count, cutoffs, self._last, self._steps, self._policy.device)

    def entry(self, policy: Policy) -> Entry:
        """A policy in the evaluations' environments."""
        return self._player(policy), self._env_factory

    def baseline_entry(self, baseline: Contender) -> Entry | None:
        """A baseline in them, unless the task has no use for one."""
        return baseline.entry(self._env_factory, self._spaces.observation)

    def within_share(self, steps: int, seconds: float) -> bool:
        """Whether a run that has come this far can afford another. `eval_every` always can."""
        if self._settings.eval_every:
            return True
        if self._settings.minutes:
            return self._seconds <= max(_SHARE_OF_TIME * seconds, _SHARE_OF_TIME * _FREE_SECONDS)
        return not self._steps or self._steps + self._last[0] <= _SHARE_OF_STEPS * steps

    def schedule(self, progress: float) -> None:
        """Hear that the next evaluation is a scheduled one, at this share of the budget."""

    def conclude(self) -> None:
        """Hear that the budget is spent, and that the run has been saved."""

    def adopt(self, stored: Weights) -> None:
        """Take the weights on disk as the best. Their score may be from other conditions."""
        if self.best is None or self.best.step != stored.step:
            self.best, self._score_is_stale = stored, True

    def challenge(
        self, factory: PolicyFactory, step: int, stopped: Callable[[], bool], *, last: bool
    ) -> Line:
        """The metrics of one evaluation, after which the policy may be the best.

        Raises `StoppedError` as soon as `stopped` says so.
        """
        before, started = self._steps, time.perf_counter()
        scores = self._score(self._policy, stopped)
        self._last = self._steps - before, time.perf_counter() - started
        if self.best and self._score_is_stale:
            # This is not counted, so that a resumed run evaluates when an unbroken one does.
            spent = self._steps
            score = self._score(factory.restored(self.best), stopped)["eval_return"]
            self.best = replace(self.best, description=self.best.description | {"score": score})
            self._steps = spent
        self._score_is_stale = False
        if self.best is None or self._takes_over(scores, self.best, factory, stopped, last=last):
            self.best = factory.snapshot(self._policy, step, scores["eval_return"])
        if step == 0:
            self._first = self.best
        self._seconds += time.perf_counter() - started
        return scores

    def confirm(self, factory: PolicyFactory, prefers: Callable[[Policy, Policy], bool]) -> None:
        """Go back to the first weights, unless an application's own test `prefers(best, first)`."""
        if not (self._first and self.best):
            return
        if not self.best.step or not prefers(*map(factory.restored, (self.best, self._first))):
            self.best = self._first
            logger.warning("Training brought no clear gain, so the first weights stay the best.")

    def _takes_over(
        self,
        scores: Line,
        best: Weights,
        factory: PolicyFactory,
        stopped: Callable[[], bool],
        *,
        last: bool,
    ) -> bool:
        """The highest of many scores is partly luck, so the `last` weights get a second chance."""
        if scores["eval_return"] >= best.score:
            return True
        if not (last and (count := self._compared_episodes())):
            return False
        seed = self._seed + _OTHER_SEEDS
        own, other = (
            means(self._play(self._player(policy), stopped, count, seed))["return"]
            for policy in (self._policy, factory.restored(best))
        )
        return own > other

    def _compared_episodes(self) -> int:
        """Twice an evaluation's, or as many more as the time allows. 0 if that is too dear."""
        settings, (steps, seconds), usual = self._settings, self._last, self._count or 0
        if 2 * usual < _FEWEST_COMPARED:
            return 0
        if settings.minutes:
            evaluations = _COMPARISON_TIME * settings.minutes * 60 / (2 * seconds)
        else:
            evaluations = min(_SHARE_OF_STEPS * (settings.steps or 0) / (2 * steps), 2)
        if evaluations < 2:
            return 0
        return min(int(evaluations * usual), max(_MOST_COMPARED, 2 * usual))

    def _player(self, policy: Policy) -> Player:
        """Earlier weights are replayed too, since torch would round their score differently."""
        actor = self._actor if policy is self._policy else Actor(policy, self._capture)
        return Solo(actor.for_envs, self._spaces)

    def _score(self, policy: Policy, stopped: Callable[[], bool]) -> Line:
        return eval_metrics(self._play(self._player(policy), stopped))

    def _play(
        self,
        player: Player,
        stopped: Callable[[], bool],
        count: int | None = None,
        seed: int | None = None,
    ) -> list[PlayedEpisode]:
        """By default, the episodes of every evaluation."""
        cutoffs = self.terms.cutoffs._replace(stopped=stopped)
        if self._count:
            cutoffs = cutoffs._replace(total_steps=math.inf, total_seconds=math.inf)
        count = count or self.terms.episodes
        with forked_generators(self._policy.device):
            episodes = list(play(player, self._env_factory, count, seed or self._seed, cutoffs))
        self._count = self._count or len(episodes)
        self._steps += sum(episode.length for episode in episodes)
        if not self._cut_at and (cut := [one.length for one in episodes if one.cut]):
            self._cut_at = cut[0]
            self._score_is_stale |= self._cut_at < cutoffs.max_steps  # The clock chose the length.
            logger.warning(
                f"An evaluation's episode was scored after {self._cut_at:,} steps without an end, "
                "and later ones will be too. eval_max_steps (--eval-max-steps) sets that limit."
            )
        return episodes

    def state_dict(self) -> State:
        """It holds the best weights, since their file may be newer than the checkpoint."""
        state: State = {"cut_at": self._cut_at, "spent": (self._steps, self._seconds)}
        if self._count and self.best:
            kept = {"best": as_state(self.best), "first": self._first and as_state(self._first)}
            state["evaluated"] = {"episodes": self._count, "last": self._last, **kept}
        return state

    def load_state_dict(self, state: State) -> None:
        """A run may go on in other conditions, so its best weights will be scored again."""
        self._cut_at = None if self._settings.eval_max_steps else state["cut_at"]
        self._steps, self._seconds = state["spent"]
        if evaluated := state.get("evaluated"):
            self._count, self._last = self._settings.eval_episodes, evaluated["last"]
            if min(self._cutoffs.total_steps, self._cutoffs.total_seconds) < math.inf:
                self._count = min(self._count, evaluated["episodes"])
            self.best, self._score_is_stale = from_state(evaluated["best"]), True
            self._first = evaluated["first"] and from_state(evaluated["first"])


def _cutoffs_for(settings: RunSettings, matches: int) -> Cutoffs:
    cutoffs = Cutoffs(settings.eval_max_steps or LONGEST_EPISODE)
    if settings.eval_max_steps:
        return cutoffs
    cutoffs = cutoffs._replace(yield_to_time_limit=True)
    if settings.minutes:
        seconds = max(_SHARE_OF_TIME * settings.minutes * 60, _FREE_SECONDS)
        return cutoffs._replace(max_seconds=seconds, total_seconds=seconds / matches)
    share = _SHARE_OF_STEPS * (settings.steps or 0)
    cap = min(max(int(share / settings.eval_episodes), SHORTEST_CAP), LONGEST_EPISODE)
    if settings.eval_every or settings.eval_episodes != RunSettings().eval_episodes:
        return cutoffs._replace(max_steps=cap)
    return cutoffs._replace(max_steps=cap, total_steps=share / 2)  # For the first and the last.


def as_state(weights: Weights) -> State:
    """Weights as a checkpoint holds them."""
    tensors = {name: tensor.numpy() for name, tensor in weights.tensors.items()}
    return {"tensors": tensors, "description": json.dumps(weights.description)}


def from_state(state: State) -> Weights:
    """The inverse of `as_state`."""
    tensors = {name: torch.tensor(array) for name, array in state["tensors"].items()}
    return Weights(Path("the checkpoint"), tensors, json.loads(state["description"]))
