"""A place in one buffer for each array of a program."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from relive.base.native import CACHE_LINE
from relive.capture import structure
from relive.capture.views import Storage, View


class Allocation(NamedTuple):
    """In bytes. The inputs come first, and the outputs right after them."""

    starts: dict[Storage, int]
    inputs_end: int
    outputs_end: int
    size: int


def allocate(
    inputs: Sequence[View], steps: Sequence[Any], lanes: Sequence[int], outputs: Sequence[View]
) -> Allocation:
    """An array that is no longer needed makes way for the next of its size, which finds it in the
    cache. That must be one of the same lanes, or the others would have to wait for it."""
    uses = list(map(_storages, steps))
    last_use = {storage: place for place, used in enumerate(uses) for storage in used}
    last_use |= dict.fromkeys(_storages(outputs), len(steps))
    users: dict[Storage, set[int]] = defaultdict(set)
    for used, lane in zip(uses, lanes, strict=True):
        for storage in used:
            users[storage].add(lane)
    starts: dict[Storage, int] = {}
    free: dict[Hashable, list[int]] = defaultdict(list)
    end = 0

    def spare(storage: Storage) -> list[int]:
        return free[_padded(storage), frozenset(users[storage])]

    def place(storages: list[Storage]) -> int:
        nonlocal end
        for storage in storages:
            if storage not in starts:
                starts[storage] = spare(storage).pop() if spare(storage) else end
                end = max(end, starts[storage] + _padded(storage))
        return end

    inputs_end = place([storage for storage in _storages(inputs) if storage in last_use])
    outputs_end = place(_storages(outputs))
    for number, used in enumerate(uses):
        place(used)
        for storage in used:
            if last_use[storage] == number:
                spare(storage).append(starts[storage])
    return Allocation(starts, inputs_end, outputs_end, end)


def _storages(value: Any) -> list[Storage]:
    views = structure.find(value, View)
    return list(dict.fromkeys(view.storage for view in views if view.storage.memory is None))


def _padded(storage: Storage) -> int:
    """An odd number of cache lines, so that large arrays do not compete for the same sets."""
    return (-(-storage.nbytes // CACHE_LINE) | 1) * CACHE_LINE
