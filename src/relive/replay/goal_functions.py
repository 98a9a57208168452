"""Calling a goal environment's functions for many steps, whether or not they take batches."""

import itertools
from typing import Any

import numpy as np

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.goals import GoalFunction
from relive.base.nested import Array, Nested


class Batched:
    """A goal function over rows: in one call if that gives what a call for each row gives."""

    def __init__(self, function: GoalFunction, name: str) -> None:
        self._function, self._name = function, name
        self._takes_batches: bool | None = None

    def __call__(self, achieved: Nested, desired: Nested) -> Array:
        """float64[rows]."""
        if self._takes_batches is None:
            self._takes_batches = self._agrees_at_once(achieved, desired)
        results = (self._at_once if self._takes_batches else self.by_row)(achieved, desired)
        if not np.isfinite(results).all():
            raise UsageError(f"{self._name} gave NaN, infinity or None for a goal in hindsight.")
        return results

    def by_row(self, achieved: Nested, desired: Nested) -> Array:
        """The results of a call for each row."""
        pairs = zip(_rows(achieved), _rows(desired), strict=True)
        try:
            results = np.array([self._function(*pair, {}) for pair in pairs], float)
        except KeyError as key:
            raise UsageError(
                f"{self._name} reads info[{key}], which is not stored. Put what it needs into the "
                "goals, or let it use info.get for a part that does not depend on the goal."
            ) from key
        if results.size != len(results):
            raise UsageError(f"{self._name} must give one number for a step.")
        return results.ravel()

    def _at_once(self, achieved: Nested, desired: Nested) -> Array:
        infos = np.full(_count(achieved), {}, object)
        return np.asarray(self._function(achieved, desired, infos), float).reshape(len(infos))

    def _agrees_at_once(self, achieved: Nested, desired: Nested) -> bool:
        # With as many rows as columns, a sum over the wrong axis would have the right shape.
        sizes = {1, *(size for leaf in nested.leaves(achieved) for size in leaf.shape[1:])}
        count = next(count for count in itertools.count(_count(achieved)) if count not in sizes)
        trial = nested.take((achieved, desired), np.arange(count) % _count(achieved))
        expected = self.by_row(*trial)
        try:
            return np.allclose(self._at_once(*trial), expected)
        except Exception:  # A function that was written for one step can fail in any way.
            return False


def require_alike(achieved: Nested, desired: Nested) -> None:
    """Refuse goals unless an achieved one can stand in for a desired one."""
    first, second = (
        {path: leaf.shape for path, leaf in nested.items(goal)} for goal in (achieved, desired)
    )
    if first != second:
        raise UsageError(
            "Hindsight needs achieved_goal and desired_goal to have one shape, not "
            f"{list(first.values())} and {list(second.values())}."
        )


def equal_rows(first: Nested, second: Nested) -> Array:
    """bool[rows]: whether two batches of goals agree."""
    same = nested.leaves(nested.apply(np.equal, first, second))
    rows: Array = np.all([leaf.reshape(len(leaf), -1).all(1) for leaf in same], 0)
    return rows


def _count(goals: Nested) -> int:
    return len(nested.leaves(goals)[0])


def _rows(goals: Nested) -> Any:
    if isinstance(goals, np.ndarray):
        return goals
    return (nested.take(goals, row) for row in range(_count(goals)))
