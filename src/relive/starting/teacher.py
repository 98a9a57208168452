"""A user's rule as the teacher of a run: it labels what the training environments show."""

import math
import time
from collections import deque
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import flatdim, unflatten

from relive.actions.spaces import to_env
from relive.agents.rules import Rule, rule_acting
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Act, Decision, Transitions, Waiting
from relive.base.masks import as_given
from relive.base.nested import Nested
from relive.base.spaces import HashedText, PaddedSequence, leaf_spaces
from relive.collect.global_random import seeded_globals
from relive.collect.source import Source
from relive.policies.history import without_past
from relive.policies.policy import Spaces

_ASKED_AGAIN = 100


class Played(NamedTuple):
    """One step of some environments, with the rule's actions."""

    waiting: Waiting
    step: Transitions


class Rewound:
    """A source that first gives again the steps that the rule played before there was a learner."""

    def __init__(self, source: Source, played: list[Played], *, has_costs: bool) -> None:
        self._source, self._played, self._has_costs = source, deque(played), has_costs

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def collect(self, act: Act) -> Transitions:
        """`act` repeats a played step's action, in the learner's dtypes and with its extras."""
        if not self._played:
            return self._source.collect(act)
        waiting, step = self._played.popleft()
        action, extras = act(waiting)
        extras = (step.extras[0], extras) if self._has_costs else extras
        return step._replace(action=action, extras=extras)


class Teacher:
    """Gives the rule's action for each waiting environment. Each has its own copy of the rule."""

    def __init__(self, rule: Rule, spaces: Spaces) -> None:
        self._rule, self._spaces = rule, spaces
        self._leaves = leaf_spaces(as_given(spaces.observation))
        if any(map(_holds_text, nested.leaves(self._leaves))):
            raise UsageError(
                "Training sees text only as hashes, so it cannot show it to a rule. Wrap the "
                "environment so that it gives numbers, or pass the rule as baseline alone."
            )
        self._act = rule_acting(rule, spaces.action, observe=self._as_given)

    def __call__(self, waiting: Waiting) -> Nested:
        """The actions, as the environment would get them."""
        plain = waiting._replace(obs=without_past(waiting.obs))
        return to_env(self._spaces.action, self._act(plain).action)

    def _as_given(self, obs: Nested) -> Nested:
        return nested.apply(_unpadded, self._leaves, as_given(obs))

    def has_state(self, waiting: Waiting, labels: Nested) -> bool:
        """Whether the actions that the rule took depend on more than their observations."""
        rows = np.linspace(0, len(waiting.first) - 1, _ASKED_AGAIN).astype(int)
        anew = self._without_state(Waiting(*nested.take(waiting, rows)))
        return not _equal(anew, nested.take(labels, rows))

    def _without_state(self, waiting: Waiting) -> Nested:
        """What the rule would do if each of these observations opened an episode."""
        with seeded_globals(0):
            fresh = Teacher(self._rule, self._spaces)
            return fresh(waiting._replace(first=np.ones_like(waiting.first)))

    def require_separable(self, played: list[Played]) -> None:
        """Refuse a rule with state that its copies share: it has mixed up the environments."""
        some = [one.waiting for one in played[:: -(-len(played) // 8)]]
        once, again = (nested.concatenate(list(map(self._without_state, some))) for _ in range(2))
        if not _equal(once, again):
            raise UsageError(
                "The rule gave different actions for the same observations, so it keeps state "
                "that several environments would share. Make it a class with act and reset that "
                "holds its state and seeds its generator, or set num_envs=1 (--num-envs 1)."
            )

    def play(self, source: Source, steps: int, most_steps: int, seconds: float) -> list[Played]:
        """Let the rule take `steps`, and up to `most_steps` until each environment has ended."""
        played, taken, deadline = [], 0, math.inf
        first, ended = np.ones(source.num_envs, bool), np.zeros(source.num_envs, bool)
        while taken < (steps if ended.all() else most_steps):
            step = source.collect(lambda waiting: Decision(self(waiting)))
            played.append(Played(Waiting(step.obs, step.env_ids, first[step.env_ids]), step))
            first[step.env_ids] = step.terminated | step.truncated
            ended[step.env_ids] |= first[step.env_ids]
            taken += len(step.env_ids)
            deadline = min(deadline, time.perf_counter() + seconds)  # The first may compile.
            if time.perf_counter() > deadline:
                break
        return played


def _equal(first: Nested, second: Nested) -> bool:
    return all(map(np.array_equal, nested.leaves(first), nested.leaves(second)))


def _holds_text(space: Space[Any]) -> bool:
    if isinstance(space, PaddedSequence):
        return any(map(_holds_text, nested.leaves(leaf_spaces(space.item))))
    return isinstance(space, HashedText)


def _unpadded(space: Space[Any], value: Any) -> Any:
    """A copy of one part of an observation, since the rule may write to it."""
    if not isinstance(space, PaddedSequence):
        return value.copy() if value.ndim else value.item()
    rows = value[value[:, 0] != 0, 1:]
    if not space.stacked:
        return tuple(
            nested.apply(_unpadded, leaf_spaces(space.item), _item(space, r)) for r in rows
        )
    if space.item.shape and flatdim(space.item) == np.prod(space.item.shape):
        return rows.reshape(-1, *space.item.shape).astype(space.item.dtype)
    blank = np.ones_like(value[0, 1:])  # It gives the shapes where there are no items.
    return nested.take(nested.stack([_item(space, row) for row in (blank, *rows)]), np.s_[1:])


def _item(space: PaddedSequence, row: Any) -> Nested:
    return nested.apply(np.asarray, unflatten(space.item, row))
