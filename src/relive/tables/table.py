"""A table: its header, its columns, and the names of its rows in messages."""

import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from relive.base.errors import UsageError, suggest
from relive.base.nested import Array
from relive.base.text import key, words
from relive.base.wording import quoted
from relive.tables.columns import Column
from relive.tables.reading import Reading

MAX_CELLS = 5_000_000  # of a table that is held as text

_TOTALS = {"total", "totals", "total:", "grand total", "sum"}


@dataclass
class Table:
    """A header and the columns below it."""

    header: list[str]
    lines: Sequence[int] | Array
    """Each row's number in the file."""
    reading: Reading = Reading()  # noqa: RUF009
    separator: str = ""
    titles: Sequence[str] = ()
    """The rows above the header."""
    sheet: str = ""
    hides_errors: bool = False
    noun: str = "Row"
    names: Sequence[str] | None = None
    """What each row is called in messages, once that is known."""

    def __post_init__(self) -> None:
        self.columns: dict[int, Column] = {}

    @classmethod
    def of(
        cls, header: list[str], rows: Sequence[Sequence[str]], noun: str, reading: Reading
    ) -> Self:
        """From cells that are at hand."""
        table = cls(header, range(1, len(rows) + 1), reading, noun=noun)
        for index in range(len(header)):
            table.open(index, len(rows)).add([row[index] for row in rows])
        return table

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, index: int) -> Column:
        return self.columns[index]

    def open(self, index: int, capacity: int) -> Column:
        """An empty column, for a reader to fill."""

        def place(row: int) -> str:
            return f"{self.where(row)}: {quoted(self.heading(index))}"

        self.columns[index] = Column(self, self.header[index], place, capacity)
        return self.columns[index]

    def gather(
        self, cells: Sequence[str], place: Callable[[int], str], heading: str = ""
    ) -> Column:
        """Any cells as one column. `place` names one of them in a message."""
        column = Column(self, heading, place, len(cells))
        column.add(cells)
        return column

    def column(self, index: int) -> list[str]:
        """A column's cells, tidied."""
        return self[index].cells

    def filled(self, index: int) -> list[str]:
        """A column's cells that are not empty."""
        return list(filter(None, self.column(index)))

    def heading(self, index: int) -> str:
        """A column's heading, or its number if it has none."""
        return self.header[index] or f"column {index + 1}"

    def find(self, heading: str) -> int:
        """The column of that heading, however it is spelled."""
        header = list(map(self.heading, range(len(self.header))))
        for form in (str, key, words):
            if found := [at for at, own in enumerate(header) if form(own) == form(heading)]:
                if len(found) > 1:
                    raise UsageError(f"There are {len(found)} columns called {quoted(heading)}.")
                return found[0]
        raise UsageError(f"There is no column '{heading}'. {suggest(heading, header[:40])}")

    def where(self, row: int) -> str:
        """Such as `Row 5 ('Corvale')`."""
        name = "" if self.names is None else f" ({quoted(self.names[row])})"
        return f"{self.noun} {self.lines[row]}{name}"

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The decimal marks that any column proves."""
        return {mark for column in self.columns.values() for mark in column.decimal_marks}

    def refuse_total(self) -> None:
        """Refuse a last row that adds up the others."""
        if _TOTALS.intersection(column.cells[-1].lower() for column in self.columns.values()):
            raise UsageError(f"{self.where(-1)} looks like a total. Remove or rename it.")

    def ignore_line(self, indices: Iterable[int], already: Iterable[str] = ()) -> str:
        """The flag that leaves these columns out, ready to paste."""
        return shlex.join(["--ignore", *already, *map(self.heading, indices)])
