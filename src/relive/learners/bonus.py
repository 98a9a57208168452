"""A count-based exploration bonus, worked out when a step is learned from, so never stale.

In one tiling, a step's novelty is 1 / sqrt(N) for the N visits so far to the tile that it reached
(Tang et al., 2017), and less if its episode had been there before (Zhang et al., 2021). The bonus
is the novelty over that of recent steps, less one, averaged over the tilings. So it has no unit,
and is 0 where every step is equally new.

A terminal state is absorbing: its bonus is paid for ever. Otherwise the agent would shun the end
of an episode, or seek it, whatever lay there.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from relive.base import nested
from relive.base.compiled import kernel
from relive.base.experience import Transitions
from relive.base.nested import Array
from relive.base.settings import ConflictError, NonNegative
from relive.learners.batch_learner import BatchAlgorithm
from relive.learners.checkpointed import Checkpointed
from relive.learners.learner import Context
from relive.learners.tilings import TILES, TILINGS, Readings, Tilings, find_tiles, fit_tilings

_FADES_FROM, _FADED_AT = 0.4, 0.7
"""Shares of the budget. The rest of it is for learning the reward alone."""
_FITTED_STEPS = 2_048
"""Until there are so many steps, each doubling of them fits the tilings anew."""
_RECENT_STEPS = 2_000
_REVISIT = 0.25
"""The share of its novelty that a tile has for an episode which has been there before."""
_LARGEST_RATIO = 10.0
_LONGEST_HORIZON = 1_000


@dataclass(frozen=True, kw_only=True)
class WithBonus(BatchAlgorithm):
    """The setting of an algorithm whose source of batches can add the bonus to rewards."""

    exploration_bonus: NonNegative = 0.0
    """The weight of a count-based bonus for reaching seldom-seen states, for a sparse or deceptive
    reward. 1 suits any scale of reward, and 0 is off. It has faded by 70% of the budget."""

    def check(self) -> None:
        """The bonus has the unit of a scaled reward."""
        super().check()
        if self.exploration_bonus and not (self.normalize_rewards or self.clip_rewards):
            raise ConflictError(
                "exploration_bonus needs normalize_rewards or clip_rewards, which set its scale.",
                *("exploration_bonus", "normalize_rewards", "clip_rewards"),
            )


class Counts(NamedTuple):
    """What has been visited."""

    lifetime: Array
    """float32 [tilings, tiles]."""
    episodic: Array
    """uint16 [envs, tiles]: a bit for each tiling, set if the open episode has been in the tile."""
    recent: Array
    """[tilings]: the running mean of the novelty, as steps arrive."""
    latest: Array
    """int64 [envs]: the id of the open episode's latest step, or -1."""


class Visits(NamedTuple):
    """A ring of steps. Ids count them in order of arrival, as a replay buffer's do."""

    tiles: Array
    """uint16 [steps, tilings]."""
    first: Array
    """uint16: a bit for each tiling, set if this was the episode's first visit to the tile."""
    to_next: Array
    """int32: how many ids later the episode's next step came."""


