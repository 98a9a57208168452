"""A store once its shapes are known: the table, the frames and the sampler, kept in step."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.base.state import State
from relive.replay import samplers, table
from relive.replay.frames.store import FrameStore
from relive.replay.layout import Layout, conform_signals
from relive.replay.links import steps_are_linked
from relive.replay.memory import adopt, claiming, refuse_beyond_machine, require, restore
from relive.replay.options import MOST_ROWS, Options
from relive.replay.samplers.index import ERRORS, IDS, SamplerIndex, bound
from relive.replay.samplers.proportional import ProportionalIndex
from relive.replay.samplers.ranked import GreedyIndex, RankIndex
from relive.replay.samplers.uniform import ShuffledIndex, UniformIndex
from relive.replay.table import DRAWABLE, HEAD, NEXT, NO_STEP, OLDEST, Table

INDEXES: dict[type, type[SamplerIndex]] = {
    samplers.Uniform: UniformIndex,
    samplers.Shuffled: ShuffledIndex,
    samplers.Proportional: ProportionalIndex,
    samplers.Rank: RankIndex,
    samplers.Greedy: GreedyIndex,
}
_REFERENCE = np.empty(0, np.int64)
_SAVED_PARTS = ("counters", "latest", "waiting", "waiting_count", "horizons")
_MOST_STEPS = 1 << 62  # Over a store's life. Its counters can then not overflow.
_TYPICAL_COMPRESSION = 32  # Decides how `max_bytes` is shared between rows and frames.
_CHUNKS_IF_RAW = 1024  # Frames' memory grows by this fraction of what they would take raw.


class Storage:
    """Takes and fills flat lists of arrays, in the order of its layout."""

    def __init__(
        self, options: Options, form: State, random: Array, saved: State | None = None
    ) -> None:
        with claiming(f"A store of {options.capacity:,} such steps"):
            self._allocate(options, form, random, saved)

    def _allocate(self, options: Options, form: State, random: Array, saved: State | None) -> None:
        self.layout = layout = Layout(form, options.frame_stack, options.stack_axis)
        self._max_bytes = options.max_bytes or math.inf
        columns = [_REFERENCE if leaf.depth else leaf.empty(0) for leaf in layout.leaves]
        sizes = [column.itemsize * math.prod(column.shape[1:]) for column in columns]
        row_bytes = math.ceil((HEAD.itemsize + sum(sizes)) / HEAD.alignment) * HEAD.alignment
        self.capacity = self._plan(options, row_bytes)
        # The spare row keeps the view of the heads strided, and so of one type, at capacity 1.
        shape = (max(self.capacity, 2), row_bytes)
        self._rows = adopt(saved["rows"], shape, np.uint8) if saved else np.zeros(shape, np.uint8)
        self.table = self._new_table(options, np.cumsum([HEAD.itemsize, *sizes], dtype=np.int64))
        self.counters = self.table.counters
        self.index = INDEXES[type(options.sampler)](options.sampler, self.table, random)

        self._templates = [*columns, *table.SIGNAL_TEMPLATES]
        self._results = [(column.shape[1:], column.dtype) for column in columns]
        self._results += [((), dtype) for dtype in table.RESULT_DTYPES]
        self._planned: tuple[int, list[Any]] = (-1, [])
        self._append = bound(table.append, self.table, [], [], IDS)
        self._gather = bound(table.gather, self.table, IDS, [], True)
        self.first_bad_update = bound(table.first_bad_update, self.counters, IDS, ERRORS)
        if saved:
            self._restore(saved)
        elif options.max_bytes:
            for frames in self._frames:
                for _ in range(frames.fewest_chunks):
                    frames.grow()

    def __len__(self) -> int:
        return int(self.counters[NEXT] - self.counters[OLDEST])

    @property
    def nbytes(self) -> int:
        """All the memory claimed."""
        small = sum(part.nbytes for part in self.table[1:] if isinstance(part, np.ndarray))
        frames = sum(frames.nbytes for frames in self._frames)
        env_ids = self.table.latest.nbytes  # Its owner keeps a list of all environments.
        return self._rows.nbytes + small + env_ids + self.index.nbytes + frames

    def add(self, values: list[Any], envs: Array) -> None:
        """`values` are the layout's arrays, then reward, terminated and truncated."""
        try:
            # The kernel takes arrays that are just right. Others are converted, or refused.
            if self._frames or not self._append(values, self._templates, envs):
                values = self.conform(values, len(envs))
                if self._frames:
                    self._compress(values, envs)
                accepted = self._append(values, self._templates, envs)
                assert accepted
        finally:
            self.index.sync()  # Even after Ctrl-C, the sampler agrees with the table.

    def conform(self, values: list[Any], rows: int) -> list[Array]:
        """The values of `add` as the kernels take them, or an error that says what is wrong."""
        *columns, reward, terminated, truncated = values
        pairs = zip(self.layout.leaves, columns, strict=True)
        arrays = [leaf.conform(value, rows) for leaf, value in pairs]
        return arrays + conform_signals(reward, terminated, truncated, rows)

    def end_episodes(self, envs: Array) -> None:
        """Truncate these environments' open episodes, whose waiting steps become drawable."""
        self._change(table.end_episodes, envs)

    def evict(self, count: int) -> None:
        """Forget the oldest `count` steps, and free their frames."""
        self._change(table.evict, count)
        self._discard_frames()

    def empty(self, rows: int) -> list[Array]:
        """The arrays of a batch, with references in place of the compressed stacks."""
        planned_rows, plan = self._planned
        if rows != planned_rows:
            plan = [((rows, *shape), dtype) for shape, dtype in self._results]
            self._planned = rows, plan
        empty = np.empty
        return [empty(shape, dtype) for shape, dtype in plan]

    def check_reusable(self, arrays: list[Any], rows: int) -> None:
        """Make sure that the arrays of an earlier batch can take `rows` steps."""
        leaves = self.layout.leaves
        for index, (array, (shape, dtype)) in enumerate(zip(arrays, self._results, strict=True)):
            stacked = index < len(leaves) and leaves[index].depth
            if stacked:
                shape, dtype = leaves[index].shape, leaves[index].dtype
            if not (
                type(array) is np.ndarray
                and array.shape == (rows, *shape)
                and array.dtype == dtype
                and (leaves[index].frames_first(array) if stacked else array).flags.carray
            ):
                raise UsageError(f"out must be a batch of {rows} steps that this store returned.")

    def fill(self, arrays: list[Array], whole_windows: bool, reused: bool = False) -> None:
        """Complete a batch, from `empty` or `reused`, whose last array holds the ids."""
        ids = arrays[-1]
        if not self._frames:
            self._gather(ids, arrays, whole_windows)
            return
        columns, leaves = arrays.copy(), self.layout.leaves
        for obs, next_obs in self.layout.stacks:
            if reused:
                columns[obs], columns[next_obs] = np.empty((2, len(ids)), np.int64)
            else:
                # One block, because glibc would return two to the system after every batch, and
                # the page faults of the next would cost several times as much as the decoding.
                both = leaves[obs].empty(2 * len(ids))
                arrays[obs], arrays[next_obs] = both[: len(ids)], both[len(ids) :]
        self._gather(ids, columns, whole_windows)
        for frames, (obs, next_obs) in zip(self._frames, self.layout.stacks, strict=True):
            stacks = (leaves[obs].frames_first(arrays[index]) for index in (obs, next_obs))
            frames.decode(columns[obs], columns[next_obs], *stacks)

    def state_dict(self) -> State:
        """Views of the rows in use, the open episodes, the frames and the sampler."""
        return {
            "rows": self._rows[: min(int(self.counters[NEXT]), self.capacity)],
            **{name: getattr(self.table, name)[:] for name in _SAVED_PARTS},
            "counters": self.counters[: DRAWABLE + 1],
            "frames": [frames.state_dict() for frames in self._frames],
            "sampler": self.index.state_dict(),
        }

    def _plan(self, options: Options, row_bytes: int) -> int:
        """Set up the frame stores, and return how many steps there will be rows for."""
        stacks = [self.layout.leaves[index] for index, _ in self.layout.stacks]
        index = INDEXES[type(options.sampler)]
        step_bytes = row_bytes + index.bytes_per_step
        words = options.num_envs * (2 * options.n_step + 3 + len(stacks))
        words += options.n_step + 2 * len(self.layout.leaves) + 8
        fixed = 8 * words + row_bytes + index.fixed_bytes  # The table's small arrays, and more.
        scratch = sum(2 * leaf.nbytes + 8 * options.num_envs * leaf.depth for leaf in stacks)
        needed = fixed + scratch + min(options.capacity * step_bytes, self._max_bytes)
        refuse_beyond_machine(f"A store of {options.capacity:,} such steps", needed)

        self._frames: list[FrameStore] = []
        for leaf in stacks:
            frame_bytes = leaf.nbytes // leaf.depth
            chunk_bytes = min(options.capacity * frame_bytes / _CHUNKS_IF_RAW, self._max_bytes / 64)
            frames = FrameStore(options.num_envs, leaf.depth, frame_bytes, int(chunk_bytes))
            self._frames.append(frames)
            fixed += frames.nbytes + frames.fewest_chunks * (frames.chunk_bytes + 8)
            step_bytes += frame_bytes / _TYPICAL_COMPRESSION
        if fixed + step_bytes > self._max_bytes:
            raise UsageError(
                f"max_bytes is {options.max_bytes:,}, but a store of these observations needs at "
                f"least {math.ceil(fixed + step_bytes):,}."
            )
        capacity = int(min(options.capacity, (self._max_bytes - fixed) / step_bytes))
        if capacity > MOST_ROWS:
            raise UsageError(f"capacity is {capacity:,}, but the limit is {MOST_ROWS:,} steps.")
        return capacity

    def _new_table(self, options: Options, offsets: Array) -> Table:
        envs, n_step = options.num_envs, options.n_step
        return Table(
            heads=np.ndarray(self.capacity, HEAD, self._rows, strides=self._rows.strides[:1]),
            offsets=offsets,
            obs_columns=self.layout.obs_count,
            counters=np.zeros(5, np.int64),
            latest=np.full(envs, NO_STEP, np.int64),
            waiting=np.zeros((envs, n_step), np.int64),
            waiting_count=np.zeros(envs, np.int64),
            ready=np.zeros(envs * n_step, np.int64),
            discounts=options.gamma ** np.arange(n_step + 1.0),
            stack_offsets=offsets[[next_obs for _, next_obs in self.layout.stacks]],
            horizons=np.zeros((len(self._frames), envs), np.int64),
        )

    def _restore(self, saved: State) -> None:
        counters, (envs, n_step) = self.counters, self.table.waiting.shape
        for name in _SAVED_PARTS:
            part = counters[: DRAWABLE + 1] if name == "counters" else getattr(self.table, name)
            restore(part, saved[name])
        counters[table.FIRST_EVICTED] = counters[OLDEST]
        oldest, end = counters[[OLDEST, NEXT]].tolist()
        require(0 <= oldest <= end <= min(oldest + self.capacity, _MOST_STEPS), "its counts")
        require(saved["rows"].shape[0] == min(counters[NEXT], self.capacity), "its rows")
        waiting = self.table.waiting_count
        require(0 <= waiting.min() <= waiting.max() < n_step, "its open episodes")
        first, drawable = int(counters[OLDEST]) % self.capacity, 0
        wrapped = max(first + len(self) - self.capacity, 0)
        for heads in self.table.heads[first : first + len(self)], self.table.heads[:wrapped]:
            require(
                0 <= heads["env"].min(initial=0) <= heads["env"].max(initial=0) < envs, "its rows"
            )
            require(heads["window_steps"].max(initial=0) <= n_step, "its rows")
            drawable += int(np.count_nonzero(heads["window_steps"]))
        require(drawable == counters[DRAWABLE], "its counts")
        require(steps_are_linked(self.table), "the links between its steps")
        for stack, (frames, state) in enumerate(zip(self._frames, saved["frames"], strict=True)):
            frames.load_state_dict(state)
            offsets = self.table.offsets[list(self.layout.stacks[stack])]
            require(frames.fits(self.table, stack, offsets), "the links between its frames")
        self.index.load_state_dict(saved["sampler"])

    def _change(self, kernel: Callable[[Table, Any], None], argument: Any) -> None:
        try:
            kernel(self.table, argument)
        finally:
            self.index.sync()

    def _compress(self, values: list[Array], envs: Array) -> None:
        """Move the stacks among `values` to the frame stores, and leave references instead."""
        self._discard_frames()
        references = []
        for frames, (obs, next_obs) in zip(self._frames, self.layout.stacks, strict=True):
            stacks = (self.layout.leaves[i].frames_first(values[i]) for i in (obs, next_obs))
            pair = frames.append(envs, *stacks, make_room=self._make_room)
            if pair is None:
                # No step is left, and the chains of past ones still fill `max_bytes`.
                self.table.horizons.fill(0)
                for each in self._frames:
                    each.clear()
                return self._compress(values, envs)
            references.append(pair)
        for pair, (obs, next_obs) in zip(references, self.layout.stacks, strict=True):
            values[obs], values[next_obs] = pair
        return None

    def _make_room(self, frames: FrameStore) -> bool:
        if self.nbytes + frames.chunk_bytes + 8 <= self._max_bytes:
            frames.grow()
        elif len(self) > 0:
            self.evict(1 + min(len(self) // 256, len(self.table.latest)))
        else:
            return False
        return True

    def _discard_frames(self) -> None:
        for frames, horizons in zip(self._frames, self.table.horizons, strict=True):
            frames.discard(horizons)
