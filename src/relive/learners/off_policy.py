"""What learners that draw from the experience store have in common."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from gymnasium.vector.utils import create_empty_array

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Transitions
from relive.base.nested import Array
from relive.base.settings import Count, Fraction, Natural, NonNegative, Positive
from relive.base.state import State
from relive.learners.learner import Algorithm, Context, Metrics, Part, anneal, restore, snapshot
from relive.policies.inputs import is_image, leaf_spaces, update_statistics
from relive.policies.policy import Policy
from relive.replay import Batch, Proportional, Rank, Replay, Sampler
from relive.replay.samplers import SAMPLERS


@dataclass(frozen=True, kw_only=True)
class OffPolicy(Algorithm):
    hidden: tuple[Count, ...] = (256, 256)
    """The widths of the layers after the encoder."""
    normalize_observations: bool = False
    """Standardise numbers and subtract the mean image, as measured when learning starts."""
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
    """Stores every step and calls `_update` on schedule."""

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

    @property
    def _warming_up(self) -> bool:
        return self._steps < self._common.learning_starts

    def _update(self, batch: Batch, learning_rate: float) -> tuple[Any, Metrics]:
        """One gradient step. Returns the TD errors, as an array or a tensor, and metrics."""
        raise NotImplementedError

    def _sync_target(self) -> None:
        raise NotImplementedError

    def _parts(self) -> dict[str, Part]:
        return {"replay": self.replay, "rng": self._rng}

    def learn(self, step: Transitions, progress: float) -> Metrics | None:
        settings = self._common
        reward = step.reward.clip(-1, 1) if settings.clip_rewards else step.reward
        self.replay.add(step.obs, step.action, reward, *step[3:6], env_ids=step.env_ids)
        self._steps += len(reward)
        self._progress = progress
        bursts = (self._steps - settings.learning_starts) // settings.train_every + 1
        due = bursts * settings.updates
        if due <= self._updates or self._steps < self._earliest:
            return None
        if not self.replay.can_sample(settings.batch_size):
            return None
        if not self._updates and settings.normalize_observations:
            self._measure_observations()

        rate = settings.learning_rate * anneal(1, settings.final_learning_rate_scale, progress)
        beta = anneal(settings.priority_beta, 1, progress)
        while self._updates < due:
            self._updates += 1
            batch = self.replay.sample(settings.batch_size, beta=beta)
            errors, metrics = self._update(batch, rate)
            if self._prioritized:
                self.replay.update_priorities(batch.ids, _as_array(errors))
        return {**metrics, "learning_rate": rate}

    def _measure_observations(self) -> None:
        size = self._common.batch_size
        obs = nested.concatenate([self.replay.sample(size).obs for _ in range(-(-1024 // size))])
        update_statistics(self._policy, obs, self._peers)
        self._sync_target()

    def state_dict(self) -> State:
        return snapshot(self._parts()) | {"counts": (self._steps, self._updates, self._progress)}

    def load_state_dict(self, state: State) -> None:
        restore(self._parts(), state)
        self._steps, self._updates, self._progress = state["counts"]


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
