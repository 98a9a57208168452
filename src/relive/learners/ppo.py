"""Proximal policy optimisation (Schulman et al., 2017), for any action space."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Decision, Transitions, Waiting
from relive.base.masks import mask_of
from relive.base.nested import Array, Nested
from relive.base.settings import Count, Fraction, Natural, NonNegative, Positive
from relive.base.state import State
from relive.learners import equations
from relive.learners.equations import Diagnosis, Objective
from relive.learners.fused.ppo import FusedActorCritic
from relive.learners.learner import (
    Algorithm,
    Context,
    Metrics,
    Part,
    anneal,
    restore,
    snapshot,
    training,
)
from relive.learners.rollout import Minibatch, Rollout, link, running_returns, sequences
from relive.optim import Adam
from relive.policies.actor_critic import ActorCritic, ActorCriticPolicy
from relive.policies.encoders import Activation, Encoder, initialize_orthogonally
from relive.policies.inputs import update_statistics
from relive.policies.moments import Moments
from relive.policies.policy import Spaces, to_arrays, to_tensors
from relive.policies.scaling import ActionScale


@dataclass(frozen=True, kw_only=True)
class PPO(Algorithm):
    """Proximal policy optimisation, for any action space."""

    name: ClassVar[str] = "ppo"
    default_envs: ClassVar[int] = 8

    hidden: tuple[Count, ...] = (64, 64)
    """The widths of the actor's layers after the encoder, and of the critic's."""
    activation: Activation = "tanh"
    """What follows each of those layers."""
    memory: Natural = 0
    """The size of a recurrent memory, for tasks whose observation is not enough. 0 is none."""
    sequence_length: Count = 32
    """Steps through which the memory's gradient flows."""
    autoregressive: bool = False
    """Let each part of a structured action depend on the parts chosen before it."""
    rollout_steps: Count = 64
    """Steps that each environment takes between updates."""
    epochs: Count = 10
    """Passes over each rollout."""
    batch_size: Count = 128
    """Steps in one gradient step, at most."""
    learning_rate: Positive = 1e-3
    """Adam's step size at the start."""
    final_learning_rate_scale: Fraction = 0.1
    """The share of learning_rate that is left at the end of the budget; it falls linearly."""
    max_grad_norm: NonNegative = 0.5
    """Longer gradients are scaled down to this norm. 0 turns that off."""
    gamma: Fraction = 0.99
    """The discount. The agent looks about 1 / (1 - gamma) steps ahead."""
    gae_lambda: Fraction = 0.95
    """Lower trusts the critic more, for less noise and more bias."""
    clip: Positive = 0.2
    """How far an update may move an action's probability, as a share of the old one."""
    final_clip_scale: Fraction = 1.0
    """The share of clip that is left at the end of the budget."""
    dual_clip: NonNegative = 0.0
    """Ignore bad actions that have become this many times likelier: above 1, or 0 for off."""
    value_clip: NonNegative = 0.0
    """How far an update may move a value. 0 is no limit."""
    value_weight: NonNegative = 0.5
    """The weight of the critic's loss."""
    entropy_weight: NonNegative = 0.003
    """The bonus for keeping options open. Raise it if the policy settles too early."""
    final_entropy_scale: Fraction = 1.0
    """The share of entropy_weight that is left at the end of the budget."""
    target_kl: NonNegative = 0.0
    """Leave a rollout once the policy has moved 1.5 times this far from it. 0 is no limit."""
    normalize_advantages: bool = True
    """Standardise the advantages of each minibatch."""
    normalize_observations: bool = True
    """Standardise numbers and subtract the mean image, by running statistics."""
    normalize_rewards: bool = True
    """Divide rewards by the running deviation of the discounted return."""
    clip_rewards: bool = False
    """Learn from rewards clipped to [-1, 1]. Reported returns stay unclipped."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.dual_clip <= 1:
            raise UsageError(f"dual_clip must be above 1, or 0 for off, not {self.dual_clip}.")

    def make_policy(self, spaces: Spaces) -> ActorCriticPolicy:
        custom = self.custom_network(spaces)
        if isinstance(custom, ActorCriticPolicy):
            return custom
        encoder = Encoder(spaces.observation, custom, normalize=self.normalize_observations)
        if custom is None:
            initialize_orthogonally(encoder)
        policy = ActorCritic(
            encoder,
            spaces.action,
            self.hidden,
            self.activation,
            memory=self.memory,
            autoregressive=self.autoregressive,
        )
        policy.scale = ActionScale.if_needed(spaces.action)
        return policy

    def make_learner(self, policy: ActorCriticPolicy, context: Context) -> "PPOLearner":
        return PPOLearner(self, policy, context)


class PPOLearner:
    def __init__(self, settings: PPO, policy: ActorCriticPolicy, context: Context) -> None:
        self._settings, self._policy, self._peers = settings, policy.eval(), context.peers
        self._rng = np.random.default_rng(context.seed)
        self._optimizer = Adam(
            policy.parameters(), context.peers, max_norm=settings.max_grad_norm, epsilon=1e-5
        )
        self._network = (
            FusedActorCritic(policy, self._rng)
            if FusedActorCritic.accepts(policy, context.spaces)
            else AutogradActorCritic(policy)
        )
        self._scale = policy.scale
        self._rollout = Rollout()
        self._rollout_size = settings.rollout_steps * context.num_envs
        self._memory = np.zeros((context.num_envs, policy.memory_size), np.float32)
        self._returns = np.zeros(context.num_envs)
        self._return_moments = Moments(())

    def act(self, waiting: Waiting) -> Decision:
        obs, env_ids, first = waiting
        if not self._policy.memory_size:
            memory = self._memory[: len(env_ids)]
            action, log_prob, value, _ = self._network.act(obs, memory)
        else:
            memory = self._memory[env_ids] * ~first[:, None]
            action, log_prob, value, self._memory[env_ids] = self._network.act(obs, memory)
        scaled = action if self._scale is None else self._scale.forward(action)
        return Decision(scaled, (action, log_prob, value, memory, first))

    def learn(self, step: Transitions, progress: float) -> Metrics | None:
        self._rollout.add(step)
        if self._rollout.size < self._rollout_size:
            return None
        steps = self._rollout.pop()
        metrics = self._optimize(*self._assess(steps), progress)
        # Only now, so that the whole update saw the observations as the acting policy did.
        update_statistics(self._policy, steps.obs, self._peers)
        return metrics

    def _assess(self, steps: Transitions) -> tuple[Minibatch, Array]:
        """The rollout with its advantages, and the links along its episodes."""
        settings = self._settings
        action, log_prob, value, memory, first = steps.extras
        ended = steps.terminated | steps.truncated
        following = link(steps.env_ids, first, ended, len(self._returns))

        next_value = np.where(following >= 0, value[following], np.float32(0))
        cut = ((following < 0) & ~steps.terminated).nonzero()[0]
        if len(cut):
            obs, next_obs = nested.take((steps.obs, steps.next_obs), cut)
            next_value[cut] = self._network.next_values(obs, memory[cut], next_obs)
        td_error = self._scaled_rewards(steps, first) + settings.gamma * next_value - value
        decay = settings.gamma * settings.gae_lambda
        advantage = equations.generalized_advantages(td_error, following, decay).astype(np.float32)
        rows = Minibatch(steps.obs, action, log_prob, value, advantage, advantage + value, memory)
        return rows, following

    def _scaled_rewards(self, steps: Transitions, first: Array) -> Array:
        settings = self._settings
        reward: Array = steps.reward.clip(-1, 1) if settings.clip_rewards else steps.reward
        if settings.normalize_rewards:
            returns = running_returns(reward, steps.env_ids, first, self._returns, settings.gamma)
            self._return_moments.update(returns, self._peers)
            reward = (reward / np.sqrt(self._return_moments.variance.item() + 1e-8)).clip(-10, 10)
        return reward

    def _optimize(self, rows: Minibatch, following: Array, progress: float) -> Metrics:
        settings = self._settings
        rate = settings.learning_rate * anneal(1, settings.final_learning_rate_scale, progress)
        objective = Objective(
            settings.clip * anneal(1, settings.final_clip_scale, progress),
            settings.dual_clip,
            settings.value_clip,
            settings.value_weight,
            settings.entropy_weight * anneal(1, settings.final_entropy_scale, progress),
        )
        diagnoses = []
        for batch, lengths in self._minibatches(rows, following):
            diagnoses.append(self._network.gradients(batch, lengths, objective))
            if settings.target_kl and self._agreed(diagnoses[-1].kl) > 1.5 * settings.target_kl:
                self._optimizer.gradient.zero_()
                break
            self._optimizer.step(rate)
        means = Diagnosis(*np.mean(diagnoses, axis=0))
        return {**means._asdict(), "learning_rate": rate, "minibatches": len(diagnoses)}

    def _agreed(self, value: float) -> float:
        """The mean over the peers, so that they all stop at the same minibatch."""
        return float(self._peers.sum(np.array([value]))[0]) / self._peers.count

    def _minibatches(
        self, rows: Minibatch, following: Array
    ) -> Iterator[tuple[Minibatch, Array | None]]:
        """Every epoch's minibatches. With memory, each is whole sequences of the given lengths."""
        settings = self._settings

        def pick(order: Array | slice) -> Minibatch:
            batch = Minibatch(*nested.take(rows, order))
            if not settings.normalize_advantages:
                return batch
            return batch._replace(advantage=equations.standardize(batch.advantage))

        count = -(-self._rollout_size // settings.batch_size)
        if self._policy.memory_size:
            runs = list(sequences(following, settings.sequence_length))
            count = min(count, -(-self._rollout_size // settings.sequence_length))
            for _ in range(settings.epochs):
                for share in np.array_split(self._rng.permutation(len(runs)), count):
                    order = np.concatenate([runs[run] for run in share])
                    yield pick(order), np.array([len(runs[run]) for run in share])
        elif count == 1:
            yield from [(pick(slice(None)), None)] * settings.epochs
        else:
            for _ in range(settings.epochs):
                for order in np.array_split(self._rng.permutation(len(following)), count):
                    yield pick(order), None

    def _parts(self) -> dict[str, Part]:
        return {
            "rng": self._rng,
            "optimizer": self._optimizer,
            "rollout": self._rollout,
            "return_moments": self._return_moments,
        }

    def state_dict(self) -> State:
        return snapshot(self._parts()) | {"memory": self._memory, "returns": self._returns}

    def load_state_dict(self, state: State) -> None:
        restore(self._parts(), state)
        self._memory, self._returns = state["memory"].copy(), state["returns"].copy()


class AutogradActorCritic:
    """Actions, values and gradients for any `ActorCriticPolicy`."""

    def __init__(self, policy: ActorCriticPolicy) -> None:
        self._policy, self._device = policy, policy.device

    @torch.no_grad()
    def act(self, obs: Nested, memory: Array) -> tuple[Nested, Array, Array, Array]:
        """Sampled actions, their log-probabilities, the values and the next memory."""
        obs, state = to_tensors((obs, memory), self._device)
        features, state = self._policy.perceive(obs, state)
        distribution = self._policy.distribution(features, mask_of(obs))
        action = distribution.sample()
        result = action, distribution.log_prob(action), self._policy.value(features), state
        arrays: tuple[Nested, Array, Array, Array] = to_arrays(result)
        return arrays

    @torch.no_grad()
    def next_values(self, obs: Nested, memory: Array, next_obs: Nested) -> Array:
        obs, state, next_obs = to_tensors((obs, memory, next_obs), self._device)
        if self._policy.memory_size:
            _, state = self._policy.perceive(obs, state)
        return self._policy.value(self._policy.perceive(next_obs, state)[0]).numpy(force=True)

    def gradients(self, rows: Minibatch, lengths: Array | None, objective: Objective) -> Diagnosis:
        policy = self._policy
        obs, action, old_log_prob, old_value, advantage, target, memory = to_tensors(
            rows, self._device
        )
        with training(policy):
            features = policy.encode(obs)
            if policy.memory is not None:
                counts = to_tensors(lengths, self._device)
                features = policy.memory.unroll(features, memory[counts.cumsum(0) - counts], counts)
            distribution, value = (
                policy.distribution(features, mask_of(obs)),
                policy.value(features),
            )
            log_ratio = distribution.log_prob(action) - old_log_prob
            entropy = distribution.entropy(action).mean()
        ratio = log_ratio.exp()
        surrogate = equations.clipped_surrogate(
            ratio, advantage, objective.clip, objective.dual_clip
        )
        policy_loss = -surrogate.mean()
        value_loss = equations.clipped_value_loss(
            value, old_value, target, objective.value_clip
        ).mean()
        loss = (
            policy_loss + objective.value_weight * value_loss - objective.entropy_weight * entropy
        )
        loss.backward()
        with torch.no_grad():
            kl = (ratio - 1 - log_ratio).mean()
            clipped = ((ratio - 1).abs() > objective.clip).float().mean()
            return Diagnosis(*torch.stack([policy_loss, value_loss, entropy, kl, clipped]).tolist())
