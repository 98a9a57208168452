"""Deep Q-learning (Mnih et al., 2015), with options that all combine."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from relive.base.errors import UsageError
from relive.base.experience import Decision, Waiting
from relive.base.masks import mask_of
from relive.base.nested import Array, Nested
from relive.base.settings import Count, Fraction, Natural, Range
from relive.learners.equations import action_gap, of_action, q_target, quantile_loss, td_loss
from relive.learners.exploration import EpsilonGreedy, epsilon_at, epsilon_greedy
from relive.learners.fused.dqn import FusedQ
from relive.learners.learner import Context, Metrics, Part, training
from relive.learners.off_policy import OffPolicy, ReplayLearner
from relive.optim import Adam, Target
from relive.policies.encoders import Encoder
from relive.policies.policy import Spaces, to_arrays, to_tensors
from relive.policies.q_network import QNetwork, QPolicy, expected
from relive.replay import Batch


@dataclass(frozen=True, kw_only=True)
class DQN(EpsilonGreedy, OffPolicy):
    """Deep Q-learning, for a Discrete action space."""

    name: ClassVar[str] = "dqn"

    final_learning_rate_scale: Fraction = 0.1
    """The share of learning_rate that is left at the end of the budget; it falls linearly."""
    train_every: Count = 2
    """Steps, over all environments, between bursts of updates."""
    target_every: Count = 100
    """Updates between copies to the target network. More is steadier and slower."""
    double: bool = True
    """Choose the next action with the online network, which curbs overestimation."""
    dueling: bool = False
    """Learn a state value and advantages apart. Helps where many actions are alike."""
    quantiles: Natural = 0
    """Learn this many quantiles of the return in place of its mean. 0 turns that off."""
    huber: bool = True
    """Let errors above 1 count linearly, not squared. Quantiles always do."""
    advantage_learning: Annotated[float, Range(0, 0.99)] = 0.0
    """Lower an action's target by this share of its gap to the best, so noise sways it less."""

    def make_policy(self, spaces: Spaces) -> QPolicy:
        if not isinstance(spaces.action, Discrete):
            raise UsageError(
                f"DQN needs a Discrete action space, not {spaces.action}. "
                "PPO takes any action space, and SAC takes a bounded Box."
            )
        custom = self.custom_network(spaces)
        if isinstance(custom, QPolicy):
            return custom
        encoder = Encoder(spaces.observation, custom, normalize=self.normalize_observations)
        return QNetwork(
            encoder, spaces.action, self.hidden, dueling=self.dueling, quantiles=self.quantiles
        )

    def make_learner(self, policy: QPolicy, context: Context) -> "DQNLearner":
        return DQNLearner(self, policy, context)


class DQNLearner(ReplayLearner):
    def __init__(self, settings: DQN, policy: QPolicy, context: Context) -> None:
        super().__init__(settings, policy, context, np.zeros(1, np.int64))
        self._settings = settings
        self._first_action = policy.first_action
        self._action_count = policy.action_count
        self._optimizer = Adam(
            policy.parameters(),
            context.peers,
            max_norm=settings.max_grad_norm,
            epsilon=settings.adam_epsilon,
        )
        self._target = Target(policy, self._optimizer)
        kind = FusedQ if FusedQ.accepts(policy) else AutogradQ
        options = settings.double, settings.huber, settings.advantage_learning
        self._q = kind(policy, self._target.network, *options)

    def act(self, waiting: Waiting) -> Decision:
        if self._warming_up:
            epsilon, values = 1.0, np.zeros((len(waiting.env_ids), self._action_count))
        else:
            epsilon = epsilon_at(self._progress, self._settings)
            values = self._q.values(waiting.obs)
        chosen = epsilon_greedy(values, mask_of(waiting.obs), epsilon, self._rng)
        return Decision(chosen + self._first_action)

    def _update(self, batch: Batch, learning_rate: float) -> tuple[Any, Metrics]:
        errors, loss, value = self._q.gradients(batch)
        self._optimizer.step(learning_rate)
        if self._updates % self._settings.target_every == 0:
            self._sync_target()
        epsilon = epsilon_at(self._progress, self._settings)
        return errors, {"loss": loss, "value": value, "epsilon": epsilon}

    def _sync_target(self) -> None:
        self._target.follow()

    def _parts(self) -> dict[str, Part]:
        return super()._parts() | {"optimizer": self._optimizer, "target": self._target.network}


class AutogradQ:
    """Values and gradients for any `QPolicy`."""

    def __init__(
        self, online: QPolicy, target: QPolicy, double: bool, huber: bool, gap_share: float
    ) -> None:
        self._online, self._target, self._device = online, target, online.device
        self._double, self._huber, self._gap_share = double, huber, gap_share

    @torch.no_grad()
    def values(self, obs: Nested) -> Array:
        values: Array = to_arrays(expected(self._online(to_tensors(obs, self._device))))
        return values

    def gradients(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Fill in the gradient. Returns the TD errors, the loss and the mean value."""
        obs, action, reward, next_obs, discount, weight = to_tensors(
            (batch.obs, batch.action, batch.reward, batch.next_obs, batch.discount, batch.weight),
            self._device,
        )
        with torch.no_grad():
            next_values = self._target(next_obs)
            chooser = self._online(next_obs) if self._double else next_values
            target = q_target(reward, discount, next_values, chooser, mask_of(next_obs))
        with training(self._online):
            values, index = self._online(obs), action - self._online.first_action
        value = of_action(values, index)
        if self._gap_share:
            target = target - self._gap_share * action_gap(values.detach(), index, mask_of(obs))
        if value.ndim == 2:
            losses = quantile_loss(value, target)
            value, target = value.mean(1), target.mean(1)
        else:
            losses = td_loss(value, target, huber=self._huber)
        loss = (weight * losses).mean()
        loss.backward()
        return target - value.detach(), loss.detach(), value.detach().mean()
