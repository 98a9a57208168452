"""Sources of batches for off-policy learners: a replay buffer on a schedule, or a log alone."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from relive.base.errors import UsageError
from relive.base.experience import Transitions
from relive.base.nested import Array
from relive.base.state import State
from relive.learners.bonus import ExplorationBonus
from relive.learners.checkpointed import Checkpointed
from relive.learners.horizon import Horizon
from relive.learners.learner import Context, Metrics
from relive.learners.logged_steps import LoggedSteps
from relive.learners.normalizers import Normalizer
from relive.learners.replay_buffers import ReplayBuffer
from relive.replay import Batch

if TYPE_CHECKING:
    from relive.learners.off_policy import OffPolicy, Replayed

_SETTLE_EVERY = 64
"""Batches, whose count the ranks agree on."""
_PRIORITY_LAG = 8
"""So many batches of a burst may be drawn in proportion to the same priorities, and so be queued
together. The samplers that go by rank would draw the same steps again."""


class ReplayBatches(Checkpointed):
    """Stores each step. After the warm-up, gives `updates` batches every `train_every` steps."""

    transient = ("_awaits_errors", "_errors")
    horizon: Horizon | None = None

    def __init__(
        self,
        settings: "Replayed",
        context: Context,
        buffer: ReplayBuffer,
        log: LoggedSteps | None,
        normalizer: Normalizer,
    ) -> None:
        self._settings, self._context = settings, context
        self.buffer, self.log, self.normalizer = buffer, log, normalizer
        self.steps = self.drawn = 0
        self._awaits_errors = False
        self._errors: list[tuple[Batch, Array]] = []
        """Those that are not yet priorities. Their updates may still be running."""

    @property
    def warming_up(self) -> bool:
        """Whether to act at random: before the first update, unless the weights were trained."""
        return self.steps < self._settings.learning_starts and not self._context.fine_tuning

    def after(self, step: Transitions, progress: float) -> Iterator[Batch]:
        """Store the step, and give the batches that are due."""
        if self.horizon:
            self.horizon.add(step, progress)
            self.normalizer.set_gamma(self.horizon.gamma)
        self.add(step)
        for _ in range(self._due()):
            self._awaits_errors = self.buffer.prioritized
            yield self.sample(progress)
            if self._awaits_errors:
                raise UsageError(
                    f"{self._settings.name} gives no TD errors, so it cannot prioritise. Use the "
                    "uniform sampler, or call batches.prioritize(batch, errors) in its update."
                )

    def _settle_priorities(self) -> None:
        if self._errors:
            self._context.capture.stream.wait()
            errors, self._errors = self._errors, []
            for each in errors:
                self.buffer.prioritize(*each)

    def add(self, step: Transitions) -> None:
        """Store a step of some environments."""
        self._settle_priorities()
        if self._settings.clip_rewards:
            step = step._replace(reward=step.reward.clip(-1, 1))
        self.buffer.add(step)
        self.steps += len(step.reward)
        self.normalizer.add(step, self.drawn)

    def sample(self, progress: float) -> Batch:
        """A normalised batch, with its share from the log if there is one."""
        if self._errors and (len(self._errors) >= _PRIORITY_LAG or not self.buffer.proportional):
            self._settle_priorities()
        size = self._settings.batch_size
        logged = int(size * self._settings.logged_share) if self.log else 0
        batch = self.buffer.sample(size - logged, progress)
        if self.log and logged:
            batch = self.log.added_to(batch, logged)
        if self.horizon:
            if self.drawn % _SETTLE_EVERY == 0:
                self.horizon.settle(self._context.peers)
            batch = batch._replace(discount=self.horizon.lengthened(batch.discount))
        batch = self.normalizer.normalized(batch, self.drawn)
        self.drawn += 1
        return batch

    def prioritize(self, batch: Batch, errors: Array) -> None:
        """Report the batch's `[batch]` TD errors, for a sampler that has priorities."""
        self._awaits_errors = False
        if self.buffer.prioritized:
            # A queued update has yet to fill its array. Any other may be the learner's to reuse.
            is_queued = self._context.capture.stream.pending
            self._errors.append((batch, errors if is_queued else np.asarray(errors).copy()))

    def limit_backlog(self, most: int) -> None:
        """After steps that were only added: forgo all but about `most` of their updates."""
        settings = self._settings
        bursts = (self.drawn + most) // settings.updates
        self.steps = min(self.steps, settings.learning_starts + bursts * settings.train_every)

    def _due(self) -> int:
        settings, context = self._settings, self._context
        bursts = (self.steps - settings.learning_starts) // settings.train_every + 1
        if (due := bursts * settings.updates - self.drawn) <= 0:
            return 0
        # Ranks must update together, so none may start sooner because its episodes ended early.
        surely_drawable = settings.batch_size + context.num_envs * settings.n_step
        if context.peers.count > 1 and self.steps < surely_drawable:
            return 0
        return due if self.buffer.replay.can_sample(settings.batch_size) else 0

    def summary(self, reports: Sequence[Metrics]) -> Metrics:
        """The latest update's, and gamma if that may change."""
        return {**reports[-1], "gamma": self.horizon.gamma} if self.horizon else reports[-1]

    def reward_scale(self) -> float:
        """What rewards are divided by."""
        return self.normalizer.reward_scale()

    def state_dict(self) -> State:
        """With the latest errors in the store, where the next step would put them."""
        self._settle_priorities()
        return super().state_dict()


class BatchesWithBonus(ReplayBatches):
    """Adds the exploration bonus to a batch's rewards. The store and their scale never see it."""

    def __init__(self, settings: "OffPolicy", context: Context, *parts: Any) -> None:
        super().__init__(settings, context, *parts)
        self.bonus = ExplorationBonus(settings, settings.capacity, context)

    def after(self, step: Transitions, progress: float) -> Iterator[Batch]:
        """Count the step too."""
        self.bonus.add(step, progress)
        return super().after(step, progress)

    def sample(self, progress: float) -> Batch:
        """A batch whose rewards hold the bonus of their n-step windows, by the present counts."""
        batch = super().sample(progress)
        bonus = self.bonus.of(*self.buffer.windows(batch), batch.terminated)
        return batch._replace(reward=batch.reward + bonus)

    def summary(self, reports: Sequence[Metrics]) -> Metrics:
        """The latest update's, and the bonus's."""
        return {**super().summary(reports), **self.bonus.metrics()}


class LogBatches:
    """One batch from the log for each step of the budget, whose content it ignores."""

    def __init__(self, log: LoggedSteps, normalizer: Normalizer, batch_size: int) -> None:
        self._log, self._normalizer, self._batch_size = log, normalizer, batch_size

    def after(self, step: Transitions, progress: float) -> Iterator[Batch]:
        """One normalised batch."""
        yield self._normalizer.normalized(self._log.sample(self._batch_size), 0)

    def summary(self, reports: Sequence[Metrics]) -> Metrics:
        """The one update's."""
        return reports[-1]

    def reward_scale(self) -> float:
        """What rewards are divided by."""
        return self._normalizer.reward_scale()

    def state_dict(self) -> State:
        """That of the log's generator."""
        return {"log": self._log.state_dict()}

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        self._log.load_state_dict(state["log"])
