"""The stand-in for `AutogradActorCritic`, for a Discrete or Box action and no memory."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from relive.base.compiled import kernel
from relive.base.masks import mask_of
from relive.base.nested import Array, Nested
from relive.learners.equations import Diagnosis, Objective
from relive.learners.fused.distributions import Categorical, Gaussian
from relive.learners.fused.features import Features
from relive.learners.fused.mlp import Mlp, fits
from relive.learners.rollout import Minibatch
from relive.policies.actor_critic import ActorCritic, ActorCriticPolicy
from relive.policies.policy import Spaces


class FusedActorCritic:
    @staticmethod
    def accepts(policy: ActorCriticPolicy, spaces: Spaces) -> bool:
        action, mask = spaces.action, mask_of(spaces.observation)
        if isinstance(action, Discrete):
            known = mask is None or mask.shape == (action.n,)
        else:
            known = isinstance(action, Box) and mask is None
        return (
            known
            and type(policy) is ActorCritic
            and policy.memory is None
            and policy.head.context is None
            and fits(policy.actor, policy.head, policy.critic)
        )

    def __init__(self, policy: Any, rng: np.random.Generator) -> None:
        self._features = Features(policy.encoder)
        self._actor, self._critic = Mlp([*policy.actor, policy.head.linear]), Mlp(policy.critic)
        space = policy.head.space
        self._distribution = (
            Categorical(space, rng)
            if isinstance(space, Discrete)
            else Gaussian(space, policy.head.log_std, rng)
        )

    def act(self, obs: Nested, memory: Array) -> tuple[Nested, Array, Array, Array]:
        features = self._features.forward(obs)
        action, log_prob = self._distribution.sample(self._actor.forward(features), mask_of(obs))
        return action, log_prob, self._critic.forward(features)[0].copy(), memory

    def next_values(self, obs: Nested, memory: Array, next_obs: Nested) -> Array:
        values: Array = self._critic.forward(self._features.forward(next_obs))[0]
        return values

    def gradients(self, rows: Minibatch, lengths: Array | None, objective: Objective) -> Diagnosis:
        features = self._features.forward(rows.obs, learn=True)
        outputs, value = self._actor.forward(features), self._critic.forward(features)
        log_prob, entropy = self._distribution.forward(outputs, mask_of(rows.obs), rows.action)

        to_log_prob, policy_loss, kl, clipped = _surrogate(
            log_prob, rows.log_prob, rows.advantage, objective.clip, objective.dual_clip
        )
        to_value, value_loss = _value_loss(
            value[0], rows.value, rows.target, objective.value_clip, objective.value_weight
        )
        to_outputs = self._distribution.backward(to_log_prob, -objective.entropy_weight)

        learns = self._features.learns
        from_actor = self._actor.backward(to_outputs, inputs=learns)
        from_critic = self._critic.backward(to_value, inputs=learns)
        if learns:
            self._features.backward(from_actor + from_critic)
        return Diagnosis(policy_loss, value_loss, entropy, kl, clipped)


@kernel
def _surrogate(
    log_prob: Array, old_log_prob: Array, advantage: Array, clip: float, dual_clip: float
) -> tuple[Array, float, float, float]:
    """The policy loss's gradient by `log_prob`; then that loss, the KL and the share clipped."""
    count = len(log_prob)
    gradient = np.zeros(count, np.float32)
    loss = kl = clipped = 0.0
    for i in range(count):
        log_ratio = np.float64(log_prob[i] - old_log_prob[i])
        ratio = math.exp(log_ratio)
        low, high = (0.0, 1 + clip) if advantage[i] >= 0 else (1 - clip, dual_clip or math.inf)
        held = low if ratio < low else high if ratio > high else ratio
        if not (ratio < low or ratio > high):  # Written so that a NaN reaches the optimiser.
            gradient[i] = -ratio * advantage[i] / count
        loss -= held * advantage[i]
        kl += ratio - 1 - log_ratio
        clipped += abs(ratio - 1) > clip
    return gradient, loss / count, kl / count, clipped / count


@kernel
def _value_loss(
    value: Array, old_value: Array, target: Array, clip: float, weight: float
) -> tuple[Array, float]:
    """The gradient of the weighted value loss by `value`, as `[1, batch]`, and the plain loss."""
    count = len(value)
    gradient = np.zeros((1, count), np.float32)
    loss = 0.0
    for i in range(count):
        error, moved = value[i] - target[i], value[i] - old_value[i]
        held = old_value[i] + math.copysign(clip, moved) - target[i]
        if clip and abs(moved) > clip and abs(held) > abs(error):
            loss += held**2
        else:
            loss += error**2
            gradient[0, i] = 2 * weight * error / count
    return gradient, loss / count
