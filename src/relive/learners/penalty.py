"""Limits on costs as a Lagrangian: any learner maximises the reward less multipliers times costs.

A PI controller sets the multipliers from the costs of whole episodes (Stooke et al., 2020), so
nothing depends on a learned estimate of cost.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from relive.base.compiled import kernel
from relive.base.experience import Transitions
from relive.base.nested import Array
from relive.base.state import State
from relive.learners.checkpointed import Checkpointed
from relive.learners.replay_buffers import ReplayBuffer
from relive.replay import Batch

if TYPE_CHECKING:
    from relive.learners.off_policy import OffPolicy


_INTEGRAL, _PROPORTIONAL = (0.15, 0.04), (0.6, 0.16)
"""The gains at the start and at the end of the budget, in the logarithm of a multiplier. The
integral one is for each hundredth of the budget. A policy integrates too, so it must be small."""
_LONGEST_STRIDE = 3
"""In hundredths of the budget. One measurement says no more after a longer wait."""
_ERROR_MEMORY = 0.8
_NEAR = 0.25
"""Within this share of its aim, a cost's error shrinks with its excess, so that it can settle."""
_EASING = 0.2
"""How fast a multiplier falls while its cost is exactly the limit, as it can be at a limit of 0."""
_KNEE, _FIRST, _HIGHEST = 0.02, 0.5, 150.0
"""Of a relative multiplier. It moves by factors above the knee, and by steps down to 0 below it."""
_DISCOUNT = 0.99
_MOST_SPREADS = 3
"""The rewards count for at most so many deviations, however large their offset."""


class Penalty(Checkpointed):
    """Combines rewards and costs into the reward that is learned from.

    That is `(reward - sum(multiplier * cost)) / (1 + sum(relative))`. A relative multiplier has no
    unit: at 1, discounted sums of the weighted cost and of the reward are of equal size.
    """

    transient = ("latest",)

    def __init__(self, num_envs: int, keys: int) -> None:
        self.integral, self.relative = (
            np.full(keys, math.log1p(_FIRST / _KNEE)),
            np.full(keys, _FIRST),
        )
        self.mean_square_excess, self.measured = np.zeros(keys), 0.0
        self.times_over = np.zeros(keys, int)
        """For each cost, the latest measurements in a row that were above its aim."""
        self.running, self.products = np.zeros((num_envs, 2 + keys)), np.zeros((2 + keys, 2 + keys))
        """Discounted sums of a constant 1, the reward and each cost; and their Gram matrix."""
        self.ages, self.lengths = np.zeros(num_envs), np.zeros(3)
        """Of each episode under way; and the count, sum and sum of squares of those that ended."""
        self.units = np.zeros(keys)
        """The multipliers at which the relative ones are 1, or 0 while that is unknown."""
        self.weights = np.ones(1 + keys)
        """Of the reward, and then of each cost."""
        self.latest: tuple[Array, Array] | None = None
        """The rewards and costs of the last step, until a replay buffer takes them."""

    @property
    def multipliers(self) -> Array:
        """What a unit of each cost is now worth in reward."""
        multipliers: Array = self.weights[1:] / self.weights[0]
        return multipliers

    def apply(self, step: Transitions, costs: Array) -> Transitions:
        """The step with penalised rewards. `costs` is `[rows, keys]`."""
        self.latest, ended = (step.reward, costs), step.terminated | step.truncated
        _measure(step.reward, costs, step.env_ids, ended, self.running, self.products)
        _count(step.env_ids, ended, self.ages, self.lengths)
        if not self.measured:
            self.units = self._units_now()
            self._renew_weights()
        penalized = self.weights[0] * step.reward - costs @ self.weights[1:]
        return step._replace(reward=penalized.astype(step.reward.dtype))

    def steer(
        self, costs: Array, aims: Array, noise: Array, progress: float, stride: float
    ) -> None:
        """Take in the measured costs, `stride` of the budget after the last time.

        The error is the excess over its recent root mean square, so the gains suit any scale.
        `noise` is the standard error of a cost that is at its aim.
        """
        excess, self.measured = costs - aims, 1 + _ERROR_MEMORY * self.measured
        self.times_over = (self.times_over + 1) * (excess > 0)
        # A cost can be far above its aim but not far below. Remembering that would stall the fall.
        plausible = np.maximum(np.abs(aims), -excess) + 2 * noise
        remembered = self.mean_square_excess
        np.minimum(remembered, plausible**2, out=remembered, where=excess < 0)
        self.mean_square_excess += (excess**2 - self.mean_square_excess) / self.measured
        size = np.sqrt(self.mean_square_excess + (_NEAR * aims) ** 2)
        error = np.divide(excess, size, out=np.full(len(excess), -_EASING), where=excess != 0)
        integral, proportional = (
            first * (last / first) ** min(progress, 1) for first, last in (_INTEGRAL, _PROPORTIONAL)
        )
        before, self.units = self.units, self._units_now()
        # A new unit must not move the multiplier, or the controller would have to chase it.
        ratio = np.divide(before, self.units, out=np.ones(len(before)), where=before > 0)
        held = np.log1p(ratio * np.expm1(self.integral))
        change = integral * min(100 * stride, _LONGEST_STRIDE) * error
        self.integral = (held + change).clip(0, math.log1p(_HIGHEST / _KNEE))
        self.relative = _KNEE * np.expm1(self.integral + proportional * error).clip(0)
        self._renew_weights()

    def _units_now(self) -> Array:
        squares, (count, total, total_squares) = self.products.diagonal(), self.lengths
        reward, costs = squares[1], squares[2:]
        spread = reward - self.products[0, 1] ** 2 / max(squares[0], 1)
        if count:  # An offset matters as far as the episodes differ in length.
            spread += reward * (count * total_squares / total**2 - 1)
        if spread > 1e-13 * reward:  # Beyond the rounding of a constant.
            reward = min(reward, _MOST_SPREADS**2 * spread)
        units: Array = np.sqrt(np.divide(reward, costs, out=np.zeros(len(costs)), where=costs > 0))
        return units

    def _renew_weights(self) -> None:
        multipliers = self.relative * np.where(self.units > 0, self.units, 1)
        self.weights = np.append(1, multipliers) / (1 + self.relative.sum())


