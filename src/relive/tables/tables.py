"""Tables of text cells, from CSV files and workbooks."""

import csv
import datetime
import io
import itertools
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeAlias

from relive.base.errors import UsageError, import_extra
from relive.base.text import MAX_BYTES, tidy
from relive.base.wording import quoted

SEPARATORS = ",;\t|"
MAX_TITLE_ROWS = 50
MAX_CELLS = 5_000_000
TOTALS = {"total", "totals", "total:", "grand total", "sum"}
ROWS_AHEAD = 3  # how many of the rows below a header help to recognise it
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx and .ods; .xls

Row: TypeAlias = tuple[int, list[str]]  # the number of a line, and its cells
IsHeader: TypeAlias = Callable[[list[str], list[list[str]]], bool]  # a row, and some below it


class Number(str):
    """A cell that its file stores as a number, so that its point is beyond doubt."""

    __slots__ = ()


@dataclass
class Table:
    """A header and the rows below it, all of one width."""

    header: list[str]
    rows: list[list[str]]
    lines: Sequence[int]
    separator: str = ""
    titles: Sequence[str] = ()
    """The rows above the header."""
    sheet: str = ""
    noun: str = "Row"
    names: Sequence[str] | None = None
    """What each row is called in messages, once that is known."""
    _columns: dict[int, list[str]] = field(default_factory=dict)

    def column(self, index: int) -> list[str]:
        """A column's cells, tidied."""
        if index not in self._columns:
            cells = (row[index] for row in self.rows)
            self._columns[index] = [c if isinstance(c, Number) else tidy(c) for c in cells]
        return self._columns[index]

    def filled(self, index: int) -> list[str]:
        """A column's cells that are not empty."""
        return [cell for cell in self.column(index) if cell]

    def heading(self, index: int) -> str:
        """A column's heading, or its number if it has none."""
        return self.header[index] or f"column {index + 1}"

    def refuse_total(self) -> None:
        """Refuse a last row that adds up the others."""
        if TOTALS.intersection(map(str.lower, self.rows[-1])):
            raise UsageError(f"{self.where(-1)} looks like a total. Remove or rename it.")

    def where(self, row: int) -> str:
        """Such as `Row 5 ('Corvale')`."""
        name = "" if self.names is None else f" ({quoted(self.names[row])})"
        return f"{self.noun} {self.lines[row]}{name}"


class Header(NamedTuple):
    """A header, and the rows below it that have yet to be read."""

    cells: list[str]
    below: Iterator[Row]
    separator: str
    titles: list[str]
    sheet: str

    def take(self, count: int) -> Table:
        """The next rows: `count` of them, or the rest."""
        rows, width = list(itertools.islice(self.below, count)), len(self.cells)
        named = max(index for index, heading in enumerate(self.cells) if heading) + 1
        # Under an empty heading, cells in only some rows are a sign of a comma in a name or number.
        is_ragged = self.separator == "," and not all(any(cells[named:]) for _, cells in rows)
        for line, cells in rows:
            if any(cells[named if is_ragged else width :]):
                raise UsageError(
                    f"Row {line} has more cells than the header. "
                    f"Put a name or number that holds {self.separator!r} between double quotes."
                )
        padded = [row if len(row) == width else (row + [""] * width)[:width] for _, row in rows]
        lines = [line for line, _ in rows]
        return Table(self.cells, padded, lines, self.separator, self.titles, self.sheet)


