"""What learners that draw from the experience store have in common."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

import numpy as np
from gymnasium.vector.utils import create_empty_array
from torch import nn

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Transitions
from relive.base.goals import achieved_goal, with_desired_goal
from relive.base.log import Log
from relive.base.nested import Array, Nested
from relive.base.settings import Count, Fraction, Natural, NonNegative, Positive, Range
from relive.base.state import State
from relive.learners.learner import (
    Algorithm,
    Architecture,
    Context,
    Metrics,
    Part,
    anneal,
    restore,
    snapshot,
)
from relive.learners.logged_steps import LoggedSteps
from relive.learners.reward_scale import RewardScale
from relive.learners.sequences import as_batch, sequence_priorities
from relive.optim import Adam
from relive.policies.encoders import Encoder
from relive.policies.inputs import is_image, leaf_spaces, update_statistics
from relive.policies.memory import EpisodeMemories, RecurrentEncoder
from relive.policies.policy import Policy, Spaces
from relive.replay import Batch, Greedy, Hindsight, Proportional, Rank, Replay, Sampler
from relive.replay.samplers import SAMPLERS
from relive.replay.table import NO_STEP

TensorBatch: TypeAlias = Any
"""A `Batch` as a loss gets it, with a tensor for each array."""
_MEASURED_STEPS = 1_024
"""The steps between renewals of the normalisation, and about as many as the first one sees."""


@dataclass(frozen=True, kw_only=True)
class OffPolicy(Algorithm):
    """The settings of the store, and of when and how much to learn from it."""

    off_policy = data_parallel = takes_data = takes_goals = True
    when_absent: ClassVar[Mapping[str, Any]] = {"hindsight": 0.0, "priority_aging": 0.0}

    hidden: Annotated[tuple[Count, ...], Architecture()] = (256, 256)
    """The widths of the layers after the encoder."""
    normalize_observations: Annotated[bool, Architecture(False)] = False
    """Standardise numbers by running statistics, and subtract the warm-up's mean image."""
    memory: Annotated[Natural, Architecture(0)] = 0
    """The size of a recurrent memory, for tasks whose observation is not enough. 0 is none."""
    sequence_length: Count = 8
    """With a memory, the steps in a row that are learned from, and that its gradient spans."""
    burn_in: Natural = 4
    """Steps before those that only bring the stored memory up to date."""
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
    normalize_rewards: Annotated[bool, Architecture()] = False
    """Divide rewards by the running deviation of the discounted return."""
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
    logged_share: Annotated[float, Range(0, 0.95)] = 0.5
    """With data, the share of a batch that is drawn from it."""
    frame_stack: Natural = 0
    """Compress images, which stack this many frames on their first axis. 0 stores them raw."""
    sampler: Literal["uniform", "shuffled", "proportional", "rank", "greedy"] = "uniform"
    """How steps are drawn. The last three prefer steps with a large TD error."""
    priority_alpha: NonNegative = 0.6
    """How strongly proportional and rank sampling follow priorities; 0 is uniform."""
    priority_beta: Fraction = 0.4
    """How much of that bias importance weights undo at the start; it rises to 1."""
    priority_aging: Annotated[float, Range(0, 1_000)] = 32.0
    """How often greedy sampling doubles a waiting step's priority in one pass over the store."""
    hindsight: Fraction = 0.0
    """The share of a batch that gets a goal which its episode went on to achieve. In a goal
    environment the default is 0.8, with n_step 1 and goal_offset."""
    goal_offset: Annotated[bool, Architecture(False)] = False
    """Also show the network the desired goal less the achieved one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.memory and (self.hindsight or self.goal_offset):
            raise UsageError(
                "A memory does not go with hindsight or goal_offset: it holds the old goal."
            )

    def first_update(self, num_envs: int) -> int:
        """After the warm-up, once an n-step window is complete."""
        return max(self.learning_starts, num_envs * self.n_step)

    def shorter_warm_up(self, steps: int, num_envs: int) -> Mapping[str, Any]:
        """Half of the steps."""
        return {"learning_starts": steps // 2}

    def make_encoder(self, spaces: Spaces, module: nn.Module | None) -> Encoder:
        """`module` or the default encoder, followed by the memory if there is one."""
        space, normalize = spaces.observation, self.normalize_observations
        if not self.memory:
            return Encoder(space, module, normalize=normalize, goal_offset=self.goal_offset)
        return RecurrentEncoder(
            space, module, normalize=normalize, size=self.memory, burn_in=self.burn_in
        )


class ReplayLearner:
    """Storing, sampling and updating, and the schedule by which `learn` does the three.

    A subclass has `act`, `_update`, `_sync_target` if it has a target network, and in `_parts`
    whatever else a checkpoint must hold.
    """

    def __init__(
        self, settings: OffPolicy, policy: Policy, context: Context, action: Array
    ) -> None:
        """`action` is a batch of one, in the form that `act` gives."""
        if settings.memory and not policy.memory_size:
            raise UsageError(
                "This network has no memory. Leave memory at 0, or make it an encoder."
            )
        self._common, self._peers = settings, context.peers
        self._policy, self._fine_tuning = policy.eval(), context.fine_tuning
        self._rng = np.random.default_rng(context.seed)
        self.replay = _make_store(settings, context, int(self._rng.integers(2**31)))
        self._memories = EpisodeMemories(context.num_envs, settings.memory)
        extras = self._extras(np.zeros((1, settings.memory), np.float32), np.zeros(1, bool))
        self.replay.reserve(create_empty_array(context.spaces.observation), action, extras=extras)
        self._hindsight = _make_hindsight(settings, context, self.replay)
        self._prioritized = SAMPLERS[settings.sampler].prioritised
        # Peers must update together, so none may start sooner because its episodes ended early.
        surely_drawable = settings.batch_size + context.num_envs * settings.n_step
        self._earliest = surely_drawable if context.peers.count > 1 else 0
        self._steps = self._updates = 0
        self._progress = 0.0
        self._unmeasured: list[Nested] = []
        self._reward_scale = RewardScale(context.num_envs, settings.gamma)
        leaves = nested.leaves(leaf_spaces(context.spaces.observation))
        self._has_numbers = not all(map(is_image, leaves))
        self._logged = None if context.log is None else self._take_in(context.log, context)
        self._from_log = int(settings.batch_size * settings.logged_share) if self._logged else 0

    def _take_in(self, log: Log, context: Context) -> LoggedSteps:
        settings = self._common
        if settings.memory:
            raise UsageError("A log holds no memories to go on from. With data, leave memory at 0.")
        logged = LoggedSteps(
            log,
            n_step=settings.n_step,
            gamma=settings.gamma,
            clip_rewards=settings.clip_rewards,
            seed=int(self._rng.integers(2**31)),
        )
        if settings.normalize_observations and context.reward_scale is None:
            logged.measure(self._policy, self._peers)
        if settings.normalize_rewards:
            self._reward_scale.add_returns(logged.running_returns())
        return logged

    @property
    def _warming_up(self) -> bool:
        return self._steps < self._common.learning_starts and not self._fine_tuning

    def _update(self, batch: Batch, learning_rate: float) -> tuple[Any, Metrics]:
        """One gradient step. Returns the TD errors, as an array or a tensor, and metrics."""
        raise NotImplementedError

    def _sync_target(self) -> None:
        """Make the target network a copy of the online one."""

    def _adam(self, network: nn.Module) -> Adam:
        limits = {"max_norm": self._common.max_grad_norm, "epsilon": self._common.adam_epsilon}
        return Adam(network.parameters(), self._peers, **limits)

    def _parts(self) -> dict[str, Part]:
        parts: dict[str, Part] = {"replay": self.replay, "rng": self._rng}
        if self._common.normalize_rewards:
            parts["reward_scale"] = self._reward_scale
        if self._common.memory:
            parts["memories"] = self._memories
        if self._logged:
            parts["logged"] = self._logged
        return parts

    def _extras(self, memory: Array, first: Array) -> Nested:
        """What a decision must carry, for a sequence to start from its step."""
        return (memory, first) if self._common.memory else None

    def reward_scale(self) -> float:
        """What rewards are divided by, and so the unit of the values."""
        return self._reward_scale.value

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
        extras = step.extras if settings.memory else None
        self.replay.add(*step[:2], reward, *step[3:6], env_ids=step.env_ids, extras=extras)
        self._steps += len(reward)
        self._add_to_statistics(step, reward)

    def _add_to_statistics(self, step: Transitions, reward: Array) -> None:
        settings = self._common
        if settings.normalize_observations and self._should_measure():
            self._unmeasured.append(step.obs)
            if self._hindsight:  # The network will see those as desired goals too.
                self._unmeasured.append(with_desired_goal(step.obs, achieved_goal(step.next_obs)))
        if settings.normalize_rewards:
            self._reward_scale.add(reward, step.env_ids, step.terminated)

    def sample(self) -> Batch:
        """Draw a batch from the store, and its share from the log if there is one."""
        batch = self._sample_own(self._common.batch_size - self._from_log)
        if self._logged and self._from_log:
            return self._logged.added_to(batch, self._from_log)
        return batch

    def _sample_own(self, size: int) -> Batch:
        settings = self._common
        beta = anneal(settings.priority_beta, 1, self._progress)
        if not settings.memory:
            batch = self.replay.sample(size, beta=beta)
            return self._hindsight.relabel(batch) if self._hindsight else batch
        parts = settings.burn_in, settings.sequence_length, settings.n_step
        count = -(-size // settings.sequence_length)
        return as_batch(self.replay.sample_sequences(count, sum(parts) - 1, beta=beta), *parts)

    def update(self, batch: Batch) -> Metrics:
        """Take one gradient step on a batch from `sample`, and renew its priorities."""
        settings = self._common
        if self._hindsight and settings.normalize_rewards:
            self._reward_scale.allow_for(batch.reward, batch.discount)
        # Renewals go by the count of updates, on which all peers agree.
        period = max(1, _MEASURED_STEPS // settings.train_every) * settings.updates
        if self._updates % period == 0:
            self._renew_normalization()
        if settings.normalize_rewards:
            batch = batch._replace(reward=batch.reward / self.reward_scale())
        self._updates += 1
        rate = settings.learning_rate * anneal(
            1, settings.final_learning_rate_scale, self._progress
        )
        errors, metrics = self._update(batch, rate)
        if self._prioritized:
            errors = _as_array(errors)
            priorities = sequence_priorities(batch, errors) if settings.memory else errors
            self.replay.update_priorities(batch.ids.clip(NO_STEP), priorities)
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
        if self._common.normalize_rewards:
            self._reward_scale.renew(self._peers)
        if not self._common.normalize_observations or (self._updates and not self._has_numbers):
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


def _make_hindsight(settings: OffPolicy, context: Context, replay: Replay) -> Hindsight | None:
    if not settings.hindsight:
        return None
    if context.goals is None:
        raise UsageError(
            "Hindsight needs a goal environment: an observation with an achieved_goal and a "
            "desired_goal, and a method compute_reward."
        )
    reward, terminated = context.goals

    def clipped(*goals: Any) -> Any:
        return np.clip(reward(*goals), -1, 1)

    learned_from = clipped if settings.clip_rewards else reward
    return Hindsight(replay, learned_from, terminated, share=settings.hindsight)


def _make_sampler(settings: OffPolicy) -> Sampler:
    kind = SAMPLERS[settings.sampler]
    if issubclass(kind, Proportional | Rank):
        return kind(settings.priority_alpha, settings.priority_beta)
    return Greedy(settings.priority_aging) if kind is Greedy else kind()
