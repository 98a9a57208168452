"""The ring of steps: one packed row each, linked into episodes, with their n-step returns.

Steps are numbered in the order of their arrival, and step `i` lives in row `i % capacity`:

    head | obs columns | action and extras columns | next_obs columns

A step waits until its n-step window is complete. Its head then receives the return and the
distance to the window's last step, so that sampling reads two rows at most, whatever n is.
"""

from typing import NamedTuple

import numpy as np

from relive.base.compiled import inlined
from relive.base.native import (
    CACHE_LINE,
    conforms,
    copy,
    data_of,
    entry,
    int64,
    load_float32,
    load_float64,
    load_int64,
    load_uint8,
    prefetch,
    same_bytes,
    store_float32,
    store_int32,
    store_uint8,
)
from relive.base.nested import Array

HEAD = np.dtype(
    [
        ("reward", "f4"),
        ("window_reward", "f4"),
        ("to_follower", "i4"),  # How many ids later the episode's next step came; 0 if none did.
        ("to_window_end", "i4"),
        ("env", "i4"),
        ("window_steps", "u2"),  # 0 while the step waits.
        ("terminated", "u1"),
        ("window_terminated", "u1"),
    ],
    align=True,
)
OLDEST, NEXT, DRAWABLE, FIRST_EVICTED, READY = range(5)
"""Indices of `Table.counters`. The last two tell the sampler what the latest call did: it evicted
the steps from FIRST_EVICTED up to OLDEST, and made the first READY steps of `ready` drawable."""
NO_STEP = -1
LARGEST_NUMBER = float(np.finfo(np.float32).max)
SIGNAL_TEMPLATES = [np.empty(0, dtype) for dtype in (np.float32, np.bool_, np.bool_, np.float64)]
"""What follows the columns in `append`: reward, terminated, truncated, and reward's other form."""
RESULT_DTYPES = [np.dtype(code) for code in ("f4", "f4", "?", "i4", "f4", "i8")]
"""What follows the columns in a batch: reward, discount, terminated, steps, weight and ids."""

_ROWS_AHEAD = 16
_PREFETCHED_BYTES = 8 * CACHE_LINE  # The processor itself sees where a longer row is going.


class Table(NamedTuple):
    """The rows, and the state of each environment's open episode."""

    heads: Array  # HEAD[capacity], a view of the start of each row
    offsets: Array  # int64[columns + 1]: where in a row each column starts, and the last one ends
    obs_columns: int
    counters: Array  # int64[5]
    latest: Array  # int64[envs]: the last step of each open episode, or NO_STEP
    waiting: Array  # int64[envs, n_step]: the steps whose windows are open, oldest first
    waiting_count: Array  # int64[envs]
    ready: Array  # int64[envs * n_step]
    discounts: Array  # float64[n_step + 1]: the powers of gamma
    stack_offsets: Array  # int64[stacks]: where in a row next_obs refers to stacks of frames
    horizons: Array  # int64[stacks, envs]: those references in each environment's last evicted step


@entry
def append(table: Table, values: list[Array], templates: list[Array], envs: Array) -> bool:
    """Add a step for each of `envs`, or nothing if a value is not just as its template says."""
    columns, count = len(table.offsets) - 1, len(envs)
    _begin(table)
    reward_is_double = conforms(values, columns, templates, columns + 3, count)
    for index in range(columns + 3):
        excused = index == columns and reward_is_double
        if not (excused or conforms(values, index, templates, index, count)):
            return False
    rewards = data_of(values, columns)
    for i in range(count):
        if not abs(_number(rewards, i, reward_is_double)) <= LARGEST_NUMBER:
            return False

    terminated, truncated = data_of(values, columns + 1), data_of(values, columns + 2)
    for i in range(count):
        step = _claim_row(table)
        row = row_address(table, step)
        for column in range(columns):
            start, size = table.offsets[column], table.offsets[column + 1] - table.offsets[column]
            copy(row + start, data_of(values, column) + i * size, size)
        head = table.heads[step % len(table.heads)]
        head.reward = _number(rewards, i, reward_is_double)
        head.terminated = load_uint8(terminated, i) != 0
        head.env = envs[i]
        head.to_follower = head.window_steps = 0
        _join_episode(table, envs[i], step)
        if head.terminated or load_uint8(truncated, i):
            _end_episode(table, envs[i])
    return True


@entry
def end_episodes(table: Table, envs: Array) -> None:
    """Close the open windows of these environments at their latest steps."""
    _begin(table)
    for i in range(len(envs)):
        _end_episode(table, envs[i])


@entry
def evict(table: Table, count: int) -> None:
    """Forget the oldest `count` steps."""
    _begin(table)
    for _ in range(count):
        _evict_oldest(table)


