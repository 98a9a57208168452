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
from relive.base.experience import Waiting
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
from relive.capture import training
from relive.learners.batch_learner import BatchLearner, TensorBatch
from relive.learners.exploration import HeldNoise
from relive.learners.learner import Architecture, AtStart, Context, Metrics, has_own_network
from relive.learners.off_policy import OffPolicy
from relive.learners.replay_batches import ReplayBatches
from relive.optim import Target
from relive.policies.heads import SoftBackup
from relive.policies.inputs import damp_spikes
from relive.policies.policy import Spaces
from relive.policies.squashed import SquashedPolicy, squashed_gaussian
from relive.replay import Batch


@dataclass(frozen=True, kw_only=True)
class SAC(OffPolicy):
    """Soft actor-critic, for a bounded Box of actions."""

    name: ClassVar[str] = "sac"

    hidden: tuple[Count, ...] = (128, 128)
    """The widths of the actor's layers after the encoder, and of each critic's."""
    layer_norm: Annotated[bool, Architecture(False)] = True
    """Layer normalisation in each hidden layer, which keeps values from running away."""
    bins: Annotated[Natural, Architecture(0)] = 48
    """Categorical critics (C51) over this many values, in place of their mean. It needs
    normalize_rewards, and 0 turns it off."""
    action_gain: Annotated[Positive, Architecture(1.0)] = 1.0
    """Multiply the critics' action inputs, which otherwise vary less than standardised numbers."""
    normalize_observations: bool = True
    """Standardise numbers by running statistics, and subtract the warm-up's mean image. By default
    this is off for a network of your own."""
    damp_spikes: Annotated[bool, Architecture(False)] = False
    """Standardise a number that is mostly zero, such as a contact force, by its spikes' size."""
    normalize_rewards: bool = True
    """Divide rewards by the running deviation of the discounted return. By default this is off
    if temperature is changed or not learned, since that is then in the units of the reward."""
    n_step: Count = 3
    """The rewards in an n-step return. More spreads credit faster, with more variance."""
    batch_size: Count = 128
    """Transitions in one gradient step."""
    final_learning_rate_scale: Fraction = 0.1
    """The share of learning_rate that is left at the end of the budget; it falls linearly."""
    capacity: Count = 1_000_000
    """Transitions from the environment that the replay buffer holds."""
    max_grad_norm: NonNegative = 0.0
    """Clip the gradient to this norm. 0 turns that off."""
    tau: Annotated[float, Range(0, 1, exclude_low=True)] = 0.02
    """The Polyak coefficient of the target critics."""
    actor_every: Count = 2
    """Updates of the critics for each one of the actor."""
    temperature: Annotated[Positive, AtStart()] = 0.01
    """The entropy coefficient (alpha) at the start."""
    learn_temperature: bool = True
    """Tune the temperature so that the policy keeps its target entropy."""
    target_entropy: float = -0.5
    """The entropy to keep for each action dimension. Higher explores more."""
    noise_hold: Count = 1
    """Temporally extended exploration: the most steps for which one draw of noise is kept."""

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

    def unused(self) -> Mapping[str, str]:
        """A fixed temperature has no target, and raw observations no scale."""
        own = {} if self.learn_temperature else {"target_entropy": "learn_temperature"}
        own |= {} if self.normalize_observations else {"damp_spikes": "normalize_observations"}
        return {**super().unused(), **own}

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
        policy = self.custom_network(spaces)
        if not isinstance(policy, SquashedPolicy):
            encoder = self.make_encoder(spaces, policy)
            policy = SquashedPolicy(
                encoder, action, self.hidden, layer_norm=self.layer_norm, bins=self.bins
            )
        if self.damp_spikes:
            damp_spikes(policy)
        policy.critics.action_gain = self.action_gain
        return policy

    def make_learner(self, policy: SquashedPolicy, context: Context) -> "SACLearner":
        """The learner that trains `policy`."""
        return SACLearner(self, policy, context)


