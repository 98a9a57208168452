"""Turning hindsight on for a goal environment."""

import logging
from contextlib import ExitStack
from typing import Any

from gymnasium.vector.utils import create_empty_array

from relive.base.errors import UsageError
from relive.base.goals import GoalFunctions, achieved_goal, desired_goal, has_goals
from relive.collect.environments import EnvFactory
from relive.collect.goals import goal_functions
from relive.learners.learner import Algorithm, has_own_network
from relive.policies.goals import has_offset
from relive.policies.policy import Spaces
from relive.replay.goal_functions import Batched, require_alike
from relive.replay.hindsight import SHARE
from relive.runs.layers import Layer, found

logger = logging.getLogger("relive")


def hindsight_for(
    algorithm: Algorithm, spaces: Spaces, env_factory: EnvFactory, stack: ExitStack
) -> tuple[list[Layer], GoalFunctions | None]:
    """Hindsight unless the user chose otherwise, and the functions that it needs."""
    chosen = algorithm.chosen()
    if not (algorithm.takes_goals and has_goals(spaces.observation) and chosen.get("hindsight", 1)):
        return [], None
    # Later actions chased the old goal, so a longer window would understate the new one.
    offset = has_offset(spaces.observation) and not has_own_network(algorithm)
    usual: dict[str, Any] = {"hindsight": SHARE, "n_step": 1, "goal_offset": offset}
    try:
        functions = _checked(stack.enter_context(goal_functions(env_factory)), spaces)
        type(algorithm)(**usual | chosen).check()
    except UsageError as error:
        if "hindsight" in chosen:
            raise
        logger.warning(f"The observation has goals, but training has no hindsight. {error}")
        return [], None
    logger.info("This is a goal environment, so the agent also learns from goals in hindsight.")
    return [found("this is a goal environment", algorithm=usual)], functions


def _checked(functions: GoalFunctions | None, spaces: Spaces) -> GoalFunctions:
    if functions is None:
        raise UsageError(
            "Hindsight needs the environment's compute_reward(achieved_goal, desired_goal, info)."
        )
    example = create_empty_array(spaces.observation, 1)
    goals = achieved_goal(example), desired_goal(example)
    require_alike(*goals)
    for name, function in functions._asdict().items():
        try:
            if function:
                Batched(function, name).by_row(*goals)
        except UsageError:
            raise
        except Exception as error:  # A function that meets other goals can fail in any way.
            raise UsageError(
                f"{name}(achieved_goal, desired_goal, info) failed with {error!r}."
            ) from error
    return functions
