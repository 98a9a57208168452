"""Hindsight replay (Andrychowicz et al., 2017): steps, as if they had aimed where they went."""

from typing import NamedTuple

import numpy as np

from relive.base import nested
from relive.base.compiled import inlined
from relive.base.errors import UsageError
from relive.base.goals import (
    GoalFunction,
    achieved_goal,
    desired_goal,
    has_goals,
    with_desired_goal,
)
from relive.base.native import entry
from relive.base.nested import Array, Nested
from relive.base.splitmix import random_below, random_fraction
from relive.replay import table
from relive.replay.batch import Batch
from relive.replay.goal_evidence import TOLERANCE, GoalEvidence, gap_of
from relive.replay.goal_functions import Batched, equal_rows, require_alike
from relive.replay.replay import Replay, single_steps
from relive.replay.storage import Storage
from relive.replay.table import NEXT, NO_STEP, OLDEST, Table

SHARE = 0.8


class _Windows(NamedTuple):
    """The single steps of some n-step windows, a window after another."""

    steps: Batch
    window: Array  # int64[steps]: which one each belongs to
    position: Array  # int64[steps]: its place in that, from 0
    starts: Array  # int64[windows]: where each begins among the steps


class Hindsight:
    """Gives a share of a batch's steps a goal that their own episode went on to achieve.

    Observations must be dicts with an `achieved_goal` and a `desired_goal`. The store's generator
    chooses the goals, so saving the store saves all that there is to save.

    Args:
        replay: The store that the batches come from.
        compute_reward: A step's reward, from the goal that it achieved, the desired one and an
            `info`, which is empty. It is called for many steps at once if it can take them.
        compute_terminated: Likewise, whether a step ends its episode. Without it, a new goal
            ends the episode if reaching a goal has always done so in the store.
        share: The chance that a step is given another goal.
    """

    def __init__(
        self,
        replay: Replay,
        compute_reward: GoalFunction,
        compute_terminated: GoalFunction | None = None,
        *,
        share: float = SHARE,
    ) -> None:
        if not 0 <= share <= 1:
            raise UsageError(f"share must be a number from 0 to 1, not {share!r}.")
        self._replay, self._share = replay, float(share)
        self._reward = Batched(compute_reward, "compute_reward")
        self._ends = (
            Batched(compute_terminated, "compute_terminated") if compute_terminated else None
        )
        self._storage: Storage | None = None

    def relabel(self, batch: Batch) -> Batch:
        """A copy of a batch from `sample`, with new goals and the windows that follow from them."""
        storage, sources = self._storage_of(batch), np.empty(len(batch.ids), np.int64)
        ids = np.ascontiguousarray(batch.ids, np.int64)
        _draw_sources(storage.table, self._later, self._replay._random, ids, self._share, sources)
        rows = np.flatnonzero(sources != NO_STEP)
        batch = Batch(*nested.apply(np.copy, tuple(batch)))
        if not len(rows):
            return batch
        goals = achieved_goal(single_steps(storage, sources[rows]).next_obs)
        steps, window, position, starts = _windows(storage, ids[rows], batch.steps[rows])
        reward, ends = self._outcomes(steps, nested.take(goals, window))

        stop = np.where(ends, position + 1, batch.steps[rows][window])
        lengths = np.minimum.reduceat(stop, starts)
        last, discounts = starts + lengths - 1, storage.table.discounts
        counted = reward * discounts[position] * (position < lengths[window])
        batch.reward[rows] = np.add.reduceat(counted, starts)
        batch.steps[rows], batch.terminated[rows] = lengths, ends[last]
        batch.discount[rows] = discounts[lengths] * ~ends[last]
        nested.put(
            batch.next_obs, rows, with_desired_goal(nested.take(steps.next_obs, last), goals)
        )
        nested.put(desired_goal(batch.obs), rows, goals)
        return batch

    def _outcomes(self, steps: Batch, goals: Nested) -> tuple[Array, Array]:
        """The reward and the termination of single steps under `goals`.

        What the old goal does not explain, such as a cost of acting or a crash, stays as it was.
        """
        achieved, old = achieved_goal(steps.next_obs), desired_goal(steps.obs)
        reward, old_reward = self._reward(achieved, goals), self._reward(achieved, old)
        rules = self._evidence.rules()
        success = old_success = np.zeros(len(reward), bool)
        if rules.success_ends or rules.bonus:
            success = gap_of(self._reward, reward, goals) >= rules.success_gap
            old_success = gap_of(self._reward, old_reward, old) >= rules.success_gap
        reward = rules.scale * reward + rules.bonus * success
        old_reward = rules.scale * old_reward + rules.bonus * old_success
        rest = steps.reward - old_reward
        unexplained = np.abs(rest) > TOLERANCE * np.abs(old_reward).max()
        if unexplained.any():
            # Where the goal changed within a step, either of the two may have been rewarded.
            unexplained &= equal_rows(old, desired_goal(steps.next_obs))
        ends = steps.terminated.copy()
        if ends.any():
            achieved_at_end = nested.take(achieved, ends)
            ends[ends] = ~self._ends_at(achieved_at_end, nested.take(old, ends))
        if self._ends:
            ends |= self._ends(achieved, goals) != 0
        elif (reached_old := steps.terminated & ~ends).any():
            ends[reached_old] = self._ends_at(*nested.take((achieved, goals), reached_old))
        if rules.success_ends:
            ends = ends & ~old_success | success
        return reward + rest * unexplained, ends

    def _ends_at(self, achieved: Nested, goals: Nested) -> Array:
        """Whether these goals explain the end of an episode."""
        if self._ends:
            ends: Array = self._ends(achieved, goals) != 0
            return ends
        return self._reward(achieved, goals) >= self._reward(goals, goals)

    def _storage_of(self, batch: Batch) -> Storage:
        storage = self._replay._storage
        if not isinstance(batch, Batch) or not has_goals(batch.obs):
            raise UsageError(
                "Hindsight needs a batch from sample, whose observations are dicts with an "
                "achieved_goal and a desired_goal."
            )
        oldest, end = (0, 0) if storage is None else storage.counters[[OLDEST, NEXT]]
        if storage is None or not oldest <= batch.ids.min() <= batch.ids.max() < end:
            raise UsageError("The store does not hold these steps. Relabel a batch before adding.")
        if storage is not self._storage:  # Loading a state replaces it.
            require_alike(*nested.take((achieved_goal(batch.obs), desired_goal(batch.obs)), 0))
            self._storage, self._later = storage, np.zeros(storage.capacity, np.int64)
            self._evidence = GoalEvidence(storage, self._reward, self._ends)
        return storage


