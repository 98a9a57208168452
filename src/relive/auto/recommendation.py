"""From the facts of an environment and a budget to an algorithm and its settings.

Nothing here knows which environment it is. The figures are set out in `docs/training.md`.
"""

import math
from typing import Any, NamedTuple

from gymnasium.spaces import Discrete
from gymnasium.vector.utils import create_empty_array

from relive.auto.profile import EnvProfile
from relive.base import nested
from relive.base.goals import has_goals
from relive.base.spaces import leaf_spaces
from relive.learners.dqn import DQN
from relive.learners.learner import Algorithm
from relive.learners.ppo import PPO
from relive.learners.sac import SAC
from relive.policies.inputs import is_image
from relive.runs.config import DEFAULT_STEPS
from relive.runs.settings import RunSettings

_UPDATE_SECONDS = {DQN: 0.0003, SAC: 0.0015}
_IMAGE_UPDATE_SECONDS = 0.02
"""Roughly, on one core."""
_INPUTS_THAT_DOUBLE_AN_UPDATE = 180
"""With so many numbers to see, the first layer has as many weights as the rest."""
_UPDATING_PER_STEPPING = 3
"""The time that goes to updates, for each second in the environment."""
_UPDATING_WITH_GOALS = 0.75
"""Less, since hindsight has nothing to teach until some steps have moved the achieved goal."""
_ENOUGH_UPDATES = {DQN: 50_000, SAC: 100_000}
"""What a budget in steps is given, where the rates below allow it."""
_FEWEST_UPDATES, _MOST_UPDATES = 1 / 8, 4
"""For each step."""
_WIDER_FROM = 1_000_000
"""With this many updates, a larger network gains more than it costs."""
SLOW_STEP = 0.002
"""From here on, a step is worth sending to another process."""
MOST_ACTORS = 16
_LONGEST_HOLD, _DISCRETE_HOLD = 32, 8
_MANY_JOINTS = 8
"""From here on, single steps are learned from: longer returns take in too much action noise."""
_MOST_STORED_STEPS, _MOST_STORED_BYTES = 2_000_000, 2**30


class Choice(NamedTuple):
    """An algorithm, and the `RunSettings` that go with it."""

    algorithm: Algorithm
    settings: dict[str, Any]

    def summary(self) -> str:
        """One line, in the names of the settings."""
        chosen = self.settings | self.algorithm.chosen()
        listed = ", ".join(f"{name}={value}" for name, value in chosen.items())
        return f"Chose {self.algorithm.name}: {listed}."


def recommend(facts: EnvProfile, run: RunSettings, cores: int) -> Choice:
    """SAC for a bounded Box, DQN for a Discrete space, and PPO for all else."""
    action, gamma = facts.spaces.action, discount_for(facts.episode_limit)
    slow = (facts.step_seconds or 0) >= SLOW_STEP
    actors = min(cores, MOST_ACTORS) if slow and cores > 1 and not facts.fixed_envs else 0
    settings = {"num_envs": facts.fixed_envs or actors or (1 if slow else PPO.default_envs)}
    settings |= {"actors": actors} if actors else {}
    if facts.step_seconds and actors:
        facts = facts._replace(step_seconds=facts.step_seconds / actors)
    if isinstance(action, Discrete):
        own = _replay_settings(DQN, facts, run)
        return Choice(DQN(gamma=gamma, noise_hold=_DISCRETE_HOLD, **own), settings)
    if SAC.takes(action):
        joints = math.prod(action.shape)
        # Held noise gets one joint further, but topples a body with many.
        hold = max(_LONGEST_HOLD // joints**2, 1)
        own = _replay_settings(SAC, facts, run) | ({"n_step": 1} if joints >= _MANY_JOINTS else {})
        return Choice(SAC(gamma=gamma, noise_hold=hold, **own), settings)
    rollout_steps = max(PPO.rollout_steps * PPO.default_envs // settings["num_envs"], 16)
    return Choice(PPO(gamma=gamma, rollout_steps=rollout_steps), settings)


def discount_for(episode_limit: int | None) -> float:
    """It looks half a short episode ahead, a tenth of a long one, and 100 steps in between."""
    if episode_limit is None:
        return 0.99
    horizon = max(10, min(episode_limit / 2, 100), min(episode_limit / 10, 500))
    return round(1 - 1 / horizon, 4)


def _replay_settings(kind: type[DQN | SAC], facts: EnvProfile, run: RunSettings) -> dict[str, Any]:
    sees_images = any(map(is_image, nested.leaves(leaf_spaces(facts.spaces.observation))))
    example = nested.leaves(create_empty_array(facts.spaces.observation))
    relative_cost = 1 + sum(leaf.size for leaf in example) / _INPUTS_THAT_DOUBLE_AN_UPDATE
    update_seconds = _IMAGE_UPDATE_SECONDS if sees_images else relative_cost * _UPDATE_SECONDS[kind]
    if run.minutes and facts.step_seconds:
        goals = has_goals(facts.spaces.observation)
        updating = _UPDATING_WITH_GOALS if goals else _UPDATING_PER_STEPPING
        rate = _usual_rate(updating * facts.step_seconds / update_seconds)
        steps = 60 * run.minutes / (facts.step_seconds + rate * update_seconds)
    else:
        steps = run.steps or DEFAULT_STEPS
        rate = _usual_rate(min(_ENOUGH_UPDATES[kind] / steps, 1 / 4 if sees_images else 1))
    step_bytes = 2 * sum(leaf.nbytes for leaf in example)
    settings: dict[str, Any] = {
        "train_every": max(round(1 / rate), 1),
        "updates": max(round(rate), 1),
        "learning_starts": _round(min(max(steps / 40, 100), 10_000)),
        "capacity": _round(max(min(_MOST_STORED_STEPS, _MOST_STORED_BYTES / step_bytes), 1_000)),
        "normalize_observations": True,
    }
    if sees_images:
        return settings | {"batch_size": 32}
    return settings | ({"hidden": (256, 256)} if steps * rate >= _WIDER_FROM else {})


def _usual_rate(updates_per_step: float) -> float:
    """The nearest power of two within the limits, so that noise in a timing seldom matters."""
    return 2.0 ** round(math.log2(min(max(updates_per_step, _FEWEST_UPDATES), _MOST_UPDATES)))


def _round(number: float) -> int:
    """To one significant digit."""
    return int(float(f"{number:.0e}"))
