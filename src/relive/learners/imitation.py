"""Imitation of a teacher whose action arrives as `observation["teacher"]`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np
import torch
from gymnasium.spaces import Dict
from torch import Tensor

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Decision, Transitions, Waiting
from relive.base.masks import as_given, mask_of
from relive.base.nested import Nested
from relive.base.settings import Count, Fraction, NonNegative, Positive
from relive.capture import training
from relive.learners.checkpointed import Checkpointed
from relive.learners.learner import Context, Metrics, anneal
from relive.learners.policy_algorithm import TEACHER, PolicyAlgorithm
from relive.learners.rollout import padded
from relive.policies.actor_critic import ActorCriticPolicy
from relive.policies.policy import Spaces
from relive.replay import Replay


@runtime_checkable
class LearnsFromHints(Protocol):
    """A network that can learn from more of an observation's labels than the action."""

    def hint_loss(self, features: Tensor, obs: Nested) -> Tensor:
        """A scalar, from what `encode` made of `obs`."""


@dataclass(frozen=True, kw_only=True)
class Imitation(PolicyAlgorithm):
    """Imitation of the action in observation["teacher"], which the policy itself does not see."""

    name: ClassVar[str] = "imitation"
    default_envs: ClassVar[int] = 16

    batch_size: Count = 128
    """Labelled steps in one gradient step."""
    reuse: Positive = 2.0
    """How often a label is drawn, on average. Raise it if labels are costly."""
    capacity: Count = 50_000
    """The number of recent labels that batches are drawn from."""
    own_actions: Fraction = 0.0
    """The share of steps that the policy takes, so that it learns to recover (DAgger)."""
    hint_weight: NonNegative = 2.0
    """The first weight of the network's `hint_loss`, if it has one. It falls to a tenth."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.capacity < self.batch_size:
            raise UsageError(f"capacity ({self.capacity}) must hold a batch of {self.batch_size}.")

    def first_update(self, num_envs: int) -> int:
        """Once a batch of draws is due."""
        return math.ceil(self.batch_size / self.reuse)

    def shorter_warm_up(self, steps: int, num_envs: int) -> Mapping[str, Any]:
        """A batch that is due after half of the steps."""
        return {"batch_size": max(int(steps * self.reuse / 2), 1)}

    def make_policy(self, spaces: Spaces) -> ActorCriticPolicy:
        """A policy that does not see the teacher's action."""
        given = as_given(spaces.observation)
        if not isinstance(given, Dict) or TEACHER not in given.spaces:
            raise UsageError(
                f"Imitation needs observations that are dicts, with the action to imitate under "
                f"'{TEACHER}'. These are {given}."
            )
        return super().make_policy(spaces)

    def make_learner(self, policy: ActorCriticPolicy, context: Context) -> "ImitationLearner":
        """The learner that trains `policy`."""
        return ImitationLearner(self, policy, context)


class ImitationLearner(Checkpointed):
    """Makes the teacher's actions likelier, on batches of recent labels."""

    transient = ("_policy",)

    def __init__(self, settings: Imitation, policy: ActorCriticPolicy, context: Context) -> None:
        self._settings, self._policy, self._actions = settings, policy, context.spaces.action
        self.optimizer = settings.make_optimizer(policy, context)
        self._draw = context.capture.inference(self.draw, policy)
        self._gradients = context.capture.gradients(self.loss, policy)
        self.rng = np.random.default_rng(context.seed)
        self.replay = Replay(settings.capacity, num_envs=context.num_envs, seed=context.seed)
        self.owed = 0.0  # labels that are due to be drawn

    def draw(self, obs: Nested) -> Nested:
        """Sampled actions."""
        return self._policy.decide(obs, torch.empty(0), deterministic=False)[0]

    def loss(self, obs: Nested, hint_weight: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and its part that is the teacher's action's negative log-probability."""
        policy = self._policy
        with training(policy):
            features = policy.encode(obs)
            distribution = policy.distribution(features, mask_of(obs))
            loss = policy_loss = -distribution.log_prob(as_given(obs)[TEACHER]).mean()
            if self._settings.hint_weight and isinstance(policy, LearnsFromHints):
                loss = policy_loss + hint_weight * policy.hint_loss(features, obs)
        return loss, policy_loss

    def act(self, waiting: Waiting) -> Decision:
        """The teacher's action, or for a share of the steps the policy's."""
        action = nested.apply(np.copy, as_given(waiting.obs)[TEACHER])
        if not len(self.replay) and not self._actions.contains(first := nested.take(action, 0)):
            raise UsageError(f"The environment has no teacher: {first} is not in {self._actions}.")
        own = (self.rng.random(len(waiting.env_ids)) < self._settings.own_actions).nonzero()[0]
        if len(own):
            chosen = self._draw(nested.take(waiting.obs, padded(own)))
            nested.put(action, own, nested.take(chosen, slice(len(own))))
        return Decision(action)

    def learn(self, step: Transitions, progress: float) -> Metrics | None:
        """Store the step's labels, and make the updates that are due."""
        settings, metrics = self._settings, None
        self.replay.add(*step[:6], env_ids=step.env_ids)
        self.owed += settings.reuse * len(step.env_ids)
        while self.owed >= settings.batch_size:
            self.owed -= settings.batch_size
            metrics = self._update(self.replay.sample(settings.batch_size).obs, progress)
        return metrics

    def _update(self, obs: Nested, progress: float) -> Metrics:
        settings = self._settings
        _, policy_loss = self._gradients(obs, settings.hint_weight * anneal(1, 0.1, progress))
        self.optimizer.step(rate := settings.rate_at(progress))
        return {"policy_loss": policy_loss, "learning_rate": rate}
