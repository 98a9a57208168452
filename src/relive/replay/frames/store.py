"""The memory behind the frames of one part of an observation."""

import math
from collections.abc import Callable

import numpy as np

from relive.base.native import direct
from relive.base.nested import Array
from relive.base.state import State
from relive.replay.frames import codec, pages
from relive.replay.frames.codec import ENTRY
from relive.replay.links import frames_are_linked
from relive.replay.memory import adopt, claiming, require, restore
from relive.replay.table import Table

SMALLEST_FRAME = 16
"""Bytes. A smaller frame would not pay for its record."""
_LARGEST_CHUNK = 8 << 20


class FrameStore:
    """Turns stacks into references and back. Stacks are contiguous: [rows, depth, *frame]."""

    def __init__(self, num_envs: int, depth: int, frame_bytes: int, chunk_bytes: int) -> None:
        pages_per_frame = math.ceil(frame_bytes / pages.LARGEST_PAYLOAD)
        payload = math.ceil(frame_bytes / pages_per_frame / ENTRY) * ENTRY
        page_bytes = pages.PAGE_HEADER + payload
        chunk_pages = max(min(chunk_bytes, _LARGEST_CHUNK) // page_bytes, 2 * pages_per_frame)
        chunk_bits = chunk_pages.bit_length() - 1
        # A frame takes no more than its own pages and three entries; a new log takes a page.
        pages_per_step = 2 * depth * pages_per_frame + math.ceil(6 * depth * ENTRY / payload) + 1
        self.chunk_bytes = page_bytes << chunk_bits
        self.fewest_chunks = (num_envs * pages_per_step >> chunk_bits) + 1
        """Enough for a step of every environment, whatever its frames are."""
        self._chunks: list[Array] = []
        self._frames = frames = codec.Frames(
            pool=pages.Pool(np.zeros(0, np.int64), chunk_bits, page_bytes, np.zeros(2, np.int64)),
            logs=np.zeros(num_envs, codec.LOG),
            recent=np.zeros((num_envs, depth), np.int64),
            scratch=np.zeros((depth + 1) * frame_bytes, np.uint8),
            frame_bytes=frame_bytes,
            pages_per_step=pages_per_step,
        )
        numbers, raw = frames.pool.free, frames.scratch
        self._append = direct(codec.append, frames, numbers, raw, raw, frames.recent, 0)
        self._discard = direct(codec.discard, frames, numbers)
        self._decode = direct(codec.decode, frames, numbers, numbers, raw, raw)
        self._adopt_pages = direct(pages.adopt_pages, frames.pool, 0, 0)

    @property
    def nbytes(self) -> int:
        """The memory claimed, free pages included."""
        frames = self._frames
        parts = (frames.pool.chunks, frames.logs, frames.recent, frames.scratch)
        return len(self._chunks) * self.chunk_bytes + sum(part.nbytes for part in parts)

    def append(
        self, envs: Array, obs: Array, next_obs: Array, *, make_room: Callable[["FrameStore"], bool]
    ) -> Array | None:
        """References [2, envs] to both stacks, or None if `make_room` gave up."""
        references, done = np.empty((2, len(envs)), np.int64), 0
        obs, next_obs = _bytes(obs), _bytes(next_obs)
        while True:
            done = self._append(self._frames, envs, obs, next_obs, references, done)
            if done == len(envs):
                return references
            if not make_room(self):
                return None

    def discard(self, horizons: Array) -> None:
        """Free what comes before each environment's horizon, a reference or 0 for none."""
        self._discard(self._frames, horizons)

    def decode(self, references: Array, later: Array, obs: Array, next_obs: Array) -> None:
        """Fill `obs` with the stacks of `references`, and `next_obs` with the `later` ones."""
        self._decode(self._frames, references, later, _bytes(obs), _bytes(next_obs))

    def grow(self) -> None:
        """Claim one more chunk of pages."""
        with claiming("The store's growing history of frames"):
            self._add_chunk(np.zeros(self.chunk_bytes, np.uint8))
        self._free_chunks(len(self._chunks) - 1)

    def clear(self) -> None:
        """Forget every frame, but keep the memory."""
        self._frames.logs.fill(0)
        self._frames.pool.free.fill(0)
        self._free_chunks(0)

    def state_dict(self) -> State:
        """Views of the chunks and the logs, still compressed."""
        frames = self._frames
        return {
            "chunks": [chunk[:] for chunk in self._chunks],
            "free": frames.pool.free[:],
            "logs": frames.logs.view(np.int64),
            "recent": frames.recent[:],
        }

    def load_state_dict(self, state: State) -> None:
        """Restore a store that has no chunks yet."""
        for chunk in state["chunks"]:
            require(chunk.shape == (self.chunk_bytes,), "its frames")
            self._add_chunk(adopt(chunk, (self.chunk_bytes,), np.uint8))
        pool = self._frames.pool
        restore(pool.free, state["free"])
        restore(self._frames.logs.view(np.int64), state["logs"])
        restore(self._frames.recent, state["recent"])
        last_page = max((len(self._chunks) << pool.chunk_bits) - 1, 0)
        require(0 <= pool.free.min() <= pool.free.max() <= last_page, "its frames")

    def fits(self, table: Table, stack: int, offsets: Array) -> bool:
        """Whether restored frames are sound, and are those that the table's rows refer to."""
        return frames_are_linked(self._frames, table, stack, offsets)

    def _add_chunk(self, chunk: Array) -> None:
        self._chunks.append(chunk)
        pool = self._frames.pool
        addresses = np.append(pool.chunks, chunk.ctypes.data)
        self._frames = self._frames._replace(pool=pool._replace(chunks=addresses))

    def _free_chunks(self, first: int) -> None:
        pool = self._frames.pool
        first_page = max(first << pool.chunk_bits, pages.NO_PAGE + 1)
        self._adopt_pages(pool, first_page, len(self._chunks) << pool.chunk_bits)


def _bytes(stacks: Array) -> Array:
    return stacks.reshape(-1).view(np.uint8)
