"""Showing a network how far the desired goal is from the achieved one."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces
from torch import Tensor

from relive.base.errors import UsageError
from relive.base.goals import achieved_goal, desired_goal, has_goals
from relive.base.masks import as_given
from relive.base.nested import Nested
from relive.base.peers import Peers
from relive.policies.inputs import Inputs, is_image

_OFFSET, _DISTANCE = "desired_less_achieved", "desired_from_achieved"


def has_offset(space: Space[Any]) -> bool:
    """Whether the observation has two goals that are arrays of numbers, of one shape."""
    if not has_goals(space):
        return False
    achieved, desired = achieved_goal(space), desired_goal(space)
    numeric = isinstance(achieved, spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete)
    return numeric and not is_image(achieved) and achieved.shape == desired.shape


class GoalInputs(Inputs):
    """The observation, and the desired goal less the achieved one, with and without sign."""

    def __init__(self, space: Space[Any], **options: Any) -> None:
        if not has_offset(space):
            raise UsageError(
                "goal_offset needs an achieved_goal and a desired_goal: arrays of one shape."
            )
        offset = spaces.Box(-np.inf, np.inf, achieved_goal(space).shape)
        parts = [*as_given(space).items(), (_OFFSET, offset), (_DISTANCE, offset)]
        super().__init__(spaces.Dict(parts), **options)

    def forward(self, obs: Nested) -> Nested:
        offset = (_signed(desired_goal(obs)) - _signed(achieved_goal(obs))).float()
        return super().forward(_joined(obs, offset))

    def update(self, obs: Nested, peers: Peers) -> None:
        """Show a batch of NumPy observations to the parts that normalise."""
        offset = np.subtract(desired_goal(obs), achieved_goal(obs), dtype=float)
        super().update(_joined(obs, offset), peers)


def _joined(obs: Nested, offset: Any) -> Nested:
    return as_given(obs) | {_OFFSET: offset, _DISTANCE: abs(offset)}


def _signed(goal: Tensor) -> Tensor:
    return goal if goal.is_floating_point() else goal.float()