class SACLearner(BatchLearner):
    """Its networks work on actions that are flat and within (-1, 1)."""

    settings: SAC
    policy: SquashedPolicy
    batches: ReplayBatches

    def __init__(self, settings: SAC, policy: SquashedPolicy, context: Context) -> None:
        super().__init__(settings, policy, context)
        log_temperature = torch.tensor([math.log(settings.temperature)], device=policy.device)
        self.log_temperature = nn.ParameterList([log_temperature])
        self.critic_optimizer = self.adam(policy.critics)
        self.actor_optimizer = self.adam(policy.actor)
        self.temperature_optimizer = self.adam(self.log_temperature)
        self.target = Target(policy.critics, self.critic_optimizer)
        self.noise = HeldNoise(context.num_envs, policy.action_size, settings.noise_hold, self.rng)
        capture = context.capture
        self.explore = capture.inference(self._explore, policy)
        self.critic_gradients = capture.gradients(self.critic_loss, policy.critics)
        self.actor_gradients = capture.gradients(
            self.actor_loss, nn.ModuleList([policy.actor, self.log_temperature])
        )

    def choose(self, waiting: Waiting, memory: Array) -> tuple[Array, Array]:
        """A draw from the policy, or during the warm-up from the whole space."""
        count = len(memory)
        if self.batches.warming_up:
            uniform = self.rng.uniform(-1, 1, (count, self.policy.action_size))
            unit = self.noise(waiting.env_ids, uniform.astype(np.float32))
            return self.policy.scale.forward(unit), memory
        noise = self.noise(waiting.env_ids, self._normal(count))
        action, memory = self.explore(waiting.obs, memory, noise)
        return action, memory

    def _explore(self, obs: Nested, memory: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        unit, memory = self.policy.explore(obs, memory, noise)
        return self.policy.scale(unit), memory

    def critic_loss(self, batch: TensorBatch, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, each transition's mean absolute TD error, and the temperature."""
        actor, critics, targets = self.policy.actor, self.policy.critics, self.target.network
        with torch.no_grad():
            temperature = self.log_temperature[0].exp()[0]
            next_action, log_prob = squashed_gaussian(actor(critics.encoder(batch.next_obs)), noise)
            following = targets.outputs(targets.encoder(batch.next_obs), next_action)
            backup = SoftBackup(batch.reward, batch.discount, log_prob, temperature)
            target, target_value = critics.head.target(following, backup)
        action = self.policy.scale.inverse(batch.action).reshape(noise.shape)
        with training(critics):
            outputs = critics.outputs(critics.encoder(batch.obs), action)
        errors = critics.head.mean(outputs) - target_value[:, None]
        loss = (batch.weight * critics.head.loss(outputs, target)).mean()
        return loss, errors.abs().mean(1), temperature

    def actor_loss(self, obs: Nested, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The actor's loss with the temperature's, the first alone, and the policy's entropy.

        The encoder is the critics' to train.
        """
        settings, log_temperature = self.settings, self.log_temperature[0][0]
        with torch.no_grad():
            features = self.policy.critics.encoder(obs)
        action, log_prob = squashed_gaussian(self.policy.actor(features), noise)
        value = self.policy.critics(features, action).amin(1)
        loss = (log_temperature.detach().exp() * log_prob - value).mean()
        entropy = -log_prob.detach().mean()
        excess = entropy - settings.target_entropy * self.policy.action_size
        return loss + settings.learn_temperature * log_temperature * excess, loss, entropy

    def update(self, batch: Batch) -> Metrics:
        """A step of the critics, and at every `actor_every` one of the actor and temperature."""
        settings, rate = self.settings, self.learning_rate
        noise = self._normal(len(batch.reward))  # The two losses use it at different states.
        critic_loss, errors, temperature = self.critic_gradients.start(batch, noise)
        self.critic_optimizer.step(rate)
        self.batches.prioritize(batch, errors)
        metrics = {"critic_loss": critic_loss, "temperature": temperature}
        if self.updates % settings.actor_every == 0:
            _, actor_loss, entropy = self.actor_gradients.start(batch.obs, noise)
            self.actor_optimizer.step(rate)
            if settings.learn_temperature:
                self.temperature_optimizer.step(rate)
            metrics |= {"actor_loss": actor_loss, "entropy": entropy}
        self.target.follow(settings.tau)
        return metrics

    def _normal(self, count: int) -> Array:
        return self.rng.standard_normal((count, self.policy.action_size), np.float32)
