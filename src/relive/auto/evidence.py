"""What random play shows of a task: hidden state, noise, and whether rewards are sparse."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from relive.auto import markov
from relive.auto.probe import Play
from relive.auto.rewards import has_changing_maps, why_explore
from relive.capture import Capture
from relive.learners.sac import SAC
from relive.policies.policy import Spaces
from relive.runs.layers import Layer, recommended

_BONUS, _BONUS_ON_CHANGING_MAPS = 1.0, 0.3
"""On changing maps it is harder to exploit a reward than to find it."""
_FEW_JOINTS = 2
"""With more, a body's contacts are so hard to predict that they pass for noise."""


class Evidence(NamedTuple):
    """The findings. Where there was no play, they are the defaults."""

    history: int = 0
    exploration_bonus: float = 0.0
    noisy: bool = False
    """Whether chance has a large part in a typical step's outcome."""
    changing_maps: bool = False
    """Whether the observation is a map that each episode draws anew."""
    layers: tuple[Layer, ...] = ()
    """The first two as settings, with their reasons."""
    decisions: tuple[str, ...] = ()
    """A line on each for the user."""
    has_log: bool = False
    """Whether there are logged steps, from which only a replay buffer's learner can learn."""


def weigh(
    spaces: Spaces, play: Play | None, capture: Capture, given: Mapping[str, Any]
) -> Evidence:
    """The evidence of some play. The algorithm's settings that the user has `given` stand."""
    verdict, layers, decisions = markov.judge(spaces, play, capture), [], []
    history = given.get("history", verdict.history)
    if "history" not in given:
        layers.append(recommended(verdict.reason, algorithm={"history": history}))
        line = f"Memory is {'on' if history else 'off'} (history={history}): {verdict.reason}."
        decisions.append(line + " Call agent.reset() before each episode." * bool(history))

    steps = play and play.steps
    changing_maps = bool(steps and has_changing_maps(steps, spaces))
    bonus = given.get("exploration_bonus", 0.0)
    if "exploration_bonus" not in given and steps and (why := why_explore(steps, spaces)):
        bonus = _BONUS_ON_CHANGING_MAPS if changing_maps else _BONUS
        layers.append(recommended(why, algorithm={"exploration_bonus": bonus}))
        decisions.append(f"The reward looks sparse (exploration_bonus={bonus:g}): {why}.")
    is_body = SAC.takes(spaces.action) and math.prod(spaces.action.shape or ()) > _FEW_JOINTS
    noisy = verdict.noisy and not is_body
    return Evidence(history, bonus, noisy, changing_maps, (*layers,), (*decisions,))
