"""From what environments give to checked batches of arrays. A fault is named by its key.

Every step comes through here, so a whole batch is checked at once. Only a batch that fails is
gone through row by row.
"""

import contextlib
import functools
import itertools
import logging
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from relive.base import nested
from relive.base.nested import Array, Nested
from relive.base.spaces import EitherLayout, HashedText, PaddedSequence, leaf_spaces
from relive.collect.checks import BadValueError, has_length

logger = logging.getLogger("relive")

_WORD = re.compile(r"\w+|\S")


class ObservationReader:
    """Makes new arrays, in the dtypes and the key order of a space that `array_space` gave."""

    def __init__(self, space: Space[Any], name: str = "observation") -> None:
        self._name = name
        self._parts: dict[Any, ObservationReader] = {}
        self._keyed = isinstance(space, spaces.Dict)
        self._leaf: _Numbers | None = None
        if isinstance(space, spaces.Dict | spaces.Tuple):
            parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
            self._parts = {key: ObservationReader(part, f"{name}[{key!r}]") for key, part in parts}
        else:
            self._leaf = _LEAVES.get(type(space), _Numbers)(space, name)

    def stack(self, observations: Sequence[Nested]) -> Nested:
        """A batch, from single observations."""
        if self._leaf:
            return self._leaf.read(observations, len(observations))
        for row, obs in enumerate(observations):
            self._require_parts(obs, row)
        return self._joined(
            {
                key: part.stack([obs[key] for obs in observations])
                for key, part in self._parts.items()
            }
        )

    def copy(self, batch: Nested, count: int) -> Nested:
        """A batch, from a vector environment's batch of `count`."""
        if self._leaf:
            return self._leaf.read(batch, count)
        self._require_parts(batch, None)
        return self._joined(
            {key: part.copy(batch[key], count) for key, part in self._parts.items()}
        )

    def _joined(self, parts: dict[Any, Nested]) -> Nested:
        return parts if self._keyed else tuple(parts.values())

    def _require_parts(self, obs: Nested, row: int | None) -> None:
        if self._keyed:
            if not isinstance(obs, Mapping) or obs.keys() != self._parts.keys():
                found = f"the keys {list(obs)}" if isinstance(obs, Mapping) else "no keys"
                raise _broken(self._name, f"has {found}", f"the keys {list(self._parts)}", row)
        elif isinstance(obs, str | Mapping) or not has_length(obs) or len(obs) != len(self._parts):
            declared = f"a tuple of {len(self._parts)}"
            raise _broken(self._name, "is another kind of value", declared, row)


class _Numbers:
    """Reads the values of a space of arrays."""

    def __init__(self, space: Any, name: str) -> None:
        self._space, self._name = space, name
        self._dtype = np.dtype(space.dtype)
        self._range: tuple[Any, Any] | None = None
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
            self._range = space.start, space.start + (sizes - 1)
        elif isinstance(space, spaces.MultiBinary):
            self._range = 0, 1

    def read(self, values: Any, count: int) -> Array:
        try:
            return self._checked(values, (count, *self._space.shape))
        except BadValueError:
            if has_length(values) and len(values) == count:
                for row, value in enumerate(values):
                    self._checked(value, self._space.shape, row)
            raise

    def _checked(self, values: Any, shape: tuple[int, ...], row: int | None = None) -> Array:
        try:
            given = np.array(values, order="C")
        except (TypeError, ValueError, RuntimeError):
            raise _broken(self._name, "is not an array", f"shape {shape}", row) from None
        if given.dtype.kind not in "biuf":
            raise _broken(self._name, "is not numeric", f"{self._dtype} numbers", row)
        if given.shape != shape:
            raise _broken(self._name, f"has shape {given.shape}", f"shape {shape}", row)
        if given.dtype.kind == "f" and not _finite(given):
            raise _broken(self._name, "holds NaN or infinity", "finite numbers", row)
        array = given if given.dtype == self._dtype else self._cast(given, row)
        if self._range and not _all((array >= self._range[0]) & (array <= self._range[1])):
            raise _broken(self._name, f"holds {array}", f"values in {self._space}", row)
        return array

    def _cast(self, given: Array, row: int | None) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            array = given.astype(self._dtype)
        if not _all(np.isfinite(array) if self._dtype.kind == "f" else array == given):
            found, declared = f"holds {given.dtype} values", f"values that fit {self._dtype}"
            raise _broken(self._name, found, declared, row)
        return array


class _Text(_Numbers):
    """Reads strings."""

    def read(self, values: Any, count: int) -> Array:
        for row, text in enumerate(values):
            if not isinstance(text, str):
                raise _broken(self._name, f"is a {type(text).__name__}", "text", row)
        return super().read([_hashed(text, self._space.n) for text in values], count)


