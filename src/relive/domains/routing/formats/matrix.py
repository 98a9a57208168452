"""A table of distances or travel times: with the stops' names along its edges, or square."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.base.text import MAX_BYTES, decode, read_bytes, words
from relive.base.wording import counted, listed, quoted
from relive.domains.routing.formats import headings, times
from relive.domains.routing.formats.options import Options
from relive.tables.cells import dimension_of, is_blank, is_number, same_name, unit_in
from relive.tables.files import Sheet, read_sheets, sheets_in
from relive.tables.table import MAX_CELLS, Table

MAX_SIDE = math.isqrt(MAX_CELLS)
MAX_LABEL_COLUMNS = 30  # The names are in one of the first so many columns.
DISTANCE = re.compile(r"\b(distances?|km|kilomet(re|er)s|met(re|er)s|miles)\b")
TIME = re.compile(r"\b(times?|durations?|mins?|minutes|seconds|hours)\b")
NO_WAY = re.compile(r"0*[.,]?0*(e[+-]0+)?|x|\W|9{3,}|nan|inf", re.IGNORECASE)  # on the diagonal
SPACED = re.compile(rb"\s*([-+.0-9eE]+ +){2}[-+.0-9eE ]+\r?\n")


@dataclass(frozen=True)
class Matrix:
    """From each row to each column, both in the order of `labels`."""

    labels: list[str] | None
    values: Array
    is_time: bool
    unit: str | None
    """Of the values, if the table says."""
    label_column: int | None
    value_columns: list[int]
    remark: str

    def between(self, namings: Iterable[Sequence[str]]) -> Array:
        """The matrix of some stops: by the first naming that the labels cover, or else in order."""
        namings, size = list(namings), len(self.values)
        position = {same_name(label): at for at, label in enumerate(self.labels or ())}
        lacking: list[list[str]] = []
        for names in namings:
            order = [position.get(same_name(name), -1) for name in names]
            if -1 not in order and (len(set(names)) > 1 or len(names) == 1):
                return self.values[np.ix_(order, order)]
            unknown = [name for name, at in zip(names, order, strict=True) if at < 0]
            lacking.append(unknown or list(names))
        if self.labels and list(position) != list(map(str, range(size))):
            fewest = min(lacking, key=len)
            raise UsageError(f"The matrix lacks {listed(list(map(quoted, fewest)))}.")
        if size != len(namings[0]):
            raise UsageError(
                f"The matrix has no names, and {size} rows for {len(namings[0])} stops."
            )
        return self.values


def matrix_sheets(path: Path, options: Options, notes: list[str]) -> list[Sheet]:
    """A file's sheets. A matrix may have spaces between its numbers, as numpy.savetxt writes it."""
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"The file is larger than the limit of {MAX_BYTES >> 20} MB.")
    with path.open("rb") as file:
        first = SPACED.fullmatch(file.readline(2**20))
    if not first:
        return read_sheets(path, options, "routing", notes)
    _refuse_width(len(first[0].split()))
    lines = decode(read_bytes(path), options.encoding, notes).split("\n")
    return sheets_in("\n".join(",".join(line.split()) for line in lines), options)


def matrix_in(sheet: Sheet) -> Table | None:
    """The table on a sheet that is a matrix: with names on either edge, both or none."""
    if (table := sheet.table(_heads_square, MAX_SIDE)) and is_square(table):
        return table
    if table := sheet.table(_is_labelled, MAX_SIDE):
        return table
    for side in 0, 1:  # With 1, names are down the side, and any along the top only count.
        if (top := sheet.header(partial(_is_first_row, side))) is None:
            continue
        top = replace(top, header=[""] * len(top.header), lines=[top.lines[0] - 1])
        table = sheet.fill(top, dict.fromkeys(range(len(top.header))), MAX_SIDE)
        if not side and is_square(table):
            return table
        if side and len(table) == len(table.header) - 1:
            table.header = ["", *table.column(0)]
            return table
    return None


def is_square(table: Table) -> bool:
    """Whether a table is a matrix without names down its side."""
    size = len(table)
    roles = sum(headings.meaning(name).role not in (None, "name") for name in table.header)
    if size != len(table.header) or size < 3 or 2 * roles > size:
        return False
    return all(NO_WAY.fullmatch(table.column(at)[at]) for at in range(size))


