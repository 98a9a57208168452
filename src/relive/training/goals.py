"""Turning hindsight on for a goal environment."""

import dataclasses
import logging
from contextlib import ExitStack
from typing import Any

from gymnasium.vector.utils import create_empty_array

from relive.base.errors import UsageError
from relive.base.goals import GoalFunctions, achieved_goal, desired_goal, has_goals
from relive.collect.environments import EnvFactory
from relive.collect.goals import goal_functions
from relive.collect.source import Source
from relive.learners.learner import Algorithm, has_own_network
from relive.learners.off_policy import OffPolicy
from relive.offline.learners.learner import Offline
from relive.policies.goals import has_offset
from relive.policies.policy import Spaces
from relive.replay.goal_functions import Batched, require_alike
from relive.replay.hindsight import SHARE
from relive.runs.config import Config

logger = logging.getLogger("relive")


def with_hindsight(
    config: Config, source: Source, env_factory: EnvFactory, stack: ExitStack
) -> tuple[Config, GoalFunctions | None]:
    """The settings, with hindsight unless the user chose, and the functions that it needs."""
    spaces = Spaces.of(source)
    algorithm, functions = _settled(config.algorithm, spaces, env_factory, stack)
    return dataclasses.replace(config, algorithm=algorithm), functions


def _settled(
    algorithm: Algorithm, spaces: Spaces, env_factory: EnvFactory, stack: ExitStack
) -> tuple[Algorithm, GoalFunctions | None]:
    if not isinstance(algorithm, OffPolicy) or not has_goals(spaces.observation):
        return algorithm, None
    chosen = algorithm.chosen()
    if isinstance(algorithm, Offline) or not chosen.get("hindsight", SHARE):
        return algorithm, None
    try:
        functions = _checked(stack.enter_context(goal_functions(env_factory)), spaces)
        if "hindsight" in chosen:
            return _for_goals(algorithm, spaces), functions
        algorithm = _for_goals(dataclasses.replace(algorithm, hindsight=SHARE), spaces)
    except UsageError as error:
        if "hindsight" in chosen:
            raise
        logger.warning(f"The observation has goals, but training has no hindsight. {error}")
        return algorithm, None
    logger.info("This is a goal environment, so the agent also learns from goals in hindsight.")
    return algorithm, functions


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
        except (TypeError, AttributeError, NotImplementedError) as error:
            raise UsageError(
                f"{name}(achieved_goal, desired_goal, info) failed with {error!r}."
            ) from error
    return functions


def _for_goals(algorithm: OffPolicy, spaces: Spaces) -> OffPolicy:
    """Later actions chased the old goal, so a longer window would understate the new one."""
    offset = has_offset(spaces.observation) and not has_own_network(algorithm)
    usual: dict[str, Any] = {"n_step": 1, "goal_offset": offset}
    return dataclasses.replace(algorithm, **usual | algorithm.chosen())
