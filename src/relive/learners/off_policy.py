"""The settings of algorithms that learn from stored transitions, and their source of batches."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from torch import nn

from relive.base.errors import UsageError
from relive.base.settings import ConflictError, Count, Fraction, Natural, NonNegative, Range
from relive.learners.batch_learner import BatchAlgorithm
from relive.learners.bonus import WithBonus
from relive.learners.history import WithHistory
from relive.learners.horizon import Horizon
from relive.learners.learner import Architecture, AtStart, Context, has_own_network
from relive.learners.logged_steps import LoggedSteps
from relive.learners.normalizers import RunningNormalizer
from relive.learners.penalty import PenalizedBuffer
from relive.learners.replay_batches import BatchesWithBonus, ReplayBatches
from relive.learners.replay_buffers import HindsightBuffer, ReplayBuffer, SequenceBuffer
from relive.policies.encoders import Encoder
from relive.policies.memory import RecurrentEncoder
from relive.policies.policy import Policy, Spaces
from relive.replay import Greedy, Proportional, Rank, Sampler
from relive.replay.samplers import SAMPLERS


@dataclass(frozen=True, kw_only=True)
class TemporalDifference(BatchAlgorithm):
    """The settings of an algorithm that bootstraps from stored transitions."""

    off_policy = takes_data = True

    n_step: Count = 1
    """The rewards in an n-step return. More spreads credit faster, with more variance."""
    goal_offset: Annotated[bool, Architecture(False)] = False
    """Also show the network the desired goal less the achieved one."""

    def make_encoder(self, spaces: Spaces, module: nn.Module | None = None) -> Encoder:
        """The encoder that the settings ask for. `module` is `custom_network`'s, if it is built."""
        return Encoder(
            spaces.observation,
            self.custom_network(spaces) if module is None else module,
            goal_offset=self.goal_offset,
            **self.encoder_options(spaces),
        )

    def read_log(self, context: Context, seed: int) -> LoggedSteps | None:
        """The run's logged transitions, if it has any."""
        if context.log is None:
            return None
        return LoggedSteps(
            context.log,
            n_step=self.n_step,
            gamma=self.gamma,
            clip_rewards=self.clip_rewards,
            seed=seed,
        )


