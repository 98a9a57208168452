"""Keeping the statistics by which an off-policy learner normalises observations and rewards."""

from typing import TYPE_CHECKING, Protocol

import numpy as np

from relive.base import nested
from relive.base.experience import Transitions
from relive.base.goals import achieved_goal, with_desired_goal
from relive.base.nested import Nested
from relive.base.spaces import leaf_spaces
from relive.base.state import State, Stateful
from relive.learners.batch_learner import BatchAlgorithm
from relive.learners.checkpointed import Checkpointed
from relive.learners.learner import Context
from relive.learners.logged_steps import LoggedSteps
from relive.learners.reward_scale import RewardScale
from relive.policies.inputs import is_image, update_statistics
from relive.policies.policy import Policy
from relive.replay import Batch

if TYPE_CHECKING:
    from relive.learners.off_policy import OffPolicy

_MEASURED_STEPS = 1_024
"""The steps between renewals of the statistics, and about as many as the first one sees."""


class Normalizer(Stateful, Protocol):
    """The observations' statistics are in the policy. `drawn` counts the batches so far."""

    def add(self, step: Transitions, drawn: int) -> None:
        """Measure a step as it arrives, since a sampler's are not typical."""

    def set_gamma(self, gamma: float) -> None:
        """Measure returns by this discount from now on."""

    def normalized(self, batch: Batch, drawn: int) -> Batch:
        """The batch with scaled rewards, after any renewal of the statistics that is due."""

    def reward_scale(self) -> float:
        """What rewards are divided by."""


class RunningNormalizer(Checkpointed):
    """Statistics that start from the warm-up and the log, and follow the steps from then on."""

    transient = ("_policy", "_rng", "_has_numbers")

    def __init__(
        self,
        settings: "OffPolicy",
        policy: Policy,
        context: Context,
        rng: np.random.Generator,
        log: LoggedSteps | None,
    ) -> None:
        self._settings, self._policy, self._peers, self._rng = settings, policy, context.peers, rng
        self._wait = context.capture.stream.wait
        leaves = nested.leaves(leaf_spaces(context.spaces.observation))
        self._has_numbers = not all(map(is_image, leaves))
        self.unmeasured: list[Nested] = []
        self.rewards = None
        if settings.normalize_rewards:
            self.rewards = RewardScale(context.num_envs, settings.gamma)
            if context.fine_tuning and context.reward_scale:
                self.rewards.start_at(context.reward_scale)
        if log and settings.normalize_observations and context.reward_scale is None:
            log.measure(policy, context.peers)
        if log and self.rewards:
            self.rewards.add_returns(log.running_returns())

    def add(self, step: Transitions, drawn: int) -> None:
        """Keep the step for the next renewal."""
        if self._settings.normalize_observations and self._should_measure(drawn):
            self.unmeasured.append(step.obs)
            if self._settings.hindsight:  # The network will see those as desired goals too.
                self.unmeasured.append(with_desired_goal(step.obs, achieved_goal(step.next_obs)))
        if self.rewards:
            self.rewards.add(step.reward, step.env_ids, step.terminated)

    def set_gamma(self, gamma: float) -> None:
        """Measure returns by this discount from now on."""
        if self.rewards:
            self.rewards.gamma = gamma

    def _should_measure(self, drawn: int) -> bool:
        if drawn:  # A number may be constant at first, and so unreadable if left at that.
            return self._has_numbers
        share = _MEASURED_STEPS / max(self._settings.learning_starts, 1)
        return not self.unmeasured or share >= 1 or self._rng.random() < share

    def normalized(self, batch: Batch, drawn: int) -> Batch:
        """Renewals go by the count of batches, on which all ranks agree."""
        settings = self._settings
        if self.rewards and settings.hindsight:
            self.rewards.allow_for(batch.reward, batch.discount)
        if drawn % (max(1, _MEASURED_STEPS // settings.train_every) * settings.updates) == 0:
            self._renew(drawn)
        return batch._replace(reward=batch.reward / self.rewards.value) if self.rewards else batch

    def _renew(self, drawn: int) -> None:
        if self.rewards:
            self.rewards.renew(self._peers)
        if self._settings.normalize_observations and (self._has_numbers or not drawn):
            obs = nested.concatenate(self.unmeasured)
            self._wait()
            update_statistics(self._policy, obs, self._peers)
            self.unmeasured = [nested.take(obs, [-1])]  # No step may arrive before the next one.

    def reward_scale(self) -> float:
        """What rewards are divided by."""
        return self.rewards.value if self.rewards else 1.0

    def state_dict(self) -> State:
        """The steps that are not yet measured go into one batch, and not an array each."""
        self.unmeasured = [nested.concatenate(self.unmeasured)] if self.unmeasured else []
        return super().state_dict()


class FixedNormalizer:
    """The statistics of the first weights, or else of the log. They never change."""

    def __init__(
        self, settings: BatchAlgorithm, policy: Policy, context: Context, log: LoggedSteps | None
    ) -> None:
        self._scale = (context.reward_scale or 1.0) if settings.normalize_rewards else 1.0
        if log is None or context.reward_scale is not None:
            return
        if settings.normalize_observations:
            log.measure(policy, context.peers)
        if settings.normalize_rewards:
            rewards = RewardScale(1, settings.gamma)
            rewards.add_returns(log.running_returns())
            rewards.renew(context.peers)
            self._scale = rewards.value

    def add(self, step: Transitions, drawn: int) -> None:
        """New steps do not count."""

    def set_gamma(self, gamma: float) -> None:
        """The scale stays."""

    def normalized(self, batch: Batch, drawn: int) -> Batch:
        """The batch with scaled rewards."""
        return batch._replace(reward=batch.reward / self._scale)

    def reward_scale(self) -> float:
        """What rewards are divided by."""
        return self._scale

    def state_dict(self) -> State:
        """Nothing: the weights file holds the statistics."""
        return {}

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
