"""Steps in ascending order of (priority, id), with quick insertion, removal and access by rank.

The entries lie in sorted blocks. A directory lists the blocks in order, with the lowest key that
each may hold, and a Fenwick tree over their sizes finds the block of a rank. A full block splits.
Once no spare block is left, one pass packs the entries and frees at least a third of the blocks.
"""

import math
from typing import NamedTuple

import numpy as np

from relive.base.compiled import inlined
from relive.base.native import copy, int64
from relive.base.nested import Array

_KEY = np.dtype([("priority", "f8"), ("step", "i8")], align=True)
_KEY_BYTES = _KEY.itemsize
_SMALLEST_BLOCK = 128
BYTES_PER_STEP = 2 * (_KEY_BYTES + (_KEY_BYTES + 24) / _SMALLEST_BLOCK)


class Ordering(NamedTuple):
    """Sorted blocks of keys, with a Fenwick tree over the blocks' sizes."""

    block_size: int
    keys: Array  # _KEY[blocks * block_size]
    starts: Array  # int64[blocks]: where in `keys` each listed block starts; then the spare ones
    bounds: Array  # _KEY[blocks]
    sizes: Array  # int64[blocks]
    fenwick: Array  # int64[blocks + 1]
    listed: Array  # int64[1]: the length of the directory


def empty_ordering(capacity: int) -> Ordering:
    """An ordering with room for `capacity` steps."""
    # An insertion moves part of a block, and a split part of the directory. This balances them.
    block_size = max(_SMALLEST_BLOCK, 2 * (math.isqrt(capacity) // 10))
    blocks = 2 * capacity // block_size + 3
    return Ordering(
        block_size=block_size,
        keys=np.zeros(blocks * block_size, _KEY),
        starts=np.arange(blocks, dtype=np.int64) * block_size,
        bounds=np.zeros(blocks, _KEY),
        sizes=np.zeros(blocks, np.int64),
        fenwick=np.zeros(blocks + 1, np.int64),
        listed=np.ones(1, np.int64),
    )


@inlined
def insert(order: Ordering, priority: float, step: int) -> None:
    """Add a step that the ordering does not hold."""
    block = _block_of(order, priority, step)
    while order.sizes[block] == order.block_size:
        if order.listed[0] == len(order.starts):
            _pack(order)
        else:
            _split(order, block)
        _recount(order)
        block = _block_of(order, priority, step)
    end = order.starts[block] + order.sizes[block]
    place = _first_above(order.keys, order.starts[block], end, priority, step)
    _move(order.keys, place + 1, place, end - place)
    order.keys[place].priority, order.keys[place].step = priority, step
    _resize(order, block, order.sizes[block] + 1)


@inlined
def remove(order: Ordering, priority: float, step: int) -> None:
    """Take out a step that was inserted with just this priority."""
    block = _block_of(order, priority, step)
    end = order.starts[block] + order.sizes[block]
    after = _first_above(order.keys, order.starts[block], end, priority, step)
    _move(order.keys, after - 1, after, end - after)
    _resize(order, block, order.sizes[block] - 1)


@inlined
def step_at(order: Ordering, position: int) -> int:
    """The step that has `position` others below it."""
    block, stride = 0, 1
    while stride * 2 <= order.listed[0]:
        stride *= 2
    while stride > 0:
        if block + stride <= order.listed[0] and order.fenwick[block + stride] <= position:
            block += stride
            position -= order.fenwick[block]
        stride //= 2
    step: int = order.keys[order.starts[block] + position].step
    return step


@inlined
def _block_of(order: Ordering, priority: float, step: int) -> int:
    return _first_above(order.bounds, int64(1), order.listed[0], priority, step) - 1


@inlined
def _first_above(keys: Array, start: int, end: int, priority: float, step: int) -> int:
    low, high = int(start), end
    while low < high:
        middle = (low + high) >> 1
        key = keys[middle]
        if (key.priority > priority) | ((key.priority == priority) & (key.step > step)):
            high = middle
        else:
            low = middle + 1
    return low


@inlined
def _move(keys: Array, target: int, source: int, count: int) -> None:
    address = int64(keys.ctypes.data)
    copy(address + target * _KEY_BYTES, address + source * _KEY_BYTES, count * _KEY_BYTES)


@inlined
def _resize(order: Ordering, block: int, size: int) -> None:
    change, node = size - order.sizes[block], block + 1
    order.sizes[block] = size
    while node <= order.listed[0]:
        order.fenwick[node] += change
        node += node & -node


@inlined
def _recount(order: Ordering) -> None:
    for node in range(1, order.listed[0] + 1):
        order.fenwick[node] = order.sizes[node - 1]
    for node in range(1, order.listed[0] + 1):
        parent = node + (node & -node)
        if parent <= order.listed[0]:
            order.fenwick[parent] += order.fenwick[node]


@inlined
def _split(order: Ordering, block: int) -> None:
    listed, half = order.listed[0], order.sizes[block] // 2
    spare = order.starts[listed]
    for later in range(listed, block + 1, -1):
        order.starts[later], order.sizes[later] = order.starts[later - 1], order.sizes[later - 1]
    _move(order.bounds, block + 2, block + 1, listed - block - 1)
    _move(order.keys, spare, order.starts[block] + half, half)
    order.starts[block + 1], order.bounds[block + 1] = spare, order.keys[spare]
    order.sizes[block] = order.sizes[block + 1] = half
    order.listed[0] += 1


@inlined
def _pack(order: Ordering) -> None:
    """Top up each block to three quarters from those after it, and unlist the emptied ones."""
    last, packed = 0, order.block_size * 3 // 4
    for block in range(1, order.listed[0]):
        start, size = order.starts[block], order.sizes[block]
        moved = min(size, max(packed - order.sizes[last], 0))
        _move(order.keys, order.starts[last] + order.sizes[last], start, moved)
        order.sizes[last] += moved
        if moved < size:
            _move(order.keys, start, start + moved, size - moved)
            last += 1
            order.starts[block], order.starts[last] = order.starts[last], start
            order.sizes[last], order.bounds[last] = size - moved, order.keys[start]
    order.listed[0] = last + 1
