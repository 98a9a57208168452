"""A third party's learners, written against the release as its `docs/architecture.md` describes.

They stand for code that relive cannot edit. If they stop working, mend relive and not this file.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import nn

from relive.base import nested
from relive.base.experience import Decision, Transitions
from relive.base.masks import mask_of
from relive.base.settings import Count, Fraction, NonNegative, Positive
from relive.learners.equations import generalized_advantages, soft_target
from relive.learners.learner import anneal, restore, snapshot, training
from relive.learners.off_policy import OffPolicy, ReplayLearner
from relive.learners.optimizer import Adam, Target
from relive.learners.policy_algorithm import PolicyAlgorithm
from relive.learners.rollout import Rollout, link
from relive.policies.encoders import Encoder
from relive.policies.policy import to_arrays, to_tensors
from relive.policies.squashed import SquashedPolicy, squashed_gaussian


@dataclass(frozen=True, kw_only=True)
class Soft(OffPolicy):
    """Copied from the release's `learners/sac.py`."""

    name: ClassVar[str] = "soft"

    tau: Fraction = 0.05
    temperature: Positive = 0.05

    def make_policy(self, spaces):
        custom = self.custom_network(spaces)
        encoder = Encoder(spaces.observation, custom, normalize=self.normalize_observations)
        return SquashedPolicy(encoder, spaces.action, self.hidden)

    def make_learner(self, policy, context):
        return SoftLearner(self, policy, context)


class SoftLearner(ReplayLearner):
    def __init__(self, settings, policy, context):
        super().__init__(settings, policy, context, policy.scale.arrays[0][None])
        self._settings, self._device = settings, policy.device
        self._scale, self._size = policy.scale, policy.action_size
        self._actor, self._critics = policy.actor, policy.critics
        self._log_temperature = nn.ParameterList([torch.tensor([math.log(settings.temperature)])])

        def adam(network):
            limits = {"max_norm": settings.max_grad_norm, "epsilon": settings.adam_epsilon}
            return Adam(network.parameters(), context.peers, **limits)

        self._critic_optimizer, self._actor_optimizer = adam(policy.critics), adam(policy.actor)
        self._temperature_optimizer = adam(self._log_temperature)
        self._target = Target(policy.critics, self._critic_optimizer)

    def _sample(self, features):
        noise = self._rng.standard_normal((len(features), self._size), np.float32)
        return squashed_gaussian(self._actor(features), to_tensors(noise, self._device))

    @torch.no_grad()
    def act(self, waiting):
        if self._warming_up:
            unit = self._rng.uniform(-1, 1, (len(waiting.env_ids), self._size)).astype(np.float32)
        else:
            features = self._critics.encoder(to_tensors(waiting.obs, self._device))
            unit = self._sample(features)[0].numpy(force=True)
        return Decision(self._scale.forward(unit))

    def _update(self, batch, learning_rate):
        critics, frozen = self._critics, self._target.network
        temperature = math.exp(self._temperature_optimizer.weights.item())
        center, radius = self._scale.arrays
        unit = ((batch.action - center) / radius).reshape(len(batch.reward), -1)
        obs, action, next_obs, reward, discount, weight = to_tensors(
            (batch.obs, unit, batch.next_obs, batch.reward, batch.discount, batch.weight),
            self._device,
        )

        with torch.no_grad():
            next_action, log_prob = self._sample(critics.encoder(next_obs))
            next_values = frozen(frozen.encoder(next_obs), next_action)
            target = soft_target(reward, discount, next_values, log_prob, temperature)
        with training(critics):
            errors = critics(critics.encoder(obs), action) - target[:, None]
        critic_loss = 0.5 * (weight * errors.square().sum(1)).mean()
        critic_loss.backward()
        self._critic_optimizer.step(learning_rate)

        with torch.no_grad():
            features = critics.encoder(obs)
        action, log_prob = self._sample(features)
        actor_loss = (temperature * log_prob - critics(features, action).amin(1)).mean()
        actor_loss.backward(inputs=list(self._actor.parameters()))
        self._actor_optimizer.step(learning_rate)

        entropy = -log_prob.mean().item()
        self._temperature_optimizer.gradient.fill_(entropy + self._size)
        self._temperature_optimizer.step(learning_rate)
        self._target.follow(self._settings.tau)
        metrics = {"critic_loss": critic_loss.detach(), "entropy": entropy}
        return errors.detach().abs().mean(1), metrics

    def _sync_target(self):
        self._target.follow()

    def _parts(self):
        return super()._parts() | {
            "critic_optimizer": self._critic_optimizer,
            "actor_optimizer": self._actor_optimizer,
            "temperature_optimizer": self._temperature_optimizer,
            "log_temperature": self._log_temperature,
            "target": self._target.network,
        }


