"""Dealing instructions into lanes, by their dependencies and their costs.

It is list scheduling (HEFT; Topcuoglu et al., 2002), where reading what another lane has written
takes time, since it comes from another core's cache.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from relive.capture.splitting import cost, split
from relive.capture.views import Storage, View

# Nanoseconds.
_WORTH_THREADS = 30_000
_SIGNAL, _BYTE_BETWEEN_CORES = 500, 1 / 12


class Plan(NamedTuple):
    """Instructions in an order that one thread could follow, and the lane of each."""

    steps: list[Any]
    lanes: list[int]
    duration: float = 0.0


class _Access(NamedTuple):
    step: int
    start: int
    end: int


def plan(steps: list[Any], threads: int) -> Plan:
    """Where the work has branches, as twin critics do, it can pay to split it less finely."""
    if threads == 1 or sum(map(cost, steps)) < _WORTH_THREADS:
        return Plan(steps, [0] * len(steps))
    splits = ([part for step in steps for part in split(step, n)] for n in (threads // 2, threads))
    return min((_deal(parts, threads) for parts in splits), key=lambda found: found.duration)


def dependencies(steps: Sequence[Any], slot: Callable[[Storage], Hashable]) -> list[Counter[int]]:
    """For each step, the earlier ones that must end first, with the bytes that both touch.

    Storages that the program places share memory if they have the same `slot`.
    """
    reads: dict[Hashable, list[_Access]] = defaultdict(list)
    writes: dict[Hashable, list[_Access]] = defaultdict(list)
    found: list[Counter[int]] = []
    for number, step in enumerate(steps):
        needs: Counter[int] = Counter()
        for view, written in _accesses(step):
            memory, (start, end) = view.storage.memory, view.extent
            space = slot(view.storage) if memory is None else None
            if memory is not None:  # Two storages may hold the same memory.
                start, end = start + memory.data_ptr(), end + memory.data_ptr()
            for other in writes[space] + reads[space] if written else writes[space]:
                if (shared := min(end, other.end) - max(start, other.start)) > 0:
                    needs[other.step] += shared
            for table in (reads, writes) if written else ():  # This step now stands for those.
                table[space] = [old for old in table[space] if old.start < start or old.end > end]
            (writes if written else reads)[space].append(_Access(number, start, end))
        del needs[number]
        found.append(needs)
    return found


def _accesses(value: Any, written: bool = False) -> Iterator[tuple[View, bool]]:
    if isinstance(value, View):
        yield value, written
    elif isinstance(value, tuple):
        for name, part in zip(value._fields, value, strict=True):  # type: ignore[attr-defined]
            yield from _accesses(part, written or name.startswith("out"))
    elif isinstance(value, list):
        for part in value:
            yield from _accesses(part, written)


def _deal(steps: list[Any], threads: int) -> Plan:
    """Steps on the longest path go first, each to the lane in which it ends soonest."""
    needs, costs = dependencies(steps, id), list(map(cost, steps))
    remaining = costs.copy()
    for step in reversed(range(len(steps))):
        for other in needs[step]:
            remaining[other] = max(remaining[other], costs[other] + remaining[step])
    lanes: dict[int, int] = {}
    ends: dict[int, float] = {}
    free_at = [0.0] * threads

    def end_in(lane: int, step: int) -> float:
        remote = [other for other in needs[step] if lanes[other] != lane]
        start = max([free_at[lane], *(ends[other] + _SIGNAL for other in remote)])
        fetched = sum(needs[step][other] for other in remote)
        return start + costs[step] + fetched * _BYTE_BETWEEN_CORES

    for step in sorted(range(len(steps)), key=lambda step: -remaining[step]):
        ends[step], lanes[step] = min((end_in(lane, step), lane) for lane in range(threads))
        free_at[lanes[step]] = ends[step]
    return Plan([steps[step] for step in lanes], list(lanes.values()), max(free_at))