@dataclass(frozen=True)
class Sheet:
    """Cells whose header is yet to be found. Text has a reading for each possible separator."""

    name: str
    readings: dict[str, Callable[[int], Iterator[Row]]]  # the rows after a line

    def table(self, is_header: IsHeader, most_rows: int) -> Table | None:
        """The whole table below the first row that passes for a header."""
        if (header := self.header(is_header)) is None:
            return None
        most = min(most_rows, MAX_CELLS // len(header.cells))
        table = header.take(most + 1)
        if not 1 <= len(table.rows) <= most:
            limit = f"; a table holds {MAX_CELLS:,} cells" * (most < most_rows)
            raise UsageError(f"There must be 1 to {most:,} rows below the header{limit}.")
        return table

    def header(self, is_header: IsHeader) -> Header | None:
        """The first row that passes for a header."""
        found = []
        for separator, read in self.readings.items():
            top = list(itertools.islice(read(0), MAX_TITLE_ROWS + 1 + ROWS_AHEAD))
            rows = [cells for _, cells in top]
            for at, cells in enumerate(rows[: MAX_TITLE_ROWS + 1]):
                if is_header(cells, rows[at + 1 : at + 1 + ROWS_AHEAD]):
                    found.append((len(cells), separator, top[: at + 1]))
                    break
        if not found:
            return None
        _, separator, (*above, (line, header)) = max(found, key=lambda reading: reading[0])
        wrapped = "".join(header).count("\n") if separator else 0
        below = self.readings[separator](line + wrapped)
        titles = [tidy(" ".join(cells)) for _, cells in above]
        titles = [title for title in titles if not title.lower().startswith("sep=")]
        return Header(list(map(tidy, header)), below, separator, titles, self.name)


def text_sheet(text: str) -> Sheet:
    """The one sheet of a CSV file."""
    return streamed_sheet(partial(io.StringIO, text))


def streamed_sheet(lines: Callable[[], Iterable[str]]) -> Sheet:
    """The same, from a function that gives the file's lines from the first on."""
    return Sheet("", {separator: partial(_text_rows, lines, separator) for separator in SEPARATORS})


def workbook_sheets(content: bytes, extra: str) -> list[Sheet]:
    """The sheets that hold anything, the visible ones first. `extra` brings the reader."""
    calamine = import_extra("python_calamine", extra)
    try:
        if content.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                    raise UsageError(f"It unpacks to more than the limit of {MAX_BYTES >> 20} MB.")
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = []
        visible = calamine.SheetVisibleEnum.Visible
        for about in sorted(book.sheets_metadata, key=lambda about: about.visible != visible):
            grid = book.get_sheet_by_name(about.name)
            if grid.height * grid.width > MAX_CELLS:
                raise UsageError(f"The sheet {quoted(about.name)} has over {MAX_CELLS:,} cells.")
            if values := grid.to_python():
                numbered = enumerate(values, grid.start[0] + 1)
                rows = [(line, list(map(cell_text, cells))) for line, cells in numbered]
                sheets.append(Sheet(tidy(about.name), {"": partial(_filled_rows, rows)}))
    except (calamine.CalamineError, zipfile.BadZipFile) as error:
        raise UsageError(f"This is not a workbook that can be read ({error}).") from None
    return sheets


def cell_text(value: object) -> str:
    """A typed cell as one would write it."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case int():
            return Number(value)
        case float():
            return Number(f"{value:.15g}")
        case datetime.datetime():
            return f"{value.date()} {cell_text(value.time())}"
        case datetime.time():
            since = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
            return cell_text(since)
        case datetime.timedelta():
            minutes, seconds = divmod(round(value.total_seconds()), 60)
            return f"{minutes // 60:02}:{minutes % 60:02}" + (f":{seconds:02}" if seconds else "")
    return str(value).strip()


def _filled_rows(rows: list[Row], after: int) -> Iterator[Row]:
    return (row for row in rows if row[0] > after and any(row[1]))


def _text_rows(lines: Callable[[], Iterable[str]], separator: str, after: int) -> Iterator[Row]:
    """The rows that hold anything, after a line. Quotes are checked below a header only."""
    rest = itertools.islice(lines(), after, None)
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=after > 0)
    line = after + 1
    try:
        for cells in reader:
            if any(cells := list(map(str.strip, cells))):
                yield line, cells
            line = after + reader.line_num + 1
    except csv.Error as error:
        if after:
            raise UsageError(f"Row {line} cannot be read; check its quotes ({error}).") from None
