"""The experience store as a learner draws from it: transitions, relabelled ones, or sequences."""

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.vector.utils import create_empty_array

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Transitions
from relive.base.nested import Array, Nested
from relive.base.spaces import leaf_spaces
from relive.base.state import State
from relive.learners.learner import Context, anneal
from relive.learners.sequences import as_batch, sequence_priorities
from relive.policies.inputs import is_image
from relive.policies.memory import HISTORY
from relive.replay import Batch, Hindsight, Proportional, Replay, Sampler
from relive.replay.table import NO_STEP

if TYPE_CHECKING:
    from relive.learners.off_policy import OffPolicy, Replayed


class ReplayBuffer:
    """Gives n-step transitions. Actions are stored as float32 or int64, as networks take them."""

    def __init__(
        self,
        settings: "Replayed",
        context: Context,
        seed: int,
        sampler: Sampler,
        extras: Nested = None,
    ) -> None:
        if settings.capacity < max(settings.batch_size, context.num_envs * settings.n_step * 2):
            raise UsageError(
                f"A capacity of {settings.capacity} is too small. It must be at least batch_size, "
                "and at least twice num_envs times n_step."
            )
        frame_stack: Any = settings.frame_stack or None
        spaces = leaf_spaces(context.spaces.observation)
        if frame_stack and isinstance(spaces, dict):
            frame_stack = {key: frame_stack for key, space in spaces.items() if is_image(space)}
        self.replay = Replay(
            settings.capacity,
            num_envs=context.num_envs,
            frame_stack=frame_stack,
            n_step=settings.n_step,
            gamma=settings.gamma,
            sampler=sampler,
            seed=seed,
        )
        obs, action = map(create_empty_array, context.spaces)
        self.replay.reserve(obs, nested.apply(_as_learned, action), extras=extras)
        self.prioritized, self.proportional = sampler.prioritised, isinstance(sampler, Proportional)
        self._first_beta: float = getattr(settings, "priority_beta", 1.0)

    def add(self, step: Transitions) -> None:
        """Store a step of some environments."""
        self.replay.add(*step[:6], env_ids=step.env_ids)

    def sample(self, size: int, progress: float) -> Batch:
        """Draw `size` transitions."""
        return self.replay.sample(size, beta=self.beta(progress))

    def windows(self, batch: Batch) -> tuple[Array, Array, Array]:
        """For each row: a step's id, how many steps after it the window starts, and its length."""
        return batch.ids, np.zeros_like(batch.steps), batch.steps

    def beta(self, progress: float) -> float:
        """The importance-sampling exponent at this share of the budget."""
        return anneal(self._first_beta, 1, progress)

    def prioritize(self, batch: Batch, errors: Array) -> None:
        """Make the batch's TD errors its priorities. Logged rows have none."""
        self.replay.update_priorities(batch.ids.clip(NO_STEP), errors)

    def state_dict(self) -> State:
        """That of the store."""
        return self.replay.state_dict()

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        self.replay.load_state_dict(state)


def _as_learned(action: Array) -> Array:
    return action.astype(np.float32 if action.dtype.kind == "f" else np.int64)


class HindsightBuffer(ReplayBuffer):
    """Relabels a share of the transitions with goals that were achieved (HER)."""

    def __init__(self, settings: "OffPolicy", context: Context, seed: int) -> None:
        if context.goals is None:
            raise UsageError(
                "Hindsight needs a goal environment: an observation with an achieved_goal and a "
                "desired_goal, and a method compute_reward."
            )
        super().__init__(settings, context, seed, settings.make_sampler())
        reward, terminated = context.goals

        def clipped(*goals: Any) -> Any:
            return np.clip(reward(*goals), -1, 1)

        learned_from = clipped if settings.clip_rewards else reward
        self._hindsight = Hindsight(self.replay, learned_from, terminated, share=settings.hindsight)

    def sample(self, size: int, progress: float) -> Batch:
        """Draw `size` transitions, and relabel their share."""
        return self._hindsight.relabel(super().sample(size, progress))


class SequenceBuffer(ReplayBuffer):
    """Stores the RNN state and episode-start flag with each transition, and draws sequences."""

    def __init__(self, settings: "OffPolicy", context: Context, seed: int, memory: int) -> None:
        extras = np.zeros((1, memory), np.float32), np.zeros(1, bool)
        super().__init__(settings, context, seed, settings.make_sampler(), extras)
        self._settings = settings

    def add(self, step: Transitions) -> None:
        """Store a step of some environments."""
        self.replay.add(*step[:6], env_ids=step.env_ids, extras=step.extras[-2:])

    def sample(self, size: int, progress: float) -> Batch:
        """Draw sequences that hold `size` transitions, rounded up."""
        settings = self._settings
        parts = settings.burn_in, settings.sequence_length, settings.n_step
        count, beta = -(-size // settings.sequence_length), self.beta(progress)
        return as_batch(self.replay.sample_sequences(count, sum(parts) - 1, beta=beta), *parts)

    def windows(self, batch: Batch) -> tuple[Array, Array, Array]:
        """A row's window starts some way into its sequence."""
        settings = self._settings
        span = settings.burn_in + settings.sequence_length + settings.n_step
        start = (batch.obs[HISTORY].rows % span).astype(np.int32)
        return batch.ids.repeat(settings.sequence_length), start, batch.steps

    def prioritize(self, batch: Batch, errors: Array) -> None:
        """Give each sequence one priority."""
        super().prioritize(batch, sequence_priorities(batch, errors))
