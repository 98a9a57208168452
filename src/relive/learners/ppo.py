"""Proximal policy optimisation (Schulman et al., 2017), for any action space."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, SupportsFloat

import numpy as np
import torch
from torch import Tensor

from relive.base.errors import UsageError
from relive.base.experience import Transitions
from relive.base.settings import Fraction, NonNegative, Positive
from relive.learners.equations import clipped_surrogate, clipped_value_loss
from relive.learners.learner import Context, Metrics
from relive.learners.minibatches import Minibatch
from relive.learners.on_policy import ActorCriticLearner, OnPolicy
from relive.learners.pacing import Pace
from relive.policies.actor_critic import ActorCriticPolicy

_REPORTED = "policy_loss", "value_loss", "entropy", "kl", "clip_fraction"


@dataclass(frozen=True, kw_only=True)
class PPO(OnPolicy):
    """Proximal policy optimisation, for any action space."""

    name: ClassVar[str] = "ppo"

    clip: Positive = 0.2
    """The clip range: how far an update may move the ratio of new to old probability from 1."""
    final_clip_scale: Fraction = 1.0
    """The share of clip that is left at the end of the budget."""
    dual_clip: NonNegative = 0.0
    """Dual-clip PPO: the bound on the ratio where the advantage is negative. Above 1, or 0: off."""
    value_clip: NonNegative = 0.0
    """The clip range of the value function. 0 is no limit."""
    value_weight: NonNegative = 0.5
    """The coefficient of the value loss."""
    entropy_weight: NonNegative = 0.003
    """The entropy coefficient. Higher explores for longer."""
    final_entropy_scale: Fraction = 1.0
    """The share of entropy_weight that is left at the end of the budget."""
    target_kl: NonNegative = 0.0
    """Stop learning from a rollout once the KL divergence passes 1.5 times this. 0 is no limit."""
    update_kl: NonNegative = 0.0
    """An adaptive learning rate: scale the actor's steps to keep the KL divergence of an update
    near this. 0 is off. The default is 0.01 after cloning, and 0.02 from a rule."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.dual_clip <= 1:
            raise UsageError(f"dual_clip must be above 1, or 0 for off, not {self.dual_clip}.")

    def unused(self) -> Mapping[str, str]:
        """The schedule of a coefficient of 0."""
        own = {} if self.entropy_weight else {"final_entropy_scale": "entropy_weight"}
        return {**super().unused(), **own}

    def implied(self) -> Mapping[str, tuple[Any, str]]:
        """A policy that has settled on a decoy must still try what the bonus favours."""
        own = {"entropy_weight": 0.03, "final_entropy_scale": 0.1} if self.exploration_bonus else {}
        return {**super().implied(), **{name: (own[name], "for the bonus") for name in own}}

    def make_learner(self, policy: ActorCriticPolicy, context: Context) -> "PPOLearner":
        """The learner that trains `policy`."""
        return PPOLearner(self, policy, context)


class PPOLearner(ActorCriticLearner):
    """Makes several passes over a rollout, without straying far from the policy that played it."""

    settings: PPO

    def __init__(self, settings: PPO, policy: ActorCriticPolicy, context: Context) -> None:
        super().__init__(settings, policy, context)
        self.optimizer = self.adam(policy)
        if settings.update_kl:
            self.pace = Pace(policy, self.optimizer, settings.update_kl)
        self.gradients = context.capture.gradients(self.loss, policy)

    def loss(self, batch: Minibatch, clip: Tensor, entropy_weight: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the means that `_REPORTED` names."""
        settings = self.settings
        log_prob, entropy, value = self.evaluate(batch)
        log_ratio = log_prob - batch.log_prob
        ratio = log_ratio.exp()
        policy_loss = -clipped_surrogate(ratio, batch.advantage, clip, settings.dual_clip)
        value_loss = clipped_value_loss(value, batch.value, batch.target, settings.value_clip)
        losses = policy_loss + settings.value_weight * value_loss - entropy_weight * entropy
        kl, clipped = ratio - 1 - log_ratio, ((ratio - 1).abs() > clip).float()
        reported = torch.stack([policy_loss, value_loss, entropy, kl, clipped])
        return (batch.weight * losses).sum(), (batch.weight * reported).sum(1)

    def update(self, batch: Minibatch) -> Metrics:
        """One gradient step, unless the policy has moved too far."""
        settings = self.settings
        clip = self.annealed(settings.clip, settings.final_clip_scale)
        entropy_weight = self.annealed(settings.entropy_weight, settings.final_entropy_scale)
        _, reported = self.gradients.start(batch, clip, entropy_weight)
        metrics = {name: reported[place, ...] for place, name in enumerate(_REPORTED)}
        if settings.target_kl or settings.update_kl:
            self.stream.wait()
        if settings.target_kl and self._mean_over_ranks(metrics["kl"]) > 1.5 * settings.target_kl:
            self.optimizer.gradient.zero_()
            self.batches.stop()
        else:
            (self.pace if settings.update_kl else self.optimizer).step(self.learning_rate)
        return metrics

    def learn(self, step: Transitions, progress: float) -> Metrics | None:
        """After a rollout's updates, adapt the actor's learning rate."""
        metrics = super().learn(step, progress)
        if metrics and self.settings.update_kl:
            annealing = self.learning_rate / self.settings.learning_rate
            self.pace.adapt(self._mean_over_ranks(metrics["kl"]), annealing)
        return metrics

    def _mean_over_ranks(self, value: SupportsFloat) -> float:
        peers = self.context.peers
        return float(peers.sum(np.array([float(value)]))[0]) / peers.count
