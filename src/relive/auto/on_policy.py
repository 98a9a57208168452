"""PPO's settings in the automatic choice."""

from typing import Any

from relive.auto.evidence import Evidence
from relive.auto.profile import EnvProfile
from relive.auto.structure import Structure
from relive.learners.ppo import PPO
from relive.runs.layers import Layer, recommended
from relive.runs.settings import RunSettings

MANY_STEPS = 200_000
"""From here on, fresh steps teach more than further epochs on the same ones."""
_STEP_SECONDS = 2e-5
"""Roughly what acting and learning add to a step."""
_USUAL_ROLLOUT = PPO.rollout_steps * PPO.default_envs
_FEWEST_ROLLOUT_STEPS = 16
_SHORT_EPISODE = 40


def ppo_steps(facts: EnvProfile, run: RunSettings) -> float:
    """About how many steps PPO takes within the budget."""
    return facts.steps_within(run, _STEP_SECONDS)


def ppo_settings(
    facts: EnvProfile,
    steps: float,
    structure: Structure,
    evidence: Evidence,
    num_envs: int,
    can_grow: bool,
) -> list[Layer]:
    """For a budget of about `steps`. `num_envs` is raised for a larger rollout if it `can_grow`."""
    pictures = structure.images == "keypoints"
    layers, rollout = [], _USUAL_ROLLOUT
    own: dict[str, Any]
    if evidence.exploration_bonus and not (pictures or structure.has_list):
        if evidence.changing_maps:
            rollout, own = 2_048, {"epochs": 4, "batch_size": 256, "entropy_weight": 0.01}
            layers.append(recommended("each episode has another map", algorithm=own))
    elif pictures or structure.has_list or evidence.noisy or evidence.history:
        trace = 0.9 if evidence.history else 0.8  # A critic is less exact on hidden state.
        layers.append(recommended("returns are noisy", algorithm={"gae_lambda": trace}))
        layers += _list_discount(facts) if structure.has_list else []
        if steps >= MANY_STEPS:
            rollout, own = _for_many_steps(facts, structure)
            num_envs = rollout // PPO.rollout_steps if can_grow else num_envs
            layers.append(recommended("steps are many", run={"num_envs": num_envs}, algorithm=own))
    size = {"rollout_steps": max(rollout // num_envs, _FEWEST_ROLLOUT_STEPS)}
    return [*layers, recommended("for this many environments", algorithm=size)]


def _for_many_steps(facts: EnvProfile, structure: Structure) -> tuple[int, dict[str, Any]]:
    """The steps in a rollout, and the settings that go with it."""
    if structure.images == "keypoints":
        return 1_024, {"epochs": 3}
    own: dict[str, Any] = {"epochs": 3, "batch_size": 512, "activation": "relu"}
    own |= {"learning_rate": 3e-3, "final_learning_rate_scale": 0.0, "reward_window": 20_000}
    # Steps this long would settle on the first good actions, but for the entropy bonus.
    own |= {"entropy_weight": 0.02, "final_entropy_scale": 0.0}
    # GAE keeps the variance down here, so a short episode needs no biased discount.
    if not structure.has_list and (facts.episode_limit or 200) < 200:
        own["gamma"] = PPO.gamma
    return 2_048, own


def _list_discount(facts: EnvProfile) -> list[Layer]:
    """Far-off costs of a queue are mostly noise, so a lower discount learns a better policy.

    But where actions change the number of steps, it would favour those that end an episode soon.
    """
    lengths = set(facts.episode_lengths)
    if len(lengths) != 1 or (length := min(lengths)) <= _SHORT_EPISODE:
        return []
    return [recommended(f"a list, in episodes of {length} steps", algorithm={"gamma": 0.95})]
