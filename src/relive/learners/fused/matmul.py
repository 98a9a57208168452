"""Products of small float32 matrices, on one thread."""

import numpy as np

from relive.base.compiled import kernel
from relive.base.nested import Array
from relive.learners.fused.simd import WIDTH, load, multiply_add, splat, store

_NARROW = WIDTH // 8
"""Up to this many columns, most lanes of a tile would be wasted."""


def affine(left: Array, right: Array, offset: Array, out: Array) -> None:
    """`out = left @ right + offset[:, None]`. `out` is C-ordered; `left` and `right` may be F."""
    rows, columns = out.shape
    thin = rows <= _NARROW and right.flags.f_contiguous
    if thin or (columns <= _NARROW and (right.flags.f_contiguous or columns <= _NARROW // 2)):
        _dots(np.ascontiguousarray(left), np.ascontiguousarray(right.T), offset, out)
    else:
        _panels(left, right, offset, out)


@kernel
def _panels(left: Array, right: Array, offset: Array, out: Array) -> None:
    """Take `WIDTH` columns at a time. A narrower last panel goes through a padded copy."""
    panel, edge = _aligned(len(right)), _aligned(len(out))
    for start in range(0, out.shape[1], WIDTH):
        width = min(WIDTH, out.shape[1] - start)
        _pack(right, start, width, panel)
        _tiles(left, panel, offset, out if width == WIDTH else edge, start if width == WIDTH else 0)
        if width < WIDTH:
            for row in range(len(out)):
                for lane in range(width):
                    out[row, np.uintp(start + lane)] = edge[row, lane]


@kernel(fastmath={"reassoc", "contract"})
def _dots(left: Array, right: Array, offset: Array, out: Array) -> None:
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
    whole_rows = width == WIDTH and source.flags.c_contiguous
    for k in range(len(panel)):
        store(panel, k, 0, load(source, k, start) if whole_rows else splat(np.float32(0)))
    if whole_rows:
        return
    # Eight lanes at a time: all of them at once, a power of two apart, would evict one another.
    grouped = width - width % 8
    for group in range(0, grouped, 8):
        for k in range(len(panel)):
            for lane in range(8):
                panel[k, np.uintp(group + lane)] = source[k, np.uintp(start + group + lane)]
    for lane in range(grouped, width):
        for k in range(len(panel)):
            panel[k, np.uintp(lane)] = source[k, np.uintp(start + lane)]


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
