"""Uniform sampling, with and without replacement."""

from typing import NamedTuple

import numpy as np

from relive.base.chance import random_below
from relive.base.compiled import inlined
from relive.base.nested import Array
from relive.base.state import State
from relive.replay.memory import restore, restore_count
from relive.replay.native import entry
from relive.replay.samplers import Shuffled, Uniform
from relive.replay.samplers.chooser import IDS, WEIGHTS, Chooser, bound
from relive.replay.table import DRAWABLE, FIRST_EVICTED, NEXT, OLDEST, READY, Table


class UniformChooser(Chooser):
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


class ShuffledChooser(Chooser):
    bytes_per_step = 8
    repeats = False

    def __init__(self, settings: Shuffled, table: Table, random: Array) -> None:
        super().__init__(settings, table, random)
        rows, places = (np.zeros(len(table.heads), np.int32) for _ in range(2))
        self._deck = _Deck(rows, places, np.zeros(2, np.int64), table.counters, table.ready, random)
        self.draw = bound(_deal, self._deck, IDS, WEIGHTS, 0.0)
        self.sync = bound(_sync, self._deck)

    @property
    def nbytes(self) -> int:
        return self._deck.rows.nbytes + self._deck.places.nbytes

    def state_dict(self) -> State:
        unseen, size = self._deck.sizes.tolist()
        return {"rows": self._deck.rows[:size], "unseen": unseen}

    def load_state_dict(self, state: State) -> None:
        deck, size = self._deck, int(self._table.counters[DRAWABLE])
        restore(deck.rows[:size], state["rows"])
        deck.sizes[:] = restore_count(state["unseen"], size), size
        deck.places[deck.rows[:size]] = np.arange(1, size + 1, dtype=np.int32)


_UNSEEN, _SIZE = range(2)


class _Deck(NamedTuple):
    rows: Array  # int32[capacity]: the drawable rows, first those that this pass has yet to see
    places: Array  # int32[capacity]: 1 + each row's position in `rows`, or 0
    sizes: Array  # int64[2]
    counters: Array
    ready: Array
    random: Array


@entry
def _deal(deck: _Deck, ids: Array, weights: Array, _beta: float) -> None:
    oldest, first = deck.counters[OLDEST], 0
    for i in range(len(ids)):
        if deck.sizes[_UNSEEN] == 0:
            # The i steps that ended the last pass lie in front. They wait for the next batch.
            deck.sizes[_UNSEEN], first = deck.sizes[_SIZE], i
        last = deck.sizes[_UNSEEN] - 1
        _swap(deck, first + random_below(deck.random, last + 1 - first), last)
        deck.sizes[_UNSEEN] = last
        ids[i], weights[i] = oldest + (deck.rows[last] - oldest) % len(deck.rows), 1.0


@entry
def _sync(deck: _Deck) -> None:
    oldest, capacity = deck.counters[OLDEST], len(deck.rows)
    for step in range(deck.counters[FIRST_EVICTED], oldest):
        row = step % capacity
        if deck.places[row] > 0:
            for part in range(2):  # Out of the unseen steps, then out of the deck.
                if deck.places[row] <= deck.sizes[part]:
                    deck.sizes[part] -= 1
                    _swap(deck, deck.places[row] - 1, deck.sizes[part])
            deck.places[row] = 0
    for i in range(deck.counters[READY]):
        if deck.ready[i] >= oldest:
            deck.rows[deck.sizes[_SIZE]] = deck.ready[i] % capacity
            _swap(deck, deck.sizes[_SIZE], deck.sizes[_UNSEEN])
            deck.sizes[_SIZE] += 1
            deck.sizes[_UNSEEN] += 1
    deck.counters[FIRST_EVICTED], deck.counters[READY] = oldest, 0


@inlined
def _swap(deck: _Deck, first: int, second: int) -> None:
    deck.rows[first], deck.rows[second] = deck.rows[second], deck.rows[first]
    deck.places[deck.rows[first]] = first + 1
    deck.places[deck.rows[second]] = second + 1
