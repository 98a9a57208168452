"""The cloning loss of each kind of policy, and the labelled steps that it is taken on."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from torch import Tensor

from relive.actions import Choose
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.masks import mask_of
from relive.base.nested import Array, Nested
from relive.base.spaces import leaf_spaces
from relive.capture import Capture
from relive.learners.checkpointed import Checkpointed
from relive.learners.equations import of_action
from relive.learners.noise_size import log_stds, spread_of
from relive.policies.actor_critic import ActorCriticPolicy
from relive.policies.policy import Policy
from relive.policies.q_network import QPolicy, legal_values
from relive.policies.scaling import ActionScale
from relive.policies.squashed import SquashedPolicy
from relive.starting.noise import FIRST_STD

_TEMPERATURE = 0.1
"""Of the softmax over action values, which are in units of the return's deviation."""
_ANCHOR = 0.01
_SMOOTHING = 0.25
"""The entropy coefficient of a clone. It leaves a few per cent to the other discrete actions."""
_WIDEST = 0.99
"""At the very bound, tanh has no gradient left with which to come back."""
_SAC_STD = 0.15
"""What SAC's default target entropy comes to."""
_BATCH_SIZE, _LEARNING_RATE = 128, 3e-3
_WEIGHT_DECAY, _DECAY_EVERY = 0.3, 8
_UNTIMED_UPDATES = 20
"""The first ones are recorded, and may compile kernels."""