@entry
def gather(table: Table, ids: Array, batch: list[Array], whole_windows: bool) -> None:
    """Fill a batch's columns, reward, discount, terminated and steps, for n steps or for one."""
    capacity, columns = len(table.heads), len(table.offsets) - 1
    first_next_column = columns - table.obs_columns
    rewards, discounts = data_of(batch, columns), data_of(batch, columns + 1)
    terminations, lengths = data_of(batch, columns + 2), data_of(batch, columns + 3)
    far_ends = whole_windows and table.waiting.shape[1] > 1
    own_bytes = table.offsets[first_next_column if far_ends else columns]
    # A pipeline: a row is requested, later its window's last row, and later still both are read.
    for i in range(-2 * _ROWS_AHEAD, len(ids)):
        if i + 2 * _ROWS_AHEAD < len(ids):
            _request(row_address(table, ids[i + 2 * _ROWS_AHEAD]), own_bytes)
        if far_ends and 0 <= i + _ROWS_AHEAD < len(ids):
            step = ids[i + _ROWS_AHEAD]
            end_row = row_address(table, step + table.heads[step % capacity].to_window_end)
            _request(end_row + own_bytes, table.offsets[columns] - own_bytes)
        if i < 0:
            continue
        head = table.heads[ids[i] % capacity]
        row = end_row = row_address(table, ids[i])
        reward, terminated, length = head.reward, head.terminated, 1
        if far_ends:
            end_row = row_address(table, ids[i] + head.to_window_end)
            reward, terminated = head.window_reward, head.window_terminated
            length = head.window_steps
        for column in range(columns):
            start, size = table.offsets[column], table.offsets[column + 1] - table.offsets[column]
            source = row if column < first_next_column else end_row
            copy(data_of(batch, column) + i * size, source + start, size)
        store_float32(rewards, 4 * i, reward)
        store_float32(discounts, 4 * i, 0.0 if terminated else table.discounts[length])
        store_uint8(terminations, i, terminated)
        store_int32(lengths, 4 * i, length)


@entry
def follow(table: Table, ids: Array) -> None:
    """Continue each row of `ids` from its first step for as long as its episode is held."""
    for i in range(ids.shape[0]):
        for t in range(1, ids.shape[1]):
            distance = table.heads[ids[i, t - 1] % len(table.heads)].to_follower
            if distance == 0:
                break
            ids[i, t] = ids[i, t - 1] + distance


@entry
def first_bad_update(counters: Array, ids: Array, errors: Array) -> int:
    """The first position with an id that was never given out or an unusable error, or else -1."""
    for i in range(len(ids)):
        if not (NO_STEP <= ids[i] < counters[NEXT] and abs(errors[i]) <= LARGEST_NUMBER):
            return i
    return -1


@inlined
def _begin(table: Table) -> None:
    table.counters[FIRST_EVICTED] = table.counters[OLDEST]
    table.counters[READY] = 0


@inlined
def row_address(table: Table, step: int) -> int:
    """Where in memory a step's row starts."""
    return int64(table.heads.ctypes.data) + step % len(table.heads) * table.heads.strides[0]


@inlined
def _request(address: int, size: int) -> None:
    for line in range(address & -CACHE_LINE, address + min(size, _PREFETCHED_BYTES), CACHE_LINE):
        prefetch(line)


@inlined
def _number(address: int, index: int, is_double: bool) -> float:
    value: float = (
        load_float64(address, 8 * index) if is_double else load_float32(address, 4 * index)
    )
    return value


@inlined
def _claim_row(table: Table) -> int:
    step: int = table.counters[NEXT]
    if step - table.counters[OLDEST] == len(table.heads):
        _evict_oldest(table)
    table.counters[NEXT] += 1
    return step


@inlined
def _evict_oldest(table: Table) -> None:
    step = table.counters[OLDEST]
    head = table.heads[step % len(table.heads)]
    table.counters[OLDEST] += 1
    table.counters[DRAWABLE] -= head.window_steps > 0
    for stack in range(len(table.stack_offsets)):
        table.horizons[stack, head.env] = load_int64(
            row_address(table, step), table.stack_offsets[stack]
        )


@inlined
def _join_episode(table: Table, env: int, step: int) -> None:
    """Link a step to the one before it, unless its obs shows that a new episode has begun."""
    previous = table.latest[env]
    obs, size = table.offsets[0], table.offsets[table.obs_columns] - table.offsets[0]
    next_obs = table.offsets[len(table.offsets) - 1] - size
    if previous >= table.counters[OLDEST] and same_bytes(
        row_address(table, step) + obs, row_address(table, previous) + next_obs, size
    ):
        table.heads[previous % len(table.heads)].to_follower = step - previous
    else:
        _end_episode(table, env)
    table.latest[env] = step
    table.waiting[env, table.waiting_count[env]] = step
    table.waiting_count[env] += 1
    if table.waiting_count[env] == table.waiting.shape[1]:
        _close_windows(table, env, int64(1))


@inlined
def _end_episode(table: Table, env: int) -> None:
    _close_windows(table, env, table.waiting_count[env])
    table.latest[env] = NO_STEP


@inlined
def _close_windows(table: Table, env: int, count: int) -> None:
    """Make the first `count` waiting steps drawable, with windows that end at the latest step."""
    capacity, waiting, last = len(table.heads), table.waiting_count[env], table.latest[env]
    reward = 0.0
    for position in range(waiting - 1, -1, -1):
        step = table.waiting[env, position]
        if step < table.counters[OLDEST]:
            break
        head = table.heads[step % capacity]
        reward = head.reward + table.discounts[1] * reward
        if position < count:
            head.window_reward, head.window_steps = reward, waiting - position
            head.to_window_end = last - step
            head.window_terminated = table.heads[last % capacity].terminated
            table.ready[table.counters[READY]] = step
            table.counters[READY] += 1
            table.counters[DRAWABLE] += 1
    for position in range(count, waiting):
        table.waiting[env, position - count] = table.waiting[env, position]
    table.waiting_count[env] -= count
