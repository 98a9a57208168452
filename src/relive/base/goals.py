"""Where a goal environment's observation keeps its goals. These serve values and spaces alike."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from relive.base.masks import WRAPPED, as_given
from relive.base.nested import Nested

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
GoalFunction: TypeAlias = Callable[[Any, Any, Any], Any]
"""A goal environment's method, of the achieved goal, the desired goal and `info`."""


class GoalFunctions(NamedTuple):
    """How an environment judges a step under any goal."""

    compute_reward: GoalFunction
    compute_terminated: GoalFunction | None = None


def has_goals(obs: Nested) -> bool:
    """Whether the observation says what has been achieved and what is desired."""
    given = as_given(obs)
    return isinstance(given, Mapping) and {ACHIEVED, DESIRED} <= given.keys()


def achieved_goal(obs: Nested) -> Nested:
    """The goal that has been reached."""
    return as_given(obs)[ACHIEVED]


def desired_goal(obs: Nested) -> Nested:
    """The goal that is to be reached."""
    return as_given(obs)[DESIRED]


def with_desired_goal(obs: Nested, goal: Nested) -> Nested:
    """The observation under another goal. It shares its other parts with `obs`."""
    if WRAPPED in obs:
        return obs | {WRAPPED: with_desired_goal(obs[WRAPPED], goal)}
    return obs | {DESIRED: goal}
