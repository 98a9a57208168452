"""What the store asks of a sampler, and the random numbers that samplers draw."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np

from relive.base.nested import Array
from relive.base.state import State
from relive.replay.native import direct, inlined, int64
from relive.replay.table import NEXT, Table

IDS, WEIGHTS, ERRORS = (np.empty(0, dtype) for dtype in (np.int64, np.float32, np.float64))
"""Examples of the arrays that a chooser's kernels take."""


class Chooser(ABC):
    """Keeps track of a table's drawable steps and draws among them.

    The three operations are attributes, so that they can be kernels with no Python in between.
    """

    bytes_per_step: ClassVar[float] = 0
    fixed_bytes: ClassVar[int] = 0
    """With `bytes_per_step`, an upper bound on `nbytes`."""
    repeats: ClassVar[bool] = True
    """Whether a batch may hold a step twice."""

    draw: Callable[[Array, Array, float], None]
    """Fill `ids` and `weights`, given beta."""
    sync: Callable[[], None]
    """Take note of what the table's latest call evicted and made drawable."""
    update: Callable[[Array, Array], None]
    """Set the priorities of `ids` from their errors."""

    def __init__(self, settings: Any, table: Table, random: Array) -> None:
        self._table = table
        self.sync = lambda: None
        self.update = lambda _ids, _errors: None

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @abstractmethod
    def state_dict(self) -> State: ...

    @abstractmethod
    def load_state_dict(self, state: State) -> None:
        """Restore a new chooser, whose table has been restored already."""

    def _rows_used(self) -> int:
        return min(int(self._table.counters[NEXT]), len(self._table.heads))


def bound(function: Any, state: Any, *examples: Any) -> Callable[..., Any]:
    """A kernel with its first argument filled in."""
    return partial(direct(function, state, *examples), state)


@inlined
def random_fraction(random: Array) -> float:
    """The next number in [0, 1) from SplitMix64 (Steele et al., 2014), whose state is one word."""
    random[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = random[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@inlined
def random_below(random: Array, limit: int) -> int:
    return int(random_fraction(random) * limit)