@kernel
def _measure(
    reward: Array, costs: Array, env_ids: Array, ended: Array, running: Array, products: Array
) -> None:
    """Add the products of each episode's discounted sums so far to `products`."""
    for row, env in enumerate(env_ids):
        sums = running[env]
        for column in range(len(sums)):
            value = costs[row, column - 2] if column > 1 else reward[row] if column else 1.0
            sums[column] = value + _DISCOUNT * sums[column]
            for other in range(column + 1):
                products[other, column] += sums[other] * sums[column]
        if ended[row]:
            sums[:] = 0


@kernel
def _count(env_ids: Array, ended: Array, ages: Array, lengths: Array) -> None:
    for row, env in enumerate(env_ids):
        ages[env] += 1
        if ended[row]:
            for power in range(3):
                lengths[power] += ages[env] ** power
            ages[env] = 0


class PenalizedBuffer(ReplayBuffer):
    """Stores rewards and costs apart, so that old steps are penalised by the present multipliers.

    The costs lie in a ring, at their steps' ids.
    """

    def __init__(
        self, buffer: ReplayBuffer, penalty: Penalty, settings: "OffPolicy", num_envs: int
    ) -> None:
        self._buffer, self._penalty, self._gamma = buffer, penalty, settings.gamma
        self.replay, self.prioritized = buffer.replay, buffer.prioritized
        self.proportional = buffer.proportional
        self._costs = np.zeros((settings.capacity, len(penalty.relative)), np.float32)
        self._to_next = np.zeros(settings.capacity, np.int32)
        """How many ids later the same environment's next step came."""
        self._latest, self._steps = np.full(num_envs, -1), 0

    def add(self, step: Transitions) -> None:
        """Store the step that the penalty was last applied to."""
        latest, self._penalty.latest = self._penalty.latest, None
        assert latest is not None, "Each step must be stored before the next is collected."
        self._buffer.add(step._replace(reward=latest[0]))
        _store(latest[1], step.env_ids, self._steps, self._latest, self._costs, self._to_next)
        self._steps += len(step.env_ids)

    def sample(self, size: int, progress: float) -> Batch:
        """A batch whose rewards are penalised over their n-step windows."""
        batch, weights = self._buffer.sample(size, progress), self._penalty.weights
        paid = _window_sums(
            *self.windows(batch), self._costs, self._to_next, weights[1:], self._gamma
        )
        return batch._replace(reward=(weights[0] * batch.reward - paid).astype(np.float32))

    def windows(self, batch: Batch) -> tuple[Array, Array, Array]:
        """As the wrapped buffer has them."""
        return self._buffer.windows(batch)

    def prioritize(self, batch: Batch, errors: Array) -> None:
        """As the wrapped buffer does."""
        self._buffer.prioritize(batch, errors)

    def state_dict(self) -> State:
        """The wrapped buffer's, and the part of the ring that is in use."""
        ring = self._costs[: self._steps], self._to_next[: self._steps], self._latest, self._steps
        return {"buffer": self._buffer.state_dict(), "ring": ring}

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        self._buffer.load_state_dict(state["buffer"])
        costs, to_next, self._latest[:], self._steps = state["ring"]
        self._costs[: self._steps], self._to_next[: self._steps] = costs, to_next


@kernel
def _store(
    new: Array, env_ids: Array, start: int, latest: Array, costs: Array, to_next: Array
) -> None:
    """Put rows into the ring, with ids from `start`. `latest` has each environment's last id."""
    capacity = len(costs)
    for row, env in enumerate(env_ids):
        step = start + row
        if latest[env] >= 0 and step - latest[env] < capacity:
            to_next[latest[env] % capacity] = step - latest[env]
        for key in range(costs.shape[1]):
            costs[step % capacity, key] = new[row, key]
        latest[env] = step


@kernel
def _window_sums(
    ids: Array,
    skipped: Array,
    steps: Array,
    costs: Array,
    to_next: Array,
    weights: Array,
    gamma: float,
) -> Array:
    """Discounted sums of the weighted costs of `steps` steps, which start `skipped` after `ids`."""
    sums = np.zeros(len(ids))
    for row in range(len(ids)):
        at, discount = ids[row] % len(costs), 1.0
        for ahead in range(skipped[row] + steps[row]):
            if ahead >= skipped[row]:
                for key, weight in enumerate(weights):
                    sums[row] += discount * weight * costs[at, key]
                discount *= gamma
            at = (at + to_next[at]) % len(costs)
    return sums
