"""Soft actor-critic with automatic temperature (Haarnoja et al., 2018).

The categorical critics and the scaled rewards follow Lee et al. (2025).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, TypeGuard

import numpy as np
import torch
from gymnasium.spaces import Box, Space
from torch import Tensor, nn

from relive.base.errors import UsageError
from relive.base.experience import Decision, Waiting
from relive.base.nested import Array, Nested
from relive.base.settings import (
    ConflictError,
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Range,
)
from relive.learners.equations import projected, soft_target
from relive.learners.exploration import HeldNoise
from relive.learners.learner import Architecture, Context, Metrics, Part, has_own_network, training
from relive.learners.off_policy import OffPolicy, ReplayLearner, TensorBatch
from relive.optim import Target
from relive.policies.policy import Spaces
from relive.policies.squashed import LARGEST_VALUE, SquashedPolicy, squashed_gaussian
from relive.replay import Batch


@dataclass(frozen=True, kw_only=True)
class SAC(OffPolicy):
    """Soft actor-critic, for a bounded Box of actions."""

    name: ClassVar[str] = "sac"
    when_absent: ClassVar[Mapping[str, Any]] = {
        **OffPolicy.when_absent,
        "normalize_rewards": False,
        "layer_norm": False,
        "bins": 0,
        "actor_every": 1,
    }

    hidden: tuple[Count, ...] = (128, 128)
    """The widths of the actor's layers after the encoder, and of each critic's."""
    layer_norm: Annotated[bool, Architecture(False)] = True
    """Normalise each hidden layer, which keeps values from running away."""
    bins: Annotated[Natural, Architecture(0)] = 48
    """Learn a distribution over this many values in place of their mean. It needs
    normalize_rewards, and 0 turns it off."""
    normalize_observations: bool = True
    """Standardise numbers by running statistics, and subtract the warm-up's mean image. By default
    this is off for a network of your own."""
    normalize_rewards: bool = True
    """Divide rewards by the running deviation of the discounted return. By default this is off
    if temperature is changed or not learned, since that is then in the units of the reward."""
    n_step: Count = 3
    """Real rewards summed before bootstrapping. More spreads credit faster, with more noise."""
    batch_size: Count = 128
    """Steps in one update."""
    final_learning_rate_scale: Fraction = 0.1
    """The share of learning_rate that is left at the end of the budget; it falls linearly."""
    capacity: Count = 1_000_000
    """Steps that the store holds."""
    max_grad_norm: NonNegative = 0.0
    """Longer gradients are scaled down to this norm. 0 turns that off."""
    tau: Annotated[float, Range(0, 1, exclude_low=True)] = 0.02
    """The share of the way that the target critics move at each update."""
    actor_every: Count = 2
    """Updates of the critics for each one of the actor."""
    temperature: Positive = 0.01
    """The weight of entropy against reward, at the start."""
    learn_temperature: bool = True
    """Tune the temperature so that the policy keeps its target entropy."""
    target_entropy: float = -0.5
    """The entropy to keep for each action dimension. Higher explores more."""
    noise_hold: Count = 1
    """The most steps for which one draw of noise is kept. More explores further."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bins == 1:
            raise UsageError("bins must be 0, or at least 2, not 1.")

    def implied(self) -> Mapping[str, tuple[Any, str]]:
        """A user's network reads raw observations, and a user's temperature raw rewards."""
        implied, chosen = dict(super().implied()), self.chosen()
        if has_own_network(self):
            implied["normalize_observations"] = False, "the network is your own"
        in_reward_units = self.temperature != type(self).temperature or not self.learn_temperature
        if not chosen.get("normalize_rewards", not in_reward_units or chosen.get("bins")):
            implied["normalize_rewards"] = False, "temperature is in the units of the reward"
            implied["bins"] = 0, "rewards are not normalised"
        return implied

    def check(self) -> None:
        """The categorical critics have a fixed range."""
        super().check()
        if self.bins and not self.normalize_rewards:
            raise ConflictError(
                "bins needs normalize_rewards, which keeps the values in its range.",
                *("bins", "normalize_rewards"),
            )

    @staticmethod
    def takes(action: Space[Any]) -> TypeGuard[Box]:
        """Whether this action space is a bounded Box of floats."""
        return isinstance(action, Box) and action.is_bounded() and action.low.dtype.kind == "f"

    def make_policy(self, spaces: Spaces) -> SquashedPolicy:
        """An encoder, an actor and twin critics."""
        action = spaces.action
        if not self.takes(action):
            raise UsageError(
                f"SAC needs a Box of floats with finite bounds as its action space, not {action}. "
                "PPO takes any action space."
            )
        custom = self.custom_network(spaces)
        if isinstance(custom, SquashedPolicy):
            return custom
        encoder = self.make_encoder(spaces, custom)
        return SquashedPolicy(
            encoder, action, self.hidden, layer_norm=self.layer_norm, bins=self.bins
        )

    def make_learner(self, policy: SquashedPolicy, context: Context) -> "SACLearner":
        """The learner that trains `policy`."""
        return SACLearner(self, policy, context)


