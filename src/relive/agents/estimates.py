"""What a policy makes of observations: its actions' probabilities, and its values."""

import torch
from torch import Tensor

from relive.actions.distributions import Categorical, Distribution, Independent
from relive.actions.masks import flags, require_legal
from relive.base.errors import UsageError
from relive.base.masks import MASK, mask_of
from relive.base.nested import Nested
from relive.policies.actor_critic import ActorCriticPolicy
from relive.policies.history import HistoryPolicy
from relive.policies.policy import Policy, Spaces
from relive.policies.q_network import QPolicy, best_legal
from relive.policies.squashed import SquashedPolicy


def probabilities(policy: Policy, spaces: Spaces, obs: Nested, memory: Tensor) -> Nested:
    """The probability of each discrete action when the policy is not deterministic."""
    if isinstance(policy, HistoryPolicy):
        return probabilities(policy.inner, spaces, *policy.inner_inputs(obs, memory))
    mask = mask_of(obs)
    if isinstance(policy, QPolicy):
        q, _ = policy.action_values(obs, memory)
        legal = torch.ones_like(q).bool() if mask is None else flags(MASK, mask, q.shape[1])
        require_legal(MASK, legal)
        greedy = torch.zeros_like(q).scatter(1, best_legal(q, mask)[:, None], 1)
        return greedy.lerp(legal / legal.sum(1, keepdim=True), policy.EXPLORATION)
    if isinstance(policy, ActorCriticPolicy):
        found = _of_parts(policy.distribution(policy.perceive(obs, memory)[0], mask))
        if found is not None:
            return found
    raise UsageError(
        "Probabilities are listed for discrete actions, and for independent discrete parts of an "
        f"action. This agent has none in {spaces.action}."
    )


def _of_parts(distribution: Distribution) -> Nested:
    if isinstance(distribution, Independent):
        return distribution.for_each_part(_of_parts)
    return distribution.probabilities() if isinstance(distribution, Categorical) else None


def values(policy: Policy, obs: Nested, memory: Tensor, gap_scale: float) -> Tensor:
    """`[batch, actions]` from a Q-network, and `[batch]` from the others."""
    if isinstance(policy, HistoryPolicy):
        return values(policy.inner, *policy.inner_inputs(obs, memory), gap_scale)
    if isinstance(policy, QPolicy):
        q, _ = policy.action_values(obs, memory)
        best = q.gather(1, best_legal(q, mask_of(obs))[:, None])
        return best.lerp(q, gap_scale)
    if isinstance(policy, ActorCriticPolicy):
        return policy.assess(policy.perceive(obs, memory)[0], obs)
    if isinstance(policy, SquashedPolicy):
        action, _ = policy.decide(obs, memory, deterministic=True)
        unit = ((action - policy.scale.center) / policy.scale.radius).nan_to_num().flatten(1)
        features, _ = policy.critics.encoder.perceive(obs, memory)
        return policy.critics.forward(features, unit).amin(1)
    raise UsageError(f"A {type(policy).__name__} estimates no values.")
