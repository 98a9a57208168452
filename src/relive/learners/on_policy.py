"""Learning from rollouts: the settings, the source of minibatches, and an actor-critic's acting."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Transitions, Waiting
from relive.base.masks import mask_of
from relive.base.nested import Array, Nested
from relive.base.settings import Count, Fraction, Natural, NonNegative, Positive
from relive.capture import training
from relive.learners.batch_learner import BatchLearner, ScoresItems
from relive.learners.bonus import ExplorationBonus, WithBonus
from relive.learners.checkpointed import Checkpointed
from relive.learners.equations import explained_variance, generalized_advantages
from relive.learners.history import WithHistory
from relive.learners.learner import Architecture, AtStart, Context, Metrics, has_own_network
from relive.learners.minibatches import Minibatch, Plan, minibatches
from relive.learners.reward_scale import RewardScale
from relive.learners.rollout import InRollouts, Rollout, link
from relive.policies.action_head import ActionHead
from relive.policies.actor_critic import ActorCritic, ActorCriticPolicy
from relive.policies.central import CentralActorCritic
from relive.policies.encoders import Activation, Encoder, initialize_orthogonally
from relive.policies.inputs import update_statistics
from relive.policies.policy import Policy, Spaces
from relive.policies.scaling import ActionScale

_LARGEST_REWARD = 10
"""Once normalised."""


@dataclass(frozen=True, kw_only=True)
class OnPolicy(InRollouts, WithHistory, WithBonus, ScoresItems):
    """The settings of an actor-critic network, and of rollouts with GAE."""

    default_envs: ClassVar[int] = 8
    data_parallel = True

    hidden: tuple[Count, ...] = (64, 64)
    """The widths of the actor's layers after the encoder, and of the critic's."""
    normalize_observations: bool = True
    """Standardise numbers by running statistics, and subtract the mean image."""
    normalize_rewards: bool = True
    """Divide rewards by the running standard deviation of the discounted return."""
    reward_window: Natural = 0
    """Take that standard deviation over about so many recent steps, so that the critic stays
    precise once the costs of early play are gone. 0 takes all steps."""
    batch_size: Count = 128
    """Transitions in one gradient step, at most."""
    final_learning_rate_scale: Fraction = 0.1
    """The share of learning_rate that is left at the end of the budget; it falls linearly."""
    adam_epsilon: Positive = 1e-5
    """Adam's epsilon. Larger values damp the steps of weights whose gradients are tiny."""
    max_grad_norm: NonNegative = 0.5
    """Clip the gradient to this norm. 0 turns that off."""
    activation: Annotated[Activation, Architecture("tanh")] = "tanh"
    """The activation of the hidden layers."""
    memory: Annotated[Natural, Architecture(0)] = 0
    """The size of a GRU's state, for partially observed tasks. 0 is none."""
    sequence_length: Count = 32
    """With a memory, the steps of truncated backpropagation through time."""
    autoregressive: Annotated[bool, Architecture(False)] = False
    """Let each part of a structured action depend on the parts chosen before it."""
    central_critic: Annotated[bool, Architecture(False)] = False
    """In a game of several agents, let the critic read the environment's state() too (MAPPO)."""
    initial_std: Annotated[NonNegative, AtStart()] = 1.0
    """The standard deviation of Box actions at the start, as a share of half their range. With
    init_from the default is 0, which keeps that of the weights."""
    epochs: Count = 10
    """Passes over each rollout."""
    gae_lambda: Fraction = 0.95
    """GAE's lambda. Lower trusts the critic more, for less variance and more bias."""
    normalize_advantages: bool = True
    """Standardise the advantages of each minibatch."""

    @property
    def reads_state(self) -> bool:
        """A central critic does."""
        return self.central_critic

    def unused(self) -> Mapping[str, str]:
        """Those of a memory and of reward normalisation."""
        own = {} if self.memory or has_own_network(self) else {"sequence_length": "memory"}
        own |= {} if self.normalize_rewards else {"reward_window": "normalize_rewards"}
        return {**super().unused(), **own}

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
        custom, normalize = self.custom_network(spaces), self.normalize_observations
        if isinstance(custom, ActorCriticPolicy):
            if self.central_critic:
                raise UsageError("This network has its own critic. Leave central_critic off.")
            return custom
        encoder = Encoder(spaces.observation, custom, **self.encoder_options(spaces))
        if custom is None:
            initialize_orthogonally(encoder)
        kind: Callable[..., ActorCritic] = ActorCritic
        if self.central_critic:
            kind = partial(CentralActorCritic, spaces.observation, normalize, self.pad_images)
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

    def make_batches(
        self, policy: ActorCriticPolicy, context: Context, rng: np.random.Generator
    ) -> "RolloutBatches":
        """Minibatches of each rollout."""
        if not (self.initial_std or context.fine_tuning):
            raise UsageError("initial_std must be above 0, unless init_from gives weights.")
        return RolloutBatches(self, policy, context, rng)


