"""Each environment's frames as a log of changes.

A frame's record lists the 4-byte words in which it differs from a base. It is made of entries of
five bytes, a byte and an int32, which never straddle a page:

    (kind, count) | (0, key), if the kind is ANCHOR | count x (words since the last change, word)

The base of a FOLLOWER is the frame before it. The base of an ANCHOR is a key frame, which is kept
whole and shared among environments. An anchor and its followers form a chain. A frame that
resembles nothing becomes a key frame itself, so none costs much more than its raw size.

A stack is a run of records. Its *reference* is the place of its first frame's anchor, and in the
low byte how far down the chain that frame is. Of a new stack, only the frames that do not overlap
the end of the log are written: one as a rule, and all of them if it is no shifted copy.
"""

from typing import NamedTuple

import numpy as np

from relive.base.compiled import inlined
from relive.base.native import (
    CACHE_LINE,
    copy,
    entry,
    int64,
    load_int32,
    load_uint8,
    prefetch,
    same_bytes,
    store_int32,
    store_uint8,
)
from relive.base.nested import Array
from relive.replay.frames import pages
from relive.replay.frames.pages import (
    FREE_COUNT,
    NO_PAGE,
    Pool,
    address_of,
    after_discarding,
    after_reading,
    after_writing,
)

ENTRY = 5
LOG = np.dtype(
    [
        ("start", "i8"),  # The place of the oldest record; 0 before the first.
        ("end", "i8"),
        ("key", "i8"),  # The key frame in use.
        ("rent", "i8"),  # The bytes spent on anchors since this log last made a key frame.
    ],
    align=True,
)
_FOLLOWER, _ANCHOR = range(2)
LINK_BITS = 8
_LINK_MASK = (1 << LINK_BITS) - 1
_LONGEST_GAP = 255
LONGEST_CHAIN = 10  # Longer chains are a little smaller, and much slower to decode.
_KEYS_TRIED = 8
_RENT_IN_FRAMES = 2  # A new key frame is due once anchors have cost this many whole frames.


class Frames(NamedTuple):
    """What the kernels need of a frame store."""

    pool: Pool
    logs: Array  # LOG[envs]
    recent: Array  # int64[envs, depth]: references to the last frames of each log
    scratch: Array  # uint8[(depth + 1) * frame_bytes]
    frame_bytes: int
    pages_per_step: int  # The most that one obs and next_obs can need.


@entry
def append(
    frames: Frames, envs: Array, obs: Array, next_obs: Array, references: Array, first: int
) -> int:
    """Write the stacks of `envs[first:]` while there is room. Returns the first that is left."""
    stack_bytes = frames.recent.shape[1] * frames.frame_bytes
    for i in range(first, len(envs)):
        if frames.pool.free[FREE_COUNT] < frames.pages_per_step:
            return i
        env, last_stack = envs[i], int64(frames.scratch.ctypes.data)
        if frames.logs[env].start != 0:
            _decode_stack(frames, frames.recent[env, 0], last_stack, int64(0))
        for side in range(2):
            stack = int64((next_obs if side else obs).ctypes.data) + i * stack_bytes
            _append_stack(frames, env, stack, last_stack)
            references[side, i], last_stack = frames.recent[env, 0], stack
    return len(envs)


@entry
def discard(frames: Frames, horizons: Array) -> None:
    """Drop the chains of each log that come before the stack which its horizon refers to."""
    pool = frames.pool
    for env in range(len(horizons)):
        log = frames.logs[env]
        while horizons[env] != 0 and log.start != horizons[env] >> LINK_BITS:
            is_anchor, key, count, _ = read_header(pool, log.start)
            pages.release_key(pool, key)
            log.start = after_discarding(pool, log.start, (1 + is_anchor + count) * ENTRY)


@entry
def decode(frames: Frames, references: Array, later: Array, obs: Array, next_obs: Array) -> None:
    """Fill `obs` with the stacks that `references` name, and `next_obs` with the `later` ones."""
    pool, depth, size = frames.pool, frames.recent.shape[1], frames.frame_bytes
    for i in range(len(references)):
        # A chain's second page is known only once its first has arrived.
        if i + 2 < len(references):
            _request(pool, references[i + 2] >> LINK_BITS)
        if i + 1 < len(references):
            _request_following(pool, references[i + 1] >> LINK_BITS)
        stack = int64(obs.ctypes.data) + i * depth * size
        next_stack = int64(next_obs.ctypes.data) + i * depth * size
        place, shared = _decode_stack(frames, references[i], stack, later[i])
        if shared == 0:
            _decode_stack(frames, later[i], next_stack, int64(0))
            continue
        copy(next_stack, stack + (depth - shared) * size, shared * size)
        for frame in range(next_stack + shared * size, next_stack + depth * size, size):
            place, _ = _decode_frame(frames, place, frame, frame - size)


