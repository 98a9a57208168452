"""Deep Q-learning (Mnih et al., 2015), with options that all combine."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from relive.base.errors import UsageError
from relive.base.experience import Decision, Waiting
from relive.base.masks import mask_of
from relive.base.nested import Array
from relive.base.settings import ConflictError, Count, Fraction, Natural, Range
from relive.learners.equations import action_gap, of_action, q_target, quantile_loss, td_loss
from relive.learners.exploration import EpsilonGreedy, HeldNoise, epsilon_at, epsilon_greedy
from relive.learners.learner import Architecture, Context, Metrics, Part, training
from relive.learners.off_policy import OffPolicy, ReplayLearner, TensorBatch
from relive.optim import Target
from relive.policies.policy import Spaces
from relive.policies.q_network import HistogramQNetwork, QNetwork, QPolicy
from relive.replay import Batch

_FEWEST_BINS = 24
_DIVERGED = 1e12
"""Scaled returns are near 1. A layer norm can keep the gradient finite far beyond this."""


@dataclass(frozen=True, kw_only=True)
class DQN(EpsilonGreedy, OffPolicy):
    """Deep Q-learning, for a Discrete action space."""

    name: ClassVar[str] = "dqn"
    when_absent: ClassVar[Mapping[str, Any]] = {
        **OffPolicy.when_absent,
        "normalize_rewards": False,
        "layer_norm": False,
        "bins": 0,
        "noise_hold": 1,
    }

    hidden: tuple[Count, ...] = (128, 128)
    """The widths of the layers after the encoder."""
    normalize_rewards: bool = True
    """Divide rewards by the running deviation of the discounted return."""
    n_step: Count = 3
    """Real rewards summed before bootstrapping. More spreads credit faster, with more noise."""
    final_learning_rate_scale: Fraction = 0.1
    """The share of learning_rate that is left at the end of the budget; it falls linearly."""
    train_every: Count = 2
    """Steps, over all environments, between bursts of updates."""
    target_every: Count = 100
    """Updates between copies to the target network. More is steadier and slower."""
    double: bool = True
    """Choose the next action with the online network, which curbs overestimation."""
    dueling: Annotated[bool, Architecture(False)] = True
    """Learn a state value and advantages apart. Helps where many actions are alike."""
    quantiles: Annotated[Natural, Architecture(0)] = 0
    """Learn this many quantiles of the return in place of its mean. 0 turns that off."""
    bins: Annotated[Natural, Architecture(0)] = 0
    """Learn each value, up to about 50, as a histogram of this many bins (HL-Gauss): 24 or more,
    or 0 for off. It needs clipped or normalised rewards, and no quantiles."""
    huber: bool = False
    """Let errors above 1 count linearly, not squared. Quantiles always do."""
    advantage_learning: Annotated[float, Range(0, 0.99), Architecture(0.0)] = 0.9
    """Lower an action's target by this share of its gap to the best, so noise sways it less."""
    layer_norm: Annotated[bool, Architecture(False)] = True
    """Normalise each hidden layer, which keeps values from running away."""
    noise_hold: Count = 1
    """The most steps for which a random action is repeated. More explores further."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.bins < _FEWEST_BINS:
            raise UsageError(f"bins must be 0, or at least {_FEWEST_BINS}, not {self.bins}.")

    def check(self) -> None:
        """A histogram has a fixed range, and takes the place of quantiles."""
        super().check()
        if self.bins and self.quantiles:
            raise ConflictError("Give bins or quantiles, not both.", "bins", "quantiles")
        if self.bins and not (self.clip_rewards or self.normalize_rewards):
            raise ConflictError(
                "bins needs normalize_rewards or clip_rewards, which keep the values in its range.",
                *("bins", "normalize_rewards", "clip_rewards"),
            )

    def make_policy(self, spaces: Spaces) -> QPolicy:
        """The named network, or an encoder and an MLP."""
        if not isinstance(spaces.action, Discrete):
            raise UsageError(
                f"DQN needs a Discrete action space, not {spaces.action}. "
                "PPO takes any action space, and SAC takes a bounded Box."
            )
        custom = self.custom_network(spaces)
        if isinstance(custom, QPolicy):
            return custom
        encoder, action = self.make_encoder(spaces, custom), spaces.action
        options = {"dueling": self.dueling, "layer_norm": self.layer_norm}
        if self.bins:
            return HistogramQNetwork(encoder, action, self.hidden, bins=self.bins, **options)
        return QNetwork(encoder, action, self.hidden, quantiles=self.quantiles, **options)

    def make_learner(self, policy: QPolicy, context: Context) -> "DQNLearner":
        """The learner that trains `policy`."""
        return DQNLearner(self, policy, context)


class DQNLearner(ReplayLearner):
    """Moves each action's value towards its reward plus the best value that follows."""

    def __init__(self, settings: DQN, policy: QPolicy, context: Context) -> None:
        super().__init__(settings, policy, context, np.zeros(1, np.int64))
        self._settings, self._online = settings, policy
        self._optimizer = self._adam(policy)
        self._target = Target(policy, self._optimizer)
        self._noise_size = policy.action_count + 1
        self._held = HeldNoise(context.num_envs, self._noise_size, settings.noise_hold, self._rng)
        self._values = context.capture.inference(policy.action_values, policy)
        self._gradients = context.capture.gradients(self.loss, policy)

    def loss(self, batch: TensorBatch) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, each step's TD error, and the mean value."""
        settings, online = self._settings, self._online
        with torch.no_grad():
            next_values = self._target.network(batch.next_obs)
            chooser = online(batch.next_obs) if settings.double else next_values
            next_mask = mask_of(batch.next_obs)
            target = q_target(batch.reward, batch.discount, next_values, chooser, next_mask)
        with training(online):
            if isinstance(online, HistogramQNetwork):
                logits = online.logits(batch.obs)
                values = online.histogram(logits.detach())
            else:
                values = online(batch.obs)
        action = batch.action - online.first_action
        value = of_action(values, action)
        if settings.advantage_learning:
            gap = action_gap(values.detach(), action, mask_of(batch.obs))
            target = target - settings.advantage_learning * gap
        if isinstance(online, HistogramQNetwork):
            losses = online.histogram.loss(of_action(logits, action), target)
        elif value.ndim == 2:
            losses = quantile_loss(value, target)
            value, target = value.mean(1), target.mean(1)
        else:
            losses = td_loss(value, target, huber=settings.huber)
        return (batch.weight * losses).mean(), target - value, value.mean()

    def act(self, waiting: Waiting) -> Decision:
        """The best legal action, or with a falling chance a random one."""
        memory = self._memories.of(waiting)
        if self._warming_up:
            epsilon, values = 1.0, np.zeros((len(memory), self._online.action_count))
        else:
            epsilon = epsilon_at(self._progress, self._settings)
            values, next_memory = self._values(waiting.obs, memory)
            self._memories.keep(waiting, next_memory)
        noise = self._held(waiting.env_ids, self._rng.random((len(values), self._noise_size)))
        chosen = epsilon_greedy(values, mask_of(waiting.obs), epsilon, noise)
        return Decision(chosen + self._online.first_action, self._extras(memory, waiting.first))

    def _update(self, batch: Batch, learning_rate: float) -> tuple[Array, Metrics]:
        loss, errors, value = self._gradients(batch)
        if self._settings.normalize_rewards and abs(value) > _DIVERGED:
            raise UsageError("The values have diverged: huge or not finite. Lower learning_rate.")
        self._optimizer.step(learning_rate)
        if self._updates % self._settings.target_every == 0:
            self._sync_target()
        epsilon = epsilon_at(self._progress, self._settings)
        return errors, {"loss": loss, "value": value, "epsilon": epsilon}

    def _sync_target(self) -> None:
        self._target.follow()

    def _parts(self) -> dict[str, Part]:
        own: dict[str, Part] = {"optimizer": self._optimizer, "target": self._target.network}
        return super()._parts() | own | ({"noise": self._held} if self._held.holds else {})
