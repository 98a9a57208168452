"""Proportional prioritised sampling on a tree of sums.

Every node has eight children, which fill one cache line. The levels lie one after another in one
array, leaves first. A batch walks the tree a level at a time, so that its cache misses overlap.
Parents are always summed afresh from their children: adding differences would drift.
"""

import math
from typing import NamedTuple

import numpy as np

from relive.base.compiled import inlined
from relive.base.native import entry, int64, prefetch
from relive.base.nested import Array
from relive.base.splitmix import random_fraction
from relive.base.state import State
from relive.replay.memory import aligned_zeros, require, restore
from relive.replay.samplers import Proportional
from relive.replay.samplers.index import ERRORS, IDS, WEIGHTS, SamplerIndex, bound
from relive.replay.table import FIRST_EVICTED, OLDEST, READY, Table

LOWEST_PRIORITY = 1e-6
"""Smaller errors count as this, so that every step can still be drawn."""

_FAN_OUT_BITS = 3
_FAN_OUT = 1 << _FAN_OUT_BITS
_GROUP = 64  # Draws that walk down together; the lines that they request fit the first cache.


class _Tree(NamedTuple):
    sums: Array  # float64[nodes]; a leaf is its row's priority ** alpha, or 0 if not drawable
    levels: Array  # int64[depth + 1]: where each level starts; the last is the root
    highest: Array  # float64[1]: the largest leaf so far
    targets: Array  # float64[_GROUP], scratch
    capacity: int
    alpha: float
    counters: Array
    ready: Array
    random: Array


class ProportionalIndex(SamplerIndex):
    """Draws a step with a probability in proportion to its leaf of the tree."""

    bytes_per_step = 8 * _FAN_OUT / (_FAN_OUT - 1)
    fixed_bytes = 2048

    def __init__(self, settings: Proportional, table: Table, random: Array) -> None:
        super().__init__(settings, table, random)
        levels, width = [0], len(table.heads)
        while width > 1 or len(levels) == 1:
            width = math.ceil(width / _FAN_OUT)
            levels.append(levels[-1] + width * _FAN_OUT)
        self._tree = _Tree(
            sums=aligned_zeros(levels[-1] + 1, np.float64),
            levels=np.array(levels, np.int64),
            highest=np.ones(1),
            targets=np.zeros(_GROUP),
            capacity=len(table.heads),
            alpha=settings.alpha,
            counters=table.counters,
            ready=table.ready,
            random=random,
        )
        self.draw = bound(_draw, self._tree, IDS, WEIGHTS, 0.0)
        self.sync = bound(_sync, self._tree)
        self.update = bound(_update, self._tree, IDS, ERRORS)

    @property
    def nbytes(self) -> int:
        return self._tree.sums.nbytes + self._tree.targets.nbytes

    def state_dict(self) -> State:
        return {"leaves": self._tree.sums[: self._rows_used()], "highest": self._tree.highest[:]}

    def load_state_dict(self, state: State) -> None:
        leaves = self._tree.sums[: self._rows_used()]
        restore(leaves, state["leaves"])
        restore(self._tree.highest, state["highest"])
        require(((leaves >= 0) & (leaves <= self._tree.highest)).all(), "its priorities")
        require(not leaves[~self._drawable_rows()].any(), "its priorities")
        _resum_all(self._tree, len(leaves))


@entry
def _draw(tree: _Tree, ids: Array, weights: Array, beta: float) -> None:
    depth, oldest = len(tree.levels) - 1, tree.counters[OLDEST]
    smallest = math.inf
    for first in range(0, len(ids), _GROUP):
        count = min(_GROUP, len(ids) - first)
        for i in range(count):
            ids[first + i] = 0
            tree.targets[i] = random_fraction(tree.random) * tree.sums[tree.levels[depth]]
        for level in range(depth - 1, -1, -1):
            start, below = tree.levels[level], tree.levels[max(level - 1, 0)]
            for i in range(count):
                children = ids[first + i] * _FAN_OUT
                child, tree.targets[i] = _descend(tree.sums, start + children, tree.targets[i])
                ids[first + i] = children + child
                if level > 0:
                    prefetch(tree.sums.ctypes.data + 8 * (below + (children + child) * _FAN_OUT))
        for i in range(count):
            smallest = min(smallest, tree.sums[ids[first + i]])
    for i in range(len(ids)):
        weights[i] = (smallest / tree.sums[ids[i]]) ** beta
        ids[i] = oldest + (ids[i] - oldest) % tree.capacity


@entry
def _update(tree: _Tree, ids: Array, errors: Array) -> None:
    oldest = tree.counters[OLDEST]
    for i in range(len(ids)):
        row = ids[i] % tree.capacity
        if ids[i] >= oldest and tree.sums[row] > 0:
            tree.sums[row] = max(abs(errors[i]), LOWEST_PRIORITY) ** tree.alpha
            tree.highest[0] = max(tree.highest[0], tree.sums[row])
    _resum_above(tree, ids, len(ids))


@entry
def _sync(tree: _Tree) -> None:
    first, oldest = tree.counters[FIRST_EVICTED], tree.counters[OLDEST]
    for step in range(first, oldest):
        tree.sums[step % tree.capacity] = 0.0
    for i in range(tree.counters[READY]):
        if tree.ready[i] >= oldest:
            tree.sums[tree.ready[i] % tree.capacity] = tree.highest[0]
    while first < oldest:  # The evicted rows are one run, or more where the ring wraps.
        row = first % tree.capacity
        run = min(oldest - first, tree.capacity - row)
        _resum_run(tree, row, row + run - 1)
        first += run
    _resum_above(tree, tree.ready, tree.counters[READY])
    tree.counters[FIRST_EVICTED], tree.counters[READY] = oldest, 0


@entry
def _resum_all(tree: _Tree, rows: int) -> None:
    _resum_run(tree, int64(0), rows - 1)


@inlined
def _descend(sums: Array, first: int, target: float) -> tuple[int, float]:
    """The child that `target` falls in, and how far into it. Rounding never picks an empty one."""
    chosen, before, total = 0, 0.0, 0.0
    for child in range(_FAN_OUT):
        share = sums[np.uint64(first + child)]
        reached = (share > 0) & (total <= target)
        chosen = child if reached else chosen
        before = total if reached else before
        total += share
    return chosen, target - before


@inlined
def _resum_above(tree: _Tree, ids: Array, count: int) -> None:
    for level in range(1, len(tree.levels)):
        done = -1
        for i in range(count):
            node = ids[i] % tree.capacity >> _FAN_OUT_BITS * level
            if node != done:
                _resum(tree, level, node)
                done = node


@inlined
def _resum_run(tree: _Tree, first_row: int, last_row: int) -> None:
    for level in range(1, len(tree.levels)):
        for node in range(
            first_row >> _FAN_OUT_BITS * level, (last_row >> _FAN_OUT_BITS * level) + 1
        ):
            _resum(tree, level, node)


@inlined
def _resum(tree: _Tree, level: int, node: int) -> None:
    first, total = tree.levels[level - 1] + node * _FAN_OUT, 0.0
    for child in range(_FAN_OUT):
        total += tree.sums[np.uint64(first + child)]
    tree.sums[tree.levels[level] + node] = total