class SACLearner(ReplayLearner):
    """Its networks work on actions that are flat and within (-1, 1)."""

    def __init__(self, settings: SAC, policy: SquashedPolicy, context: Context) -> None:
        super().__init__(settings, policy, context, policy.scale.arrays[0][None])
        self._settings, self._actor, self._critics = settings, policy.actor, policy.critics
        self._scale, self._size = policy.scale, policy.action_size
        self._log_temperature = nn.ParameterList([torch.tensor([math.log(settings.temperature)])])
        self._critic_optimizer = self._adam(policy.critics)
        self._actor_optimizer = self._adam(policy.actor)
        self._temperature_optimizer = self._adam(self._log_temperature)
        self._target = Target(policy.critics, self._critic_optimizer)
        self._held = HeldNoise(context.num_envs, self._size, settings.noise_hold, self._rng)
        self._draw = context.capture.inference(self.draw, policy)
        self._critic_gradients = context.capture.gradients(self.critic_loss, policy.critics)
        self._actor_gradients = context.capture.gradients(self.actor_loss, policy.actor)

    def draw(self, obs: Nested, memory: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Actions, and the next memory."""
        features, memory = self._critics.encoder.perceive(obs, memory)
        return squashed_gaussian(self._actor(features), noise)[0], memory

    def critic_loss(
        self, batch: TensorBatch, noise: Tensor, temperature: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The loss, and the mean size of the twins' TD errors in each step."""
        critics, target_critics = self._critics, self._target.network
        with torch.no_grad():
            next_features = critics.encoder(batch.next_obs)
            next_action, log_prob = squashed_gaussian(self._actor(next_features), noise)
            following = target_critics.outputs(target_critics.encoder(batch.next_obs), next_action)
            next_values = critics.mean(following)
            target = soft_target(batch.reward, batch.discount, next_values, log_prob, temperature)
        with training(critics):
            outputs = critics.outputs(critics.encoder(batch.obs), batch.action)
        errors = critics.mean(outputs) - target[:, None]
        if critics.bins:
            first_is_lower = next_values[:, :1] <= next_values[:, 1:]
            lower = torch.where(first_is_lower, following[:, 0], following[:, 1]).softmax(1)
            base = batch.reward - batch.discount * temperature * log_prob
            values = base[:, None] + batch.discount[:, None] * critics.support
            wanted = projected(lower, values, LARGEST_VALUE)
            losses = -(wanted[:, None] * outputs.log_softmax(2)).sum((1, 2))
        else:
            losses = 0.5 * errors.square().sum(1)
        return (batch.weight * losses).mean(), errors.abs().mean(1)

    def actor_loss(self, obs: Nested, noise: Tensor, temperature: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and the policy's entropy. The encoder is the critics' to train."""
        with torch.no_grad():
            features = self._critics.encoder(obs)
        action, log_prob = squashed_gaussian(self._actor(features), noise)
        value = self._critics(features, action).amin(1)
        return (temperature * log_prob - value).mean(), -log_prob.mean()

    def act(self, waiting: Waiting) -> Decision:
        """A draw from the policy, or during the warm-up from the whole space."""
        count, memory = len(waiting.env_ids), self._memories.of(waiting)
        if self._warming_up:
            uniform = self._rng.uniform(-1, 1, (count, self._size)).astype(np.float32)
            unit = self._held(waiting.env_ids, uniform)
        else:
            noise = self._held(waiting.env_ids, self._noise(count))
            unit, next_memory = self._draw(waiting.obs, memory, noise)
            self._memories.keep(waiting, next_memory)
        return Decision(self._scale.forward(unit), self._extras(memory, waiting.first))

    def _noise(self, count: int) -> Array:
        return self._rng.standard_normal((count, self._size), np.float32)

    def _update(self, batch: Batch, learning_rate: float) -> tuple[Array, Metrics]:
        settings, count = self._settings, len(batch.reward)
        temperature = math.exp(self._temperature_optimizer.weights.item())
        center, radius = self._scale.arrays
        unit = ((batch.action - center) / np.maximum(radius, 1e-30)).reshape(count, -1)
        batch = batch._replace(action=unit)

        critic_loss, errors = self._critic_gradients(batch, self._noise(count), temperature)
        self._critic_optimizer.step(learning_rate)
        metrics = {"critic_loss": critic_loss, "temperature": temperature}
        if self._updates % settings.actor_every == 0:
            metrics |= self._update_actor(batch, temperature, learning_rate)
        self._target.follow(settings.tau)
        return errors, metrics

    def _update_actor(self, batch: Batch, temperature: float, learning_rate: float) -> Metrics:
        noise = self._noise(len(batch.reward))
        loss, entropy = self._actor_gradients(batch.obs, noise, temperature)
        self._actor_optimizer.step(learning_rate)
        if self._settings.learn_temperature:
            excess = float(entropy) - self._settings.target_entropy * self._size
            self._temperature_optimizer.gradient.fill_(excess)
            self._temperature_optimizer.step(learning_rate)
        return {"actor_loss": loss, "entropy": entropy}

    def _sync_target(self) -> None:
        self._target.follow()

    def _parts(self) -> dict[str, Part]:
        return super()._parts() | {
            "critic_optimizer": self._critic_optimizer,
            "actor_optimizer": self._actor_optimizer,
            "temperature_optimizer": self._temperature_optimizer,
            "log_temperature": self._log_temperature,
            "target": self._target.network,
            **({"noise": self._held} if self._held.holds else {}),
        }
