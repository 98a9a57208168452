"""Batch-constrained Q-learning for discrete actions (Fujimoto et al., 2019), with a soft limit.

Two critics learn from separate halves of the log, so their disagreement measures a value's error.
An action loses that error over its chance in the log, which is the form of CQL's penalty (Kumar et
al., 2020). A rich log is thus trusted, and a thin one imitated.
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from relive.base.errors import UsageError
from relive.base.experience import Decision, Waiting
from relive.base.masks import mask_of
from relive.base.nested import Array
from relive.base.settings import Fraction, NonNegative, Range
from relive.learners.equations import of_action, q_target, twin_disagreement
from relive.learners.exploration import epsilon_greedy
from relive.learners.learner import Context, Metrics, Part, training
from relive.learners.off_policy import TensorBatch
from relive.offline.learners.learner import Offline, OfflineLearner
from relive.optim import Target
from relive.policies.constrained import ConstrainedQNetwork
from relive.policies.policy import Spaces
from relive.replay import Batch

_SCATTER = np.uint64(0x9E3779B97F4A7C15)
_PENALTY_RATE = 0.01


@dataclass(frozen=True, kw_only=True)
class BCQ(Offline):
    """Batch-constrained Q-learning from logged data, for a Discrete action space."""

    name: ClassVar[str] = "bcq"

    caution: NonNegative = 1.0
    """How much an action's rarity in the log counts against it. More keeps closer to the log."""
    tau: Annotated[float, Range(0, 1, exclude_low=True)] = 0.02
    """The share of the way that the target network moves at each update."""
    epsilon: Fraction = 0.05
    """Online, the chance of a random action."""

    def make_policy(self, spaces: Spaces) -> ConstrainedQNetwork:
        """An encoder, twin critics and a model of the logged policy."""
        if not isinstance(spaces.action, Discrete):
            raise UsageError(
                f"BCQ needs a Discrete action space, not {spaces.action}. IQL takes a bounded "
                "Box, and cloning any space."
            )
        encoder = self.make_encoder(spaces, self.custom_network(spaces))
        return ConstrainedQNetwork(encoder, spaces.action, self.hidden)

    def make_learner(self, policy: ConstrainedQNetwork, context: Context) -> "BCQLearner":
        """The learner that trains `policy`."""
        return BCQLearner(self, policy, context)


class BCQLearner(OfflineLearner):
    """Moves each logged action's value towards its reward plus that of the cautious next one."""

    def __init__(self, settings: BCQ, policy: ConstrainedQNetwork, context: Context) -> None:
        super().__init__(settings, policy, context, np.zeros(1, np.int64))
        self._settings, self._online = settings, policy
        self._optimizer = self._adam(policy)
        self._target = Target(policy, self._optimizer)
        self._values = context.capture.inference(policy, policy)
        self._gradients = context.capture.gradients(self.loss, policy)

    def loss(self, batch: TensorBatch, twin: Tensor) -> tuple[Tensor, ...]:
        """The whole loss, its two parts, the twins' disagreement, and the mean value."""
        online, target = self._online, self._target.network
        with torch.no_grad():
            following, next_log_probs = target.outputs(batch.next_obs)
            chooser, next_mask = target.cautious(following, next_log_probs), mask_of(batch.next_obs)
            wanted = q_target(batch.reward, batch.discount, following.mean(1), chooser, next_mask)
        with training(online):
            values, log_probs = online.outputs(batch.obs)
        action = batch.action - online.first_action
        value = of_action(torch.where(twin[:, None], values[:, 1], values[:, 0]), action)
        critic_loss = (value - wanted).square().mean()
        cloning_loss = -of_action(log_probs, action).mean()
        disagreement = twin_disagreement(values.detach(), log_probs.detach().exp())
        return critic_loss + cloning_loss, critic_loss, cloning_loss, disagreement, value.mean()

    def act(self, waiting: Waiting) -> Decision:
        """The best legal action, or now and then a random one."""
        values = self._values(waiting.obs)
        noise = self._rng.random((len(values), self._online.action_count + 1))
        chosen = epsilon_greedy(values, mask_of(waiting.obs), self._settings.epsilon, noise)
        return Decision(chosen + self._online.first_action)

    def _update(self, batch: Batch, learning_rate: float) -> tuple[Array | None, Metrics]:
        twin = (batch.ids.view(np.uint64) * _SCATTER).view(np.int64) < 0  # The same at every draw.
        _, critic_loss, cloning_loss, disagreement, value = self._gradients(batch, twin)
        self._optimizer.step(learning_rate)
        penalty = float(self._online.penalty)
        penalty += _PENALTY_RATE * (self._settings.caution * float(disagreement) - penalty)
        self._online.penalty.fill_(penalty)
        self._target.follow(self._settings.tau)
        losses = {"critic_loss": critic_loss, "cloning_loss": cloning_loss}
        return None, losses | {"penalty": penalty, "value": value}

    def _parts(self) -> dict[str, Part]:
        return super()._parts() | {"optimizer": self._optimizer, "target": self._target.network}
