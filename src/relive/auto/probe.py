"""Random play before a run: the evidence from which its settings are chosen."""

import math
import time
from bisect import bisect_left
from typing import NamedTuple

import numpy as np
import torch

from relive.actions.build import distribution
from relive.actions.parts import log_std_count, parameter_count
from relive.actions.spaces import to_env
from relive.auto.profile import EnvProfile
from relive.base import nested
from relive.base.experience import Decision, Transitions, Waiting
from relive.base.masks import mask_of
from relive.base.nested import Array
from relive.collect.checks import BadValueError
from relive.collect.collector import Collector
from relive.collect.environments import EnvFactory
from relive.collect.global_random import seeded_globals
from relive.collect.source import Source
from relive.policies.policy import to_arrays, to_tensors
from relive.policies.scaling import ActionScale, BoxScale
from relive.policies.seeding import one_thread, private_torch
from relive.runs.layers import DEFAULT_STEPS
from relive.runs.settings import RunSettings

FEWEST_STEPS, MOST_STEPS = 1_000, 64_000
_SHARE_OF_STEPS, _SHARE_OF_TIME = 0.1, 0.03
_LEANING, _LEANING_STEPS = 1.5, 32
"""The deviation of the logits that a player leans by, and the mean time for which it keeps them."""


class Play(NamedTuple):
    """Steps of random play."""

    calls: list[Transitions]
    """As the source gave them, with actions as the environment got them. Each one's `extras` says
    which of its steps open an episode."""
    num_envs: int
    step_seconds: float | None = None
    """What each took."""

    @property
    def steps(self) -> Transitions:
        """All of them as one batch, in order of time."""
        return Transitions(*nested.concatenate(self.calls))


class Allowance(NamedTuple):
    """What random play may take."""

    steps: int
    seconds: float = math.inf


def allowance_for(facts: EnvProfile, run: RunSettings) -> Allowance | None:
    """A small share of the budget, unless that is too few steps to show anything."""
    if run.minutes and facts.step_seconds:
        seconds = _SHARE_OF_TIME * 60 * run.minutes
        # A step among others is cheaper than the one that was timed alone.
        hopeless = FEWEST_STEPS * facts.step_seconds > 2 * seconds
        return None if hopeless else Allowance(MOST_STEPS, seconds)
    share = _SHARE_OF_STEPS * (run.steps or DEFAULT_STEPS)
    # One process plays, so it takes an actor's part, but not so little that nothing shows.
    steps = _rounded(min(share, max(share / max(run.actors, 1), FEWEST_STEPS)))
    return Allowance(steps) if steps else None


def _rounded(steps: float) -> int:
    """Down to one of a few numbers, so that noise in a timing seldom matters."""
    if steps < FEWEST_STEPS:
        return 0
    return min(FEWEST_STEPS << int(math.log2(steps / FEWEST_STEPS)), MOST_STEPS)


def play_at_random(env_factory: EnvFactory, allowance: Allowance, num_envs: int) -> Play | None:
    """The same steps in every run, as far as the allowance goes.

    None if they are too few, or if there is a bad value: the run will meet it too, and save.
    """
    with (
        seeded_globals(0),
        private_torch(0),
        one_thread(),
        env_factory.opened(num_envs, 0, training=False) as source,
    ):
        if not isinstance(source, Collector):
            return None
        player, calls, taken = _RandomPlayer(source), [], [0]
        started, seconds = time.perf_counter(), 0.0
        try:
            while taken[-1] < allowance.steps and seconds < allowance.seconds:
                calls.append(source.collect(player.act))
                taken.append(taken[-1] + len(calls[-1].env_ids))
                seconds = time.perf_counter() - started
        except BadValueError:
            return None
        kept = calls[: bisect_left(taken, _rounded(taken[-1]))]
        return Play(kept, source.num_envs, seconds / taken[-1]) if kept else None


class _RandomPlayer:
    """Draws legal actions, leaning one way for a while: even chances would never get far."""

    def __init__(self, source: Source) -> None:
        self._space, self._rng = source.action_space, np.random.default_rng(0)
        self._leanings: Array = np.zeros((source.num_envs, parameter_count(self._space)), "f4")
        count = log_std_count(self._space)
        self._log_std = torch.full((count,), math.log(_LEANING)) if count else None
        self._scale = ActionScale(self._space)
        for box in self._scale.modules():
            if isinstance(box, BoxScale):  # Most draws then lie within the bounds.
                box.set(box.arrays[0].copy(), box.arrays[1] / (2 * _LEANING))

    def act(self, waiting: Waiting) -> Decision:
        changing = waiting.env_ids[self._rng.random(len(waiting.env_ids)) < 1 / _LEANING_STEPS]
        self._leanings[changing] = self._rng.normal(0, _LEANING, self._leanings[changing].shape)
        leanings, mask = torch.from_numpy(self._leanings[waiting.env_ids]), mask_of(waiting.obs)
        legal = None if mask is None else to_tensors(mask, leanings.device)
        drawn = distribution(self._space, leanings, legal, log_std=self._log_std).sample()
        return Decision(to_env(self._space, self._scale.forward(to_arrays(drawn))), waiting.first)
