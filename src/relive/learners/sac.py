"""Soft actor-critic with automatic temperature (Haarnoja et al., 2018)."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from relive.base.errors import UsageError
from relive.base.experience import Decision, Waiting
from relive.base.nested import Array, Nested
from relive.base.settings import Count, NonNegative, Positive, Range
from relive.learners.equations import soft_target
from relive.learners.fused.sac import FusedSoft
from relive.learners.learner import Context, Metrics, Part, training
from relive.learners.off_policy import OffPolicy, ReplayLearner
from relive.optim import Adam, Target
from relive.policies.encoders import Encoder
from relive.policies.policy import Spaces, to_tensors
from relive.policies.squashed import Critics, SquashedPolicy, squashed_gaussian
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
        action = spaces.action
        if not (isinstance(action, Box) and action.is_bounded() and action.low.dtype.kind == "f"):
            raise UsageError(
                f"SAC needs a Box of floats with finite bounds as its action space, not {action}. "
                "PPO takes any action space."
            )
        custom = self.custom_network(spaces)
        encoder = Encoder(spaces.observation, custom, normalize=self.normalize_observations)
        return SquashedPolicy(encoder, action, self.hidden)

    def make_learner(self, policy: SquashedPolicy, context: Context) -> "SACLearner":
        return SACLearner(self, policy, context)


class SACLearner(ReplayLearner):
    def __init__(self, settings: SAC, policy: SquashedPolicy, context: Context) -> None:
        super().__init__(settings, policy, context, policy.scale.arrays[0][None])
        self._settings = settings
        self._scale, self._size = policy.scale, policy.action_size
        self._log_temperature = nn.ParameterList([torch.tensor([math.log(settings.temperature)])])

        def adam(network: nn.Module) -> Adam:
            limits = {"max_norm": settings.max_grad_norm, "epsilon": settings.adam_epsilon}
            return Adam(network.parameters(), context.peers, **limits)

        self._critic_optimizer, self._actor_optimizer = adam(policy.critics), adam(policy.actor)
        self._temperature_optimizer = adam(self._log_temperature)
        self._target = Target(policy.critics, self._critic_optimizer)
        kind = FusedSoft if FusedSoft.accepts(policy) else AutogradSoft
        self._networks = kind(policy, self._target.network)

    def _noise(self, count: int) -> Array:
        return self._rng.standard_normal((count, self._size), np.float32)

    def act(self, waiting: Waiting) -> Decision:
        count = len(waiting.env_ids)
        if self._warming_up:
            unit = self._rng.uniform(-1, 1, (count, self._size)).astype(np.float32)
        else:
            unit = self._networks.act(waiting.obs, self._noise(count))
        return Decision(self._scale.forward(unit))

    def _update(self, batch: Batch, learning_rate: float) -> tuple[Any, Metrics]:
        settings, count = self._settings, len(batch.reward)
        temperature = math.exp(self._temperature_optimizer.weights.item())
        center, radius = self._scale.arrays
        unit = ((batch.action - center) / np.maximum(radius, 1e-30)).reshape(count, -1)

        errors, critic_loss = self._networks.critic_gradients(
            batch, unit, self._noise(count), temperature
        )
        self._critic_optimizer.step(learning_rate)
        actor_loss, entropy = self._networks.actor_gradients(
            batch.obs, self._noise(count), temperature
        )
        self._actor_optimizer.step(learning_rate)
        if settings.learn_temperature:
            excess = entropy - settings.target_entropy * self._size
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


class AutogradSoft:
    """Actions and gradients on any device. Actions are flat and within (-1, 1)."""

    def __init__(self, policy: SquashedPolicy, target: Critics) -> None:
        self._actor, self._critics, self._target = policy.actor, policy.critics, target
        self._device = policy.device

    @torch.no_grad()
    def act(self, obs: Nested, noise: Array) -> Array:
        obs, draw = to_tensors((obs, noise), self._device)
        action, _ = squashed_gaussian(self._actor(self._critics.encoder(obs)), draw)
        return action.numpy(force=True)

    def critic_gradients(
        self, batch: Batch, unit_action: Array, noise: Array, temperature: float
    ) -> tuple[Tensor, Tensor]:
        """Returns the mean size of the twins' TD errors in each row, and the loss."""
        obs, action, next_obs, draw = to_tensors(
            (batch.obs, unit_action, batch.next_obs, noise), self._device
        )
        reward, discount, weight = to_tensors(
            (batch.reward, batch.discount, batch.weight), self._device
        )
        with torch.no_grad():
            outputs = self._actor(self._critics.encoder(next_obs))
            next_action, log_prob = squashed_gaussian(outputs, draw)
            next_values = self._target(self._target.encoder(next_obs), next_action)
            target = soft_target(reward, discount, next_values, log_prob, temperature)
        with training(self._critics):
            errors = self._critics(self._critics.encoder(obs), action) - target[:, None]
        loss = 0.5 * (weight * errors.square().sum(1)).mean()
        loss.backward()
        return errors.detach().abs().mean(1), loss.detach()

    def actor_gradients(self, obs: Nested, noise: Array, temperature: float) -> tuple[float, float]:
        """Returns the loss and the policy's entropy. The encoder is the critics' to train."""
        obs, draw = to_tensors((obs, noise), self._device)
        with torch.no_grad():
            features = self._critics.encoder(obs)
        action, log_prob = squashed_gaussian(self._actor(features), draw)
        loss = (temperature * log_prob - self._critics(features, action).amin(1)).mean()
        loss.backward(inputs=list(self._actor.parameters()))
        return loss.item(), -log_prob.mean().item()
