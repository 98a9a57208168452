"""Implicit Q-learning (Kostrikov et al., 2022), which never values an action that the log lacks.

Advantages are measured in their own spread, so that one temperature serves any rewards.
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from relive.base.errors import UsageError
from relive.base.experience import Decision, Waiting
from relive.base.nested import Array, Nested
from relive.base.settings import Count, Fraction, NonNegative, Range
from relive.learners.equations import advantage_weights, expectile_loss
from relive.learners.learner import Algorithm, Architecture, Context, Metrics, Part, training
from relive.learners.off_policy import TensorBatch
from relive.learners.sac import SAC
from relive.offline.learners.learner import Offline, OfflineLearner
from relive.optim import Target
from relive.policies.encoders import mlp
from relive.policies.policy import Spaces
from relive.policies.squashed import SquashedPolicy, squashed_gaussian
from relive.replay import Batch

_LOG_STD_RANGE = (-5.0, 1.0)
_VALUE_UPDATES = 500
"""A weights file has no state values, so a run that starts from one first fits them alone."""


@dataclass(frozen=True, kw_only=True)
class IQL(Offline):
    """Implicit Q-learning from logged data, for a bounded Box of actions."""

    name: ClassVar[str] = "iql"

    gamma: Fraction = 0.997
    """The discount. The agent looks about 1 / (1 - gamma) steps ahead."""
    n_step: Count = 5
    """Real rewards summed before bootstrapping. More spreads credit faster, with more noise."""
    expectile: Annotated[float, Range(0.5, 0.99)] = 0.7
    """How far a state's value leans to its best logged actions. 0.5 is their mean."""
    selectivity: NonNegative = 2.0
    """How much more the better actions are imitated, by deviation of advantage. 0 is cloning."""
    tau: Annotated[float, Range(0, 1, exclude_low=True)] = 0.02
    """The share of the way that the target critics move at each update."""
    layer_norm: Annotated[bool, Architecture(False)] = True
    """Normalise each hidden layer, which keeps values from running away."""

    def make_policy(self, spaces: Spaces) -> SquashedPolicy:
        """SAC's networks, with plain critics."""
        if not SAC.takes(spaces.action):
            raise UsageError(
                f"IQL needs a Box of floats with finite bounds as its action space, not "
                f"{spaces.action}. BCQ takes a Discrete space, and cloning any."
            )
        encoder = self.make_encoder(spaces, self.custom_network(spaces))
        return SquashedPolicy(encoder, spaces.action, self.hidden, layer_norm=self.layer_norm)

    def make_learner(self, policy: SquashedPolicy, context: Context) -> "IQLLearner":
        """The learner that trains `policy`."""
        return IQLLearner(self, policy, context)

    def for_online(self) -> Algorithm:
        """SAC, which has the same networks, and improves on the logged actions much sooner."""
        return SAC(gamma=self.gamma, learning_starts=0)


class IQLLearner(OfflineLearner):
    """Its networks work on actions that are flat and within (-1, 1)."""

    def __init__(self, settings: IQL, policy: SquashedPolicy, context: Context) -> None:
        super().__init__(settings, policy, context, policy.scale.arrays[0][None])
        self._settings, self._actor, self._critics = settings, policy.actor, policy.critics
        self._scale, self._size = policy.scale, policy.action_size
        features, hidden = policy.critics.encoder.size, settings.hidden
        self._value = mlp(features, hidden, "relu", layer_norm=settings.layer_norm)
        self._value.append(nn.Linear((features, *hidden)[-1], 1)).to(policy.device)
        self._optimizers = [self._adam(part) for part in (self._value, self._critics, self._actor)]
        self._target = Target(policy.critics, self._optimizers[1])
        self._draw = context.capture.inference(self.draw, policy)
        trained = nn.ModuleList([self._value, policy])
        self._gradients = context.capture.gradients(self.loss, trained)
        self._waiting = _VALUE_UPDATES if context.fine_tuning else 0

    def draw(self, obs: Nested, noise: Tensor) -> Tensor:
        """Actions to explore with."""
        return squashed_gaussian(self._actor(self._critics.encoder(obs)), noise)[0]

    def loss(self, batch: TensorBatch) -> tuple[Tensor, ...]:
        """The sum of the three networks' losses, each of those, and the mean state value."""
        settings, critics, target = self._settings, self._critics, self._target.network
        with torch.no_grad():
            logged_value = target(target.encoder(batch.obs), batch.action).amin(1)
            next_value = self._value(critics.encoder(batch.next_obs))[:, 0]
        with training(critics):
            features = critics.encoder(batch.obs)
            values = critics(features, batch.action)
        critic_loss = (values - (batch.reward + batch.discount * next_value)[:, None]).square()
        value = self._value(features.detach())[:, 0]
        value_loss = expectile_loss(logged_value - value, settings.expectile)

        mean, log_std = self._actor(features.detach()).chunk(2, dim=1)
        errors, log_std = (mean.tanh() - batch.action).square(), log_std.clamp(*_LOG_STD_RANGE)
        # The spread is fitted beside the mean, so that the mean is not excused where it is hard.
        spread_loss = errors.detach() * (-2 * log_std).exp() / 2 + log_std
        weights = advantage_weights(logged_value - value.detach(), settings.selectivity)
        actor_loss = (weights * errors.sum(1)).mean()
        losses = value_loss.mean(), critic_loss.mean(), actor_loss
        total = sum(losses) + 0.01 * (weights * spread_loss.sum(1)).mean()
        return total, *losses, value.mean()

    def act(self, waiting: Waiting) -> Decision:
        """A draw from the policy, which explores about as widely as the better logged actions."""
        noise = self._rng.standard_normal((len(waiting.env_ids), self._size), np.float32)
        return Decision(self._scale.forward(self._draw(waiting.obs, noise)))

    def _update(self, batch: Batch, learning_rate: float) -> tuple[Array | None, Metrics]:
        unit = self._scale.inverse(batch.action)
        _, *figures = self._gradients(batch._replace(action=unit.reshape(len(unit), -1)))
        value, *others = self._optimizers
        value.step(learning_rate)
        for optimizer in others:
            optimizer.step(learning_rate if self._updates > self._waiting else 0.0)
        self._target.follow(self._settings.tau)
        names = "value_loss", "critic_loss", "actor_loss", "value"
        return None, dict(zip(names, figures, strict=True))

    def _parts(self) -> dict[str, Part]:
        optimizers = {f"optimizer_{at}": one for at, one in enumerate(self._optimizers)}
        return (
            super()._parts() | optimizers | {"value": self._value, "target": self._target.network}
        )
