"""A queue of jobs that run in order, each on several threads, while Python goes on.

A job's instructions are dealt into lanes. Those of a lane run in order, and each says how far the
other lanes must have come. So any thread may advance any lane, and the results are the same with
sixteen threads as with one. A thread prefers its own lane, whose arrays are in its core's cache.

Workers yield their core whenever they have to wait. On a busy machine they therefore seldom hold a
lane while they are off the core, and the caller does their share.
"""

import ctypes
import functools
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

import numpy as np

from relive.base.compiled import hot, inlined
from relive.base.native import address_of, copy, data_at, direct, entry, nbytes_of
from relive.base.nested import Array
from relive.kernels.atomics import exchange, load_acquire, store_release
from relive.kernels.instructions import DONE, InstructionList, call
from relive.kernels.pointers import Integers, advance, words_at

NOTHING = np.empty(0, np.uint8)
"""The inputs or the results of a job that has none."""

CAPACITY = 64
"""Jobs in the queue. The caller helps with them once it is full."""
_PATIENCE = 10_000
"""Idle rounds, of under a microsecond each, after which a worker ends."""
_SPINS_IN_A_ROUND = 50

# The shared state is rows of words, so far apart that no two share a cache line.
_ROW = 16
_SUBMITTED, _FINISHED, _FAILED, _DISPATCH, _JOBS = range(0, 5 * _ROW, _ROW)
_TABLE, _INPUTS, _INPUT_BYTES, _RESULTS, _RESULT_BYTES = range(5)
_LANES = _JOBS + CAPACITY * _ROW
_LOCK, _NEXT, _DONE = range(3)
_LANES_IN_USE = _DISPATCH + 1
"""Those of the job that is under way. The word before it locks the starting and ending of jobs."""

# A schedule's table has these words, and then the address of each lane's first task.
_INBOX, _OUTBOX, _LANE_COUNT, _FIRST_TASKS = range(4)
# A task has these, and then how many tasks each lane must have done. A kernel of 0 ends the lane.
_KERNEL, _INSTRUCTION, _NEEDS = range(3)

if sys.platform == "win32":
    _yield_core = ctypes.windll.kernel32.SwitchToThread
else:
    _yield_core = ctypes.CDLL(None).sched_yield
_YIELD_CORE = ctypes.cast(_yield_core, ctypes.c_void_p).value or 0


class KernelFailedError(Exception):
    """A kernel has found an index out of range, or a false check."""


def fail() -> NoReturn:
    """For a job that has no better way to say so."""
    raise KernelFailedError


class Schedule:
    """Instructions in lanes. Their order must be one in which a single thread could run them.

    Args:
        instructions: What to run.
        lanes: Each instruction's, counted from 0.
        needs: For each instruction, the earlier ones that must have ended.
        inbox: The address to which a job's inputs are copied first.
        outbox: The address from which its results are copied last.
    """

    def __init__(
        self,
        instructions: InstructionList,
        lanes: Sequence[int],
        needs: Sequence[Iterable[int]],
        inbox: int = 0,
        outbox: int = 0,
    ) -> None:
        self.instructions, self.lane_count = instructions, max(lanes, default=0) + 1
        tasks: list[list[list[int]]] = [[] for _ in range(self.lane_count)]
        positions: list[int] = []
        for words, lane, needed in zip(instructions.calls.tolist(), lanes, needs, strict=True):
            counts = [0] * self.lane_count
            for other in needed:
                if lanes[other] != lane:
                    counts[lanes[other]] = max(counts[lanes[other]], positions[other])
            tasks[lane].append(words + counts)
            positions.append(len(tasks[lane]))
        self._tasks = [np.array([*own, [0] * (_NEEDS + self.lane_count)]) for own in tasks]
        firsts = [own.ctypes.data for own in self._tasks]
        self._table = np.array([inbox, outbox, self.lane_count, *firsts], np.int64)
        self.address = self._table.ctypes.data


