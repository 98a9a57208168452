"""What learners that draw from the experience store have in common."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from gymnasium.vector.utils import create_empty_array
from torch import nn

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Transitions
from relive.base.nested import Array, Nested
from relive.base.settings import Count, Fraction, Natural, NonNegative, Positive
from relive.base.state import State
from relive.learners.learner import Algorithm, Context, Metrics, Part, anneal, restore, snapshot
from relive.optim import Adam
from relive.policies.inputs import is_image, leaf_spaces, update_statistics
from relive.policies.policy import Policy
from relive.replay import Batch, Proportional, Rank, Replay, Sampler
from relive.replay.samplers import SAMPLERS

TensorBatch: TypeAlias = Any
"""A `Batch` as a loss gets it, with a tensor for each array."""
_MEASURED_STEPS = 1_024
"""The steps between renewals of the normalisation, and about as many as the first one sees."""


@dataclass(frozen=True, kw_only=True)
class OffPolicy(Algorithm):
    """The settings of the store, and of when and how much to learn from it."""

    hidden: tuple[Count, ...] = (256, 256)
    """The widths of the layers after the encoder."""
    normalize_observations: bool = False
    """Standardise numbers by running statistics, and subtract the warm-up's mean image."""
    learning_rate: Positive = 1e-3
    """Adam's step size at the start."""
    final_learning_rate_scale: Fraction = 1.0
    """The share of learning_rate that is left at the end of the budget; it falls linearly."""
    adam_epsilon: Positive = 1e-8
    """Larger values damp the steps of weights whose gradients are tiny."""
    max_grad_norm: NonNegative = 10.0
    """Longer gradients are scaled down to this norm. 0 turns that off."""
    gamma: Fraction = 0.99
    """The discount. The agent looks about 1 / (1 - gamma) steps ahead."""
    n_step: Count = 1
    """Real rewards summed before bootstrapping. More spreads credit faster, with more noise."""
    clip_rewards: bool = False
    """Learn from rewards clipped to [-1, 1]. Reported returns stay unclipped."""
    batch_size: Count = 64
    """Steps in one update."""
    learning_starts: Natural = 1_000
    """Steps taken at random before the first update."""
    train_every: Count = 1
    """Steps, over all environments, between bursts of updates."""
    updates: Count = 1
    """Updates in one burst."""
    capacity: Count = 100_000
    """Steps that the store holds."""
    frame_stack: Natural = 0
    """Compress images, which stack this many frames on their first axis. 0 stores them raw."""
    sampler: Literal["uniform", "shuffled", "proportional", "rank", "greedy"] = "uniform"
    """How steps are drawn. The last three prefer steps with a large TD error."""
    priority_alpha: NonNegative = 0.6
    """How strongly proportional and rank sampling follow priorities; 0 is uniform."""
    priority_beta: Fraction = 0.4
    """How much of that bias importance weights undo at the start; it rises to 1."""


