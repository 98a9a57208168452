"""A learner that imitates a rule first, and then learns within a trust region around it."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from torch import Tensor

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Decision, Transitions, Waiting
from relive.base.nested import Array, Nested
from relive.base.state import State
from relive.learners.batch_learner import Batches, BatchLearner
from relive.learners.checkpointed import Checkpointed
from relive.learners.learner import Metrics
from relive.learners.off_policy import OffPolicy
from relive.learners.replay_batches import ReplayBatches
from relive.optim import Adam
from relive.policies.actor_critic import ActorCriticPolicy
from relive.policies.inputs import update_statistics
from relive.policies.memory import EpisodeMemories
from relive.policies.squashed import SquashedPolicy
from relive.starting.cloning import Cloner, descend
from relive.starting.noise import FIRST_CHANCE, FIRST_STD, PolicyNoise
from relive.starting.reference import Reference
from relive.starting.settings import FIRST_EPSILON
from relive.starting.trust import Ended, Trust

_CRITIC_UPDATES = 300
"""Off-policy, the trust region keeps its first radius until the critic has had so many."""
_MOST_BACKLOG = 1_000
"""Of the updates that the imitation's steps have earned. They are made at once."""
_LIGHTEST, _HEAVIEST, _WEIGHT_RATE = 1e-5, 10.0, 0.03
_HEAVIEST_ON_POLICY = 0.1
"""Its steps are limited already, and a heavier term would use them up."""
_TIMES_OVER = 5
"""A cost at its limit is above it in half the evaluations, but seldom in so many running."""
_CALIBRATION_STEPS = 512
_CHECK_EVERY = 32
"""Updates between measurements of the distance, while the cloning term is off."""


class ClonedBatches(Checkpointed):
    """A learner's batches, each of which comes with the gradient of a cloning term.

    The term's weight is a Lagrange multiplier: it rises while the policy is further from the rule
    than the trust region allows, and falls otherwise. So it needs no unit of the rewards.
    """

    transient = ("_cloner", "_trust")

    def __init__(self, learner: BatchLearner, cloner: Cloner, trust: Trust) -> None:
        self.batches: Batches = learner.batches
        self._cloner, self._trust = cloner, trust
        self.heaviest = _HEAVIEST if learner.settings.off_policy else _HEAVIEST_ON_POLICY
        self.weight, self.count = self.heaviest / 10, 0
        self.every: int = getattr(learner.settings, "actor_every", 1)
        """A gradient that waited for the actor's step would be missing from a checkpoint."""
        self.error = self.distance = 0.0
        """The distance that imitation could not close, and the latest one."""

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["batches"], name)

    def after(self, step: Transitions, progress: float) -> Iterator[Any]:
        """The learner's own update adds its gradient to the term's."""
        for batch in self.batches.after(step, progress):
            self.count += 1
            if self.count % (self.every * (1 if self.weight > _LIGHTEST else _CHECK_EVERY)) == 0:
                self.distance = self._cloner.add_gradient(self.weight)
                excess = self.distance / (self.error + self._trust.radius) - 1
                weight = self.weight * math.exp(_WEIGHT_RATE * self.every * min(excess, 2))
                self.weight = min(max(weight, _LIGHTEST), self.heaviest)
            yield batch

    def summary(self, reports: Sequence[Metrics]) -> Metrics:
        """The learner's, and how far it is from the rule."""
        own = {"rule_distance": self.distance, "cloning_weight": self.weight}
        return {**self.batches.summary(reports), **own, "trust_radius": self._trust.radius}


