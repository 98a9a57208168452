"""Products of small float32 matrices, on one thread."""

import numpy as np

from relive.base.compiled import kernel
from relive.base.nested import Array
from relive.learners.fused.simd import WIDTH, load, multiply_add, splat, store

_NARROW = WIDTH // 8
"""Up to this many columns, most lanes of a tile would be wasted."""


@kernel
def affine(left: Array, right: Array, offset: Array, out: Array) -> None:
    """`out = left @ right + offset[:, None]`. `out` is C-ordered; `left` and `right` may be F."""
    rows, depth = left.shape
    columns = right.shape[1]
    if columns <= _NARROW // 2:
        dots(left, np.ascontiguousarray(right.T), offset, out)
        return
    panel = _aligned(depth)
    for start in range(0, columns, WIDTH):
        width = min(WIDTH, columns - start)
        _pack(right, start, width, panel)
        if width == WIDTH:
            _tiles(left, panel, offset, out, start)
        else:
            edge = _aligned(rows)
            _tiles(left, panel, offset, edge, 0)
            for row in range(rows):
                for lane in range(width):
                    out[row, start + lane] = edge[row, lane]


@kernel
def outer(left: Array, right: Array, zeros: Array, out: Array) -> None:
    """`out = left @ right.T` for C-ordered arrays. `zeros` has one for each row of `left`."""
    if min(len(left), len(right)) <= _NARROW:
        dots(left, right, zeros, out)
    else:
        affine(left, right.T, zeros, out)


@kernel(fastmath={"reassoc", "contract"})
def dots(left: Array, right: Array, offset: Array, out: Array) -> None:
    """`out = left @ right.T + offset[:, None]`, one dot product at a time."""
    for row in range(len(left)):
        for column in range(len(right)):
            total = offset[row]
            for k in range(left.shape[1]):
                total += left[row, k] * right[column, k]
            out[row, column] = total


@kernel
def _aligned(rows: int) -> Array:
    """An empty `[rows, WIDTH]` array that starts on a cache line."""
    spare = np.empty(rows * WIDTH + 16, np.float32)
    skip = np.intp((64 - spare.ctypes.data % 64) // 4)
    return spare[skip : skip + rows * WIDTH].reshape(rows, WIDTH)


@kernel
def _pack(source: Array, start: int, width: int, panel: Array) -> None:
    """Copy `width` columns into the panel, and zero its other lanes."""
    for k in range(len(panel)):
        if width == WIDTH and source.flags.c_contiguous:
            store(panel, k, 0, load(source, k, start))
            continue
        store(panel, k, 0, splat(np.float32(0)))
        for lane in range(width):
            panel[k, lane] = source[k, np.uintp(start + lane)]


@kernel
def _tiles(left: Array, panel: Array, offset: Array, out: Array, start: int) -> None:
    """Multiply by one panel, four rows at a time. The last tile may repeat the last row."""
    last = len(left) - 1
    for a in range(0, len(left), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        sum_a, sum_b = splat(offset[a]), splat(offset[b])
        sum_c, sum_d = splat(offset[c]), splat(offset[d])
        for k in range(len(panel)):
            lanes = load(panel, k, 0)
            sum_a = multiply_add(splat(left[a, k]), lanes, sum_a)
            sum_b = multiply_add(splat(left[b, k]), lanes, sum_b)
            sum_c = multiply_add(splat(left[c, k]), lanes, sum_c)
            sum_d = multiply_add(splat(left[d, k]), lanes, sum_d)
        store(out, a, start, sum_a)
        store(out, b, start, sum_b)
        store(out, c, start, sum_c)
        store(out, d, start, sum_d)
