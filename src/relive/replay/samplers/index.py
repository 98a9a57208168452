"""What the store asks of a sampler."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np

from relive.base.native import direct
from relive.base.nested import Array
from relive.base.state import State
from relive.replay.table import NEXT, OLDEST, Table

IDS, WEIGHTS, ERRORS = (np.empty(0, dtype) for dtype in (np.int64, np.float32, np.float64))
"""Examples of the arrays that an index's kernels take."""


class SamplerIndex(ABC):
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
    def nbytes(self) -> int:
        """The memory of the index, without the table's."""

    @abstractmethod
    def state_dict(self) -> State:
        """Whatever cannot be rebuilt from the table."""

    @abstractmethod
    def load_state_dict(self, state: State) -> None:
        """Restore a new index, whose table has been restored already."""

    def _rows_used(self) -> int:
        return min(int(self._table.counters[NEXT]), len(self._table.heads))

    def _drawable_rows(self) -> Array:
        """A flag for each row in use. A restored index must offer no other row."""
        heads, counters = self._table.heads, self._table.counters
        drawable: Array = heads["window_steps"][: self._rows_used()] > 0
        forgotten = np.arange(max(counters[NEXT] - len(heads), 0), counters[OLDEST])
        drawable[forgotten % len(heads)] = False
        return drawable


def bound(function: Any, state: Any, *examples: Any) -> Callable[..., Any]:
    """A kernel with its first argument filled in."""
    return partial(direct(function, state, *examples), state)
