"""Proximal policy optimisation (Schulman et al., 2017), for any action space."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Decision, Transitions, Waiting
from relive.base.masks import mask_of
from relive.base.nested import Array, Nested
from relive.base.settings import Count, Fraction, Natural, NonNegative, Positive
from relive.base.state import State
from relive.games.policies import CentralActorCritic
from relive.learners import equations
from relive.learners.learner import (
    Algorithm,
    Architecture,
    Context,
    Metrics,
    Part,
    anneal,
    restore,
    snapshot,
    training,
)
from relive.learners.minibatches import Minibatch, Plan, minibatches
from relive.learners.rollout import Rollout, link, running_returns
from relive.optim import Adam
from relive.policies.action_head import ActionHead
from relive.policies.actor_critic import ActorCritic, ActorCriticPolicy
from relive.policies.encoders import Activation, Encoder, initialize_orthogonally
from relive.policies.inputs import update_statistics
from relive.policies.memory import EpisodeMemories
from relive.policies.moments import Moments
from relive.policies.policy import Policy, Spaces
from relive.policies.scaling import ActionScale


@dataclass(frozen=True, kw_only=True)
class PPO(Algorithm):
    """Proximal policy optimisation, for any action space."""

    name: ClassVar[str] = "ppo"
    default_envs: ClassVar[int] = 8
    data_parallel = True

    hidden: Annotated[tuple[Count, ...], Architecture()] = (64, 64)
    """The widths of the actor's layers after the encoder, and of the critic's."""
    activation: Annotated[Activation, Architecture("tanh")] = "tanh"
    """What follows each of those layers."""
    memory: Annotated[Natural, Architecture(0)] = 0
    """The size of a recurrent memory, for tasks whose observation is not enough. 0 is none."""
    sequence_length: Count = 32
    """Steps through which the memory's gradient flows."""
    autoregressive: Annotated[bool, Architecture(False)] = False
    """Let each part of a structured action depend on the parts chosen before it."""
    central_critic: Annotated[bool, Architecture(False)] = False
    """In a game of several agents, let the critic read the environment's state() too."""
    initial_std: NonNegative = 1.0
    """The standard deviation of Box actions at the start, as a share of half their range. With
    init_from the default is 0, which keeps that of the weights."""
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
    normalize_observations: Annotated[bool, Architecture(False)] = True
    """Standardise numbers and subtract the mean image, by running statistics."""
    normalize_rewards: Annotated[bool, Architecture()] = True
    """Divide rewards by the running deviation of the discounted return."""
    clip_rewards: bool = False
    """Learn from rewards clipped to [-1, 1]. Reported returns stay unclipped."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.dual_clip <= 1:
            raise UsageError(f"dual_clip must be above 1, or 0 for off, not {self.dual_clip}.")

    @property
    def reads_state(self) -> bool:
        """A central critic does."""
        return self.central_critic

    def first_update(self, num_envs: int) -> int:
        """After one rollout."""
        return self.rollout_steps * num_envs

    def shorter_warm_up(self, steps: int, num_envs: int) -> Mapping[str, Any]:
        """Two rollouts."""
        return {"rollout_steps": max(steps // (2 * num_envs), 1)}

    @classmethod
    def fine_tuning(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        """The weights have a standard deviation of their own."""
        return {"initial_std": 0.0}

    def start_exploring(self, policy: Policy) -> None:
        """Give Box actions the standard deviation `initial_std`."""
        for head in policy.modules():
            if self.initial_std and isinstance(head, ActionHead) and head.log_std is not None:
                torch.nn.init.constant_(head.log_std, math.log(self.initial_std))

    def make_policy(self, spaces: Spaces) -> ActorCriticPolicy:
        """The named network, or an encoder, a memory if any, an actor and a critic."""
        custom = self.custom_network(spaces)
        if isinstance(custom, ActorCriticPolicy):
            if self.central_critic:
                raise UsageError("This network has its own critic. Leave central_critic off.")
            return custom
        encoder = Encoder(spaces.observation, custom, normalize=self.normalize_observations)
        if custom is None:
            initialize_orthogonally(encoder)
        kind: Callable[..., ActorCritic] = ActorCritic
        if self.central_critic:
            kind = partial(CentralActorCritic, spaces.observation, self.normalize_observations)
        policy = kind(
            encoder,
            spaces.action,
            self.hidden,
            self.activation,
            memory=self.memory,
            autoregressive=self.autoregressive,
        )
        self.start_exploring(policy)
        policy.scale = ActionScale.if_needed(spaces.action)
        return policy

    def make_learner(self, policy: ActorCriticPolicy, context: Context) -> "PPOLearner":
        """The learner that trains `policy`."""
        if not (self.initial_std or context.fine_tuning):
            raise UsageError("initial_std must be above 0, unless init_from gives weights.")
        return PPOLearner(self, policy, context)


_REPORTED = "policy_loss", "value_loss", "entropy", "kl", "clip_fraction"


class PPOLearner:
    """Collects a rollout, and makes several passes over it without straying far from its policy."""

    def __init__(self, settings: PPO, policy: ActorCriticPolicy, context: Context) -> None:
        self._settings, self._policy, self._peers = settings, policy.eval(), context.peers
        self._rng = np.random.default_rng(context.seed)
        self._optimizer = Adam(
            policy.parameters(), context.peers, max_norm=settings.max_grad_norm, epsilon=1e-5
        )
        self._draw = context.capture.inference(self.draw, policy)
        self._next_values = context.capture.inference(self.next_values, policy)
        self._gradients = context.capture.gradients(self.loss, policy)
        self._scale = policy.scale
        self._rollout = Rollout()
        self._rollout_size = settings.rollout_steps * context.num_envs
        self._memories = EpisodeMemories(context.num_envs, policy.memory_size)
        self._returns = np.zeros(context.num_envs)
        self._return_moments = Moments(())

    def draw(self, obs: Nested, memory: Tensor) -> tuple[Nested, Tensor, Tensor, Tensor]:
        """Sampled actions, their log-probabilities, the values and the next memory."""
        features, memory = self._policy.perceive(obs, memory)
        distribution = self._policy.distribution(features, mask_of(obs))
        action = distribution.sample()
        return action, distribution.log_prob(action), self._policy.assess(features, obs), memory

    def next_values(self, obs: Nested, memory: Tensor, next_obs: Nested) -> Tensor:
        """The value after each step, given the memory before it."""
        if self._policy.memory_size:
            _, memory = self._policy.perceive(obs, memory)
        return self._policy.assess(self._policy.perceive(next_obs, memory)[0], next_obs)

    def loss(self, batch: Minibatch, clip: Tensor, entropy_weight: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the means that `_REPORTED` names."""
        settings, policy = self._settings, self._policy
        with training(policy):
            features = policy.encode(batch.obs)
            if policy.memory is not None:
                features = policy.memory.unroll(features, batch.memory, batch.opens)
            distribution = policy.distribution(features, mask_of(batch.obs))
            log_ratio = distribution.log_prob(batch.action) - batch.log_prob
            value, entropy = policy.assess(features, batch.obs), distribution.entropy(batch.action)
        ratio = log_ratio.exp()
        policy_loss = -equations.clipped_surrogate(ratio, batch.advantage, clip, settings.dual_clip)
        value_loss = equations.clipped_value_loss(
            value, batch.value, batch.target, settings.value_clip
        )
        losses = policy_loss + settings.value_weight * value_loss - entropy_weight * entropy
        kl, clipped = ratio - 1 - log_ratio, ((ratio - 1).abs() > clip).float()
        reported = torch.stack([policy_loss, value_loss, entropy, kl, clipped])
        return (batch.weight * losses).sum(), (batch.weight * reported).sum(1)

    def act(self, waiting: Waiting) -> Decision:
        """A draw from the policy, with what the update will need to know of it."""
        memory = self._memories.of(waiting)
        action, log_prob, value, next_memory = self._draw(waiting.obs, memory)
        self._memories.keep(waiting, next_memory)
        scaled = action if self._scale is None else self._scale.forward(action)
        return Decision(scaled, (action, log_prob, value, memory, waiting.first))

    def learn(self, step: Transitions, progress: float) -> Metrics | None:
        """Add the step to the rollout, and learn from that once it is full."""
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
        for start in range(0, len(cut), len(self._returns)):
            some = np.resize(cut[start:], len(self._returns))  # One size needs only one recording.
            given = nested.take((steps.obs, memory, steps.next_obs), some)
            next_value[some] = self._next_values(*given)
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
            reward = (reward / self.reward_scale()).clip(-10, 10)
        return reward

    def reward_scale(self) -> float:
        """What rewards are divided by, and so the unit of the critic's values."""
        mean, variance = self._return_moments.mean.item(), self._return_moments.variance.item()
        return float(np.sqrt(variance + 1e-8 * mean**2)) or 1.0

    def _optimize(self, rows: Minibatch, following: Array, progress: float) -> Metrics:
        settings = self._settings
        rate = settings.learning_rate * anneal(1, settings.final_learning_rate_scale, progress)
        clip = settings.clip * anneal(1, settings.final_clip_scale, progress)
        entropy_weight = settings.entropy_weight * anneal(1, settings.final_entropy_scale, progress)
        plan = Plan(
            settings.epochs,
            self._rollout_size,
            settings.batch_size,
            min(settings.sequence_length, settings.rollout_steps)
            if self._policy.memory_size
            else 0,
            settings.normalize_advantages,
        )
        reports = []
        for batch in minibatches(rows, following, plan, self._rng, self._peers):
            reports.append(self._gradients(batch, clip, entropy_weight)[1])
            kl = reports[-1][_REPORTED.index("kl")]
            if settings.target_kl and self._agreed(kl) > 1.5 * settings.target_kl:
                self._optimizer.gradient.zero_()
                break
            self._optimizer.step(rate)
        return dict(zip(_REPORTED, np.mean(reports, axis=0), strict=True)) | {
            "explained_variance": equations.explained_variance(rows.value, rows.target),
            "learning_rate": rate,
            "minibatches": len(reports),
        }

    def _agreed(self, value: float) -> float:
        """The mean over the peers, so that they all stop at the same minibatch."""
        return float(self._peers.sum(np.array([value]))[0]) / self._peers.count

    def _parts(self) -> dict[str, Part]:
        return {
            "rng": self._rng,
            "optimizer": self._optimizer,
            "rollout": self._rollout,
            "return_moments": self._return_moments,
        }

    def state_dict(self) -> State:
        """All but the policy."""
        return snapshot(self._parts()) | self._memories.state_dict() | {"returns": self._returns}

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        restore(self._parts(), state)
        self._memories.load_state_dict(state)
        self._returns = state["returns"].copy()
