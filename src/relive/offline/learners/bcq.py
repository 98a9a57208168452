"""Offline Q-learning for discrete actions, with a penalty on those that are rare in the log.

Twin critics learn from separate halves of the log, so their disagreement measures a value's error.
An action loses that error over its probability under a cloned behaviour policy, which is the form
of CQL's penalty (Kumar et al., 2020). A rich log is thus trusted, and a thin one imitated.

Of the BCQ of Fujimoto et al. (2019) it has only the behaviour model. Their tuned threshold is
replaced by the penalty, and by a fixed floor far below it: `policies.constrained.RAREST`.
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from relive.base.errors import UsageError
from relive.base.experience import Waiting
from relive.base.masks import mask_of
from relive.base.nested import Array
from relive.base.settings import Fraction, NonNegative, Range
from relive.capture import training
from relive.learners.batch_learner import BatchLearner, TensorBatch
from relive.learners.equations import of_action, q_target, twin_disagreement
from relive.learners.exploration import epsilon_greedy
from relive.learners.learner import Context, Metrics
from relive.offline.learners.learner import OfflineToOnline
from relive.optim import Target
from relive.policies.constrained import ConstrainedQNetwork
from relive.policies.policy import Spaces
from relive.replay import Batch

_SCATTER = np.uint64(0x9E3779B97F4A7C15)
_PENALTY_RATE = 0.01


@dataclass(frozen=True, kw_only=True)
class BCQ(OfflineToOnline):
    """Offline Q-learning with a CQL-like penalty on rare actions, for a Discrete action space."""

    name: ClassVar[str] = "bcq"

    caution: NonNegative = 0.5
    """The weight of the penalty on actions that are rare in the log. More keeps closer to it."""
    tau: Annotated[float, Range(0, 1, exclude_low=True)] = 0.02
    """The Polyak coefficient of the target network."""
    epsilon: Fraction = 0.05
    """In an environment, the probability of a random action."""

    def make_policy(self, spaces: Spaces) -> ConstrainedQNetwork:
        """An encoder, twin critics and a model of the logged policy."""
        if not isinstance(spaces.action, Discrete):
            raise UsageError(
                f"BCQ needs a Discrete action space, not {spaces.action}. IQL takes a bounded "
                "Box, and cloning any space."
            )
        encoder = self.make_encoder(spaces)
        return ConstrainedQNetwork(encoder, spaces.action, self.hidden)

    def make_learner(self, policy: ConstrainedQNetwork, context: Context) -> "BCQLearner":
        """The learner that trains `policy`."""
        return BCQLearner(self, policy, context)


class BCQLearner(BatchLearner):
    """Moves each logged action's value towards its reward plus that of the cautious next one."""

    settings: BCQ
    policy: ConstrainedQNetwork

    def __init__(self, settings: BCQ, policy: ConstrainedQNetwork, context: Context) -> None:
        super().__init__(settings, policy, context)
        self.optimizer = self.adam(policy)
        self.target = Target(policy, self.optimizer)
        self.action_values = context.capture.inference(policy.action_values, policy)
        self.gradients = context.capture.gradients(self.loss, policy)

    def choose(self, waiting: Waiting, memory: Array) -> tuple[Array, Array]:
        """Epsilon-greedy over the legal actions."""
        values, memory = self.action_values(waiting.obs, memory)
        noise = self.rng.random((len(values), self.policy.action_count + 1))
        chosen = epsilon_greedy(values, mask_of(waiting.obs), self.settings.epsilon, noise)
        return chosen + self.policy.first_action, memory

    def loss(self, batch: TensorBatch, twin: Tensor) -> tuple[Tensor, ...]:
        """The whole loss, its two parts, the twins' disagreement, and the mean value."""
        online, target = self.policy, self.target.network
        with torch.no_grad():
            following, next_log_probs = target.estimates(batch.next_obs)
            chooser, next_mask = target.cautious(following, next_log_probs), mask_of(batch.next_obs)
            wanted = q_target(batch.reward, batch.discount, following.mean(1), chooser, next_mask)
        with training(online):
            values, log_probs = online.estimates(batch.obs)
        action = batch.action - online.first_action
        value = of_action(torch.where(twin[:, None], values[:, 1], values[:, 0]), action)
        critic_loss = (value - wanted).square().mean()
        cloning_loss = -of_action(log_probs, action).mean()
        disagreement = twin_disagreement(values.detach(), log_probs.detach().exp())
        return critic_loss + cloning_loss, critic_loss, cloning_loss, disagreement, value.mean()

    def update(self, batch: Batch) -> Metrics:
        """One gradient step, after which the penalty moves towards the twins' disagreement."""
        twin = (batch.ids.view(np.uint64) * _SCATTER).view(np.int64) < 0  # The same at every draw.
        _, critic_loss, cloning_loss, disagreement, value = self.gradients(batch, twin)
        self.optimizer.step(self.learning_rate)
        penalty = float(self.policy.penalty)
        penalty += _PENALTY_RATE * (self.settings.caution * float(disagreement) - penalty)
        self.policy.penalty.fill_(penalty)
        self.target.follow(self.settings.tau)
        losses = {"critic_loss": critic_loss, "cloning_loss": cloning_loss}
        return losses | {"penalty": penalty, "value": value}