def _windows(storage: Storage, first: Array, lengths: Array) -> _Windows:
    ids = np.full((len(first), lengths.max()), NO_STEP, np.int64)
    ids[:, 0] = first
    table.follow(storage.table, ids)
    window, position = np.nonzero((np.arange(ids.shape[1]) < lengths[:, None]) & (ids != NO_STEP))
    steps = single_steps(storage, ids[window, position])
    return _Windows(steps, window, position, np.flatnonzero(position == 0))


@entry
def _draw_sources(
    table: Table, later: Array, random: Array, ids: Array, share: float, sources: Array
) -> None:
    """For each id, NO_STEP or else any step from it to its episode's latest, with equal chances."""
    for i in range(len(ids)):
        step, sources[i] = ids[i], NO_STEP
        if random_fraction(random) >= share:
            continue
        span, env = _latest(table, later, step) - step + 1, table.heads[step % len(later)].env
        # Within that span, all steps of the environment are of this episode.
        source = step + random_below(random, span)
        while table.heads[source % len(later)].env != env:
            source = step + random_below(random, span)
        sources[i] = source


@inlined
def _latest(table: Table, later: Array, step: int) -> int:
    """The latest step of an episode. The way there is shortened for the next time."""
    latest, following = step, _ahead(table, later, step)
    while following != latest:
        latest, following = following, _ahead(table, later, following)
    while step != latest:
        following = _ahead(table, later, step)
        later[step % len(later)], step = latest, following
    return latest


@inlined
def _ahead(table: Table, later: Array, step: int) -> int:
    """The furthest step known to follow. What an evicted step left in `later` lies before it."""
    row = step % len(later)
    furthest: int = max(later[row], step + table.heads[row].to_follower)
    return furthest
