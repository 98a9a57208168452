"""From a CSV file, a workbook or a DataFrame to sheets, and from a sheet's header to its table."""

import csv
import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from relive.base.errors import UsageError, suggest
from relive.base.text import key, line_reader, read_bytes, tidy
from relive.tables.cells import cell_text
from relive.tables.columns import Column
from relive.tables.reading import Reading
from relive.tables.table import MAX_CELLS, Table
from relive.tables.workbooks import read_grids

SEPARATORS = ",;\t|"
MAX_TITLE_ROWS = 50
_ROWS_AHEAD = 3  # how many of the rows below a header help to recognise it
_CELLS_AT_ONCE = 30_000

Frame: TypeAlias = Any  # a pandas DataFrame; pandas is not a dependency
Row: TypeAlias = tuple[int, list[str]]  # the number of a line, and its cells
IsHeader: TypeAlias = Callable[[list[str], list[list[str]]], bool]  # a row, and some below it
Block: TypeAlias = tuple[Any, Any]  # the numbers of some lines, and their columns by index
Packing: TypeAlias = Mapping[int, type | None]  # the columns to read; see `Column.add`


@dataclass(frozen=True)
class Sheet:
    """Cells whose header is yet to be found."""

    name: str
    reading: Reading
    rows: Mapping[str, Callable[[], Iterator[Row]]]
    """For each possible separator, the rows that hold anything."""
    height: int
    """No fewer than it has rows."""
    hidden: bool = False
    hides_errors: bool = False
    width: int = 0
    """In a workbook, the most cells that a row fills."""
    lines: Callable[[], Iterable[str]] | None = None
    """Those of a text file."""
    series: Sequence[Any] | None = None
    """Its columns as numpy or pandas has them, in place of rows below the header."""

    def table(self, is_header: IsHeader | None, most_rows: int) -> Table | None:
        """The table below the first row that passes for a header, or with None, all rows."""
        if (empty := self.header(is_header)) is None:
            return None
        most = min(most_rows, MAX_CELLS // len(empty.header))
        table = self.fill(empty, dict.fromkeys(range(len(empty.header))), most + 1)
        if not 1 <= len(table) <= most:
            limit = f"; a table holds {MAX_CELLS:,} cells" * (most < most_rows)
            raise UsageError(f"There must be 1 to {most:,} rows below the header{limit}.")
        return table

    def header(self, is_header: IsHeader | None) -> Table | None:
        """A table without columns, whose one line is the last of the header."""
        found = []
        for separator, read in self.rows.items():
            top = list(itertools.islice(read(), MAX_TITLE_ROWS + 1 + _ROWS_AHEAD))
            rows = [list(map(_stripped, cells)) for _, cells in top]
            for at, cells in enumerate(rows[: MAX_TITLE_ROWS + 1]):
                if is_header is None or is_header(cells, rows[at + 1 : at + 1 + _ROWS_AHEAD]):
                    found.append((separator, top[at][0], cells, rows[:at]))
                    break
        if not found:
            return None
        # 1,5;2,5 has more commas, but a decimal comma is likelier than a semicolon in a number.
        separator, line, cells, above = max(
            found,
            key=lambda one: (not is_header and one[0] != "," and len(one[2]) > 1, len(one[2])),
        )
        line += "".join(cells).count("\n") if separator else 0
        header, line = (list(map(tidy, cells)), line) if is_header else ([""] * len(cells), 0)
        titles = [tidy(" ".join(row)) for row in above]
        titles = [title for title in titles if not title.lower().startswith("sep=")]
        return Table(header, [line], self.reading, separator, titles, self.name, self.hides_errors)

    def fill(self, empty: Table, packing: Packing, most_rows: int) -> Table:
        """Read columns below a header, a few thousand cells at a time."""
        table, size = replace(empty), min(self.height, most_rows)
        columns = {index: table.open(index, size) for index in packing}
        if self.series is not None:
            table.lines = np.arange(size, dtype=np.int32)
            for index, column in columns.items():
                _add_series(column, self.series[index][:size], packing[index])
            return table
        lines, count = np.zeros(size, np.int32), 0
        for numbers, by_column in self._blocks(table):
            lines[count : count + len(numbers)] = numbers[: size - count]
            for index, column in columns.items():
                cells = by_column[index][: size - count]
                if isinstance(cells, np.ndarray):
                    column.add_packed(cells, "number", packing[index] or float)
                else:
                    column.add(cells, packing[index])
            if (count := min(count + len(numbers), size)) == size:
                break
        table.lines = lines[:count]
        return table

    def _blocks(self, table: Table) -> Iterator[Block]:
        after, count = int(table.lines[0]), max(_CELLS_AT_ONCE // len(table.header), 200)
        if self.lines is None:
            yield _transposed(table, [row for row in self.rows[""]() if row[0] > after])
            return
        rest = itertools.islice(self.lines(), after, None)
        while block := list(itertools.islice(rest, count)):
            if parsed := _scanned(table, text := "".join(block), len(block)):
                yield np.arange(len(block)) + after + 1, parsed
            else:
                quotes = text.count('"')
                while quotes % 2 and (line := next(rest, None)):  # A cell of several lines
                    block.append(line)
                    quotes += line.count('"')
                yield _transposed(table, list(_text_rows(block, table.separator, after)))
            after += len(block)


def is_frame(source: object) -> bool:
    """Whether this is a pandas DataFrame."""
    return hasattr(source, "iloc") and hasattr(source, "columns")


def is_workbook(path: Path) -> bool:
    """Whether a file begins as .xlsx and .ods, or .xls, do."""
    with path.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_sheets(
    source: Path | Frame, reading: Reading, extra: str, notes: list[str]
) -> list[Sheet]:
    """Every sheet that holds anything. `extra` brings the reader of workbooks."""
    if not isinstance(source, Path):
        is_timed = source.index.dtype.kind == "M" and not source.index.name
        frame = source.rename_axis("time") if is_timed else source
        frame = frame.reset_index(drop=not set(filter(None, frame.index.names)) - {*frame.columns})
        return [sheet_of(list(map(str, frame)), [part for _, part in frame.items()], reading)]
    if not is_workbook(source):
        return _text_sheets(*line_reader(source, reading.encoding, notes), reading)
    sheets = []
    for name, cells, hidden, hides_errors in read_grids(read_bytes(source), extra):
        rows = {"": [row for row in enumerate(cells, 1) if any(row[1])].__iter__}
        width = max(len(row) - row.count("") for row in cells)
        sheets.append(Sheet(name, reading, rows, len(cells), hidden, hides_errors, width))
    return sheets


def chosen_sheets(sheets: list[Sheet], name: str | None) -> list[Sheet]:
    """The one that `--sheet` names, or else all."""
    found = [sheet for sheet in sheets if name is None or key(sheet.name) == key(name)]
    if found or name is None:
        return found
    names = [sheet.name for sheet in sheets if sheet.name]
    hint = suggest(name, names) if names else "This is not a workbook."
    raise UsageError(f"There is no sheet '{name}'. {hint}")


def sheet_of(header: list[str], series: Sequence[Any], reading: Reading) -> Sheet:
    """From columns of numpy or pandas. Rows count from 0, as they do there."""
    rows = {"": [(1, header)].__iter__}
    return Sheet("", reading, rows, len(series[0]) if series else 0, series=series)


def sheets_in(text: str, reading: Reading) -> list[Sheet]:
    """The one sheet of a CSV file's text."""
    return _text_sheets(partial(io.StringIO, text), text.count("\n") + 1, reading)


def _text_sheets(lines: Callable[[], Iterable[str]], count: int, reading: Reading) -> list[Sheet]:
    def rows(separator: str) -> Iterator[Row]:
        return _text_rows(lines(), separator, 0)

    return [
        Sheet("", reading, {mark: partial(rows, mark) for mark in SEPARATORS}, count, lines=lines)
    ]


def _text_rows(lines: Iterable[str], separator: str, after: int) -> Iterator[Row]:
    """The rows that hold anything, numbered on from `after`. Quotes are checked below a header."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=after > 0)
    line = after + 1
    try:
        for cells in reader:
            if any(cells) and (cells[0] > " ~" or "".join(cells).strip(" \t\xa0\x1a")):
                yield line, cells
            line = after + reader.line_num + 1
    except csv.Error as error:
        if after:
            raise UsageError(f"Row {line} cannot be read; check its quotes ({error}).") from None


def _stripped(cell: str) -> str:
    return cell.strip() if type(cell) is str else cell


def _scanned(table: Table, text: str, rows: int) -> Mapping[int, Any] | None:
    """Far quicker than `csv`, for rows that go on as those above: whole, with plain numbers."""
    marks = {index: column.plain_mark for index, column in table.columns.items()}
    if set(marks.values()) <= {None} or not table.header[-1]:
        return None
    from relive.tables.scanning import scan  # A short table need not wait for numba.

    return scan(text, rows, len(table.header), table.separator, marks)


def _transposed(table: Table, rows: Sequence[Row]) -> Block:
    width, numbers = len(table.header), [line for line, _ in rows]
    if table.header[-1] and {len(cells) for _, cells in rows} == {width}:
        return numbers, list(zip(*(cells for _, cells in rows), strict=True))
    named = max((at + 1 for at, heading in enumerate(table.header) if heading), default=width)
    # Under an empty heading, cells in only some rows are a sign of a comma in a name or number.
    is_ragged = table.separator == "," and not all(any(cells[named:]) for _, cells in rows)
    for line, cells in rows:
        if "".join(cells[named if is_ragged else width :]).strip():
            raise UsageError(
                f"Row {line} has more cells than the header. "
                f"Put a name or number that holds {table.separator!r} between double quotes."
            )
    padded = [(cells + [""] * width)[:width] for _, cells in rows]
    return numbers, list(zip(*padded, strict=True)) or [()] * width


def _add_series(column: Column, series: Any, pack: type | None) -> None:
    values = np.asarray(series)
    if pack and values.dtype.kind in "biuf":
        column.add_packed(values.astype(np.float64), "number", pack)
    elif pack and values.dtype.kind == "M":
        column.add_packed((values - np.datetime64(0, "s")) / np.timedelta64(1, "s"), "time")
    else:
        missing = series.isna() if hasattr(series, "isna") else np.zeros(len(values), bool)
        cells = [
            "" if absent else cell_text(value.tolist() if hasattr(value, "tolist") else value)
            for value, absent in zip(series.tolist(), missing.tolist(), strict=True)
        ]
        column.add(cells, pack)