class ReplayLearner:
    """Storing, sampling and updating, and the schedule by which `learn` does the three.

    A subclass has `act`, `_update`, `_sync_target` if it has a target network, and in `_parts`
    whatever else a checkpoint must hold.
    """

    def __init__(
        self, settings: OffPolicy, policy: Policy, context: Context, action: Array
    ) -> None:
        """`action` is a batch of one, in the form that `act` gives."""
        self._common, self._peers = settings, context.peers
        self._policy = policy.eval()
        self._rng = np.random.default_rng(context.seed)
        self.replay = _make_store(settings, context, int(self._rng.integers(2**31)))
        self.replay.reserve(create_empty_array(context.spaces.observation), action)
        self._prioritized = SAMPLERS[settings.sampler].prioritised
        # Peers must update together, so none may start sooner because its episodes ended early.
        surely_drawable = settings.batch_size + context.num_envs * settings.n_step
        self._earliest = surely_drawable if context.peers.count > 1 else 0
        self._steps = self._updates = 0
        self._progress = 0.0
        self._unmeasured: list[Nested] = []
        leaves = nested.leaves(leaf_spaces(context.spaces.observation))
        self._has_numbers = not all(map(is_image, leaves))

    @property
    def _warming_up(self) -> bool:
        return self._steps < self._common.learning_starts

    def _update(self, batch: Batch, learning_rate: float) -> tuple[Any, Metrics]:
        """One gradient step. Returns the TD errors, as an array or a tensor, and metrics."""
        raise NotImplementedError

    def _sync_target(self) -> None:
        """Make the target network a copy of the online one."""

    def _adam(self, network: nn.Module) -> Adam:
        limits = {"max_norm": self._common.max_grad_norm, "epsilon": self._common.adam_epsilon}
        return Adam(network.parameters(), self._peers, **limits)

    def _parts(self) -> dict[str, Part]:
        return {"replay": self.replay, "rng": self._rng}

    def learn(self, step: Transitions, progress: float) -> Metrics | None:
        """Store the step, and make the updates that are due."""
        self.store(step)
        self._progress, metrics = progress, None
        for _ in range(self._updates_due()):
            metrics = self.update(self.sample())
        return metrics

    def store(self, step: Transitions) -> None:
        """Add a step to the store."""
        settings = self._common
        reward = step.reward.clip(-1, 1) if settings.clip_rewards else step.reward
        self.replay.add(step.obs, step.action, reward, *step[3:6], env_ids=step.env_ids)
        self._steps += len(reward)
        if settings.normalize_observations and self._should_measure():
            self._unmeasured.append(step.obs)

    def sample(self) -> Batch:
        """Draw a batch from the store."""
        beta = anneal(self._common.priority_beta, 1, self._progress)
        return self.replay.sample(self._common.batch_size, beta=beta)

    def update(self, batch: Batch) -> Metrics:
        """Take one gradient step on a batch from `sample`, and renew its priorities."""
        settings = self._common
        if settings.normalize_observations:
            self._renew_normalization()
        self._updates += 1
        rate = settings.learning_rate * anneal(
            1, settings.final_learning_rate_scale, self._progress
        )
        errors, metrics = self._update(batch, rate)
        if self._prioritized:
            self.replay.update_priorities(batch.ids, _as_array(errors))
        return {**metrics, "learning_rate": rate}

    def _updates_due(self) -> int:
        settings = self._common
        bursts = (self._steps - settings.learning_starts) // settings.train_every + 1
        due = bursts * settings.updates - self._updates
        ready = due > 0 and self._steps >= self._earliest
        return due if ready and self.replay.can_sample(settings.batch_size) else 0

    def _should_measure(self) -> bool:
        """Steps are measured as they arrive, since a sampler's are not typical of them."""
        if self._updates:  # A number may be constant at first, and so unreadable if left at that.
            return self._has_numbers
        chance = _MEASURED_STEPS / max(self._common.learning_starts, 1)
        return not self._unmeasured or chance >= 1 or self._rng.random() < chance

    def _renew_normalization(self) -> None:
        """It goes by the count of updates, on which all peers agree."""
        settings = self._common
        period = max(1, _MEASURED_STEPS // settings.train_every) * settings.updates
        if self._updates % period or (self._updates and not self._has_numbers):
            return
        obs = nested.concatenate(self._unmeasured)
        update_statistics(self._policy, obs, self._peers)
        self._unmeasured = [nested.take(obs, [-1])]  # No step may arrive before the next renewal.
        if not self._updates:
            self._sync_target()

    def state_dict(self) -> State:
        """The store, the counts and the subclass's `_parts`."""
        return snapshot(self._parts()) | {
            "counts": (self._steps, self._updates, self._progress),
            "unmeasured": [nested.concatenate(self._unmeasured)] if self._unmeasured else [],
        }

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        restore(self._parts(), state)
        self._steps, self._updates, self._progress = state["counts"]
        self._unmeasured = state.get("unmeasured", [])


def _as_array(errors: Any) -> Array:
    array: Array = errors if isinstance(errors, np.ndarray) else errors.numpy(force=True)
    return array


def _make_store(settings: OffPolicy, context: Context, seed: int) -> Replay:
    if settings.capacity < max(settings.batch_size, context.num_envs * settings.n_step * 2):
        raise UsageError(
            f"A capacity of {settings.capacity} is too small. It must be at least batch_size, "
            "and at least twice num_envs times n_step."
        )
    frame_stack: Any = settings.frame_stack or None
    spaces = leaf_spaces(context.spaces.observation)
    if frame_stack and isinstance(spaces, dict):
        frame_stack = {key: frame_stack for key, space in spaces.items() if is_image(space)}
    return Replay(
        settings.capacity,
        num_envs=context.num_envs,
        frame_stack=frame_stack,
        n_step=settings.n_step,
        gamma=settings.gamma,
        sampler=_make_sampler(settings),
        seed=seed,
    )


def _make_sampler(settings: OffPolicy) -> Sampler:
    kind = SAMPLERS[settings.sampler]
    if issubclass(kind, Proportional | Rank):
        return kind(settings.priority_alpha, settings.priority_beta)
    return kind()
