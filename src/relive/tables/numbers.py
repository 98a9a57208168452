"""Numbers as people type them: with decimal commas, grouped thousands and units."""

import math
import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.base.text import warn
from relive.base.wording import quoted
from relive.tables.tables import Number, Table

NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)?")
DOUBTFUL = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1,250 is either 1.25 or 1250
# Groups that cannot be taken for decimals: 1 200 or 1'200,5; 1,200.5 or 1.200,5; 1,200,000
GROUPED = (
    re.compile(r"[+-]?[0-9]{1,3}((?P<mark>[ '\u2019])[0-9]{3})+([.,][0-9]*)?"),
    re.compile(r"[+-]?[0-9]{1,3}((?P<mark>[.,])[0-9]{3})+(?!(?P=mark))[.,][0-9]*"),
    re.compile(r"[+-]?[0-9]{1,3}(?P<mark>[.,])[0-9]{3}((?P=mark)[0-9]{3})+"),
)
UNIT = re.compile(r"(?<=[0-9]) ?(°|(kg|t|g|lbs?|l|m3|m³|cbm|km|mi|m|pcs|pallets?)\.?)$", re.I)
BLANKS = ("", "-", "\N{EN DASH}", "\N{EM DASH}")


def is_number(cell: str) -> bool:
    """Whether a cell holds a number, whatever its marks mean."""
    return NUMBER.fullmatch(_bare(cell)) is not None


@dataclass(frozen=True)
class Notation:
    """What a table shows of the way its numbers are written."""

    separator: str
    decimal_marks: frozenset[str]

    @classmethod
    def of(cls, table: Table, columns: Iterable[int], degrees: Iterable[int] = ()) -> "Notation":
        """From some columns of numbers, and of degrees, which never run into thousands."""
        marks = _decimal_marks(cell for index in columns for cell in table.column(index))
        texts = (c for index in degrees for c in table.column(index) if not isinstance(c, Number))
        return cls(table.separator, frozenset(marks | (set("".join(texts)) & set(".,"))))

    def read(
        self,
        cells: Sequence[str],
        place: Callable[[int], str],
        *,
        amounts_up_to: float | None = None,
    ) -> Array:
        """The numbers in cells of one kind, with NaN for empty ones.

        `place` names a cell in a message. Amounts, unlike coordinates, are often whole numbers in
        groups; `amounts_up_to` says that these are amounts, and the largest that is plausible.
        """
        first_at = {cell: at for at, cell in reversed(list(enumerate(cells)))}
        units = {found[1].lower(): cell for cell in first_at if (found := UNIT.search(cell))}
        if len({unit.rstrip("s.") for unit in units}) > 1:
            one, *_, other = units.values()
            raise UsageError(f"{place(first_at[one])} is {one}, and another {other}. Use one unit.")
        bare = {cell: _bare(cell) for cell in first_at if cell not in BLANKS}
        for cell, number in bare.items():
            if not NUMBER.fullmatch(number):
                raise UsageError(
                    f"{place(first_at[cell])} is {quoted(cell)}, which is not a plain number."
                )
        for mark in ".,":
            doubtful = [cell for cell in bare if mark in bare[cell] and _is_doubtful(cell)]
            if not doubtful:
                continue
            cell = min(doubtful, key=first_at.__getitem__)
            match self._groups_thousands(mark, doubtful, list(bare), amounts_up_to):
                case None:
                    raise UsageError(
                        f"{place(first_at[cell])} is {cell}, where {mark!r} could mark decimals or "
                        "thousands. Save it without grouping, or with more or fewer than three "
                        "decimals."
                    )
                case True:
                    bare |= {cell: bare[cell].replace(mark, "") for cell in doubtful}
                    warn(f"{place(first_at[cell])} is {cell}, which was read as {bare[cell]}.")
        values = {cell: float(number.replace(",", ".")) for cell, number in bare.items()}
        return np.array([values.get(cell, math.nan) for cell in cells])

    def read_plain(self, cells: Sequence[str]) -> Array | None:
        """As `read`, and far quicker, where no cell is in doubt. Otherwise None."""
        text = "\n".join(cells)
        marks = {mark for mark in ".," if mark in text}
        usual = set() if self.separator == ";" else {"."}
        if len(marks) > 1 or not marks <= (self.decimal_marks or usual) or "_" in text:
            return None
        numbers = text.replace(",", ".").split("\n") if "," in marks else cells
        try:
            return np.array(numbers, float) if len(numbers) == len(cells) else None
        except ValueError:
            return None

    def _groups_thousands(
        self, mark: str, doubtful: list[str], cells: list[str], most: float | None
    ) -> bool | None:
        """Whether the mark in the doubtful cells groups thousands, or None if nothing tells."""
        if own := _decimal_marks(cells):
            return mark not in own
        if self.decimal_marks and mark not in self.decimal_marks:
            return True
        whole = [float(n) for n in map(_bare, cells) if n.isdecimal() and n.strip("0")]
        if most is not None and whole and statistics.median(whole) >= 100:
            # Beside 800, nobody writes one and a quarter as 1.250.
            if mark == ",":
                return None if self.decimal_marks else True
            if self.separator == ";" or any(_bare(cell).endswith("0") for cell in doubtful):
                return True
        if mark == "." and self.separator == ";" and most is not None:
            fits = all(float(_bare(cell).replace(".", "")) <= most for cell in doubtful)
            return None if fits else False
        return False if self.decimal_marks or (mark == "." and self.separator != ";") else None


def _bare(cell: str) -> str:
    """A number without its unit, and without groups that can be nothing else."""
    if len(cell) > 100:
        return ""
    if NUMBER.fullmatch(cell):
        return cell
    number = UNIT.sub("", cell.replace("\N{MINUS SIGN}", "-"))
    for pattern in GROUPED:
        if grouped := pattern.fullmatch(number):
            return number.replace(grouped["mark"], "")
    return number


def _is_doubtful(cell: str) -> bool:
    if isinstance(cell, Number):
        return False
    return DOUBTFUL.fullmatch(UNIT.sub("", cell.replace("\N{MINUS SIGN}", "-"))) is not None


def _decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that stand where they can only be decimal."""
    typed = (cell for cell in set(cells) if not isinstance(cell, Number) and not cell.isdecimal())
    sure = "".join(_bare(cell) for cell in typed if not _is_doubtful(cell))
    return set(sure) & set(".,")
