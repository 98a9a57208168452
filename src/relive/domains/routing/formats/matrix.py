"""A table of distances or travel times, with the stops' names along the top and down the side."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.base.text import key, words
from relive.base.wording import counted, listed, quoted
from relive.domains.routing.formats import times
from relive.tables.numbers import Notation, is_number
from relive.tables.tables import Table

MAX_LABEL_COLUMNS = 30  # The names are in one of the first so many columns.
DISTANCE = re.compile(r"\b(distances?|km|kilomet(re|er)s|met(re|er)s|miles)\b")
TIME = re.compile(r"\b(times?|durations?|mins?|minutes|seconds|hours)\b")


@dataclass(frozen=True)
class Matrix:
    """From each row to each column, both in the order of `labels`."""

    labels: list[str]
    values: Array
    is_time: bool
    label_column: int
    value_columns: list[int]
    remark: str

    def between(self, namings: Iterable[Sequence[str]]) -> Array:
        """The matrix of some stops, by the first of their namings that the labels cover."""
        position = {key(label): at for at, label in enumerate(self.labels)}
        lacking: list[list[str]] = []
        for names in namings:
            unknown = [name for name in names if key(name) not in position]
            if not unknown and (len(set(names)) > 1 or len(names) == 1):
                order = [position[key(name)] for name in names]
                return self.values[np.ix_(order, order)]
            lacking.append(unknown or list(names))
        fewest = min(lacking, key=len)
        raise UsageError(f"The matrix lacks {listed(list(map(quoted, fewest)))}.")


def label_column(header: Sequence[str], below: Sequence[Sequence[str]]) -> int | None:
    """The column whose first cells come again as headings, if there is one."""
    present = Counter(map(key, header))
    for index, heading in enumerate(header[:MAX_LABEL_COLUMNS]):
        labels = {key(row[index]) for row in below if index < len(row)} - {"", key(heading)}
        # Without labels, the first row of a symmetric matrix would pass for them.
        if len(labels & present.keys()) >= 2 and not is_number(heading):
            return index
    return None


def is_matrix_header(header: list[str], below: list[list[str]]) -> bool:
    """Whether a row holds the labels of a matrix."""
    return label_column(header, below) is not None


def read_matrix(table: Table, is_time: bool | None = None) -> Matrix | None:
    """The matrix in a table. Unless told, its title, corner or cells say whether it is of times."""
    side = label_column(table.header, table.rows[:10])
    if side is None:
        return None
    labels = table.names = table.column(side)
    columns = _value_columns(table, side, labels)
    size = len(labels)
    cells = [cell for index in columns for cell in table.column(index)]
    cells[:: size + 1] = [""] * size  # The diagonal often holds a dash or an x.

    def place(at: int) -> str:
        return f"{table.where(at % size)}: the way to {quoted(labels[at // size])}"

    about = " ".join(words(" ".join([table.header[side], table.sheet, *table.titles])))
    if is_time is None:
        is_time = bool(TIME.search(about) and not DISTANCE.search(about))
    if any(":" in cell or "min" in cell for cell in cells[: 2 * size]):
        values, is_time = times.read_spans(cells, place), True
    else:
        values = Notation.of(table, []).read(cells, place, amounts_up_to=np.inf)
        values *= (times.unit_in(about) or 1) if is_time else 1
    values = values.reshape(size, size).T
    np.fill_diagonal(values, 0)

    remark = f"{'Travel times' if is_time else 'Distances'} among {counted(size, 'stop')}"
    empty, upper = np.isnan(values), ~np.tri(size, dtype=np.bool_)
    if size > 1 and (empty[upper].all() or empty.T[upper].all()):
        values, remark = np.where(empty, values.T, values), f"{remark}, the same both ways."
    else:
        remark += ", from each row to each column."
    for row, column in np.argwhere(~(values >= 0)):
        fault = "is below 0" if values[row, column] < 0 else "is missing"
        raise UsageError(f"{place(column * size + row)} {fault}. For no road, give a large number.")
    return Matrix(labels, values, is_time, side, columns, remark)


def _value_columns(table: Table, side: int, labels: list[str]) -> list[int]:
    """The column of each row's stop."""
    headed: dict[str, list[int]] = {}
    for index, heading in enumerate(table.header):
        if heading and index != side:
            headed.setdefault(key(heading), []).append(index)
    rows = Counter(map(key, labels))
    for row, label in enumerate(map(key, labels)):
        if label not in headed:
            raise UsageError(f"{table.where(row)} has no column of the matrix with its name.")
        if rows[label] > 1 or len(headed[label]) > 1:
            raise UsageError(f"{table.where(row)}: the matrix has this name twice.")
    return [headed[key(label)][0] for label in labels]
