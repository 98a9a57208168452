"""From a CSV file, a workbook or a DataFrame to sheets, and from a sheet's header to its table."""

import csv
import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from relive.base.errors import UsageError
from relive.base.text import line_reader, read_bytes, tidy
from relive.tables.cells import cell_text
from relive.tables.columns import MAX_CELLS, Column, Table
from relive.tables.reading import Reading
from relive.tables.workbooks import read_grids

__all__ = ["IsHeader", "Reading", "Sheet", "is_frame", "is_workbook", "read_sheets", "sheets_in"]

SEPARATORS = ",;\t|"
MAX_TITLE_ROWS = 50
_ROWS_AHEAD = 3  # how many of the rows below a header help to recognise it
_CELLS_AT_ONCE = 30_000

Frame: TypeAlias = Any  # a pandas DataFrame; pandas is not a dependency
Row: TypeAlias = tuple[int, list[str]]  # the number of a line, and its cells
IsHeader: TypeAlias = Callable[[list[str], list[list[str]]], bool]  # a row, and some below it
Packing: TypeAlias = Mapping[int, type | None]  # the columns to read; see `Column.add`


@dataclass(frozen=True)
class Sheet:
    """Cells whose header is yet to be found."""

    name: str
    reading: Reading
    rows: Mapping[str, Callable[[int], Iterator[Row]]]
    """For each possible separator, the rows after a line."""
    height: int
    """No fewer than it has rows."""
    hidden: bool = False
    hides_errors: bool = False
    frame: Frame = None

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
            top = list(itertools.islice(read(0), MAX_TITLE_ROWS + 1 + _ROWS_AHEAD))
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
        if self.frame is not None:
            table.lines = range(1, len(self.frame) + 1)[:size]
            for index, column in columns.items():
                _add_series(column, self.frame.iloc[:size, index], packing[index])
            return table
        rows = itertools.islice(self.rows[table.separator](table.lines[0]), size)
        lines, count = np.zeros(size, np.int32), 0
        while block := list(itertools.islice(rows, max(_CELLS_AT_ONCE // len(table.header), 200))):
            lines[count : count + len(block)], by_row = zip(*block, strict=True)
            count += len(block)
            if set(map(len, by_row)) != {len(table.header)} or not table.header[-1]:
                by_row = _squared(table, block)
            for index, cells in enumerate(zip(*by_row, strict=True)):
                if index in columns:
                    columns[index].add(cells, packing[index])
        table.lines = lines[:count]
        return table


def is_frame(source: object) -> TypeGuard[Frame]:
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
        frame = source.reset_index() if any(source.index.names) else source
        header = [(1, list(map(str, frame.columns)))]
        return [Sheet("", reading, {"": partial(_filled_rows, header)}, len(frame), frame=frame)]
    if not is_workbook(source):
        return _text_sheets(*line_reader(source, reading.encoding, notes), reading)
    return [
        Sheet(name, reading, {"": partial(_filled_rows, list(enumerate(rows, 1)))}, len(rows), *how)
        for name, rows, *how in read_grids(read_bytes(source), extra)
    ]


def sheets_in(text: str, reading: Reading) -> list[Sheet]:
    """The one sheet of a CSV file's text."""
    return _text_sheets(partial(io.StringIO, text), text.count("\n") + 1, reading)


def _text_sheets(lines: Callable[[], Iterable[str]], count: int, reading: Reading) -> list[Sheet]:
    rows = {separator: partial(_text_rows, lines, separator) for separator in SEPARATORS}
    return [Sheet("", reading, rows, count)]


def _filled_rows(rows: list[Row], after: int) -> Iterator[Row]:
    return (row for row in rows if row[0] > after and any(row[1]))


def _text_rows(lines: Callable[[], Iterable[str]], separator: str, after: int) -> Iterator[Row]:
    """The rows that hold anything, after a line. Quotes are checked below a header only."""
    rest = itertools.islice(lines(), after, None)
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=after > 0)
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


def _squared(table: Table, rows: Sequence[Row]) -> tuple[list[str], ...]:
    """Rows of the header's width."""
    width = len(table.header)
    named = max((at + 1 for at, heading in enumerate(table.header) if heading), default=width)
    # Under an empty heading, cells in only some rows are a sign of a comma in a name or number.
    is_ragged = table.separator == "," and not all(any(cells[named:]) for _, cells in rows)
    for line, cells in rows:
        if "".join(cells[named if is_ragged else width :]).strip():
            raise UsageError(
                f"Row {line} has more cells than the header. "
                f"Put a name or number that holds {table.separator!r} between double quotes."
            )
    return tuple((cells + [""] * width)[:width] for _, cells in rows)


def _add_series(column: Column, series: Any, pack: type | None) -> None:
    if pack and series.dtype.kind in "biuf":
        column.add_packed(series.to_numpy(float, na_value=np.nan), "number", pack)
        return
    cells = [
        "" if missing else cell_text(value.tolist() if hasattr(value, "tolist") else value)
        for value, missing in zip(series.tolist(), series.isna().tolist(), strict=True)
    ]
    column.add(cells, pack)
