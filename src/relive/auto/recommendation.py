"""From the facts of an environment and a budget to an algorithm and its settings.

Nothing here knows which environment it is. The figures are set out in `docs/training.md`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gymnasium.spaces import Discrete
from gymnasium.vector.utils import create_empty_array

from relive.auto.profile import EnvProfile
from relive.auto.structure import structure_of
from relive.base import nested
from relive.base.goals import has_goals
from relive.base.spaces import leaf_spaces
from relive.learners.dqn import DQN
from relive.learners.learner import Algorithm
from relive.learners.ppo import PPO
from relive.learners.sac import SAC
from relive.policies.history import HistoryFilter
from relive.policies.inputs import ImageEncoder, is_image
from relive.runs.layers import DEFAULT_STEPS, Layer, merged, recommended
from relive.runs.settings import RunSettings

_UPDATE_SECONDS = {DQN: 0.0003, SAC: 0.0015}
_IMAGE_UPDATE_SECONDS = {"cnn": 0.02, "keypoints": 0.0015, "codes": 0.001}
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
_ENOUGH_FOR_PPO = 100_000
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
    """An algorithm, and layers of settings that go with it."""

    kind: type[Algorithm]
    layers: Sequence[Layer]

    def summary(self, given: Mapping[str, Any]) -> str:
        """One line, in the names of the settings. `given` holds those of the run that were set."""
        run = {name: given.get(name, value) for name, value in merged(self.layers, "run").items()}
        chosen = run | merged(self.layers, "algorithm")
        listed = ", ".join(f"{name}={value}" for name, value in chosen.items())
        return f"Chose {self.kind.name}{listed and ': '}{listed}."


def recommend(facts: EnvProfile, run: RunSettings, cores: int, history: int = 0) -> Choice:
    """SAC for a bounded Box, DQN for a Discrete space, and PPO for all else.

    PPO also takes lists, small pictures, and a Discrete space with a `history`, unless steps are
    few.
    """
    fixed = facts.fixed_envs or run.num_envs or run.actors
    slow = (facts.step_seconds or 0) >= SLOW_STEP
    actors = min(cores, MOST_ACTORS) if slow and cores > 1 and not fixed else 0
    num_envs = fixed or actors or (1 if slow else PPO.default_envs)
    limit = facts.episode_limit
    layers = [
        recommended(
            "a step is slow" if slow else "the environment's own" if fixed else "a step is cheap",
            run={"num_envs": num_envs, "actors": actors or None},
        ),
        recommended(
            f"episodes end within {limit} steps" if limit else "episodes have no time limit",
            algorithm={"gamma": discount_for(limit)},
        ),
    ]
    if facts.step_seconds and actors:
        facts = facts._replace(step_seconds=facts.step_seconds / actors)
    structure = structure_of(facts, run, num_envs, cheap=not (fixed or slow))
    layers += structure.layers
    if structure.ppo:
        return Choice(PPO, [*layers, *structure.ppo])
    if history:
        facts = facts._replace(spaces=HistoryFilter(facts.spaces, history).spaces)
    suits_ppo = history and _most_steps(facts, run) >= _ENOUGH_FOR_PPO
    if isinstance(action := facts.spaces.action, Discrete) and not suits_ppo:
        hold = recommended("discrete actions", algorithm={"noise_hold": _DISCRETE_HOLD})
        return Choice(DQN, [*layers, hold, *_replay_settings(DQN, facts, run, structure.images)])
    if SAC.takes(action):
        joints = math.prod(action.shape)
        # Temporally extended noise gets one joint further, but topples a body with many.
        own = {"noise_hold": max(_LONGEST_HOLD // joints**2, 1)}
        own |= {"n_step": 1} if joints >= _MANY_JOINTS else {}
        body = recommended(f"an action of size {joints}", algorithm=own)
        return Choice(SAC, [*layers, body, *_replay_settings(SAC, facts, run, structure.images)])
    steps = {"rollout_steps": max(PPO.rollout_steps * PPO.default_envs // num_envs, 16)}
    return Choice(PPO, [*layers, recommended("for this many environments", algorithm=steps)])


def _most_steps(facts: EnvProfile, run: RunSettings) -> float:
    if run.minutes and facts.step_seconds:
        return 60 * run.minutes / facts.step_seconds
    return run.steps or DEFAULT_STEPS


def discount_for(episode_limit: int | None) -> float:
    """It looks half a short episode ahead, a tenth of a long one, and 100 steps in between."""
    if episode_limit is None:
        return 0.99
    horizon = max(10, min(episode_limit / 2, 100), min(episode_limit / 10, 500))
    return round(1 - 1 / horizon, 4)


def _replay_settings(
    kind: type[DQN | SAC], facts: EnvProfile, run: RunSettings, images: ImageEncoder
) -> list[Layer]:
    sees_images = any(map(is_image, nested.leaves(leaf_spaces(facts.spaces.observation))))
    example = nested.leaves(create_empty_array(facts.spaces.observation))
    relative_cost = 1 + sum(leaf.size for leaf in example) / _INPUTS_THAT_DOUBLE_AN_UPDATE
    update_seconds = relative_cost * _UPDATE_SECONDS[kind]
    if sees_images := sees_images or images == "keypoints":
        update_seconds = _IMAGE_UPDATE_SECONDS[images]
    if run.minutes and facts.step_seconds:
        goals = has_goals(facts.spaces.observation)
        updating = _UPDATING_WITH_GOALS if goals else _UPDATING_PER_STEPPING
        rate = _usual_rate(updating * facts.step_seconds / update_seconds)
        steps = 60 * run.minutes / (facts.step_seconds + rate * update_seconds)
    else:
        steps = run.steps or DEFAULT_STEPS
        rate = _usual_rate(min(_ENOUGH_UPDATES[kind] / steps, 1 / 4 if sees_images else 1))
    step_bytes = 2 * sum(leaf.nbytes for leaf in example)
    capacity = _round(max(min(_MOST_STORED_STEPS, _MOST_STORED_BYTES / step_bytes), 1_000))
    schedule = {
        "train_every": max(round(1 / rate), 1),
        "updates": max(round(rate), 1),
        "learning_starts": _round(min(max(steps / 40, 100), 10_000)),
    }
    layers = [
        recommended(f"the budget is about {_round(steps):,} steps", algorithm=schedule),
        recommended("what fits in about 1 GB", algorithm={"capacity": capacity}),
        recommended("the scale is unknown", algorithm={"normalize_observations": True}),
    ]
    if sees_images:
        layers.append(recommended("images are costly", algorithm={"batch_size": 32}))
    elif steps * rate >= _WIDER_FROM:
        layers.append(recommended("a million updates or more", algorithm={"hidden": (256, 256)}))
    return layers


def _usual_rate(updates_per_step: float) -> float:
    """The nearest power of two within the limits, so that noise in a timing seldom matters."""
    return 2.0 ** round(math.log2(min(max(updates_per_step, _FEWEST_UPDATES), _MOST_UPDATES)))


def _round(number: float) -> int:
    """To one significant digit."""
    return int(float(f"{number:.0e}"))
