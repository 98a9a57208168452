"""Behaviour cloning: the baseline that any other learner from a log has to beat."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from relive.base import nested
from relive.base.masks import mask_of
from relive.capture import training
from relive.learners.batch_learner import BatchLearner, TensorBatch
from relive.learners.learner import Algorithm, Architecture, Context, Metrics
from relive.learners.noise_size import log_std_for, log_stds, spread_of
from relive.learners.pacing import USUAL_KL
from relive.learners.ppo import PPO
from relive.offline.learners.learner import Offline
from relive.optim import Target
from relive.policies.actor_critic import ActorCritic
from relive.policies.policy import Spaces
from relive.policies.scaling import ActionScale
from relive.replay import Batch

_TARGET_RATE = 0.02
_LEAST_NOISE = 0.1
"""As a share of the logged actions' deviation. With less, PPO could not learn on from a clone."""


@dataclass(frozen=True, kw_only=True)
class Cloning(Offline):
    """Imitation of every logged action, good or bad, for any action space."""

    name: ClassVar[str] = "cloning"

    activation: Annotated[Literal["relu", "tanh"], Architecture("tanh")] = "relu"
    """The activation of the hidden layers."""

    def make_policy(self, spaces: Spaces) -> ActorCritic:
        """PPO's network."""
        encoder = self.make_encoder(spaces)
        policy = ActorCritic(
            encoder, spaces.action, self.hidden, self.activation, memory=0, autoregressive=False
        )
        policy.scale = ActionScale.if_needed(spaces.action)
        return policy

    def make_learner(self, policy: ActorCritic, context: Context) -> "CloningLearner":
        """The learner that trains `policy`."""
        return CloningLearner(self, policy, context)

    def continued(self) -> Algorithm:
        """PPO, which has the same network, with steps that suit a nearly deterministic clone."""
        return PPO(gamma=self.gamma, update_kl=USUAL_KL).continued()


class CloningLearner(BatchLearner):
    """Makes the logged actions likelier. The critic learns what the logged policy earns."""

    policy: ActorCritic

    def __init__(self, settings: Cloning, policy: ActorCritic, context: Context) -> None:
        super().__init__(settings, policy, context)
        self.optimizer = self.adam(policy)
        self.target = Target(policy, self.optimizer)
        self.gradients = context.capture.gradients(self.loss, policy)

    def loss(self, batch: TensorBatch) -> tuple[Tensor, Tensor, Tensor]:
        """The whole loss, the logged action's negative log-probability, and the critic's loss."""
        policy, target = self.policy, self.target.network
        with torch.no_grad():
            wanted = batch.reward + batch.discount * target.value(target.encode(batch.next_obs))
        with training(policy):
            features = policy.encode(batch.obs)
            distribution = policy.distribution(features, mask_of(batch.obs))
            policy_loss = -distribution.log_prob(batch.action).mean()
            value_loss = (policy.value(features.detach()) - wanted).square().mean()
        return policy_loss + value_loss, policy_loss, value_loss

    def update(self, batch: Batch) -> Metrics:
        """One gradient step."""
        scale = self.policy.scale
        action = batch.action if scale is None else scale.inverse(batch.action)
        _, policy_loss, value_loss = self.gradients(batch._replace(action=action))
        self.optimizer.step(self.learning_rate)
        if scale is not None:
            spread = spread_of(action, scale.inverse(nested.apply(np.zeros_like, batch.action)))
            for log_std in log_stds(self.policy):
                log_std.detach().clamp_(min=log_std_for(log_std, spread, _LEAST_NOISE))
        self.target.follow(_TARGET_RATE)
        return {"policy_loss": policy_loss, "value_loss": value_loss}