@inlined
def _request(pool: Pool, place: int) -> None:
    address = address_of(pool, place)
    for line in range(address, address + pages.room_at(pool, place), CACHE_LINE):
        prefetch(line)


@inlined
def _request_following(pool: Pool, place: int) -> None:
    """A log's last page links to some other page of the pool, which does no harm to fetch."""
    _request(pool, after_reading(pool, place, pages.room_at(pool, place)))


@inlined
def _decode_stack(frames: Frames, reference: int, stack: int, sought: int) -> tuple[int, int]:
    """Returns the place after the stack, and how many of its frames stack `sought` begins with."""
    depth, size = frames.recent.shape[1], frames.frame_bytes
    place, current, shared = reference >> LINK_BITS, reference, 0
    for index in range(-(reference & _LINK_MASK), depth):
        start = place
        frame, previous = stack + max(index, 0) * size, stack + max(index - 1, 0) * size
        place, is_anchor = _decode_frame(frames, place, frame, previous)
        current = start << LINK_BITS if is_anchor else current + 1
        if index >= 0 and current == sought:
            shared = depth - index
    return place, shared


@inlined
def _decode_frame(frames: Frames, place: int, frame: int, previous: int) -> tuple[int, bool]:
    pool, size = frames.pool, frames.frame_bytes
    is_anchor, key, count, place = read_header(pool, place)
    if is_anchor:
        pages.read_key(pool, key, frame, size)
    elif frame != previous:
        copy(frame, previous, size)
    word = 0
    while count > 0:
        address, run = address_of(pool, place), min(count, pages.room_at(pool, place) // ENTRY)
        word = _apply_changes(address, run, frame, size, word)
        place, count = after_reading(pool, place, run * ENTRY), count - run
        if count > 0:
            _request_following(pool, place)
    return place, is_anchor


@inlined
def _apply_changes(entries: int, count: int, frame: int, size: int, word: int) -> int:
    """Returns the last word that changed. No entry, even of a damaged file, leaves the frame.

    Eight places are read before any is written. Where speculative store bypass is off, as in many
    clouds, a load waits for the addresses of all earlier stores, which would double the time.
    """
    end = entries + count * ENTRY
    while entries + 8 * ENTRY <= end:
        first = _four_words(entries, word)
        words = first + _four_words(entries + 4 * ENTRY, first[-1])
        if words[-1] >= size // 4:
            break
        for index in range(8):
            store_int32(frame, 4 * words[index], load_int32(entries, index * ENTRY + 1))
        entries, word = entries + 8 * ENTRY, words[-1]
    for address in range(entries, end, ENTRY):
        word += load_uint8(address, 0)
        store_int32(frame, min(4 * word, size - 4), load_int32(address, 1))
    return word


@inlined
def _four_words(entries: int, word: int) -> tuple[int, int, int, int]:
    """Which words the next four entries change."""
    first = word + load_uint8(entries, 0)
    second = first + load_uint8(entries, ENTRY)
    third = second + load_uint8(entries, 2 * ENTRY)
    return first, second, third, third + load_uint8(entries, 3 * ENTRY)


@inlined
def read_header(pool: Pool, place: int) -> tuple[bool, int, int, int]:
    """Whether a record is an anchor, its key, its number of changes and the place of the first."""
    address, key = address_of(pool, place), NO_PAGE
    is_anchor, count = load_uint8(address, 0) == _ANCHOR, int64(load_int32(address, 1))
    place = after_reading(pool, place, int64(ENTRY))
    if is_anchor:
        key = load_int32(address_of(pool, place), 1)
        place = after_reading(pool, place, int64(ENTRY))
    return is_anchor, key, count, place


@inlined
def _append_stack(frames: Frames, env: int, stack: int, last_stack: int) -> None:
    depth, size = frames.recent.shape[1], frames.frame_bytes
    shared = depth if frames.logs[env].start != 0 else 0
    while shared and not same_bytes(stack, last_stack + (depth - shared) * size, shared * size):
        shared -= 1
    for index in range(shared, depth):
        previous = stack + (index - 1) * size if index else last_stack + (depth - 1) * size
        reference = _append_frame(frames, env, stack + index * size, previous)
        for position in range(depth - 1):
            frames.recent[env, position] = frames.recent[env, position + 1]
        frames.recent[env, depth - 1] = reference


@inlined
def _append_frame(frames: Frames, env: int, frame: int, previous: int) -> int:
    """Write a frame's record against the cheapest base, and return its reference."""
    pool, size, log = frames.pool, frames.frame_bytes, frames.logs[env]
    reference: int = frames.recent[env, frames.recent.shape[1] - 1] + 1
    cost = 2 * size
    if log.start == 0:
        log.start = log.end = pages.new_list(pool)
    elif reference & _LINK_MASK < LONGEST_CHAIN:
        cost = _cost(frame, previous, size)
    is_anchor, key = False, NO_PAGE
    if cost > size // 4:
        key, key_cost = _nearest_key(frames, env, frame)
        is_anchor = key_cost < cost or cost > size * 3 // 4
        if is_anchor:
            key = _settle_on_key(frames, env, frame, key, key_cost)

    header, base = log.end, previous
    log.end = after_writing(pool, header, int64(ENTRY))
    if is_anchor:
        reference, base = header << LINK_BITS, _spare_frame(frames)
        pages.hold_key(pool, key)
        pages.read_key(pool, key, base, size)
        log.end = _write_entry(pool, log.end, int64(0), key)
    log.end, count = _write_changes(pool, log.end, frame, base, size)
    store_uint8(address_of(pool, header), 0, _ANCHOR if is_anchor else _FOLLOWER)
    store_int32(address_of(pool, header), 1, count)
    return reference


@inlined
def _nearest_key(frames: Frames, env: int, frame: int) -> tuple[int, int]:
    """Of the blank frame and the keys of this log and its neighbours, the best and its cost."""
    size, envs, spare = frames.frame_bytes, len(frames.logs), _spare_frame(frames)
    best, lowest, tried = NO_PAGE, 2 * size, -1
    for neighbour in range(-1, min(envs, _KEYS_TRIED)):
        key = NO_PAGE if neighbour < 0 else frames.logs[(env + neighbour) % envs].key
        if key != tried:
            pages.read_key(frames.pool, key, spare, size)
            cost, tried = _cost(frame, spare, size), key
            if cost < lowest:
                best, lowest = key, cost
    return best, lowest


@inlined
def _settle_on_key(frames: Frames, env: int, frame: int, key: int, cost: int) -> int:
    """Keep to the nearest key, or make this frame a new one if that has become too dear."""
    pool, size, log = frames.pool, frames.frame_bytes, frames.logs[env]
    log.rent += cost
    if cost > size * 3 // 4 or log.rent > _RENT_IN_FRAMES * size:
        key, log.rent = pages.write_key(pool, frame, size), 0
    if key != NO_PAGE:
        pages.hold_key(pool, key)
        pages.release_key(pool, log.key)
        log.key = key
    return key


@inlined
def _spare_frame(frames: Frames) -> int:
    return int64(frames.scratch.ctypes.data) + len(frames.scratch) - frames.frame_bytes


@inlined
def _cost(frame: int, base: int, size: int) -> int:
    """The bytes that the changed words would take."""
    changed = 0
    for word in range(size // 4):
        changed += load_int32(frame, 4 * word) != load_int32(base, 4 * word)
    return changed * ENTRY


@inlined
def _write_changes(pool: Pool, place: int, frame: int, base: int, size: int) -> tuple[int, int]:
    """Returns the place after the entries, and their number."""
    count, last = 0, 0
    for word in range((size + 3) // 4):
        offset = min(4 * word, size - 4)  # The last word of an odd size overlaps its neighbour.
        if load_int32(frame, offset) != load_int32(base, offset):
            while True:  # An unchanged word bridges a gap that a byte cannot count.
                gap = min(word - last, _LONGEST_GAP)
                last, count = last + gap, count + 1
                place = _write_entry(pool, place, gap, load_int32(frame, min(4 * last, size - 4)))
                if last == word:
                    break
    return place, count


@inlined
def _write_entry(pool: Pool, place: int, byte: int, word: int) -> int:
    address = address_of(pool, place)
    store_uint8(address, 0, byte)
    store_int32(address, 1, word)
    return after_writing(pool, place, int64(ENTRY))
