"""How a column is held, so that a million rows take little time and memory."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from relive.base.nested import Array
from relive.base.text import tidy
from relive.tables.cells import Amount, Number

Kind: TypeAlias = Literal["empty", "flag", "number", "time", "array", "text"]
_SURE_DECIMAL = re.compile(
    r"[.,](?![0-9]{3}(?![0-9eE]))|[.,](?<=[0-9]{4}.)|[.,](?<![1-9].)(?<!\d\d.)"
)
_ISO_LINES = re.compile(r"(?:[0-9]{4}-[0-9][0-9]-[0-9][0-9](?:[T ][0-9:.]+Z?)?\n)*+")


class Storage:
    """Cells, of which each distinct text is held once, with a code for each row.

    A long column can be *packed*: its plain numbers or ISO times become floats as they arrive.
    """

    def __init__(self, capacity: int, decimal_mark: str) -> None:
        self.packed: Kind | None = None
        self._texts: dict[str, int] = {"": 0}
        self._codes = np.zeros(capacity, np.int32)  # Untouched pages take no memory.
        self._values: Array = np.zeros(capacity, np.float32)
        self._given_mark, self._marks = decimal_mark, set[str]()
        self._size, self._has_text = 0, False

    def add(self, cells: Sequence[str], pack: type | None = None) -> None:
        """Take further cells. With `pack` float32, precision goes where the spread allows it."""
        if not cells:
            return
        if pack and (values := self._pack(cells)) is not None:
            self.add_packed(values, self.packed or "number", pack)
            return
        rows, self._has_text = slice(self._size, self._size + len(cells)), True
        distinct = dict.fromkeys(cells)
        if pack and self.packed != "time" and (plain := self._plain_among(distinct)):
            self.add_packed(np.array([plain.get(text, np.nan) for text in cells]), "number", pack)
            cells = ["" if text in plain else text for text in cells]
            distinct = dict.fromkeys(cells)
        else:
            self._size = rows.stop
            if self.packed:
                self._values[rows] = np.nan
        for text in distinct:
            self._texts.setdefault(text, len(self._texts))
        self._codes[rows] = np.fromiter(map(self._texts.__getitem__, cells), np.int32, len(cells))

    def add_packed(self, values: Array, kind: Kind, precision: type = np.float64) -> None:
        """Take further numbers, or seconds since 1970, that need no parsing."""
        if not self.packed:
            self._values[: self._size], self.packed = np.nan, kind
        if self._values.dtype == np.float32 and not fits_float32(values, precision is np.float32):
            self._values, narrow = np.zeros(len(self._values)), self._values
            self._values[: self._size] = narrow[: self._size]
        self._values[self._size : self._size + len(values)] = values
        self._size += len(values)

    @property
    def plain_mark(self) -> str | None:
        """The decimal mark of further numbers: "" for whole ones, and None if it is in doubt."""
        if self.packed != "number" or self._has_text or len(self._marks) > 1:
            return None
        return "".join(self._marks)

    @property
    def raw(self) -> list[str]:
        """The cells as the file has them."""
        return list(map(list(self._texts).__getitem__, self._codes[: self._size].tolist()))

    @cached_property
    def cells(self) -> list[str]:
        """The cells, each on one line with single spaces."""
        return list(map(self._distinct.__getitem__, self._codes[: self._size].tolist()))

    @property
    def is_counting(self) -> bool:
        """Whether it is packed, with nothing but whole numbers from 0 that a float holds."""
        values = self._values[: self._size]
        is_whole = (values >= 0) & (values < 2**53) & (values == values.round())
        return self.packed == "number" and bool(is_whole.all())

    @cached_property
    def _distinct(self) -> list[str]:
        return [text if isinstance(text, Number | Amount) else tidy(text) for text in self._texts]

    @property
    def _counts(self) -> list[int]:
        if len(self._texts) == 1:
            return [self._size]
        return list(map(int, np.bincount(self._codes[: self._size], minlength=len(self._texts))))

    def _plain(self, cells: Sequence[str]) -> Array | None:
        """The numbers, if all cells are bare ones and their decimal mark is beyond doubt."""
        text, given = "\n".join(cells), self._given_mark
        marks = {mark for mark in ".," if mark in text}
        if len(marks) > 1 or "_" in text or (given and marks - {given}):
            return None
        typed = bool(marks) and all(isinstance(one, Number) for one in cells)
        if marks - self._marks and not (given or typed or _SURE_DECIMAL.search(text)):
            return None
        with suppress(ValueError):
            values = np.array(text.replace(",", ".").split("\n") if "," in marks else cells, float)
            if len(values) == len(cells):
                self._marks |= set() if typed else marks
                return values
        return None

    def _pack(self, cells: Sequence[str]) -> Array | None:
        if self.packed != "time" and (values := self._plain(cells)) is not None:
            return values
        lines = "\n".join(cells) + "\n"
        if self.packed != "number" and _ISO_LINES.fullmatch(lines):
            with suppress(ValueError):
                bare = [text.rstrip("Z") for text in cells] if "Z" in lines else cells
                ticks = np.array(bare, "datetime64[us]")
                if not self.packed:
                    self.add_packed(np.zeros(0), "time")
                return np.asarray(ticks.astype(np.int64) / 1e6)
        return None

    def _plain_among(self, distinct: Iterable[str]) -> dict[str, float]:
        plain = [text for text in distinct if text[-1:].isdigit()]
        values = self._plain(plain)
        return {} if values is None else dict(zip(plain, values.tolist(), strict=True))


def fits_float32(values: Array, roughly: bool) -> bool:
    """Whether float32 holds them exactly or, if `roughly`, to a ten-thousandth of their range."""
    with np.errstate(all="ignore"):
        error = np.fmax.reduce(np.abs(values - values.astype(np.float32)), initial=0)
        if not (error and roughly):
            return not error
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        return bool(error <= 1e-4 * max(high - low, 1e-2))