@dataclass(frozen=True, kw_only=True)
class Gradient(PolicyAlgorithm):
    """Copied from the release's `learners/reinforce.py`."""

    name: ClassVar[str] = "gradient"
    default_envs: ClassVar[int] = 8

    rollout_size: Count = 64
    gamma: Fraction = 0.5
    entropy_weight: NonNegative = 0.01

    def make_learner(self, policy, context):
        return GradientLearner(self, policy, context)


class GradientLearner:
    def __init__(self, settings, policy, context):
        self._settings, self._policy = settings, policy
        self._optimizer = settings.make_optimizer(policy, context)
        self._rng = np.random.default_rng(context.seed)
        self._rollout = Rollout()
        self._open = np.zeros(context.num_envs, np.int64)

    @torch.no_grad()
    def act(self, waiting):
        obs = to_tensors(waiting.obs, self._policy.device)
        features = self._policy.encode(obs)
        action = self._policy.distribution(features, mask_of(obs)).sample()
        return Decision(to_arrays(action), (to_arrays(self._policy.value(features)), waiting.first))

    def learn(self, step, progress):
        self._rollout.add(step)
        self._open[step.env_ids] += 1
        self._open[step.env_ids[step.terminated | step.truncated]] = 0
        if self._rollout.size - self._open.sum() < self._settings.rollout_size:
            return None
        return self._update(self._pop_finished(), progress)

    def _pop_finished(self):
        steps = self._rollout.pop()
        finished = np.ones(len(steps.env_ids), bool)
        for env in self._open.nonzero()[0]:
            finished[(steps.env_ids == env).nonzero()[0][-self._open[env] :]] = False
        if not finished.all():
            self._rollout.add(Transitions(*nested.take(steps, ~finished)))
        return Transitions(*nested.take(steps, finished))

    def _update(self, steps, progress):
        settings, policy = self._settings, self._policy
        value, first = steps.extras
        following = link(steps.env_ids, first, steps.terminated | steps.truncated, len(self._open))
        returns = generalized_advantages(steps.reward.astype(np.float64), following, settings.gamma)
        numbers = tuple(array.astype(np.float32) for array in (returns, returns - value))
        batch = nested.take((steps.obs, steps.action, *numbers), self._rng.permutation(len(value)))
        obs, action, returns, advantage = to_tensors(batch, policy.device)

        with training(policy):
            features = policy.encode(obs)
            distribution = policy.distribution(features, mask_of(obs))
            bonus = anneal(settings.entropy_weight, 0, progress) * distribution.entropy(action)
            value_loss = 0.5 * (policy.value(features) - returns) ** 2
            loss = (value_loss - advantage * distribution.log_prob(action) - bonus).mean()
        loss.backward()
        self._optimizer.step(settings.rate_at(progress))
        return {"loss": loss.detach()}

    def _parts(self):
        return {"rng": self._rng, "optimizer": self._optimizer, "rollout": self._rollout}

    def state_dict(self):
        return snapshot(self._parts()) | {"open": self._open}

    def load_state_dict(self, state):
        restore(self._parts(), state)
        self._open = state["open"].copy()
