"""Deep Q-learning (Mnih et al., 2015), with options that all combine."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from relive.base.errors import UsageError
from relive.base.experience import Waiting
from relive.base.masks import mask_of
from relive.base.nested import Array
from relive.base.settings import ConflictError, Count, Fraction, Natural, Range
from relive.capture import training
from relive.learners.batch_learner import BatchLearner, ScoresItems, TensorBatch
from relive.learners.equations import action_gap, of_action, q_target
from relive.learners.exploration import EpsilonGreedy, HeldNoise, epsilon_at, epsilon_greedy
from relive.learners.learner import Architecture, Context, Metrics
from relive.learners.off_policy import OffPolicy
from relive.learners.replay_batches import ReplayBatches
from relive.optim import Adam, Target
from relive.optim.orthogonal import OrthogonalFilters, filters_of
from relive.policies.augmentation import Shifts
from relive.policies.heads import ScalarHead
from relive.policies.memory import HISTORY
from relive.policies.policy import Spaces
from relive.policies.q_network import HistogramQNetwork, QNetwork, QPolicy, takes_shifts
from relive.replay import Batch

logger = logging.getLogger("relive")

_FEWEST_BINS = 24
_DIVERGED = 1e12
"""Scaled returns are near 1. A layer norm can keep the gradient finite far beyond this."""


@dataclass(frozen=True, kw_only=True)
class DQN(EpsilonGreedy, OffPolicy, ScoresItems):
    """Deep Q-learning, for a Discrete action space."""

    name: ClassVar[str] = "dqn"

    hidden: tuple[Count, ...] = (128, 128)
    """The widths of the layers after the encoder."""
    normalize_rewards: bool = True
    """Divide rewards by the running standard deviation of the discounted return."""
    n_step: Count = 3
    """The rewards in an n-step return. More spreads credit faster, with more variance."""
    final_learning_rate_scale: Fraction = 0.1
    """The share of learning_rate that is left at the end of the budget; it falls linearly."""
    train_every: Count = 2
    """Steps, over all environments, between bursts of updates."""
    target_every: Count = 100
    """Updates between copies to the target network. More is steadier and slower."""
    double: bool = True
    """Double Q-learning: the online network picks the next action, which curbs overestimation."""
    dueling: Annotated[bool, Architecture(False)] = True
    """A dueling head: a state value plus advantages. Helps where many actions are alike."""
    quantiles: Annotated[Natural, Architecture(0)] = 0
    """QR-DQN: learn this many quantiles of the return in place of its mean. 0 turns that off."""
    bins: Annotated[Natural, Architecture(0)] = 0
    """Learn each value, up to about 50, as a histogram of this many bins (HL-Gauss): 24 or more,
    or 0 for off. It needs clipped or normalised rewards, and no quantiles."""
    huber: bool = False
    """The Huber loss in place of the squared error. Quantiles and bins have their own losses."""
    advantage_learning: Annotated[float, Range(0, 0.99), Architecture(0.0)] = 0.9
    """Advantage learning: lower an action's target by this share of its gap to the best."""
    layer_norm: Annotated[bool, Architecture(False)] = True
    """Layer normalisation in each hidden layer, which keeps values from running away."""
    noise_hold: Count = 1
    """Temporally extended exploration: the most steps for which a random action is repeated."""
    image_shift: Annotated[Natural, Range(0, 32)] = 0
    """Augmentation (DrQ): learn from images that are moved at random by up to so many pixels."""
    orthogonal_filters: bool = False
    """Muon for the convolutions: orthogonalise Adam's steps on their filters."""
    weight_decay: Fraction = 0.0
    """AdamW: each update shrinks the weights by this times the learning rate."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.bins < _FEWEST_BINS:
            raise UsageError(f"bins must be 0, or at least {_FEWEST_BINS}, not {self.bins}.")

    def implied(self) -> Mapping[str, tuple[Any, str]]:
        """Wide action gaps make the policy slow to follow a reward that changes."""
        own = {"advantage_learning": (0.5, "for the bonus")} if self.exploration_bonus else {}
        return {**super().implied(), **own}

    def unused(self) -> Mapping[str, str]:
        """Quantiles and bins have their own losses."""
        own = {"huber": "bins" if self.bins else "quantiles"} if self.bins or self.quantiles else {}
        return {**super().unused(), **own}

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
            if (self.bins or self.quantiles) and custom.head is None:
                raise UsageError("This network gives plain values. Leave bins and quantiles at 0.")
            return custom
        encoder, action = self.make_encoder(spaces, custom), spaces.action
        options = {"dueling": self.dueling, "layer_norm": self.layer_norm}
        if self.bins:
            return HistogramQNetwork(encoder, action, self.hidden, bins=self.bins, **options)
        return QNetwork(encoder, action, self.hidden, quantiles=self.quantiles, **options)

    def make_learner(self, policy: QPolicy, context: Context) -> "DQNLearner":
        """The learner that trains `policy`."""
        return DQNLearner(self, policy, context)


class DQNLearner(BatchLearner):
    """Moves each action's value towards its reward plus the best value that follows."""

    settings: DQN
    policy: QPolicy
    batches: ReplayBatches
    transient = ("_most_shift",)

    def __init__(self, settings: DQN, policy: QPolicy, context: Context) -> None:
        super().__init__(settings, policy, context)
        self._most_shift = settings.image_shift * takes_shifts(policy)
        if self._most_shift < settings.image_shift:
            logger.warning(
                f"image_shift={settings.image_shift} has no effect. It moves images of 8 by 8 or "
                "more for an encoder, and not for a whole policy of your own. Set it to 0."
            )
        self.optimizer = self._make_optimizer()
        self.target = Target(policy, self.optimizer)
        size = policy.action_count + 1
        self.noise = HeldNoise(context.num_envs, size, settings.noise_hold, self.rng)
        self.action_values = context.capture.inference(policy.action_values, policy)
        self.gradients = context.capture.gradients(self.loss, policy)

    def _make_optimizer(self) -> Adam:
        settings, context = self.settings, self.context
        options = self.adam_options | {"weight_decay": settings.weight_decay}
        if settings.orthogonal_filters:
            if filters_of(self.policy):
                return OrthogonalFilters(self.policy, context.peers, context.capture, **options)
            logger.warning("orthogonal_filters has no effect: the network has no plain Conv2d.")
        return Adam(self.policy.parameters(), context.peers, **options, stream=self.stream)

    def choose(self, waiting: Waiting, memory: Array) -> tuple[Array, Array]:
        """Epsilon-greedy over the legal actions."""
        count, actions = len(memory), self.policy.action_count
        if self.batches.warming_up:
            epsilon, values = 1.0, np.zeros((count, actions))
        else:
            epsilon = epsilon_at(self.progress, self.settings)
            values, memory = self.action_values(waiting.obs, memory)
        noise = self.noise(waiting.env_ids, self.rng.random((count, actions + 1)))
        chosen = epsilon_greedy(values, mask_of(waiting.obs), epsilon, noise)
        return chosen + self.policy.first_action, memory

    def loss(
        self, batch: TensorBatch, shifts: Shifts | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, each transition's TD error, and the mean value."""
        settings, online = self.settings, self.policy
        head = online.head or ScalarHead(settings.huber)
        with torch.no_grad():
            next_values = self.target.network(batch.next_obs)
            chooser = online(batch.next_obs) if settings.double else next_values
            next_mask = mask_of(batch.next_obs)
            target = q_target(batch.reward, batch.discount, next_values, chooser, next_mask)
        with training(online):
            if shifts and isinstance(online, QNetwork):
                outputs = online.outputs_of(online.encoder(batch.obs, shifts))
            else:
                outputs = online.outputs(batch.obs)
        values, action = head.values(outputs.detach()), batch.action - online.first_action
        if settings.advantage_learning:
            gap = action_gap(values, action, mask_of(batch.obs))
            target = target - settings.advantage_learning * gap
        losses = head.loss(of_action(outputs, action), target)
        value = head.mean(of_action(values, action))
        return (batch.weight * losses).mean(), head.mean(target) - value, value.mean()

    def update(self, batch: Batch) -> Metrics:
        """One gradient step, and a copy to the target network if it is due."""
        settings = self.settings
        loss, errors, value = self.gradients.start(batch, *self._shifts(batch))
        if settings.normalize_rewards:
            self.stream.then(partial(_require_bounded, value))
        self.optimizer.step(self.learning_rate)
        self.batches.prioritize(batch, errors)
        if self.updates % settings.target_every == 0:
            self.target.follow()
        return {"loss": loss, "value": value, "epsilon": epsilon_at(self.progress, settings)}

    def _shifts(self, batch: Batch) -> tuple[Shifts, ...]:
        """Only for the observation: the target is more accurate without."""
        if not (most := self._most_shift):
            return ()
        count = len(batch.obs[HISTORY].memory if self.policy.memory_size else batch.reward)
        down, right = self.rng.integers(-most, most + 1, (2, count))
        return (Shifts(down, right, most),)


def _require_bounded(value: Array) -> None:
    if abs(value.item()) > _DIVERGED:
        raise UsageError("The values have diverged: huge or not finite. Lower learning_rate.")
