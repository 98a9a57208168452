"""The stand-in for `AutogradQ`."""

from typing import Any

import numpy as np

from relive.base.masks import mask_of
from relive.base.nested import Array, Nested
from relive.learners.fused.features import Features
from relive.learners.fused.mlp import Mlp, fits
from relive.policies.q_network import QNetwork, QPolicy
from relive.replay import Batch


class _Network:
    def __init__(self, network: QNetwork) -> None:
        self._features, self._layers = Features(network.encoder), Mlp(network.layers)
        self._dueling = network.dueling

    def forward(self, obs: Nested, *, learn: bool = False) -> Array:
        """`[actions, batch]`."""
        outputs = self._layers.forward(self._features.forward(obs, learn=learn))
        if self._dueling:
            advantages = outputs[:-1]
            outputs = advantages + (outputs[-1] - advantages.sum(0) / len(advantages))
        return outputs

    def backward(self, gradient: Array) -> None:
        if self._dueling:
            total = gradient.sum(0, keepdims=True)
            gradient = np.concatenate([gradient - total / len(gradient), total])
        self._features.backward(self._layers.backward(gradient, inputs=self._features.learns))


def _best_legal(values: Array, obs: Nested) -> Array:
    if (mask := mask_of(obs)) is not None:
        values = np.where((mask.T != 0) | ~mask.any(1), values, -np.inf)
    best: Array = values.argmax(0)
    return best


class FusedQ:
    @staticmethod
    def accepts(policy: QPolicy) -> bool:
        return type(policy) is QNetwork and not policy.quantiles and fits(policy.layers)

    def __init__(
        self, online: Any, target: Any, double: bool, huber: bool, gap_share: float
    ) -> None:
        self._online, self._target = _Network(online), _Network(target)
        self._double, self._huber, self._gap_share = double, huber, gap_share
        self._first_action = online.first_action

    def values(self, obs: Nested) -> Array:
        return self._online.forward(obs).T

    def gradients(self, batch: Batch) -> tuple[Array, float, float]:
        count = len(batch.reward)
        rows = np.arange(count)
        next_values = self._target.forward(batch.next_obs)
        chooser = self._online.forward(batch.next_obs) if self._double else next_values
        best = _best_legal(chooser, batch.next_obs)
        target = batch.reward + batch.discount * next_values[best, rows]

        values = self._online.forward(batch.obs, learn=True)
        taken = batch.action - self._first_action, rows
        value = values[taken]
        if self._gap_share:
            target -= self._gap_share * (values[_best_legal(values, batch.obs), rows] - value)
        errors = target - value
        slope = np.minimum(np.maximum(errors, -1), 1) if self._huber else errors
        weighted = slope * batch.weight / count
        gradient = np.zeros_like(values)
        gradient[taken] = -weighted
        self._online.backward(gradient)
        return errors, weighted @ (errors - 0.5 * slope), value.sum() / count