class Cloner(Checkpointed):
    """Labelled steps, and the gradient that moves a policy towards their labels.

    A policy's distance from the labels is the share of discrete actions that differ, or the mean
    squared difference of continuous ones over the rule's variance; with both, their mean.
    """

    transient = ("_policy", "_space", "_unit", "_stds")

    def __init__(self, policy: Policy, space: Space[Any], capture: Capture, seed: int) -> None:
        if not isinstance(policy, QPolicy | SquashedPolicy | ActorCriticPolicy):
            raise UsageError("Only the networks of DQN, SAC and PPO can start from a rule.")
        self._policy, self._space, self._unit = policy, space, ActionScale(space)
        self._stds = log_stds(policy)
        self._gradients = capture.gradients(self._loss, policy)
        self.rng = np.random.default_rng(seed)
        self.obs: Nested = None
        self.memory = np.zeros((0, policy.memory_size), np.float32)
        self.labels: Nested = None
        """Their Box parts are in the policy's units, as is `spread`."""
        self.spread: Nested = None

    def set_steps(self, obs: Nested, memory: Array, actions: Nested) -> None:
        """Take these as the labelled steps. The first ones also fix `spread`."""
        self.obs, self.memory, self.labels = obs, memory, self.in_units(actions)
        if self.spread is None:
            self.spread = spread_of(
                self.labels, self.in_units(nested.apply(np.zeros_like, actions))
            )

    def replace_some(self, obs: Nested, memory: Array, actions: Nested) -> None:
        """Put these steps in the place of others. The odd rows keep the rule's own labels."""
        rows = 2 * self.rng.integers((len(self.memory) + 1) // 2, size=len(memory))
        held = self.obs, self.memory, self.labels
        nested.put(held, rows, (obs, memory, self.in_units(actions)))

    def in_units(self, actions: Nested) -> Nested:
        """A batch of the environment's actions, as the policy's head gives them."""
        scale = self._policy.scale if isinstance(self._policy, ActorCriticPolicy) else self._unit
        units = actions if scale is None else scale.inverse(actions)
        return nested.apply(
            lambda x: x.astype(np.float32 if x.dtype.kind == "f" else np.int64), units
        )

    def decay(self, share: float) -> None:
        """Weight decay, on the matrices that the last gradient reached."""
        for weights in self._policy.parameters():
            if weights.ndim > 1 and weights.grad is not None and weights.grad.any():
                weights.detach().mul_(1 - share)

    def sample(self, size: int) -> tuple[Nested, Array, Nested]:
        """Some of the observations, with their RNN states and labels."""
        rows = self.rng.integers(len(self.memory), size=size)
        return nested.take(self.obs, rows), self.memory[rows], nested.take(self.labels, rows)

    def add_gradient(self, weight: float, anchor: float = 0.0) -> float:
        """Add `weight` times the loss's gradient on a batch, and return the batch's distance.

        Labels say nothing of the level of action values, so `anchor` holds it near 0.
        """
        obs, memory, labels = self.sample(_BATCH_SIZE)
        _, actions = self._gradients(obs, memory, labels, self.spread, weight, anchor)
        for log_std in self._stds:  # A rule has no noise, so imitation would remove it.
            if log_std.grad is not None:
                log_std.grad.zero_()
        return self.distance(actions, labels)

    def distance(self, first: Nested, second: Nested) -> float:
        """Between two batches of actions in the policy's units."""
        spaces = leaf_spaces(self._space)
        parts = (nested.leaves(nested.apply(_in_order, spaces, one)) for one in (first, second))
        spreads = nested.leaves(nested.apply(lambda _, one: one, spaces, self.spread))
        errors = [
            np.square((one - other) / spread).mean() if spread.any() else (one != other).mean()
            for one, other, spread in zip(*parts, spreads, strict=True)
        ]
        return float(sum(errors) / len(errors))

    def _loss(
        self,
        obs: Nested,
        memory: Tensor,
        labels: Nested,
        spread: Nested,
        weight: Tensor,
        anchor: Tensor,
    ) -> tuple[Tensor, Nested]:
        """The weighted loss, and the policy's most likely actions."""
        policy, mask = self._policy, mask_of(obs)
        if isinstance(policy, QPolicy):
            values = legal_values(policy.action_values(obs, memory)[0], mask)
            log_probs = (values / _TEMPERATURE).log_softmax(1)
            loss = -_TEMPERATURE * of_action(log_probs, labels - policy.first_action)
            loss = loss + anchor * of_action(values, labels - policy.first_action).square()
            return weight * loss.mean(), values.argmax(1) + policy.first_action
        if isinstance(policy, SquashedPolicy):
            mean, log_std = policy.actor(policy.critics.encoder.perceive(obs, memory)[0]).chunk(
                2, 1
            )
            actions = mean.tanh().reshape(labels.shape)
            error = (actions - labels.clamp(-_WIDEST, _WIDEST)) / spread
            wanted_std = (2 * FIRST_STD * spread).clamp(max=_SAC_STD).reshape(-1)
            std_error = (log_std - wanted_std.log()).square()
            return weight * (error.square().mean() + 0.01 * std_error.mean()), actions
        distribution = policy.distribution(policy.perceive(obs, memory)[0], mask)
        loss = -distribution.log_prob(labels) - _SMOOTHING * distribution.entropy(labels)
        return weight * loss.mean(), distribution.mode()


def _in_order(space: Space[Any], action: Nested) -> Nested:
    """A set of items is the same in any order."""
    if isinstance(space, Choose) and not space.ordered and space.sub_action is None:
        return np.sort(action, 1)
    return action


def descend(cloner: Cloner, optimizers: Sequence[Any], updates: int, seconds: float) -> float:
    """Fit the policy to the labels, within both limits. Returns the distance at the end."""
    distances: list[float] = []
    for update in range(updates):
        if update <= _UNTIMED_UPDATES:
            started = time.perf_counter()
        spent = max(update / updates, (time.perf_counter() - started) / seconds)
        if spent >= 1:
            break
        distances.append(cloner.add_gradient(1.0, _ANCHOR))
        rate = _LEARNING_RATE * max(1 - spent, 0.02)
        if update % _DECAY_EVERY == 0:
            cloner.decay(_DECAY_EVERY * rate * _WEIGHT_DECAY)
        for optimizer in optimizers:
            optimizer.step(rate)
    return float(np.mean(distances[-math.ceil(len(distances) / 10) :]))
