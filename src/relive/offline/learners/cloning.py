"""Behaviour cloning: the baseline that any other learner from a log has to beat."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import torch
from gymnasium.vector.utils import create_empty_array
from torch import Tensor

from relive.base.errors import UsageError
from relive.base.experience import Decision, Waiting
from relive.base.masks import mask_of
from relive.base.nested import Array
from relive.learners.learner import Algorithm, Architecture, Context, Metrics, Part, training
from relive.learners.off_policy import TensorBatch
from relive.learners.ppo import PPO
from relive.offline.learners.learner import Offline, OfflineLearner
from relive.optim import Target
from relive.policies.actor_critic import ActorCritic
from relive.policies.policy import Spaces
from relive.policies.scaling import ActionScale
from relive.replay import Batch

_TARGET_RATE = 0.02


@dataclass(frozen=True, kw_only=True)
class Cloning(Offline):
    """Imitation of every logged action, good or bad, for any action space."""

    name: ClassVar[str] = "cloning"

    activation: Annotated[Literal["relu", "tanh"], Architecture("tanh")] = "relu"
    """Between the layers."""

    def make_policy(self, spaces: Spaces) -> ActorCritic:
        """PPO's network."""
        encoder = self.make_encoder(spaces, self.custom_network(spaces))
        policy = ActorCritic(
            encoder, spaces.action, self.hidden, self.activation, memory=0, autoregressive=False
        )
        policy.scale = ActionScale.if_needed(spaces.action)
        return policy

    def make_learner(self, policy: ActorCritic, context: Context) -> "CloningLearner":
        """The learner that trains `policy`."""
        if not context.offline:
            raise UsageError("Cloning learns nothing from rewards. PPO can go on from its weights.")
        return CloningLearner(self, policy, context)

    def for_online(self) -> Algorithm:
        """PPO, which has the same network."""
        return PPO(gamma=self.gamma).continued()


class CloningLearner(OfflineLearner):
    """Makes the logged actions likelier. The critic learns what the logged policy earns."""

    def __init__(self, settings: Cloning, policy: ActorCritic, context: Context) -> None:
        super().__init__(settings, policy, context, create_empty_array(context.spaces.action))
        self._online = policy
        self._optimizer = self._adam(policy)
        self._target = Target(policy, self._optimizer)
        self._gradients = context.capture.gradients(self.loss, policy)

    def loss(self, batch: TensorBatch) -> tuple[Tensor, Tensor, Tensor]:
        """The whole loss, the logged action's negative log-probability, and the critic's loss."""
        policy, target = self._online, self._target.network
        with torch.no_grad():
            wanted = batch.reward + batch.discount * target.value(target.encode(batch.next_obs))
        with training(policy):
            features = policy.encode(batch.obs)
            distribution = policy.distribution(features, mask_of(batch.obs))
            policy_loss = -distribution.log_prob(batch.action).mean()
            value_loss = (policy.value(features.detach()) - wanted).square().mean()
        return policy_loss + value_loss, policy_loss, value_loss

    def act(self, waiting: Waiting) -> Decision:
        """Never asked for: cloning has no environment."""
        raise NotImplementedError

    def _update(self, batch: Batch, learning_rate: float) -> tuple[Array | None, Metrics]:
        if (scale := self._online.scale) is not None:
            batch = batch._replace(action=scale.inverse(batch.action))
        _, policy_loss, value_loss = self._gradients(batch)
        self._optimizer.step(learning_rate)
        self._target.follow(_TARGET_RATE)
        return None, {"policy_loss": policy_loss, "value_loss": value_loss}

    def _parts(self) -> dict[str, Part]:
        return super()._parts() | {"optimizer": self._optimizer, "target": self._target.network}