class GuidedLearner(Checkpointed):
    """While it has a `teacher` it gathers labels (DAgger; Ross et al., 2011), and `imitate` fits
    them. Without one it hands steps to the learner, whose exploration it limits.
    """

    transient = ("teacher", "share", "episodes", "_asked")

    def __init__(self, inner: Any) -> None:
        if not isinstance(inner, BatchLearner) or not _optimizers(inner):
            raise UsageError("Only a BatchLearner that uses self.adam can start from a rule.")
        policy, context = inner.policy, inner.context
        self.inner = inner
        self.cloner = Cloner(policy, context.spaces.action, context.capture, context.seed + 1)
        self.trust = Trust(context.num_envs)
        inner.batches = ClonedBatches(inner, self.cloner, self.trust)
        self.noise = PolicyNoise(policy) if isinstance(policy, ActorCriticPolicy) else None
        self.reference = Reference(policy, context) if inner.settings.off_policy else None
        self._greedy = context.capture.inference(self._decide, policy)
        self.teacher: Callable[[Waiting], Nested] | None = None
        self.share = 1.0
        """The chance that the teacher's action is the one taken."""
        self.episodes: list[Ended] = []
        """Those that ended while it had a teacher."""
        self._asked: list[tuple[Waiting, Nested]] = []

    @property
    def _batches(self) -> ClonedBatches:
        assert isinstance(self.inner.batches, ClonedBatches)
        return self.inner.batches

    def _decide(self, obs: Nested, memory: Tensor) -> tuple[Nested, Tensor]:
        return self.inner.policy.decide(obs, memory, deterministic=True)

    def act(self, waiting: Waiting) -> Decision:
        """The learner's decision, or for some environments the teacher's."""
        decision = self._explore(waiting)
        if self.teacher is None:
            return decision
        labels = self.teacher(waiting)
        self._asked.append((deepcopy(waiting), labels))
        taught = self.cloner.rng.random(len(waiting.env_ids)) < self.share
        action = nested.apply(np.array, decision.action)
        nested.put(action, taught, nested.take(labels, taught))
        return decision._replace(action=action)

    def _explore(self, waiting: Waiting) -> Decision:
        """An on-policy learner must act as its policy does."""
        inner, noise = self.inner, self.trust.noise
        if self.trust.is_complete or not self.reference or self.cloner.spread is None:
            return inner.act(waiting)
        memory = inner.memories.of(waiting)
        if self.teacher is None:
            self.cloner.replace_some(waiting.obs, memory, self.reference.label(waiting))
        greedy, _ = self._greedy(waiting.obs, memory)
        action, extras = inner.act(waiting)
        if isinstance(inner.policy, SquashedPolicy):
            limit = FIRST_STD * noise * self.cloner.spread * inner.policy.scale.arrays[1]
            return Decision(greedy + np.clip(action - greedy, -limit, limit), extras)
        explores = self.cloner.rng.random(len(greedy)) < FIRST_CHANCE * noise**2 / FIRST_EPSILON
        return Decision(np.where(explores, action, greedy), extras)

    def learn(self, step: Transitions, progress: float) -> Metrics | None:
        """With a teacher, only a replay buffer gets the step."""
        penalty = self.inner.context.penalty
        earned = step._replace(reward=penalty.latest[0]) if penalty and penalty.latest else step
        if self.teacher is not None:
            self.episodes += self.trust.ended(earned)
            if isinstance(self._batches.batches, ReplayBatches):
                self._batches.add(step)
            return None
        if self.cloner.spread is None:
            raise UsageError("This run stopped before it had saved its imitation. Start it again.")
        used = self._batches.distance - self._batches.error
        over_limit = bool(penalty and penalty.times_over.max() >= _TIMES_OVER)
        self.trust.follow(earned, progress, used, self._critic_speed(), over_limit=over_limit)
        metrics = self.inner.learn(step, progress)
        if metrics and self.noise:  # A new rollout begins.
            self.noise.set_level(self.trust.noise)
        return metrics

    def _critic_speed(self) -> float:
        """Off-policy, the updates for each step, up to 1, once the critic has been fitted."""
        settings = self.inner.settings
        if not isinstance(settings, OffPolicy):
            return 1.0
        fitted = self.inner.updates > _CRITIC_UPDATES
        return fitted * min(settings.updates / settings.train_every, 1.0)

    def imitate(self, updates: int, seconds: float) -> None:
        """Fit the policy to all labels so far."""
        inner, cloner, first = self.inner, self.cloner, self.cloner.spread is None
        obs = nested.concatenate([waiting.obs for waiting, _ in self._asked])
        if first:
            update_statistics(inner.policy, obs, inner.context.peers)
        labels = nested.concatenate([labels for _, labels in self._asked])
        cloner.set_steps(obs, np.concatenate(self._memories()), labels)
        if first and self.noise and not getattr(inner.settings, "initial_std", 0):
            self.noise.size_std(cloner.spread)
        optimizers = _optimizers(inner)
        untouched: list[State] = deepcopy([optimizer.state_dict() for optimizer in optimizers])
        self._batches.error = descend(cloner, optimizers, updates, seconds)
        for optimizer, state in zip(optimizers, untouched, strict=True):
            optimizer.load_state_dict(state)
        if self.noise:
            self.noise.calibrate_temperature(*cloner.sample(_CALIBRATION_STEPS)[:2])

    def distance_on_latest(self, steps: int) -> float:
        """From the labels of so many calls of `act`. Before `imitate`, that is a held-out error."""
        asked, memories = self._asked[-steps:], self._memories()[-steps:]
        greedy = [
            self._greedy(one.obs, memory)[0]
            for (one, _), memory in zip(asked, memories, strict=True)
        ]
        both = nested.concatenate(greedy), nested.concatenate([labels for _, labels in asked])
        return self.cloner.distance(*map(self.cloner.in_units, both))

    def _memories(self) -> list[Array]:
        """The RNN state before each labelled step, by the present weights."""
        memories = EpisodeMemories(self.inner.context.num_envs, self.inner.policy.memory_size)
        rows = []
        for waiting, _ in self._asked:
            rows.append(memories.of(waiting))
            if memories.size:
                memories.keep(waiting, self._greedy(waiting.obs, rows[-1])[1])
        return rows

    def dismiss_teacher(self) -> None:
        """From now on the learner learns from rewards."""
        self.teacher, self._asked = None, []
        if self.reference:
            self.reference.policy.load_state_dict(self.inner.policy.state_dict())
            self.reference.memories.load_state_dict(deepcopy(self.inner.memories.state_dict()))
        if isinstance(batches := self._batches.batches, ReplayBatches):
            batches.limit_backlog(_MOST_BACKLOG)

    def reward_scale(self) -> float:
        """What the learner divides rewards by."""
        return self.inner.reward_scale()


def _optimizers(learner: BatchLearner) -> list[Adam]:
    return [part for part in vars(learner).values() if isinstance(part, Adam)]
