"""The samplers that need the steps in order of priority: rank-based and greedy."""

import math
from typing import NamedTuple

import numpy as np

from relive.base.compiled import inlined
from relive.base.native import entry
from relive.base.nested import Array
from relive.base.splitmix import random_fraction
from relive.base.state import State
from relive.replay.memory import require, restore
from relive.replay.samplers import Greedy, Rank, ordering
from relive.replay.samplers.index import ERRORS, IDS, WEIGHTS, SamplerIndex, bound
from relive.replay.samplers.ordering import Ordering, insert, remove, step_at
from relive.replay.table import DRAWABLE, FIRST_EVICTED, OLDEST, READY, Table

_ABOVE_ZERO = float(np.finfo(np.float64).tiny)
_LEAST_AGING_ERROR = 1e-6
_ABOVE_LOG_ERROR = 129.0
"""More than the base-2 logarithm of any float32."""


class _Ranking(NamedTuple):
    order: Ordering
    priorities: Array  # float64[capacity]; 0 for a row that is not drawable
    highest: Array  # float64[1]: the priority of a new step
    alpha: float
    aging: float
    doublings: Array  # float64[1]: how often aging has doubled a priority since the start
    counters: Array
    ready: Array
    random: Array


class _OrderedIndex(SamplerIndex):
    bytes_per_step = ordering.BYTES_PER_STEP + 8
    fixed_bytes = 8192

    def __init__(self, settings: Rank | Greedy, table: Table, random: Array) -> None:
        super().__init__(settings, table, random)
        self._ranking = _Ranking(
            order=ordering.empty_ordering(len(table.heads)),
            priorities=np.zeros(len(table.heads)),
            highest=np.array([1.0 if isinstance(settings, Rank) else math.inf]),
            alpha=settings.alpha if isinstance(settings, Rank) else 0.0,
            aging=settings.aging if isinstance(settings, Greedy) else 0.0,
            doublings=np.zeros(1),
            counters=table.counters,
            ready=table.ready,
            random=random,
        )
        self.sync = bound(_sync, self._ranking)
        self.update = bound(_update, self._ranking, IDS, ERRORS)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (*self._ranking.order[1:], self._ranking.priorities))

    def state_dict(self) -> State:
        priorities = self._ranking.priorities[: self._rows_used()]
        aged = {"doublings": self._ranking.doublings[:]} if self._ranking.aging else {}
        return {"priorities": priorities, "highest": self._ranking.highest[:], **aged}

    def load_state_dict(self, state: State) -> None:
        priorities = self._ranking.priorities[: self._rows_used()]
        restore(priorities, state["priorities"])
        restore(self._ranking.highest, state["highest"])
        if self._ranking.aging:
            restore(self._ranking.doublings, state["doublings"])
            require(0 <= self._ranking.doublings[0] < math.inf, "its priorities")
        require(np.array_equal(priorities > 0, self._drawable_rows()), "its priorities")
        _insert_all(self._ranking)


class RankIndex(_OrderedIndex):
    """Draws the step of rank k with a probability in proportion to k ** -alpha."""

    def __init__(self, settings: Rank, table: Table, random: Array) -> None:
        super().__init__(settings, table, random)
        self.draw = bound(_draw_by_rank, self._ranking, IDS, WEIGHTS, 0.0)


class GreedyIndex(_OrderedIndex):
    """A taken step that gets no new priority goes back at its old one before the next batch.

    Nobody can tell that from its never having left, so a draw only reads the top of the order.
    """

    repeats = False

    def __init__(self, settings: Greedy, table: Table, random: Array) -> None:
        super().__init__(settings, table, random)
        self.draw = bound(_draw_highest, self._ranking, IDS, WEIGHTS, 0.0)


@entry
def _draw_highest(ranking: _Ranking, ids: Array, weights: Array, _beta: float) -> None:
    for i in range(len(ids)):
        ids[i], weights[i] = step_at(ranking.order, ranking.counters[DRAWABLE] - 1 - i), 1.0


@entry
def _draw_by_rank(ranking: _Ranking, ids: Array, weights: Array, beta: float) -> None:
    """Draw rank k with probability proportional to k ** -alpha, exactly and without a table.

    This is rejection-inversion (Hörmann and Derflinger, 1996): invert the area under x ** -alpha,
    round to k, and accept if the draw fell in the last k ** -alpha of the area that rounds to k.
    """
    size, alpha = ranking.counters[DRAWABLE], ranking.alpha
    low, high = _area(1.5, alpha) - 1.0, _area(size + 0.5, alpha)
    drawn, last_rank = 0, 1
    while drawn < len(ids):
        area = low + random_fraction(ranking.random) * (high - low)
        rank = min(max(int(_inverse_area(area, alpha) + 0.5), 1), size)
        if area >= _area(rank + 0.5, alpha) - float(rank) ** -alpha:
            ids[drawn], last_rank = rank, max(last_rank, rank)
            drawn += 1
    for i in range(len(ids)):
        weights[i] = (ids[i] / last_rank) ** (alpha * beta)
        ids[i] = step_at(ranking.order, size - ids[i])


@entry
def _update(ranking: _Ranking, ids: Array, errors: Array) -> None:
    ranking.doublings[0] += ranking.aging * len(ids) / max(ranking.counters[DRAWABLE], 1)
    for i in range(len(ids)):
        row = ids[i] % len(ranking.priorities)
        if ids[i] >= ranking.counters[OLDEST] and ranking.priorities[row] > 0:
            priority = _priority(ranking, abs(errors[i]))
            remove(ranking.order, ranking.priorities[row], ids[i])
            insert(ranking.order, priority, ids[i])
            ranking.priorities[row] = priority
            ranking.highest[0] = max(ranking.highest[0], priority)


@inlined
def _priority(ranking: _Ranking, error: float) -> float:
    """With aging, a positive number that sorts as `error / 2 ** doublings` would if it could be
    held. To halve every later priority is to double the earlier ones, without touching them.
    """
    if ranking.aging == 0:
        return max(error, _ABOVE_ZERO)
    doublings: float = ranking.doublings[0]
    return 1 / (_ABOVE_LOG_ERROR + doublings - math.log2(max(error, _LEAST_AGING_ERROR)))


@entry
def _sync(ranking: _Ranking) -> None:
    oldest, capacity = ranking.counters[OLDEST], len(ranking.priorities)
    for step in range(ranking.counters[FIRST_EVICTED], oldest):
        if ranking.priorities[step % capacity] > 0:
            remove(ranking.order, ranking.priorities[step % capacity], step)
            ranking.priorities[step % capacity] = 0.0
    for i in range(ranking.counters[READY]):
        if ranking.ready[i] >= oldest:
            insert(ranking.order, ranking.highest[0], ranking.ready[i])
            ranking.priorities[ranking.ready[i] % capacity] = ranking.highest[0]
    ranking.counters[FIRST_EVICTED], ranking.counters[READY] = oldest, 0


@entry
def _insert_all(ranking: _Ranking) -> None:
    oldest, capacity = ranking.counters[OLDEST], len(ranking.priorities)
    for step in range(oldest, oldest + capacity):
        if ranking.priorities[step % capacity] > 0:
            insert(ranking.order, ranking.priorities[step % capacity], step)


@inlined
def _area(x: float, alpha: float) -> float:
    """The integral of t ** -alpha from 1 to x."""
    power = 1.0 - alpha
    return math.log(x) if power == 0 else math.expm1(power * math.log(x)) / power


@inlined
def _inverse_area(area: float, alpha: float) -> float:
    power = 1.0 - alpha
    return math.exp(area if power == 0 else math.log1p(power * area) / power)
