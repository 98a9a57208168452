"""Checking the links of a restored store, which the other kernels follow without a look.

A checksum shows that a file is as it was written, not that a store wrote it.
"""

from typing import NamedTuple

import numpy as np

from relive.base.compiled import inlined
from relive.base.native import entry, int64, load_int64
from relive.base.nested import Array
from relive.replay.frames import pages
from relive.replay.frames.codec import ENTRY, LINK_BITS, LONGEST_CHAIN, Frames, read_header
from relive.replay.frames.pages import FIRST_FREE, FREE_COUNT, NO_PAGE, OFFSET_BITS, PAGE_HEADER
from relive.replay.table import NEXT, NO_STEP, OLDEST, Table, row_address

_USED = -1


class _Walk(NamedTuple):
    uses: Array  # int32[pages]: 0 until reached, then _USED, or a key frame's holders so far
    places: Array  # int64[envs]: in each log, the record after the one that the walk has reached
    reached: Array  # int64[envs]: the reference to that one


@entry
def steps_are_linked(table: Table) -> bool:
    """Whether all links between steps lead forwards, to steps that are held."""
    capacity, oldest, end = len(table.heads), table.counters[OLDEST], table.counters[NEXT]
    for step in range(oldest, end):
        head = table.heads[step % capacity]
        if not 0 <= head.to_follower < end - step:
            return False
        if head.window_steps and not 0 <= head.to_window_end < end - step:
            return False
    for env in range(len(table.latest)):
        before = NO_STEP
        for position in range(table.waiting_count[env]):
            step = table.waiting[env, position]
            head = table.heads[step % capacity]
            if step <= before or (step >= oldest and (head.env != env or head.window_steps)):
                return False
            before = step
        if not before <= table.latest[env] < end:
            return False
    return True


def frames_are_linked(frames: Frames, table: Table, stack: int, offsets: Array) -> bool:
    """Whether each page has one use, and the steps refer to their own log's stacks, in order.

    `stack` is the index of these frames among the table's, and `offsets` is where in a row obs and
    next_obs refer to them.
    """
    uses = np.zeros(len(frames.pool.chunks) << frames.pool.chunk_bits, np.int32)
    walk = _Walk(uses, frames.logs["start"].copy(), np.zeros(len(frames.logs), np.int64))
    return _pages_are_sound(frames, uses) and _references_are_sound(
        frames, table, table.horizons[stack], offsets, walk
    )


@entry
def _pages_are_sound(frames: Frames, uses: Array) -> bool:
    pool = frames.pool
    for page in range(len(uses)):
        if not 0 <= pages.next_page(pool, page) < len(uses):
            return False
    page = pool.free[FIRST_FREE]
    for _ in range(pool.free[FREE_COUNT]):
        if not _claim(uses, page):
            return False
        page = pages.next_page(pool, page)
    for env in range(len(frames.logs)):
        log = frames.logs[env]
        if not (_claim_key(frames, uses, log.key) and _claim_log(frames, uses, log.start, log.end)):
            return False
    for page in range(len(uses)):
        if uses[page] > 0 and uses[page] != pages.holders_of(pool, page):
            return False
    return True


@entry
def _references_are_sound(
    frames: Frames, table: Table, horizons: Array, offsets: Array, walk: _Walk
) -> bool:
    for env in range(len(horizons)):
        if horizons[env] != 0 and not _seek(frames, walk, env, horizons[env]):
            return False
    for step in range(table.counters[OLDEST], table.counters[NEXT]):
        env = int64(table.heads[step % len(table.heads)].env)
        for side in range(2):
            if not _seek(frames, walk, env, load_int64(row_address(table, step), offsets[side])):
                return False
    # A whole stack lies after the last reference, and so after every one.
    for env in range(len(frames.logs)):
        if frames.logs[env].start == 0:
            continue
        for position in range(frames.recent.shape[1]):
            reference = frames.recent[env, position]
            repeated = position > 0 and reference == walk.reached[env]
            if repeated or not _seek(frames, walk, env, reference):
                return False
        if walk.places[env] != frames.logs[env].end:
            return False
    return True


@inlined
def _claim(uses: Array, page: int) -> bool:
    if not NO_PAGE < page < len(uses) or uses[page] != 0:
        return False
    uses[page] = _USED
    return True


@inlined
def _claim_key(frames: Frames, uses: Array, key: int) -> bool:
    """Count a holder of a key frame. The first one claims its pages."""
    if key == NO_PAGE:
        return True
    if 0 < key < len(uses) and uses[key] > 0:
        uses[key] += 1
        return True
    page = key
    for _ in range(0, frames.frame_bytes, frames.pool.page_bytes - PAGE_HEADER):
        if not _claim(uses, page):
            return False
        page = pages.next_page(frames.pool, page)
    uses[key] = 1
    return page == NO_PAGE


@inlined
def _claim_log(frames: Frames, uses: Array, place: int, end: int) -> bool:
    """Walk over a log's records, which must start with an anchor and finish just at `end`."""
    if place == 0:
        return end == 0
    pool, followers = frames.pool, LONGEST_CHAIN
    room = pages.room_at(pool, place)
    if not (0 < room <= pool.page_bytes - PAGE_HEADER and room % ENTRY == 0):
        return False
    if not _claim(uses, place >> OFFSET_BITS):
        return False
    while place != end:
        is_anchor, key, count, _ = read_header(pool, place)
        followers = 0 if is_anchor else followers + 1
        if count < 0 or followers > LONGEST_CHAIN or not _claim_key(frames, uses, key):
            return False
        size = (1 + is_anchor + count) * ENTRY
        while size >= pages.room_at(pool, place):
            room = pages.room_at(pool, place)
            place, size = pages.after_reading(pool, place, room), size - room
            if not _claim(uses, place >> OFFSET_BITS):
                return False
        place += size
    return True


@inlined
def _seek(frames: Frames, walk: _Walk, env: int, reference: int) -> bool:
    """Move on through a sound log to the record that `reference` names, if that is still ahead."""
    pool = frames.pool
    while walk.reached[env] != reference:
        start = walk.places[env]
        if start == frames.logs[env].end:
            return False
        is_anchor, _, count, place = read_header(pool, start)
        size = count * ENTRY
        while size > 0:
            run = min(size, pages.room_at(pool, place))
            place, size = pages.after_reading(pool, place, run), size - run
        walk.places[env] = place
        walk.reached[env] = start << LINK_BITS if is_anchor else walk.reached[env] + 1
    return reference != 0