@dataclass(frozen=True, kw_only=True)
class Replayed(TemporalDifference):
    """The settings of a replay buffer, and of when to learn from it."""

    data_parallel = True

    learning_starts: Natural = 1_000
    """Steps in the environment before the first update. DQN and SAC take them at random, unless
    they start from other weights."""
    train_every: Count = 1
    """Steps, over all environments, between bursts of updates."""
    updates: Count = 1
    """Gradient steps in one burst."""
    capacity: Count = 100_000
    """Transitions from the environment that the replay buffer holds."""
    frame_stack: Natural = 0
    """Compress images, which stack this many frames on their first axis. 0 stores them raw."""
    logged_share: Annotated[float, Range(0, 0.95)] = 0.5
    """With data and an environment, the share of a batch that is drawn from the data."""

    @classmethod
    def online_settings(cls) -> Collection[str]:
        """All of the replay buffer's."""
        return {*Replayed.names()} - {*TemporalDifference.names()}

    def first_update(self, num_envs: int) -> int:
        """After the warm-up, once an n-step window is complete."""
        return max(self.learning_starts, num_envs * self.n_step)

    def shorter_warm_up(self, steps: int, num_envs: int) -> Mapping[str, Any]:
        """Half of the steps."""
        return {"learning_starts": steps // 2}


@dataclass(frozen=True, kw_only=True)
class OffPolicy(WithHistory, WithBonus, Replayed):
    """A replay buffer with prioritised sampling, hindsight (HER) and recurrent memory (R2D2)."""

    takes_goals = True

    memory: Annotated[Natural, Architecture(0)] = 0
    """The size of a GRU's state, for partially observed tasks. 0 is none."""
    sequence_length: Count = 8
    """With a memory, the steps of truncated backpropagation through time."""
    burn_in: Natural = 4
    """The burn-in (R2D2): earlier steps that only bring the stored RNN state up to date."""
    sampler: Literal["uniform", "shuffled", "proportional", "rank", "greedy"] = "uniform"
    """How transitions are drawn. The last three are prioritised replay, by TD error."""
    priority_alpha: NonNegative = 0.6
    """The priority exponent of proportional and rank sampling; 0 is uniform."""
    priority_beta: Fraction = 0.4
    """The importance-sampling exponent at the start; it rises to 1."""
    priority_aging: Annotated[float, Range(0, 1_000)] = 32.0
    """How often greedy sampling doubles a waiting step's priority in one pass over the store."""
    longest_horizon: Annotated[Natural, AtStart()] = 0
    """An adaptive discount: raise gamma to look so many steps ahead, once the policy is found to
    give up later rewards for early ones. It never lowers gamma, and 0 is off."""
    hindsight: Fraction = 0.0
    """HER: the share of a batch that is relabelled with a goal which its episode achieved later.
    In a goal environment the default is 0.8, with n_step 1 and goal_offset."""

    def check(self) -> None:
        """A stored memory cannot be relabelled."""
        super().check()
        if self.memory and (self.hindsight or self.goal_offset):
            raise ConflictError(
                "A memory does not go with hindsight or goal_offset: it holds the old goal.",
                *("hindsight", "goal_offset", "memory"),
            )

    def unused(self) -> Mapping[str, str]:
        """Those of a memory, and of other samplers."""
        names = (
            [] if self.sampler in ("proportional", "rank") else ["priority_alpha", "priority_beta"]
        )
        names += [] if self.sampler == "greedy" else ["priority_aging"]
        may_recur = self.memory or has_own_network(self)
        sequences = {} if may_recur else dict.fromkeys(("sequence_length", "burn_in"), "memory")
        return {**super().unused(), **dict.fromkeys(names, "sampler"), **sequences}

    def make_encoder(self, spaces: Spaces, module: nn.Module | None = None) -> Encoder:
        """The encoder, followed by the memory if there is one."""
        if not self.memory:
            return super().make_encoder(spaces, module)
        return RecurrentEncoder(
            spaces.observation,
            self.custom_network(spaces) if module is None else module,
            size=self.memory,
            burn_in=self.burn_in,
            **self.encoder_options(spaces),
        )

    def make_batches(
        self, policy: Policy, context: Context, rng: np.random.Generator
    ) -> ReplayBatches:
        """Batches from a replay buffer, and from the run's log if it has one."""
        self.check()
        if policy.memory_size and context.log is not None:
            raise UsageError("A log holds no memories to go on from. With data, leave memory at 0.")
        seed, log = int(rng.integers(2**31)), None
        if policy.memory_size:
            buffer: ReplayBuffer = SequenceBuffer(self, context, seed, policy.memory_size)
        elif self.hindsight:
            buffer = HindsightBuffer(self, context, seed)
        else:
            buffer = ReplayBuffer(self, context, seed, self.make_sampler())
        if context.penalty:
            buffer = PenalizedBuffer(buffer, context.penalty, self, context.num_envs)
        if context.log is not None:
            log = self.read_log(context, int(rng.integers(2**31)))
        normalizer = RunningNormalizer(self, policy, context, rng, log)
        kind = BatchesWithBonus if self.exploration_bonus else ReplayBatches
        batches = kind(self, context, buffer, log, normalizer)
        if self.longest_horizon and 0 < self.gamma < 1 - 1 / self.longest_horizon:
            batches.horizon = Horizon(self.gamma, self.longest_horizon, context.num_envs)
        return batches

    def make_sampler(self) -> Sampler:
        """The sampler that the settings name."""
        kind = SAMPLERS[self.sampler]
        if issubclass(kind, Proportional | Rank):
            return kind(self.priority_alpha, self.priority_beta)
        return Greedy(self.priority_aging) if kind is Greedy else kind()