def read_matrix(table: Table, is_time: bool | None = None, *, square: bool = True) -> Matrix | None:
    """The matrix in a table. Unless told, its title, corner or cells say whether it is of times.

    `square` allows one without names down its side.
    """
    side, size = None, len(table)
    if square and is_square(table):
        labels, columns = table.header if any(table.header) else None, list(range(size))
        if not labels and size > 4 and table.column(0)[1:] == list(map(str, range(1, size))):
            raise UsageError(
                "The first column could be the stops' numbers, or distances. If it names the "
                "stops, write id in the top left cell. If not, write its 1 as 1.0."
            )
    else:
        top = (table.column(at)[:10] for at in range(len(table.header))[:MAX_LABEL_COLUMNS])
        if (side := _label_column(table.header, list(zip(*top, strict=True)))) is None:
            return None
        labels = table.names = table.column(side)
        columns = _value_columns(table, side, labels)
        _refuse_doubtful_labels(table, side, columns)
    cells = [cell for index in columns for cell in table.column(index)]
    cells[:: size + 1] = [""] * size  # The diagonal often holds a dash or an x.

    def place(at: int) -> str:
        target = quoted(labels[at // size]) if labels else f"stop {at // size + 1}"
        return f"{table.where(at % size)}: the way to {target}"

    corner = "" if side is None else table.header[side]
    about = " ".join(words(" ".join([corner, table.sheet, *table.titles])))
    if is_time is None:
        is_time = bool(TIME.search(about) and not DISTANCE.search(about))
    first = table.gather(cells[: 2 * size], place)
    has_units = dimension_of(first.unit or "") == "time" or any(":" in cell for cell in first.cells)
    if is_time := is_time or has_units:
        minutes = times.minutes_in(about)
        values = times.read_spans(table, table.gather(cells, place), minutes or 1)
        unit = "min" if minutes or has_units else None
    else:
        column = table.gather(cells, place, f"distance {unit_in(about, 'length') or ''}")
        values = column.numbers()
        unit = table.gather(cells[: 2 * size], place, column.heading).unit
    values = values.reshape(size, size).T
    np.fill_diagonal(values, 0)

    remark = f"{'Travel times' if is_time else 'Distances'} among {counted(size, 'stop')}"
    remark += "" if labels else " in the order of their rows"
    empty, upper = np.isnan(values), ~np.tri(size, dtype=np.bool_)
    if size > 1 and (empty[upper].all() or empty.T[upper].all()):
        values, remark = np.where(empty, values.T, values), f"{remark}, the same both ways."
    else:
        remark += ", from each row to each column."
    for row, target in np.argwhere(~(values >= 0)):
        fault = "is below 0" if values[row, target] < 0 else "is missing"
        raise UsageError(f"{place(target * size + row)} {fault}. For no road, give 999999.")
    return Matrix(labels, values, is_time, unit, side, columns, remark)


def _refuse_width(width: int) -> None:
    if width > MAX_SIDE:
        raise UsageError(f"A matrix in a table is for up to {MAX_SIDE - 1:,} stops.")


def _begins_square(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first rows hold numbers or times around an empty diagonal."""
    if len(rows) < 3 or len(rows[0]) < 3:
        return False
    for at, row in enumerate(rows[: len(rows[0])]):
        others = [cell for cell in [*row[:at], *row[at + 1 : 10]] if not is_blank(cell)]
        if not NO_WAY.fullmatch("".join(row[at : at + 1])) or not all(map(times.is_span, others)):
            return False
    _refuse_width(len(rows[0]))
    return True


def _is_first_row(side: int, row: list[str], below: list[list[str]]) -> bool:
    is_named = all(cells[0] and not is_number(cells[0]) for cells in (row, *below))
    return (is_named or not side) and _begins_square([cells[side:] for cells in (row, *below)])


def _heads_square(header: list[str], below: list[list[str]]) -> bool:
    return all(header) and len(header) >= 3 and _begins_square(below)


def _is_labelled(header: list[str], below: list[list[str]]) -> bool:
    if _label_column(header, below) is None:
        return False
    _refuse_width(len(header))
    return True


def _label_column(header: Sequence[str], below: Sequence[Sequence[str]]) -> int | None:
    """The column whose first cells come again as headings, if there is one."""
    present = set(map(same_name, header))
    for index, heading in enumerate(header[:MAX_LABEL_COLUMNS]):
        labels = {same_name(row[index]) for row in below if index < len(row)}
        # Without labels, the first row of a symmetric matrix would pass for them.
        if len(labels & present - {"", same_name(heading)}) >= 2 and not is_number(heading):
            return index
    return None


def _refuse_doubtful_labels(table: Table, side: int, columns: list[int]) -> None:
    """With an empty diagonal, the first row and column of a symmetric matrix look like labels."""
    labels = table.column(side)
    diagonal = [table.column(index)[row] for row, index in enumerate(columns)]
    if {table.header[side]} != set(diagonal) or not all(map(is_number, labels)):
        return
    numbers = table[side].numbers()
    if (np.diff(numbers) != 1).any():
        raise UsageError(
            "The first row could be the stops' numbers, or distances. If it names the stops, "
            "write id in the top left cell. If not, write 0 there."
        )


def _value_columns(table: Table, side: int, labels: list[str]) -> list[int]:
    """The column of each row's stop."""
    headed: dict[str, list[int]] = {}
    for index, heading in enumerate(table.header):
        if heading and index != side:
            headed.setdefault(same_name(heading), []).append(index)
    names = list(map(same_name, labels))
    rows = Counter(names)
    for row, name in enumerate(names):
        if name not in headed:
            raise UsageError(f"{table.where(row)} has no column of the matrix with its name.")
        if rows[name] > 1 or len(headed[name]) > 1:
            raise UsageError(f"{table.where(row)}: the matrix has this name twice.")
    return [headed[name][0] for name in names]
