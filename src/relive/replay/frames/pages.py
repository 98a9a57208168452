"""A pool of small linked pages, cut from chunks that never move.

    page: next page (int32) | holders (int32) | payload

Each environment writes its log into a list of pages of its own and gives them back from the other
end, so a slow environment never keeps a fast one's memory alive. A key frame is a list of pages
too, with a count of its holders in the first. A *place* is a page and an offset, in one integer.
"""

from typing import NamedTuple

from relive.base.compiled import inlined
from relive.base.native import copy, entry, int64, load_int32, store_int32, zero
from relive.base.nested import Array

NO_PAGE = 0
"""Page 0 is never handed out. As a key frame, it stands for the blank frame."""
FIRST_FREE, FREE_COUNT = range(2)
PAGE_HEADER = 8
LARGEST_PAYLOAD = 2000
_NEXT, _HOLDERS = 0, 4
OFFSET_BITS = 12
_OFFSET_MASK = (1 << OFFSET_BITS) - 1


class Pool(NamedTuple):
    """Where the pages lie, and the list of those that are free."""

    chunks: Array  # int64[chunks]: their addresses
    chunk_bits: int  # A chunk has 2 ** chunk_bits pages.
    page_bytes: int
    free: Array  # int64[2]


@entry
def adopt_pages(pool: Pool, first: int, end: int) -> None:
    """Put new pages on the free list, so that they are taken in ascending order."""
    for page in range(end - 1, first - 1, -1):
        _give_back(pool, page)


@inlined
def address_of(pool: Pool, place: int) -> int:
    """The address of a place in memory."""
    return _page_address(pool, place >> OFFSET_BITS) + (place & _OFFSET_MASK)


@inlined
def room_at(pool: Pool, place: int) -> int:
    """The bytes from a place to the end of its page."""
    return pool.page_bytes - (place & _OFFSET_MASK)


@inlined
def new_list(pool: Pool) -> int:
    """The first place of a fresh page."""
    return _take(pool) << OFFSET_BITS | PAGE_HEADER


@inlined
def after_reading(pool: Pool, place: int, size: int) -> int:
    """The place `size` bytes on, which must not be beyond the end of the page."""
    if size < room_at(pool, place):
        return place + size
    return next_page(pool, place >> OFFSET_BITS) << OFFSET_BITS | PAGE_HEADER


@inlined
def after_writing(pool: Pool, place: int, size: int) -> int:
    """As `after_reading`, but a page that is now full gets a successor."""
    if size == room_at(pool, place):
        store_int32(_page_address(pool, place >> OFFSET_BITS), _NEXT, _take(pool))
    return after_reading(pool, place, size)


@inlined
def after_discarding(pool: Pool, place: int, size: int) -> int:
    """The place any number of bytes on. The pages left behind go back to the pool."""
    while size >= room_at(pool, place):
        page, room = place >> OFFSET_BITS, room_at(pool, place)
        place, size = after_reading(pool, place, room), size - room
        _give_back(pool, page)
    return place + size


@inlined
def write_key(pool: Pool, frame: int, size: int) -> int:
    """Keep a frame whole. It has no holder yet."""
    payload, key = pool.page_bytes - PAGE_HEADER, NO_PAGE
    for start in range((size - 1) // payload * payload, -1, -payload):
        following, key = key, _take(pool)
        address = _page_address(pool, key)
        store_int32(address, _NEXT, following)
        store_int32(address, _HOLDERS, 0)
        copy(address + PAGE_HEADER, frame + start, min(payload, size - start))
    return key


@inlined
def read_key(pool: Pool, key: int, frame: int, size: int) -> None:
    """Copy a key frame to the address `frame`."""
    if key == NO_PAGE:
        zero(frame, size)
        return
    payload = pool.page_bytes - PAGE_HEADER
    for start in range(0, size, payload):
        copy(frame + start, _page_address(pool, key) + PAGE_HEADER, min(payload, size - start))
        key = next_page(pool, key)


@inlined
def hold_key(pool: Pool, key: int) -> None:
    """Count one more holder of a key frame."""
    if key != NO_PAGE:
        address = _page_address(pool, key)
        store_int32(address, _HOLDERS, load_int32(address, _HOLDERS) + 1)


@inlined
def release_key(pool: Pool, key: int) -> None:
    """Count one holder less. After the last, the key frame's pages are free."""
    if key != NO_PAGE:
        address = _page_address(pool, key)
        store_int32(address, _HOLDERS, load_int32(address, _HOLDERS) - 1)
        if load_int32(address, _HOLDERS) == 0:
            while key != NO_PAGE:
                page, key = key, next_page(pool, key)
                _give_back(pool, page)


@inlined
def _page_address(pool: Pool, page: int) -> int:
    chunk = page >> pool.chunk_bits
    address: int = pool.chunks[chunk] + (page - (chunk << pool.chunk_bits)) * pool.page_bytes
    return address


@inlined
def next_page(pool: Pool, page: int) -> int:
    """The page after this one in its list."""
    return int64(load_int32(_page_address(pool, page), _NEXT))


@inlined
def holders_of(pool: Pool, key: int) -> int:
    """How many anchors and logs use a key frame."""
    return int64(load_int32(_page_address(pool, key), _HOLDERS))


@inlined
def _take(pool: Pool) -> int:
    page: int = pool.free[FIRST_FREE]
    pool.free[FIRST_FREE] = next_page(pool, page)
    pool.free[FREE_COUNT] -= 1
    return page


@inlined
def _give_back(pool: Pool, page: int) -> None:
    store_int32(_page_address(pool, page), _NEXT, pool.free[FIRST_FREE])
    pool.free[FIRST_FREE] = page
    pool.free[FREE_COUNT] += 1
