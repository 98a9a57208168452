"""Tile coding of observations, fitted to the first steps, so that visits can be counted.

Each tiling is a grid over some of the observation's numbers. A number that says nothing of the
agent's state spoils only the tilings that hold it, and the plain cases are left out of all.
"""

from typing import NamedTuple

import numpy as np
from gymnasium import Space, spaces

from relive.base import nested
from relive.base.compiled import inlined
from relive.base.nested import Array, Nested
from relive.base.spaces import leaf_spaces
from relive.policies.history import without_past
from relive.policies.inputs import is_image

TILINGS, TILES = 16, 2**16
"""Tiles are hashed, so a tiling has this many however large its grid is."""
_BINS = 16, 8, 4, 8
"""Into how many tiles the tilings, in turn, cut the range that a number had in the first steps."""
_WHOLE = 4
"""So many tilings hold every number. The others hold ever fewer, down to two."""
_POOLED_SIDE = 16
_NOISE_CORRELATION = 0.15
_NOISE_WIDTH = 6
"""In interquartile ranges: four standard deviations to each side, if the noise is Gaussian."""


class Tilings(NamedTuple):
    """A number's place in a tiling is `floor((number - origin) / width)`."""

    origin: Array
    width: Array
    """Both are [numbers, tilings]. A width of 0 is unknown, as the number has not yet changed."""
    salt: Array
    """uint64 [numbers, tilings]: what the place is multiplied by in the hash. 0 leaves it out."""


class Readings:
    """A batch of observations as `[batch, numbers]`, with images pooled."""

    def __init__(self, space: Space[Nested]) -> None:
        self._spaces = without_past(leaf_spaces(space))
        leaves = nested.leaves(self._spaces)
        self._images = [is_image(leaf) for leaf in leaves]
        sizes = [self._read(np.zeros((1, *leaf.shape)), is_image(leaf)).size for leaf in leaves]
        self.categorical = np.repeat([not isinstance(leaf, spaces.Box) for leaf in leaves], sizes)

    def __call__(self, obs: Nested) -> Array:
        """In float64, which keeps the changes of a number that has a large offset."""
        leaves = nested.leaves(nested.apply(lambda _, leaf: leaf, self._spaces, without_past(obs)))
        return np.concatenate(list(map(self._read, leaves, self._images)), 1, dtype=np.float64)

    @staticmethod
    def _read(leaf: Array, image: bool) -> Array:
        for axis, side in enumerate(leaf.shape):
            if image and axis and side > _POOLED_SIDE:
                starts = np.arange(_POOLED_SIDE) * side // _POOLED_SIDE
                leaf = np.add.reduceat(leaf, starts, axis, np.float32)
        return leaf.reshape(len(leaf), -1)


def fit_tilings(before: Array, after: Array, categorical: Array, seed: int) -> Tilings:
    """Tilings for the `[steps, numbers]` readings before and after some steps."""
    rng, size = np.random.default_rng(seed), before.shape[1]
    values = np.sort(np.concatenate([before, after]), 0)
    extent, gaps = values[-1] - values[0], np.diff(values, axis=0)
    least_gap = np.where(gaps > 0, gaps, extent).min(0)
    width = np.maximum(extent[:, None] / np.resize(_BINS, TILINGS), least_gap[:, None])
    width[categorical] = least_gap[categorical, None] = 1
    lower, median, upper = values[np.arange(1, 4) * len(values) // 4]

    # One tile holds all of a number's white noise, so that only a departure from it counts.
    # Values that recur may be codes of states, in no order, so half of the tilings keep those.
    white = _is_white(before, after) & ~categorical
    recurs = np.count_nonzero(gaps, axis=0) < len(before) / 4
    merged = white[:, None] & ~(recurs[:, None] & (np.arange(TILINGS) % 2 == 0))
    noise = _NOISE_WIDTH * (upper - lower)[:, None] * merged
    shift = np.where(width > np.maximum(least_gap[:, None], noise), rng.random(width.shape), 0.5)
    width = np.maximum(width, noise)

    salt = rng.integers(2**64, size=(size, TILINGS), dtype=np.uint64)
    salt[_is_clock(after - before) | ((extent > 0) & (before == after).all(0))] = 0
    telling = np.flatnonzero(salt[:, 0])
    moved = extent[telling] > 0
    counts = np.geomspace(max(moved.sum() / 2, 2), 2, TILINGS - _WHOLE)
    for tiling, count in enumerate(counts.round().astype(int), _WHOLE):
        # Numbers that have not changed yet cost nothing, and their first change matters most.
        salt[rng.permutation(telling[moved])[count:], tiling] = 0
    return Tilings(median[:, None] - shift * width, width, salt)


def _is_white(before: Array, after: Array) -> Array:
    """Whether each number is all but uncorrelated with its previous value."""
    covariance = ((before - before.mean(0)) * (after - after.mean(0))).mean(0)
    white: Array = np.abs(covariance) < _NOISE_CORRELATION * before.std(0) * after.std(0)
    return white


def _is_clock(changes: Array) -> Array:
    """Whether each number moves by the same amount at nearly every step."""
    low, high = np.quantile(changes, [0.1, 0.9], axis=0)
    clock: Array = high - low < 0.01 * np.abs(low)
    return clock


@inlined
def find_tiles(tilings: Tilings, reading: Array, hashes: Array) -> None:
    """Fill the uint64 `hashes` with the tile of one reading in each tiling."""
    origin, width, salt = tilings
    hashes[:] = 0
    for number in range(len(reading)):
        value = reading[number]
        if width[number, 0] > 0:
            for tiling in range(TILINGS):
                place = np.floor((value - origin[number, tiling]) / width[number, tiling])
                hashes[tiling] += salt[number, tiling] * np.uint64(np.int64(place))
        elif value != origin[number, 0]:
            change = value - origin[number, 0]
            # With no scale to go by, tiles grow with the distance: four to each doubling.
            place = np.floor(4 * np.log2(abs(change))) * 2 + (change > 0) + 10_000
            for tiling in range(TILINGS):
                hashes[tiling] += salt[number, tiling] * np.uint64(np.int64(place))
    for tiling in range(TILINGS):
        mixed = (hashes[tiling] ^ (hashes[tiling] >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        hashes[tiling] = mixed >> np.uint64(48)
