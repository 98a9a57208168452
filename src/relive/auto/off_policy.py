"""The settings of DQN and SAC in the automatic choice."""

import math

from gymnasium.vector.utils import create_empty_array

from relive.auto.evidence import Evidence
from relive.auto.profile import EnvProfile
from relive.auto.structure import Structure
from relive.base import nested
from relive.base.goals import has_goals
from relive.base.spaces import leaf_spaces
from relive.learners.dqn import DQN
from relive.learners.sac import SAC
from relive.policies.inputs import ImageEncoder, is_image
from relive.runs.layers import DEFAULT_STEPS, Layer, recommended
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
_WIDER_FROM = 1_000_000
"""With this many updates, a larger network gains more than it costs."""
_LONGEST_HOLD, _DISCRETE_HOLD = 32, 8
_MANY_JOINTS = 8
"""From here on, single steps are learned from: longer returns take in too much action noise."""
_FOR_A_BODY = {"sampler": "proportional", "damp_spikes": True, "action_gain": 3.0}
"""Its falls are rare, its contact forces are spikes, and its many senses outweigh its actions."""
_MOST_STORED_STEPS, _MOST_STORED_BYTES = 2_000_000, 2**30


def dqn_settings(
    facts: EnvProfile, run: RunSettings, structure: Structure, evidence: Evidence
) -> list[Layer]:
    """Temporally extended exploration, and as many updates as the budget allows."""
    hold = recommended("discrete actions", algorithm={"noise_hold": _DISCRETE_HOLD})
    return [hold, *_for_noise(evidence), *_replay_settings(DQN, facts, run, structure.images)]


def sac_settings(
    facts: EnvProfile, run: RunSettings, structure: Structure, evidence: Evidence
) -> list[Layer]:
    """Likewise. Temporally extended noise gets one joint further, but topples a body with many."""
    joints = math.prod(facts.spaces.action.shape or ())
    own: dict[str, object] = {"noise_hold": max(_LONGEST_HOLD // joints**2, 1)}
    if joints >= _MANY_JOINTS:
        # Priorities would seek out noise, or the errors of goals that are relabelled anew.
        is_plain = not (evidence.noisy or has_goals(facts.spaces.observation))
        own |= {"n_step": 1} | (_FOR_A_BODY if is_plain else {})
    return [
        recommended(f"an action of size {joints}", algorithm=own),
        *_for_noise(evidence),
        *_replay_settings(SAC, facts, run, structure.images),
    ]


def _for_noise(evidence: Evidence) -> list[Layer]:
    """Small differences in value matter here, and exploring steps bias an n-step return."""
    if evidence.exploration_bonus or not evidence.noisy:
        return []
    own = {"noise_hold": 1, "final_learning_rate_scale": 0.0}
    own |= {} if evidence.history else {"n_step": 1}  # A late effect needs the longer return.
    return [recommended("steps are noisy", algorithm=own)]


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