class RolloutBatches(Checkpointed):
    """Collects a rollout, estimates its advantages, and gives `epochs` passes of minibatches."""

    transient = ("_policy", "_rng", "_stopped", "_explained")
    bonus: ExplorationBonus | None = None

    def __init__(
        self,
        settings: OnPolicy,
        policy: ActorCriticPolicy,
        context: Context,
        rng: np.random.Generator,
    ) -> None:
        self._settings, self._policy, self._context, self._rng = settings, policy, context, rng
        self._next_values = context.capture.inference(policy.next_values, policy)
        self._stopped, self._explained = False, math.nan
        self.rollout = Rollout()
        self.rewards = RewardScale(
            context.num_envs, settings.gamma, bounded=False, window=settings.reward_window
        )
        if settings.normalize_rewards and context.fine_tuning and context.reward_scale:
            self.rewards.start_at(context.reward_scale)
        if settings.exploration_bonus:
            longest = (settings.rollout_steps + 1) * context.num_envs
            self.bonus = ExplorationBonus(settings, longest, context)

    def after(self, step: Transitions, progress: float) -> Iterator[Minibatch]:
        """Add the step to the rollout, and give its minibatches once it is full."""
        settings, policy, peers = self._settings, self._policy, self._context.peers
        self.rollout.add(step)
        if self.rollout.size < (size := settings.rollout_steps * self._context.num_envs):
            return
        steps = self.rollout.pop()
        if self.bonus:
            self.bonus.add(steps, progress)
        rows, following = self._with_advantages(steps)
        self._stopped, self._explained = False, explained_variance(rows.value, rows.target)
        length = min(settings.sequence_length, settings.rollout_steps) if policy.memory_size else 0
        plan = Plan(
            settings.epochs, size, settings.batch_size, length, settings.normalize_advantages
        )
        for batch in minibatches(rows, following, plan, self._rng, peers):
            yield batch
            if self._stopped:
                break
        self._context.capture.stream.wait()
        # Only now, so that every update saw the observations as the acting policy did.
        update_statistics(policy, steps.obs, peers)

    def stop(self) -> None:
        """Skip the rest of this rollout's minibatches. All ranks must do so together."""
        self._stopped = True

    def _with_advantages(self, steps: Transitions) -> tuple[Minibatch, Array]:
        """The rollout with its advantages, and the links along its episodes."""
        settings, num_envs = self._settings, self._context.num_envs
        action, log_prob, value, memory, first = steps.extras
        following = link(steps.env_ids, first, steps.terminated | steps.truncated, num_envs)

        next_value = np.where(following >= 0, value[following], np.float32(0))
        cut = ((following < 0) & ~steps.terminated).nonzero()[0]
        for start in range(0, len(cut), num_envs):
            some = np.resize(cut[start:], num_envs)  # One size needs only one recording.
            given = nested.take((steps.obs, memory, steps.next_obs), some)
            next_value[some] = self._next_values(*given)
        td_error = self._scaled_rewards(steps, first) + settings.gamma * next_value - value
        decay = settings.gamma * settings.gae_lambda
        advantage = generalized_advantages(td_error, following, decay).astype(np.float32)
        rows = Minibatch(steps.obs, action, log_prob, value, advantage, advantage + value, memory)
        return rows, following

    def _scaled_rewards(self, steps: Transitions, first: Array) -> Array:
        reward: Array = steps.reward.clip(-1, 1) if self._settings.clip_rewards else steps.reward
        if self._settings.normalize_rewards:
            self.rewards.add_episodes(reward, steps.env_ids, first)
            self.rewards.renew(self._context.peers)
            reward = reward / self.rewards.value
            if not self._settings.reward_window:  # It forgets a rare loss, which must count whole.
                reward = reward.clip(-_LARGEST_REWARD, _LARGEST_REWARD)
        return reward + self.bonus.of_latest(steps.terminated) if self.bonus else reward

    def summary(self, reports: Sequence[Metrics]) -> Metrics:
        """The means over the rollout's minibatches."""
        means = {name: np.mean([float(one[name]) for one in reports]) for name in reports[-1]}
        bonus = self.bonus.metrics() if self.bonus else {}
        return {
            **means,
            **bonus,
            "explained_variance": self._explained,
            "minibatches": len(reports),
        }

    def reward_scale(self) -> float:
        """What rewards are divided by."""
        return self.rewards.value


class ActorCriticLearner(BatchLearner):
    """Acts for `RolloutBatches`, and evaluates its minibatches, with masks and memory."""

    settings: OnPolicy
    policy: ActorCriticPolicy
    batches: RolloutBatches

    def draw(self, obs: Nested, memory: Tensor, *more: Any) -> tuple[Nested, ...]:
        """Sampled actions, the next memory, their log-probabilities and the values."""
        features, memory = self.policy.perceive(obs, memory)
        distribution = self.policy.distribution(features, mask_of(obs))
        action = distribution.sample()
        return action, memory, distribution.log_prob(action), self.policy.assess(features, obs)

    def choose(self, waiting: Waiting, memory: Array) -> tuple[Nested, ...]:
        """The environment gets the action in its own range, and the rollout as it was drawn."""
        action, memory, log_prob, value = self.fast_draw(waiting.obs, memory)
        scale = self.policy.scale
        return action if scale is None else scale.forward(action), memory, action, log_prob, value

    def evaluate(self, batch: Minibatch) -> tuple[Tensor, Tensor, Tensor]:
        """By the present weights, each row's log-probability, entropy and value."""
        policy = self.policy
        with training(policy):
            features = policy.encode(batch.obs)
            if policy.memory is not None:
                features = policy.memory.unroll(features, batch.memory, batch.opens)
            distribution = policy.distribution(features, mask_of(batch.obs))
            log_prob = distribution.log_prob(batch.action)
            value = policy.assess(features, batch.obs)
            return log_prob, distribution.entropy(batch.action), value
