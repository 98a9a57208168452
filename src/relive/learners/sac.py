"""Soft actor-critic with automatic temperature (Haarnoja et al., 2018)."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from relive.base.errors import UsageError
from relive.base.experience import Decision, Waiting
from relive.base.nested import Array, Nested
from relive.base.settings import Count, NonNegative, Positive, Range
from relive.learners.equations import soft_target
from relive.learners.learner import Context, Metrics, Part, training
from relive.learners.off_policy import OffPolicy, ReplayLearner, TensorBatch
from relive.optim import Target
from relive.policies.encoders import Encoder
from relive.policies.policy import Spaces
from relive.policies.squashed import SquashedPolicy, squashed_gaussian
from relive.replay import Batch


@dataclass(frozen=True, kw_only=True)
class SAC(OffPolicy):
    """Soft actor-critic, for a bounded Box of actions."""

    name: ClassVar[str] = "sac"

    batch_size: Count = 256
    """Steps in one update."""
    capacity: Count = 1_000_000
    """Steps that the store holds."""
    max_grad_norm: NonNegative = 0.0
    """Longer gradients are scaled down to this norm. 0 turns that off."""
    tau: Annotated[float, Range(0, 1, exclude_low=True)] = 0.005
    """The share of the way that the target critics move at each update."""
    temperature: Positive = 1.0
    """The weight of entropy against reward, at the start."""
    learn_temperature: bool = True
    """Tune the temperature so that the policy keeps its target entropy."""
    target_entropy: float = -1.0
    """The entropy to keep for each action dimension. Higher explores more."""

    def make_policy(self, spaces: Spaces) -> SquashedPolicy:
        """An encoder, an actor and twin critics."""
        action = spaces.action
        if not (isinstance(action, Box) and action.is_bounded() and action.low.dtype.kind == "f"):
            raise UsageError(
                f"SAC needs a Box of floats with finite bounds as its action space, not {action}. "
                "PPO takes any action space."
            )
        custom = self.custom_network(spaces)
        if isinstance(custom, SquashedPolicy):
            return custom
        encoder = Encoder(spaces.observation, custom, normalize=self.normalize_observations)
        return SquashedPolicy(encoder, action, self.hidden)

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
        self._draw = context.capture.inference(self.draw, policy)
        self._critic_gradients = context.capture.gradients(self.critic_loss, policy.critics)
        self._actor_gradients = context.capture.gradients(self.actor_loss, policy.actor)

    def draw(self, obs: Nested, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Actions and their log-densities."""
        return squashed_gaussian(self._actor(self._critics.encoder(obs)), noise)

    def critic_loss(
        self, batch: TensorBatch, noise: Tensor, temperature: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The loss, and the mean size of the twins' TD errors in each step."""
        critics, target_critics = self._critics, self._target.network
        with torch.no_grad():
            next_action, log_prob = self.draw(batch.next_obs, noise)
            next_values = target_critics(target_critics.encoder(batch.next_obs), next_action)
            target = soft_target(batch.reward, batch.discount, next_values, log_prob, temperature)
        with training(critics):
            errors = critics(critics.encoder(batch.obs), batch.action) - target[:, None]
        return 0.5 * (batch.weight * errors.square().sum(1)).mean(), errors.abs().mean(1)

    def actor_loss(self, obs: Nested, noise: Tensor, temperature: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and the policy's entropy. The encoder is the critics' to train."""
        with torch.no_grad():
            features = self._critics.encoder(obs)
        action, log_prob = squashed_gaussian(self._actor(features), noise)
        value = self._critics(features, action).amin(1)
        return (temperature * log_prob - value).mean(), -log_prob.mean()

    def act(self, waiting: Waiting) -> Decision:
        """A draw from the policy, or during the warm-up from the whole space."""
        count = len(waiting.env_ids)
        if self._warming_up:
            unit = self._rng.uniform(-1, 1, (count, self._size)).astype(np.float32)
        else:
            unit, _ = self._draw(waiting.obs, self._noise(count))
        return Decision(self._scale.forward(unit))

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
        actor_loss, entropy = self._actor_gradients(batch.obs, self._noise(count), temperature)
        self._actor_optimizer.step(learning_rate)
        if settings.learn_temperature:
            excess = float(entropy) - settings.target_entropy * self._size
            self._temperature_optimizer.gradient.fill_(excess)
            self._temperature_optimizer.step(learning_rate)
        self._target.follow(settings.tau)
        return errors, {
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "entropy": entropy,
            "temperature": temperature,
        }

    def _sync_target(self) -> None:
        self._target.follow()

    def _parts(self) -> dict[str, Part]:
        return super()._parts() | {
            "critic_optimizer": self._critic_optimizer,
            "actor_optimizer": self._actor_optimizer,
            "temperature_optimizer": self._temperature_optimizer,
            "log_temperature": self._log_temperature,
            "target": self._target.network,
        }
