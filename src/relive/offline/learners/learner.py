"""What learners from logged data have in common."""

from dataclasses import dataclass, replace

from relive.base.errors import UsageError
from relive.base.experience import Transitions
from relive.base.nested import Array, Nested
from relive.base.settings import Count, Fraction, NonNegative
from relive.learners.learner import Algorithm, Context, Metrics, Part
from relive.learners.off_policy import OffPolicy, ReplayLearner
from relive.policies.policy import Policy


@dataclass(frozen=True, kw_only=True)
class Offline(OffPolicy):
    """Without an environment, a step of the budget is one update."""

    takes_goals = False

    hidden: tuple[Count, ...] = (128, 128)
    """The widths of the layers after the encoder."""
    normalize_observations: bool = True
    """Standardise numbers by the log's statistics, and subtract its mean image."""
    normalize_rewards: bool = True
    """Divide rewards by the deviation of the log's discounted returns."""
    final_learning_rate_scale: Fraction = 0.01
    """The share of learning_rate that is left at the end of the budget; it falls linearly."""
    max_grad_norm: NonNegative = 0.0
    """Longer gradients are scaled down to this norm. 0 turns that off."""
    batch_size: Count = 128
    """Steps in one update."""
    capacity: Count = 1_000_000
    """Online, the new steps that the store holds. The log is always held whole."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.memory or self.hindsight or self.sampler != "uniform":
            raise UsageError(f"{self.name} has no memory, no hindsight and only uniform sampling.")

    def for_online(self) -> Algorithm:
        """What goes on from these weights in an environment."""
        return self

    def continued(self) -> Algorithm:
        """What goes on from these weights in an environment."""
        return self.for_online()


class OfflineLearner(ReplayLearner):
    """Learns from the log alone, or from it and an environment. Its units never change."""

    def __init__(self, settings: Offline, policy: Policy, context: Context, action: Nested) -> None:
        if context.log is None and context.reward_scale is None:
            raise UsageError(
                f"{settings.name} starts from logged data: relive offline train DATA, or --data."
            )
        self._offline = context.offline
        if context.offline:  # Nothing will be stored.
            settings = replace(settings, capacity=settings.batch_size + 2 * settings.n_step)
        super().__init__(settings, policy, context, action)
        if context.reward_scale is not None:
            self._reward_scale.value = context.reward_scale
        elif settings.normalize_rewards:
            self._reward_scale.renew(context.peers)

    def learn(self, step: Transitions, progress: float) -> Metrics | None:
        """Offline, one update. Online, as any learner on the store."""
        if not (self._offline and self._logged):
            return super().learn(step, progress)
        self._progress = progress
        return self.update(self._logged.sample(self._common.batch_size))

    def _add_to_statistics(self, step: Transitions, reward: Array) -> None:
        pass

    def _renew_normalization(self) -> None:
        pass

    def _parts(self) -> dict[str, Part]:
        return {name: part for name, part in super()._parts().items() if name != "reward_scale"}