class ExplorationBonus(Checkpointed):
    """Counts the steps that it is given, and has the bonus of the latest `capacity` of them."""

    transient = ("_capacity",)

    def __init__(self, settings: WithBonus, capacity: int, context: Context) -> None:
        self._read, self._context = Readings(context.spaces.observation), context
        self._settings, self._capacity = settings, capacity
        self.weight = settings.exploration_bonus
        """As far as it has faded. It never rises, since no step is counted at 0."""
        self.steps = 0
        self.first_steps: list[tuple[Array, ...]] = []
        self.tilings = Tilings(np.zeros(0), np.zeros(0), np.zeros(0))
        self.counts = _no_counts(context.num_envs)
        self.visits = Visits(
            np.zeros((0, TILINGS), np.uint16), np.zeros(0, np.uint16), np.zeros(0, np.int32)
        )

    def add(self, step: Transitions, progress: float) -> None:
        """Count some steps, unless the bonus has faded."""
        left = (_FADED_AT - progress) / (_FADED_AT - _FADES_FROM)
        self.weight = max(min(self.weight, left * self._settings.exploration_bonus), 0.0)
        if not self.weight:
            return
        start, self.steps = self.steps, self.steps + len(step.env_ids)
        self._make_room()
        ended = step.terminated | step.truncated
        rows = self._read(step.obs), self._read(step.next_obs), step.env_ids.astype(int), ended
        if start < _FITTED_STEPS:
            self.first_steps.append(rows)
            if self.steps.bit_length() > start.bit_length():
                start, rows = 0, nested.concatenate(self.first_steps)
                self.first_steps = [rows] if self.steps < _FITTED_STEPS else []
                before, after, *_ = rows
                self.tilings = fit_tilings(
                    before, after, self._read.categorical, self._context.seed
                )
                self.counts = _no_counts(self._context.num_envs)
        _visit(self.tilings, self.counts, self.visits, start, *rows)

    def _make_room(self) -> None:
        if (size := len(self.visits.first)) < min(self.steps, self._capacity):
            size = min(max(2 * size, self.steps), self._capacity)
            self.visits = Visits(*(np.resize(old, (size, *old.shape[1:])) for old in self.visits))

    def of(self, ids: Array, skipped: Array, steps: Array, terminated: Array) -> Array:
        """Discounted sums over `steps` steps of an episode, which start `skipped` after `ids`.

        They are in units of the standard deviation of the return. A negative id has no bonus.
        """
        sums, gamma = np.zeros(len(ids), np.float32), self._settings.gamma
        if self.weight:
            _sum_bonuses(self.counts, self.visits, ids, skipped, steps, terminated, gamma, sums)
        # With this factor, a discounted sum of independent bonuses varies as much as one does.
        return sums * (self.weight * math.sqrt(max(1 - gamma**2, 2 / _LONGEST_HORIZON)))

    def of_latest(self, terminated: Array) -> Array:
        """The bonus of each of the latest steps, for which `terminated` has a flag."""
        count = len(terminated)
        ones = np.ones(count, np.int32)
        return self.of(np.arange(self.steps - count, self.steps), ones - 1, ones, terminated)

    def metrics(self) -> dict[str, float]:
        """The bonus's present weight, and the novelty of recent steps, from 0 to 1."""
        return {"exploration_bonus": self.weight, "novelty": self.counts.recent[0]}


def _no_counts(num_envs: int) -> Counts:
    return Counts(
        np.zeros((TILINGS, TILES), np.float32),
        np.zeros((num_envs, TILES), np.uint16),
        np.zeros(TILINGS),
        np.full(num_envs, -1),
    )


@kernel
def _visit(
    tilings: Tilings,
    counts: Counts,
    visits: Visits,
    start: int,
    before: Array,
    after: Array,
    env_ids: Array,
    ended: Array,
) -> None:
    """Count the steps whose ids run from `start`, and note where each went."""
    lifetime, episodic, recent, latest = counts
    tiles, capacity = np.empty(TILINGS, np.uint64), len(visits.first)
    for row, env in enumerate(env_ids):
        step = start + row
        if latest[env] < 0:
            episodic[env] = 0
            find_tiles(tilings, before[row], tiles)
            for tiling, tile in enumerate(tiles):
                episodic[env, tile] |= 1 << tiling
        elif step - latest[env] < capacity:
            visits.to_next[latest[env] % capacity] = step - latest[env]
        latest[env] = -1 if ended[row] else step

        find_tiles(tilings, after[row], tiles)
        firsts = 0
        for tiling, tile in enumerate(tiles):
            first = 1 & ~(episodic[env, tile] >> tiling)
            firsts |= first << tiling
            episodic[env, tile] |= 1 << tiling
            lifetime[tiling, tile] += 1
            novelty = max(first, _REVISIT) / math.sqrt(lifetime[tiling, tile])
            recent[tiling] += (novelty - recent[tiling]) / min(step + 1, _RECENT_STEPS)
            visits.tiles[step % capacity, tiling] = tile
        visits.first[step % capacity] = firsts


@kernel
def _sum_bonuses(
    counts: Counts,
    visits: Visits,
    ids: Array,
    skipped: Array,
    steps: Array,
    terminated: Array,
    gamma: float,
    sums: Array,
) -> None:
    capacity = len(visits.first)
    for row in np.flatnonzero(ids >= 0):
        at = ids[row] % capacity
        for _ in range(skipped[row]):
            at = (at + visits.to_next[at]) % capacity
        for ahead in range(steps[row]):
            bonus = 0.0
            for tiling, recent in enumerate(counts.recent):
                first = 1 & (visits.first[at] >> tiling)
                novelty = max(first, _REVISIT) / math.sqrt(
                    counts.lifetime[tiling, visits.tiles[at, tiling]]
                )
                bonus += min(novelty / recent - 1, _LARGEST_RATIO)
            if terminated[row] and ahead == steps[row] - 1:
                bonus /= max(1 - gamma, 1 / _LONGEST_HORIZON)
            sums[row] += gamma**ahead * bonus / TILINGS
            at = (at + visits.to_next[at]) % capacity