class Stream:
    """Runs jobs on up to `threads` threads, of which the caller's is one once it waits.

    Until `wait` has returned, nobody may touch memory that a pending job uses.
    """

    def __init__(self, threads: int = 1) -> None:
        self.threads = threads
        self.pending = False
        """Whether anything has been submitted since the last `wait`."""
        self.finished = 0
        """The jobs that are known to have ended."""
        self._state = np.zeros(_LANES + threads * _ROW, np.int64)
        self._address = self._state.ctypes.data
        self._jobs: dict[int, tuple[Callable[[], NoReturn], Schedule, Array, Array]] = {}
        self._callbacks: list[Callable[[], object]] = []
        self._without_worker = set(range(1, threads))

    @functools.cached_property
    def _submit(self) -> Callable[[int, int, Array, Array], int]:
        return direct(_submit, 0, 0, [], [])

    @property
    def submitted(self) -> int:
        """The count of jobs so far."""
        return int(self._state.item(_SUBMITTED))

    def submit(
        self,
        schedule: Schedule,
        fail: Callable[[], NoReturn],
        inputs: Array = NOTHING,
        results: Array = NOTHING,
    ) -> int:
        """Queue a job, with bytes for its inbox and room for those of its outbox.

        If one of its kernels fails, all later ones are skipped, and a wait calls `fail`. Returns
        the count of jobs, with this one.
        """
        number: int = self._state.item(_SUBMITTED)
        if number - self.finished >= CAPACITY:
            self.finish(number - CAPACITY + 1)
        self._jobs[number % CAPACITY], self.pending = (fail, schedule, inputs, results), True
        self.finished = self._submit(self._address, schedule.address, inputs, results)
        if self._without_worker:
            for lane in self._without_worker.intersection(range(max(schedule.lane_count, 2))):
                self._without_worker.remove(lane)
                threading.Thread(target=self._work, args=[lane], name="relive-kernels").start()
        return number + 1

    def _work(self, lane: int) -> None:
        _work(self._address, lane, self.threads, _YIELD_CORE)
        self._without_worker.add(lane)

    def finish(self, count: int) -> None:
        """Help with the jobs until `count` of all that were ever submitted have ended."""
        if self.finished < count:
            self.finished = _finish(self._address, count, self.threads, _YIELD_CORE)
        if failed := self._state.item(_FAILED):
            self.finished = _finish(self._address, self.submitted, self.threads, _YIELD_CORE)
            self._state[_FAILED], self.pending, self._callbacks = 0, False, []
            self._jobs[(failed - 1) % CAPACITY][0]()

    def wait(self) -> None:
        """Help with the jobs until all have ended."""
        if self.pending:
            self.finish(self.submitted)
            self.pending, callbacks, self._callbacks = False, self._callbacks, []
            for callback in callbacks:
                callback()

    def then(self, callback: Callable[[], object]) -> None:
        """Call this once the pending jobs have ended: in the next `wait`, or else now."""
        if self.pending:
            self._callbacks.append(callback)
        else:
            callback()


@entry
def _submit(address: int, table: int, inputs: Array, results: Array) -> int:
    """Returns how many jobs have ended, not counting a failed one or those after it."""
    state = words_at(address)
    job = _job(state, state[_SUBMITTED])
    job[_TABLE] = table
    job[_INPUTS], job[_INPUT_BYTES] = data_at(address_of(inputs)), nbytes_of(address_of(inputs))
    job[_RESULTS], job[_RESULT_BYTES] = data_at(address_of(results)), nbytes_of(address_of(results))
    store_release(state, _SUBMITTED, state[_SUBMITTED] + 1)
    finished, failed = load_acquire(state, _FINISHED), load_acquire(state, _FAILED)
    return int(min(finished, failed - 1) if failed else finished)