@functools.lru_cache(maxsize=4096)
def _hashed(text: str, size: int) -> Array:
    """Stored weights depend on this function: it can never change."""
    words = _WORD.findall(text)
    flags = np.zeros(size, np.int8)
    for term in (*words, *map(" ".join, itertools.pairwise(["", *words, ""]))):
        flags[zlib.crc32(term.encode(errors="replace")) % size] = 1
    return flags


class _Image(_Numbers):
    """Reads images in either layout, and gives them in the space's own."""

    def read(self, values: Any, count: int) -> Array:
        with contextlib.suppress(TypeError, ValueError, RuntimeError):  # Named by the checks.
            if np.shape(values)[1:] == self._space.other_shape != self._space.shape:
                values = np.moveaxis(values, *((1, 3) if self._space.channels_last else (3, 1)))
        return super().read(values, count)


class _Items(_Numbers):
    """Reads sequences, whether each is a tuple of items or a stack of them."""

    def __init__(self, space: PaddedSequence, name: str) -> None:
        super().__init__(space, name)
        self._item = ObservationReader(space.item, f"{name}[i]")
        self._leaves = nested.leaves(leaf_spaces(space.item))
        self._stacked, self._places = space.stacked, np.arange(space.shape[0])

    def read(self, values: Any, count: int) -> Array:
        if len(values) != count:
            raise _broken(self._name, f"has {len(values)} sequences", f"{count}", None)
        try:
            return self._padded(values)
        except BadValueError:
            for row, sequence in enumerate(values):
                try:
                    self._padded([sequence])
                except BadValueError as error:
                    raise BadValueError(str(error), row) from None
            raise

    def _padded(self, sequences: Sequence[Any]) -> Array:
        """The items of all sequences are read as one batch."""
        padded = np.zeros((len(sequences), *self._space.shape), self._dtype)
        lengths = list(map(self._length, sequences))
        if filled := [pair for pair in zip(sequences, lengths, strict=True) if pair[1]]:
            columns = map(_flattened, self._leaves, nested.leaves(self._items(filled)))
            present = self._places < np.array(lengths)[:, None]
            padded[present] = np.concatenate([np.ones((sum(lengths), 1)), *columns], 1)
        return padded

    def _items(self, filled: list[tuple[Any, int]]) -> Nested:
        if not self._stacked:
            return self._item.stack([item for sequence, _ in filled for item in sequence])
        if all(isinstance(sequence, np.ndarray) for sequence, _ in filled):
            with contextlib.suppress(TypeError, ValueError):  # Named by the checks below.
                joined = np.concatenate([sequence for sequence, _ in filled], casting="no")
                return self._item.copy(joined, len(joined))
        return nested.concatenate([self._item.copy(*pair) for pair in filled])

    def _length(self, sequence: Any) -> int:
        column = sequence
        if self._stacked and isinstance(sequence, dict | tuple) and sequence:
            column = nested.leaves(sequence)[0]
        if isinstance(column, str | Mapping) or not has_length(column):
            raise _broken(self._name, f"is a {type(sequence).__name__}", "a sequence", None)
        if (length := len(column)) > len(self._places):
            raise BadValueError(
                f"The {self._name} holds {length} items, and the limit is {len(self._places)}. "
                "Train with a larger max_items (--max-items), or give only the items that matter "
                "most."
            )
        return length


def _flattened(space: Space[Any], values: Array) -> Array:
    """`[items, numbers]`, with discrete values one-hot."""
    numbers = values.reshape(len(values), -1)
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return numbers
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(int)
    flags = np.zeros((len(values), sizes.sum()), bool)
    places = numbers.astype(int) - np.ravel(space.start).astype(int) + sizes.cumsum() - sizes
    np.put_along_axis(flags, places, True, 1)
    return flags


_LEAVES: dict[type, type[_Numbers]] = {
    EitherLayout: _Image,
    HashedText: _Text,
    PaddedSequence: _Items,
}


def warn_of_bounds(space: Space[Any], batch: Nested) -> None:
    """Loose bounds are common and harm nothing here, so they do not stop a run."""
    pairs = zip(nested.items(leaf_spaces(space)), nested.leaves(batch), strict=True)
    for (path, leaf), values in pairs:
        if isinstance(leaf, spaces.Box) and ((values < leaf.low) | (values > leaf.high)).any():
            _warn_once(nested.describe("observation", path))


@functools.cache
def _warn_once(name: str) -> None:
    logger.warning(f"The environment's {name} lies outside the bounds of its space.")


def _finite(values: Array) -> bool:
    """For a few numbers, a sum in Python is quicker than any call of NumPy's."""
    few_and_finite = values.size <= 32 and math.isfinite(sum(values.ravel().tolist()))
    return few_and_finite or _all(np.isfinite(values))


def _all(flags: Array) -> bool:
    """A third of the time of `flags.all()`, on a small array."""
    return bool(np.count_nonzero(flags) == flags.size)


def _broken(name: str, found: str, declared: str, row: int | None) -> BadValueError:
    return BadValueError(
        f"The {name} {found}, but the environment's observation_space declares {declared}. "
        "Correct one of the two.",
        row,
    )
