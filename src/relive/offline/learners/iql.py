"""Implicit Q-learning (Kostrikov et al., 2022), which never values an action that the log lacks.

Advantages are divided by their root mean square, so that one temperature serves any rewards.
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from relive.base.errors import UsageError
from relive.base.experience import Waiting
from relive.base.nested import Array
from relive.base.settings import Count, Fraction, NonNegative, Range
from relive.capture import training
from relive.learners.batch_learner import BatchLearner, TensorBatch
from relive.learners.equations import advantage_weights, expectile_loss
from relive.learners.learner import Algorithm, Architecture, Context, Metrics
from relive.learners.sac import SAC
from relive.offline.learners.learner import OfflineToOnline
from relive.optim import Target
from relive.policies.encoders import mlp
from relive.policies.policy import Spaces
from relive.policies.squashed import SquashedPolicy
from relive.replay import Batch

_LOG_STD_RANGE = (-5.0, 1.0)
_VALUE_UPDATES = 500
"""A weights file has no state values, so a run that starts from one first fits them alone."""


@dataclass(frozen=True, kw_only=True)
class IQL(OfflineToOnline):
    """Implicit Q-learning from logged data, for a bounded Box of actions."""

    name: ClassVar[str] = "iql"

    gamma: Fraction = 0.997
    """The discount factor. The agent looks about 1 / (1 - gamma) steps ahead."""
    n_step: Count = 5
    """The rewards in an n-step return. More spreads credit faster, with more variance."""
    expectile: Annotated[float, Range(0.5, 0.99)] = 0.7
    """The expectile of the value function. 0.5 fits the mean logged action, and 0.99 the best."""
    selectivity: NonNegative = 2.0
    """The inverse temperature of advantage weighting, on normalised advantages. 0 is cloning."""
    tau: Annotated[float, Range(0, 1, exclude_low=True)] = 0.02
    """The Polyak coefficient of the target critics."""
    layer_norm: Annotated[bool, Architecture(False)] = True
    """Layer normalisation in each hidden layer, which keeps values from running away."""

    def make_policy(self, spaces: Spaces) -> SquashedPolicy:
        """SAC's networks, with plain critics."""
        if not SAC.takes(spaces.action):
            raise UsageError(
                f"IQL needs a Box of floats with finite bounds as its action space, not "
                f"{spaces.action}. BCQ takes a Discrete space, and cloning any."
            )
        encoder = self.make_encoder(spaces)
        return SquashedPolicy(encoder, spaces.action, self.hidden, layer_norm=self.layer_norm)

    def make_learner(self, policy: SquashedPolicy, context: Context) -> "IQLLearner":
        """The learner that trains `policy`."""
        return IQLLearner(self, policy, context)

    def continued(self) -> Algorithm:
        """SAC, which has the same networks, and improves on the logged actions much sooner."""
        return SAC(gamma=self.gamma, learning_starts=0)


class IQLLearner(BatchLearner):
    """Its networks work on actions that are flat and within (-1, 1)."""

    settings: IQL
    policy: SquashedPolicy

    def __init__(self, settings: IQL, policy: SquashedPolicy, context: Context) -> None:
        super().__init__(settings, policy, context)
        features, hidden = policy.critics.encoder.size, settings.hidden
        self.value = mlp(features, hidden, "relu", layer_norm=settings.layer_norm)
        self.value.append(nn.Linear((features, *hidden)[-1], 1)).to(policy.device)
        self.value_optimizer = self.adam(self.value)
        self.critic_optimizer = self.adam(policy.critics)
        self.actor_optimizer = self.adam(policy.actor)
        self.target = Target(policy.critics, self.critic_optimizer)
        self.explore = context.capture.inference(policy.explore, policy)
        self.gradients = context.capture.gradients(self.loss, nn.ModuleList([self.value, policy]))

    def choose(self, waiting: Waiting, memory: Array) -> tuple[Array, Array]:
        """A draw from the policy, which explores about as widely as the better logged actions."""
        noise = self.rng.standard_normal((len(memory), self.policy.action_size), np.float32)
        unit, memory = self.explore(waiting.obs, memory, noise)
        return self.policy.scale.forward(unit), memory

    def loss(self, batch: TensorBatch) -> tuple[Tensor, ...]:
        """The sum of the three networks' losses, each of those, and the mean state value."""
        settings, critics, target = self.settings, self.policy.critics, self.target.network
        with torch.no_grad():
            logged_value = target(target.encoder(batch.obs), batch.action).amin(1)
            next_value = self.value(critics.encoder(batch.next_obs))[:, 0]
        with training(critics):
            features = critics.encoder(batch.obs)
            values = critics(features, batch.action)
        critic_loss = (values - (batch.reward + batch.discount * next_value)[:, None]).square()
        value = self.value(features.detach())[:, 0]
        value_loss = expectile_loss(logged_value - value, settings.expectile)

        mean, log_std = self.policy.actor(features.detach()).chunk(2, dim=1)
        errors, log_std = (mean.tanh() - batch.action).square(), log_std.clamp(*_LOG_STD_RANGE)
        # The standard deviation has its own loss: in a likelihood it would mute the mean's errors.
        std_loss = errors.detach() * (-2 * log_std).exp() / 2 + log_std
        weights = advantage_weights(logged_value - value.detach(), settings.selectivity)
        actor_loss = (weights * errors.sum(1)).mean()
        losses = value_loss.mean(), critic_loss.mean(), actor_loss
        total = sum(losses) + 0.01 * (weights * std_loss.sum(1)).mean()
        return total, *losses, value.mean()

    def update(self, batch: Batch) -> Metrics:
        """One gradient step of each network."""
        unit = self.policy.scale.inverse(batch.action)
        _, *figures = self.gradients(batch._replace(action=unit.reshape(len(unit), -1)))
        self.value_optimizer.step(self.learning_rate)
        waiting = self.context.fine_tuning and self.updates <= _VALUE_UPDATES
        for optimizer in self.critic_optimizer, self.actor_optimizer:
            optimizer.step(0.0 if waiting else self.learning_rate)
        self.target.follow(self.settings.tau)
        return dict(zip(("value_loss", "critic_loss", "actor_loss", "value"), figures, strict=True))
