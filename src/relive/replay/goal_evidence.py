"""What the stored steps show of how goals end episodes and are paid, beyond `compute_reward`.

The verdict depends on the store's contents alone, so it needs no state of its own to resume.
"""

from typing import NamedTuple

import numpy as np

from relive.base import nested
from relive.base.goals import achieved_goal, desired_goal
from relive.base.nested import Array, Nested
from relive.replay.goal_functions import Batched, equal_rows
from relive.replay.replay import single_steps
from relive.replay.storage import Storage
from relive.replay.table import NEXT, OLDEST

TOLERANCE = 1e-4
_MOST_STEPS, _CHUNK = 1 << 17, 1_024
_FEWEST_FAILURES, _FEWEST_PAID, _FEWEST_NEAR = 32, 3, 8


class GoalRules(NamedTuple):
    """Corrections to the goal functions. See `gap_of` for a step's gap."""

    success_gap: float = 0.0
    """The least gap of a step that reaches its goal."""
    success_ends: bool = False
    """Whether every such step has ended its episode, and `compute_terminated` does not say so."""
    scale: float = 1.0
    """Of the stored rewards to the computed ones."""
    bonus: float = 0.0
    """What reaching the goal pays on top."""


class _Steps(NamedTuple):
    stored: Array
    computed: Array
    gap: Array
    terminated: Array
    explained: Array  # by compute_terminated
    same_goal: Array  # before and after the step


class GoalEvidence:
    """Judges the latest steps of one storage, anew whenever they have grown by a sixteenth."""

    def __init__(self, storage: Storage, reward: Batched, ends: Batched | None) -> None:
        self._storage, self._reward, self._ends = storage, reward, ends
        self._steps: _Steps | None = None
        self._end, self._rules = 0, GoalRules()

    def rules(self) -> GoalRules:
        """The present verdict."""
        oldest, count = self._storage.counters[[OLDEST, NEXT]].tolist()
        longest = max(self._storage.capacity // 4, 1)
        stride = min(1 << max(count.bit_length() - 5, 6), longest, _MOST_STEPS // 8)
        end = count - count % stride
        # The steps from `start` on stay in the store until the next verdict.
        start = max(end - min(self._storage.capacity - longest, _MOST_STEPS), oldest)
        if end > max(self._end, start):
            firsts = range(max(self._end, start), end, _CHUNK)
            parts = [self._read(np.arange(first, min(first + _CHUNK, end))) for first in firsts]
            joined = nested.concatenate([self._steps, *parts] if self._steps else parts)
            self._steps, self._end = _Steps(*nested.take(joined, slice(start - end, None))), end
            self._rules = _judge(self._steps, has_ends=self._ends is not None)
        return self._rules

    def _read(self, ids: Array) -> _Steps:
        steps = single_steps(self._storage, ids)
        achieved, goal = achieved_goal(steps.next_obs), desired_goal(steps.obs)
        computed, explained = self._reward(achieved, goal), np.zeros(len(ids), bool)
        if self._ends and (ended := steps.terminated).any():
            explained[ended] = self._ends(*nested.take((achieved, goal), ended)) != 0
        same_goal = equal_rows(goal, desired_goal(steps.next_obs))
        gap = gap_of(self._reward, computed, goal)
        return _Steps(steps.reward, computed, gap, steps.terminated, explained, same_goal)


def gap_of(reward: Batched, computed: Array, goal: Nested) -> Array:
    """How far computed rewards fall short of that for being right at the goal."""
    gap: Array = computed - reward(goal, goal)
    return gap


def _judge(steps: _Steps, *, has_ends: bool) -> GoalRules:
    going_on = steps.gap[~steps.terminated]
    if len(going_on) < _FEWEST_FAILURES:
        return GoalRules()
    # Steps that came closer than any after which the episode went on.
    closest = steps.gap > going_on.max()
    is_near = not has_ends and closest.sum() >= _FEWEST_NEAR
    success_gap = min(float(steps.gap[closest].min()), 0.0) if is_near else 0.0
    success = steps.gap >= success_gap
    success_ends = bool(closest[success].all() and not steps.explained[success].all())

    paid = _Steps(*nested.take(steps, steps.same_goal))
    success, scale, bonus = success[steps.same_goal], 1.0, 0.0
    if (~success).sum() >= _FEWEST_FAILURES:
        scale = _scale(paid.computed[~success], paid.stored[~success])
        rest = paid.stored - scale * paid.computed
        if success.sum() >= _FEWEST_PAID:
            bonus = _bonus(rest[success], rest[~success])
    return GoalRules(success_gap, success_ends, scale, bonus)


def _scale(computed: Array, stored: Array) -> float:
    """The slope, if it is not 1 and explains nearly all that `compute_reward` does not."""
    if (spread := computed.var()) <= (TOLERANCE * np.abs(computed).max()) ** 2:
        return 1.0
    slope = float(np.mean((computed - computed.mean()) * stored) / spread)
    explains = (stored - slope * computed).var() < 0.01 * (stored - computed).var()
    return slope if explains and abs(slope - 1) > 10 * TOLERANCE else 1.0


def _bonus(at_goal: Array, elsewhere: Array) -> float:
    """Their difference, if it is far beyond what a cost of acting makes either vary by."""
    low, middle, high = np.quantile(elsewhere, [0.05, 0.5, 0.95])
    bonus = float(np.median(at_goal) - middle)
    return bonus if abs(bonus) > 2 * (high - low) + TOLERANCE * max(abs(middle), 1) else 0.0
