"""The settings that follow from what a rule does."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relive.auto.structure import list_to_score
from relive.base import nested
from relive.base.nested import Nested
from relive.base.peers import Peers
from relive.capture import Capture
from relive.learners.dqn import DQN
from relive.learners.history import WithHistory
from relive.learners.learner import Algorithm, has_own_network
from relive.learners.noise_size import spread_of
from relive.learners.ppo import PPO
from relive.learners.sac import SAC
from relive.optim import Adam
from relive.policies.inputs import update_statistics
from relive.policies.policy import Spaces
from relive.policies.scaling import BoxScale
from relive.runs.config import Config
from relive.runs.layers import Layer, Rank
from relive.starting.cloning import Cloner, descend
from relive.starting.noise import FIRST_STD, PolicyNoise

FIRST_EPSILON = 0.3
_UPDATE_KL = 0.02
_HISTORY, _LARGE_ERROR, _TRIAL_UPDATES = 4, 0.02, 400


def careful_settings(algorithm: Algorithm, spaces: Spaces, labels: Nested) -> Layer:
    """Defaults that suit an imitation. They outrank those for a run from scratch."""
    own: dict[str, Any] = {"learning_starts": 0}
    if not has_own_network(algorithm):
        own["normalize_observations"] = True
        own |= {"item_scores": True} if list_to_score(spaces) else {}
    if isinstance(algorithm, DQN):
        own |= {"initial_epsilon": FIRST_EPSILON, "exploration_fraction": 0.5, "noise_hold": 1}
    if isinstance(algorithm, SAC) and SAC.takes(spaces.action):
        unit = BoxScale(spaces.action).inverse
        spread = spread_of(unit(labels), unit(np.zeros_like(labels)))
        entropy = np.log(FIRST_STD * spread * math.sqrt(2 * math.pi * math.e)).mean()
        own |= {"target_entropy": min(round(float(entropy), 1), SAC.target_entropy)}
        own |= {"noise_hold": 2}
    if isinstance(algorithm, PPO):
        own |= {"initial_std": 0.0, "update_kl": _UPDATE_KL}
    known = {name: value for name, value in own.items() if name in algorithm.names()}
    return Layer(Rank.SOURCE, "chosen: to start from a rule", algorithm=known)


def takes_history(draft: Config, layers: Sequence[Layer]) -> bool:
    """Whether it could have one, and nobody has decided on that or on what rules it out."""
    algorithm = draft.algorithm
    values = algorithm.values() | {k: v for layer in layers for k, v in layer.algorithm.items()}
    decided = any(map(values.get, ("history", "memory", "hindsight"))) or has_own_network(algorithm)
    # Random play may have shown no need for one, where the rule has.
    decided |= not draft.origins.get(("algorithm", "history"), "chosen").startswith("chosen")
    return isinstance(algorithm, WithHistory) and not decided


def history_for(
    obs: Nested, labels: Nested, spaces: Spaces, capture: Capture, seconds: float
) -> Layer | None:
    """For a rule with state: a history, unless a network can imitate it without one."""
    policy = PPO(item_scores=bool(list_to_score(spaces))).make_policy(spaces).eval()
    update_statistics(policy, obs, Peers())
    optimizer = Adam(policy.parameters(), Peers())
    cloner = Cloner(policy, spaces.action, capture, seed=0)
    cloner.set_steps(obs, np.zeros((len(nested.leaves(obs)[0]), 0), np.float32), labels)
    PolicyNoise(policy).size_std(cloner.spread)
    if descend(cloner, [optimizer], _TRIAL_UPDATES, seconds) <= _LARGE_ERROR:
        return None
    return Layer(Rank.SOURCE, "chosen: the rule has state", algorithm={"history": _HISTORY})
