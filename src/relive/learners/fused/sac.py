"""The stand-in for `AutogradSoft`."""

import math
from typing import Any

import numpy as np

from relive.base.nested import Array, Nested
from relive.learners.fused.features import Features
from relive.learners.fused.mlp import Mlp, fits
from relive.policies.squashed import LOG_STD_RANGE, SquashedPolicy
from relive.replay import Batch


class _Actor:
    """`squashed_gaussian` on the actor's outputs. Actions are `[size, batch]`."""

    def __init__(self, layers: Mlp) -> None:
        self._layers = layers

    def forward(self, features: Array, noise: Array) -> tuple[Array, Array]:
        outputs, noise = self._layers.forward(features), noise.T
        mean, unclamped = outputs[: len(noise)], outputs[len(noise) :]
        log_std = np.minimum(np.maximum(unclamped, LOG_STD_RANGE[0]), LOG_STD_RANGE[1])
        self._free, self._spread = log_std == unclamped, np.exp(log_std) * noise
        raw = mean + self._spread
        self._action = np.tanh(raw)
        gaussian = -0.5 * np.square(noise) - log_std - 0.5 * math.log(2 * math.pi)
        log_slope = 2 * (math.log(2) - np.abs(raw) - np.log1p(np.exp(-2 * np.abs(raw))))
        return self._action, (gaussian - log_slope).sum(0)

    def backward(self, to_action: Array, to_log_prob: float) -> None:
        to_raw = to_action * (1 - np.square(self._action)) + to_log_prob * 2 * self._action
        to_log_std = (to_raw * self._spread - to_log_prob) * self._free
        self._layers.backward(np.ascontiguousarray(np.concatenate([to_raw, to_log_std])))


def _values(twins: list[Mlp], features: Array, action: Array) -> Array:
    """`[2, batch]`."""
    inputs = np.ascontiguousarray(np.concatenate([features, action]))
    return np.concatenate([twin.forward(inputs) for twin in twins])


class FusedSoft:
    @staticmethod
    def accepts(policy: SquashedPolicy) -> bool:
        return type(policy) is SquashedPolicy and fits(policy.actor, policy.critics.twins)

    def __init__(self, policy: Any, target: Any) -> None:
        self._features = Features(policy.critics.encoder)
        self._target_features = Features(target.encoder)
        self._actor = _Actor(Mlp(policy.actor))
        self._twins = [Mlp(twin) for twin in policy.critics.twins]
        self._target_twins = [Mlp(twin) for twin in target.twins]

    def act(self, obs: Nested, noise: Array) -> Array:
        return self._actor.forward(self._features.forward(obs), noise)[0].T

    def critic_gradients(
        self, batch: Batch, unit_action: Array, noise: Array, temperature: float
    ) -> tuple[Array, float]:
        next_action, log_prob = self._actor.forward(self._features.forward(batch.next_obs), noise)
        next_features = self._target_features.forward(batch.next_obs)
        next_value = _values(self._target_twins, next_features, next_action).min(0)
        target = batch.reward + batch.discount * (next_value - temperature * log_prob)

        features = self._features.forward(batch.obs, learn=True)
        errors = _values(self._twins, features, unit_action.T) - target
        gradient = errors * (batch.weight / len(target))
        learns = self._features.learns
        first, second = (
            twin.backward(row[None], inputs=learns)
            for twin, row in zip(self._twins, gradient, strict=True)
        )
        if learns:
            self._features.backward((first + second)[: len(features)])
        return np.abs(errors).sum(0) / 2, 0.5 * (gradient * errors).sum()

    def actor_gradients(self, obs: Nested, noise: Array, temperature: float) -> tuple[float, float]:
        count = len(noise)
        features = self._features.forward(obs)
        action, log_prob = self._actor.forward(features, noise)
        values = _values(self._twins, features, action)
        lowest = values.min(0)
        chosen = (values == lowest).astype(np.float32)
        gradient = chosen / (-count * np.maximum(chosen.sum(0), 1))
        first, second = (
            twin.backward(row[None], weights=False, inputs=True)[len(features) :]
            for twin, row in zip(self._twins, gradient, strict=True)
        )
        self._actor.backward(first + second, temperature / count)
        entropy = -float(log_prob.sum()) / count
        return -temperature * entropy - float(lowest.sum()) / count, entropy
