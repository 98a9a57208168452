"""What algorithms that learn from logged data have in common."""

from dataclasses import dataclass

import numpy as np

from relive.base.errors import UsageError
from relive.base.settings import Count, Fraction, NonNegative
from relive.learners.batch_learner import Batches
from relive.learners.learner import Context
from relive.learners.normalizers import FixedNormalizer
from relive.learners.off_policy import Replayed, TemporalDifference
from relive.learners.replay_batches import LogBatches, ReplayBatches
from relive.learners.replay_buffers import ReplayBuffer
from relive.policies.policy import Policy
from relive.replay import Uniform


@dataclass(frozen=True, kw_only=True)
class Offline(TemporalDifference):
    """Learns from a log alone, where a step of the budget is one update."""

    hidden: tuple[Count, ...] = (128, 128)
    """The widths of the layers after the encoder."""
    normalize_observations: bool = True
    """Standardise numbers by the log's statistics, and subtract its mean image."""
    normalize_rewards: bool = True
    """Divide rewards by the standard deviation of the log's discounted returns."""
    final_learning_rate_scale: Fraction = 0.01
    """The share of learning_rate that is left at the end of the budget; it falls linearly."""
    max_grad_norm: NonNegative = 0.0
    """Clip the gradient to this norm. 0 turns that off."""
    batch_size: Count = 128
    """Transitions in one gradient step."""

    def make_batches(self, policy: Policy, context: Context, rng: np.random.Generator) -> Batches:
        """Batches of the log."""
        log = self.read_log(context, _seeds(rng)[1])
        if log is None or not context.offline:
            raise UsageError(
                f"{self.name} learns from a log alone: relive offline train DATA. "
                f"{self.continued().name} can go on from its weights."
            )
        return LogBatches(log, FixedNormalizer(self, policy, context, log), self.batch_size)


@dataclass(frozen=True, kw_only=True)
class OfflineToOnline(Offline, Replayed):
    """Learns from a log alone, or from it and an environment, in the units of the log."""

    capacity: Count = 1_000_000
    """Transitions from the environment that the replay buffer holds. The log is held whole."""

    def make_batches(self, policy: Policy, context: Context, rng: np.random.Generator) -> Batches:
        """Batches of the log, or of a replay buffer and the log."""
        if context.offline:
            return super().make_batches(policy, context, rng)
        if context.log is None and context.reward_scale is None:
            raise UsageError(
                f"{self.name} starts from logged data: relive offline train DATA, or --data."
            )
        buffer_seed, log_seed = _seeds(rng)
        buffer = ReplayBuffer(self, context, buffer_seed, Uniform())
        log = self.read_log(context, log_seed)
        return ReplayBatches(
            self, context, buffer, log, FixedNormalizer(self, policy, context, log)
        )


def _seeds(rng: np.random.Generator) -> tuple[int, int]:
    """For the replay buffer and the log."""
    return int(rng.integers(2**31)), int(rng.integers(2**31))
