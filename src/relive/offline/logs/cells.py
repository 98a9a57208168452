"""A long spreadsheet's cells as arrays. Only a few thousand rows are ever held as text."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, TypeAlias

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.base.text import key
from relive.base.wording import quoted
from relive.tables.numbers import BLANKS, Notation, is_number
from relive.tables.tables import Header, Table

MAX_CELLS = 500_000_000
_CELLS_AT_ONCE = 30_000
_MISSING = {*BLANKS, "nan", "na", "n/a", "#n/a", "null", "none", "?"}
_FLAGS = {
    **dict.fromkeys(("true", "yes", "y", "t", "x", "wahr", "vrai", "verdadero"), "1"),
    **dict.fromkeys(("false", "no", "n", "f", "falsch", "faux", "falso"), "0"),
}
Kind: TypeAlias = Literal["number", "text", "date"]


@dataclass
class Column:
    """Numbers, with NaN for an empty cell. Text is its place among `labels`; a date, seconds."""

    heading: str
    kind: Kind | None = None
    """By default, text or number: whichever most of the first cells are."""
    dtype: type = np.float64
    labels: dict[str, int] = field(default_factory=dict)
    _parts: list[Array] = field(default_factory=list)

    def add(self, cells: Sequence[str], notation: Notation, place: Callable[[int], str]) -> None:
        """Read further cells. `place` names one in a message."""
        self.kind = self.kind or _kind_of(cells)
        if self.kind == "text":
            values = self._codes(cells)
        elif self.kind == "date":
            values = _seconds(cells, place)
        else:
            values = _numbers(cells, notation, place)
        for row in np.flatnonzero(np.abs(values) > np.finfo(np.float32).max).tolist():
            raise UsageError(f"{place(row)} is {quoted(cells[row])}, which is too large.")
        self._parts.append(values.astype(self.dtype))

    def pop(self) -> Array:
        """All that was read, which the column then forgets."""
        values, self._parts = np.concatenate(self._parts), []
        return values

    def _codes(self, cells: Sequence[str]) -> Array:
        codes = {
            cell: self.labels.setdefault(label, len(self.labels))
            if (label := key(cell))
            else np.nan
            for cell in dict.fromkeys(cells)
        }
        return np.fromiter(map(codes.__getitem__, cells), float, len(cells))


def read_columns(header: Header, columns: Mapping[int, Column]) -> Array:
    """Fill `columns` from the rows below the header. Returns the rows' numbers in the file."""
    lines: list[Array] = []
    notation, rows_at_once = None, max(_CELLS_AT_ONCE // len(header.cells), 100)
    while (table := header.take(rows_at_once)).rows:
        if len(lines) * rows_at_once * len(header.cells) > MAX_CELLS:
            raise UsageError(f"A log holds up to {MAX_CELLS:,} cells.")
        if notation is None or not (notation.decimal_marks or notation.separator == ","):
            notation = _notation(table, columns)
        by_column = list(zip(*table.rows, strict=True))
        for index, column in columns.items():
            column.add(by_column[index], notation, _place_in(table, column))
        lines.append(np.array(table.lines, np.int32))
    if not lines:
        raise UsageError("There are no rows below the header.")
    return np.concatenate(lines)


def is_date(cell: str) -> bool:
    """Whether a cell holds a date in the one order that cannot be mistaken, year first."""
    with suppress(UsageError):
        return not is_number(cell) and not math.isnan(_seconds([cell], str)[0])
    return False


def _notation(table: Table, columns: Mapping[int, Column]) -> Notation:
    marked = [at for at in columns if any("." in row[at] or "," in row[at] for row in table.rows)]
    return Notation.of(table, [at for at in marked if _kind_of(table.column(at)) == "number"])


def _place_in(table: Table, column: Column) -> Callable[[int], str]:
    return lambda row: f"Row {table.lines[row]}: {quoted(column.heading)}"


def _kind_of(cells: Sequence[str]) -> Kind | None:
    filled = [cell for cell in map(key, cells) if cell not in _MISSING - {"none"}]
    if not filled:
        return None
    numbers = sum(cell in ("true", "false") or is_number(cell) for cell in filled)
    words = len(filled) - numbers - filled.count("none")
    return "number" if numbers and numbers >= words else "text"


def _numbers(cells: Sequence[str], notation: Notation, place: Callable[[int], str]) -> Array:
    if (values := notation.read_plain(cells)) is not None:
        return values
    spelled = {cell: _as_number(cell) for cell in set(cells)}
    cells = list(map(spelled.__getitem__, cells))
    values = notation.read_plain([cell or "nan" for cell in cells])
    return notation.read(cells, place) if values is None else values


def _as_number(cell: str) -> str:
    word = cell.lower()
    if word.endswith("%") and is_number(share := word[:-1].strip()):
        return f"{share}e-2"
    return "" if word in _MISSING else _FLAGS.get(word, cell)


def _seconds(cells: Sequence[str], place: Callable[[int], str]) -> Array:
    moments = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        try:
            moment = datetime.fromisoformat(cell)
        except ValueError:
            raise UsageError(
                f"{place(row)} is {quoted(cell)}, not a date like 2031-12-24."
            ) from None
        moments[row] = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return moments