@hot
def _finish(address: int, count: int, threads: int, yield_core: int) -> int:
    """The caller's work. It keeps its core, unless the worker that it waits for lacks one."""
    state, idle = words_at(address), 0
    while load_acquire(state, _FINISHED) < count:
        idle = 0 if _advance_any(state, 0, threads, idle >= _SPINS_IN_A_ROUND) else idle + 1
        if idle > _PATIENCE * _SPINS_IN_A_ROUND // 10:
            call(yield_core, ())
    return int(load_acquire(state, _FINISHED))


@hot
def _work(address: int, lane: int, threads: int, yield_core: int) -> None:
    state, idle = words_at(address), 0
    while idle < _PATIENCE:
        if _advance_any(state, lane, threads, idle > 0):
            idle = 0
        else:
            idle += 1
            call(yield_core, ())


@inlined
def _advance_any(state: Integers, own: int, threads: int, steals: bool) -> bool:
    """Returns whether it found anything to do."""
    if _dispatch(state) | _advance(state, own):
        return True
    for step in range(1, threads if steals else 0):
        if _advance(state, (own + step) % threads):
            return True
    return False


@inlined
def _job(state: Integers, number: int) -> Integers:
    return advance(state, _JOBS + number % CAPACITY * _ROW)


@inlined
def _lane(state: Integers, number: int) -> Integers:
    return advance(state, _LANES + number * _ROW)


@inlined
def _try_lock(row: Integers) -> bool:
    return bool(load_acquire(row, _LOCK) == 0 and exchange(row, _LOCK, 1) == 0)


@inlined
def _dispatch(state: Integers) -> bool:
    """End the job that is under way if its lanes have ended, and start the next."""
    own = advance(state, _DISPATCH)
    if not (_is_dispatch_due(state) and _try_lock(own)):
        return False
    due = _is_dispatch_due(state)
    if due:
        number = state[_FINISHED]
        job = _job(state, number)
        table = words_at(job[_TABLE])
        if state[_LANES_IN_USE]:
            copy(job[_RESULTS], table[_OUTBOX], job[_RESULT_BYTES])
            store_release(state, _LANES_IN_USE, 0)
            store_release(state, _FINISHED, number + 1)
        else:
            copy(table[_INBOX], job[_INPUTS], job[_INPUT_BYTES])
            store_release(state, _LANES_IN_USE, table[_LANE_COUNT])
            for lane in range(table[_LANE_COUNT]):
                store_release(_lane(state, lane), _DONE, 0)
            for lane in range(table[_LANE_COUNT]):
                store_release(_lane(state, lane), _NEXT, table[_FIRST_TASKS + lane])
    store_release(own, _LOCK, 0)
    return due


@inlined
def _is_dispatch_due(state: Integers) -> bool:
    for lane in range(load_acquire(state, _LANES_IN_USE)):
        if load_acquire(_lane(state, lane), _NEXT):
            return False
    return bool(load_acquire(state, _FINISHED) < load_acquire(state, _SUBMITTED))


@inlined
def _advance(state: Integers, number: int) -> bool:
    """Run a lane's tasks for as long as they are ready. Its job lives until the lane has ended."""
    lane, moved = _lane(state, number), False
    if not (load_acquire(lane, _NEXT) and _try_lock(lane)):
        return False
    address = load_acquire(lane, _NEXT)
    count = load_acquire(state, _LANES_IN_USE)
    while address and _is_ready(state, words_at(address), count):
        task, moved = words_at(address), True
        address = address + 8 * (_NEEDS + count) if task[_KERNEL] else 0
        runs = address and not load_acquire(state, _FAILED)
        if runs and call(task[_KERNEL], (task[_INSTRUCTION],)) != DONE:
            store_release(state, _FAILED, state[_FINISHED] + 1)
        store_release(lane, _DONE, lane[_DONE] + 1)
        store_release(lane, _NEXT, address)
    store_release(lane, _LOCK, 0)
    return moved


@inlined
def _is_ready(state: Integers, task: Integers, lane_count: int) -> bool:
    for lane in range(lane_count):
        needed = task[_NEEDS + lane]
        if needed and load_acquire(_lane(state, lane), _DONE) < needed:
            return False
    return True
