"""Uniform sampling, with and without replacement."""

from typing import NamedTuple

import numpy as np

from relive.base.compiled import inlined
from relive.base.native import entry
from relive.base.nested import Array
from relive.base.splitmix import random_below
from relive.base.state import State
from relive.replay.memory import require, restore, restore_count
from relive.replay.samplers import Shuffled, Uniform
from relive.replay.samplers.index import IDS, WEIGHTS, SamplerIndex, bound
from relive.replay.table import DRAWABLE, FIRST_EVICTED, NEXT, OLDEST, READY, Table


class UniformIndex(SamplerIndex):
    """Draws with replacement, straight from the table."""

    def __init__(self, settings: Uniform, table: Table, random: Array) -> None:
        super().__init__(settings, table, random)
        self.draw = bound(_draw_any, _Ring(table.heads, table.counters, random), IDS, WEIGHTS, 0.0)

    @property
    def nbytes(self) -> int:
        return 0

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        """The table and the random generator are all the state there is."""


class _Ring(NamedTuple):
    heads: Array
    counters: Array
    random: Array


@entry
def _draw_any(ring: _Ring, ids: Array, weights: Array, _beta: float) -> None:
    oldest = ring.counters[OLDEST]
    held = ring.counters[NEXT] - oldest
    some_wait = ring.counters[DRAWABLE] < held
    for i in range(len(ids)):
        step = oldest + random_below(ring.random, held)
        while some_wait and ring.heads[step % len(ring.heads)].window_steps == 0:
            step = oldest + random_below(ring.random, held)
        ids[i], weights[i] = step, 1.0


class ShuffledIndex(SamplerIndex):
    """Draws in passes, each of which gives every step once."""

    bytes_per_step = 8
    repeats = False

    def __init__(self, settings: Shuffled, table: Table, random: Array) -> None:
        super().__init__(settings, table, random)
        rows, places = (np.zeros(len(table.heads), np.int32) for _ in range(2))
        self._order = _Permutation(
            rows, places, np.zeros(2, np.int64), table.counters, table.ready, random
        )
        self.draw = bound(_draw_shuffled, self._order, IDS, WEIGHTS, 0.0)
        self.sync = bound(_sync_shuffled, self._order)

    @property
    def nbytes(self) -> int:
        return self._order.rows.nbytes + self._order.places.nbytes

    def state_dict(self) -> State:
        unseen, size = self._order.sizes.tolist()
        return {"rows": self._order.rows[:size], "unseen": unseen}

    def load_state_dict(self, state: State) -> None:
        order, size = self._order, int(self._table.counters[DRAWABLE])
        restore(order.rows[:size], state["rows"])
        drawable = np.flatnonzero(self._drawable_rows())
        require(np.array_equal(np.sort(order.rows[:size]), drawable), "its shuffled rows")
        order.sizes[:] = restore_count(state["unseen"], size), size
        order.places[order.rows[:size]] = np.arange(1, size + 1, dtype=np.int32)


_UNSEEN, _SIZE = range(2)


class _Permutation(NamedTuple):
    rows: Array  # int32[capacity]: the drawable rows, first those that this pass has yet to see
    places: Array  # int32[capacity]: 1 + each row's position in `rows`, or 0
    sizes: Array  # int64[2]
    counters: Array
    ready: Array
    random: Array


@entry
def _draw_shuffled(order: _Permutation, ids: Array, weights: Array, _beta: float) -> None:
    oldest, first = order.counters[OLDEST], 0
    for i in range(len(ids)):
        if order.sizes[_UNSEEN] == 0:
            # The i steps that ended the last pass lie in front. They wait for the next batch.
            order.sizes[_UNSEEN], first = order.sizes[_SIZE], i
        last = order.sizes[_UNSEEN] - 1
        _swap(order, first + random_below(order.random, last + 1 - first), last)
        order.sizes[_UNSEEN] = last
        ids[i], weights[i] = oldest + (order.rows[last] - oldest) % len(order.rows), 1.0


@entry
def _sync_shuffled(order: _Permutation) -> None:
    oldest, capacity = order.counters[OLDEST], len(order.rows)
    for step in range(order.counters[FIRST_EVICTED], oldest):
        row = step % capacity
        if order.places[row] > 0:
            for part in range(2):  # Out of the unseen steps, then out of all.
                if order.places[row] <= order.sizes[part]:
                    order.sizes[part] -= 1
                    _swap(order, order.places[row] - 1, order.sizes[part])
            order.places[row] = 0
    for i in range(order.counters[READY]):
        if order.ready[i] >= oldest:
            order.rows[order.sizes[_SIZE]] = order.ready[i] % capacity
            _swap(order, order.sizes[_SIZE], order.sizes[_UNSEEN])
            order.sizes[_SIZE] += 1
            order.sizes[_UNSEEN] += 1
    order.counters[FIRST_EVICTED], order.counters[READY] = oldest, 0


@inlined
def _swap(order: _Permutation, first: int, second: int) -> None:
    order.rows[first], order.rows[second] = order.rows[second], order.rows[first]
    order.places[order.rows[first]] = first + 1
    order.places[order.rows[second]] = second + 1
