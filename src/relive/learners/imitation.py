"""Imitation of a teacher whose action arrives as `observation["teacher"]`."""

from dataclasses import dataclass
from typing import ClassVar, Protocol, runtime_checkable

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
from relive.base.state import State
from relive.learners.learner import Context, Metrics, Part, anneal, restore, snapshot, training
from relive.learners.policy_algorithm import TEACHER, PolicyAlgorithm
from relive.policies.actor_critic import ActorCriticPolicy
from relive.policies.policy import Spaces, to_arrays, to_tensors
from relive.replay import Replay


@runtime_checkable
class LearnsFromHints(Protocol):
    """A network that can learn from more of an observation's labels than the action."""

    def hint_loss(self, features: Tensor, obs: Nested) -> Tensor: ...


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

    def make_policy(self, spaces: Spaces) -> ActorCriticPolicy:
        given = as_given(spaces.observation)
        if not isinstance(given, Dict) or TEACHER not in given.spaces:
            raise UsageError(
                f"Imitation needs observations that are dicts, with the action to imitate under "
                f"'{TEACHER}'. These are {given}."
            )
        return super().make_policy(spaces)

    def make_learner(self, policy: ActorCriticPolicy, context: Context) -> "ImitationLearner":
        return ImitationLearner(self, policy, context)


class ImitationLearner:
    def __init__(self, settings: Imitation, policy: ActorCriticPolicy, context: Context) -> None:
        self._settings, self._policy, self._actions = settings, policy, context.spaces.action
        self._optimizer = settings.make_optimizer(policy, context)
        self._rng = np.random.default_rng(context.seed)
        self._replay = Replay(settings.capacity, num_envs=context.num_envs, seed=context.seed)
        self._owed = 0.0  # labels that are due to be drawn

    def act(self, waiting: Waiting) -> Decision:
        action = nested.apply(np.copy, as_given(waiting.obs)[TEACHER])
        if not len(self._replay) and not self._actions.contains(first := nested.take(action, 0)):
            raise UsageError(f"The environment has no teacher: {first} is not in {self._actions}.")
        own = (self._rng.random(len(waiting.env_ids)) < self._settings.own_actions).nonzero()[0]
        if len(own):
            with torch.no_grad():
                obs = to_tensors(nested.take(waiting.obs, own), self._policy.device)
                chosen, _ = self._policy.decide(obs, torch.empty(len(own), 0), deterministic=False)
            nested.put(action, own, to_arrays(chosen))
        return Decision(action)

    def learn(self, step: Transitions, progress: float) -> Metrics | None:
        settings, metrics = self._settings, None
        self._replay.add(*step[:6], env_ids=step.env_ids)
        self._owed += settings.reuse * len(step.env_ids)
        while self._owed >= settings.batch_size:
            self._owed -= settings.batch_size
            metrics = self._update(self._replay.sample(settings.batch_size).obs, progress)
        return metrics

    def _update(self, batch: Nested, progress: float) -> Metrics:
        settings, policy = self._settings, self._policy
        obs = to_tensors(batch, policy.device)
        with training(policy):
            features = policy.encode(obs)
            distribution = policy.distribution(features, mask_of(obs))
            loss = total = -distribution.log_prob(as_given(obs)[TEACHER]).mean()
            if settings.hint_weight and isinstance(policy, LearnsFromHints):
                weight = settings.hint_weight * anneal(1, 0.1, progress)
                total = loss + weight * policy.hint_loss(features, obs)
        total.backward()
        self._optimizer.step(rate := settings.rate_at(progress))
        return {"policy_loss": loss.detach(), "learning_rate": rate}

    def _parts(self) -> dict[str, Part]:
        return {"rng": self._rng, "optimizer": self._optimizer, "replay": self._replay}

    def state_dict(self) -> State:
        return snapshot(self._parts()) | {"owed": self._owed}

    def load_state_dict(self, state: State) -> None:
        restore(self._parts(), state)
        self._owed = state["owed"]
