"""A list of stops as a spreadsheet saves it, and routes in a form that a spreadsheet opens."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from relive.base.errors import UsageError
from relive.domains.routing.problem import MAX_STOPS, Problem
from relive.domains.routing.text import quoted, tidy

SEPARATORS = ",;\t|"
MAX_TITLE_ROWS = 50
# The headings of each role. Among names and demands, an earlier heading wins over a later one.
HEADINGS = {
    "x": ("x", "easting"),
    "y": ("y", "northing"),
    "latitude": ("latitude", "lat"),
    "longitude": ("longitude", "lon", "lng", "long"),
    "demand": ("demand", "demands", "load", "quantity", "qty", "weight"),
    "capacity": ("capacity",),
    "name": (
        *("name", "stop", "customer", "client", "label", "location", "place", "site", "store"),
        *("city", "town", "address", "id", "node"),
    ),
}
# Words that may stand beside a heading, as in "Stop name" or "X coordinate".
FILLERS = {"stop", "customer", "client", "location", "vehicle", "coord", "coordinate", "gps", "pos"}
UNITS = {"deg", "degrees", "dd", "m", "km", "mi", "miles", "kg", "t", "lb", "lbs", "units"}
TOTALS = {"total", "totals", "total:", "grand total", "sum"}
CONSTRAINT = re.compile(
    r"\b(windows?|tw|earliest|latest|ready|due|deadline|opens?|opening|closes?|closing|pick ?ups?"
    r"|backhaul|precedence|skills?|duration|times?|timewindows?)\b|^service( min| minutes)?$"
)
NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")

# Groups that cannot be taken for decimals: 1 200 or 1'200,5, and 1,200.5 or 1.200,5
SPACED = re.compile(r"[+-]?[0-9]{1,3}((?P<mark>[ '])[0-9]{3})+([.,][0-9]*)?")
DOUBLY_MARKED = re.compile(r"[+-]?[0-9]{1,3}((?P<mark>[.,])[0-9]{3})+(?!(?P=mark))[.,][0-9]*")

Row = tuple[int, list[str]]  # the number of a line, and its cells


def parse_stops(text: str) -> dict[str, Any]:
    """The fields of the `Problem` that a CSV file describes."""
    separator, header, rows = _find_table(text)
    columns = _columns(header)
    table = list(itertools.islice(rows, MAX_STOPS + 1))
    if not 1 <= len(table) <= MAX_STOPS:
        raise UsageError(f"There must be 1 to {MAX_STOPS:,} rows of stops below the header.")
    width = max(index for index, heading in enumerate(header) if heading) + 1
    for line, cells in table:
        if (separator == "," and any(cells[width:])) or any(cells[len(header) :]):
            raise UsageError(
                f"Row {line} has more cells than the header. "
                f"Put a name or number that holds {separator!r} between double quotes."
            )
        cells += [""] * (len(header) - len(cells))
    _refuse_constraints(header, table)
    if TOTALS.intersection(map(str.lower, table[-1][1])):
        raise UsageError(f"Row {table[-1][0]} looks like a total, not a stop. Remove or rename it.")

    sheet = _Sheet(table, columns, separator)
    on_globe = "latitude" in columns
    axes = ("latitude", "longitude") if on_globe else ("x", "y")
    fields: dict[str, Any] = {
        "points": np.column_stack([sheet.numbers(axis) for axis in axes]),
        "rule": "great_circle" if on_globe else "euclidean",
        "names": sheet.names,
        "depot": sheet.depot,
    }
    if "demand" in columns:
        fields["demands"] = sheet.numbers("demand", optional=[sheet.depot])
    if "capacity" in columns:
        capacities = set(sheet.numbers("capacity", optional=range(len(table)))) - {0}
        if len(capacities) > 1:
            raise UsageError("The capacity column has several values; vehicles must be alike.")
        fields["capacity"] = min(capacities, default=None)
    return fields


def format_visits(problem: Problem, routes: Sequence[Sequence[int]]) -> str:
    """A CSV file with a row for each visit."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(visit_headings(problem))
    for route, order, name, *numbers in visit_rows(problem, routes):
        # A spreadsheet would run a name such as "=1+1" as a formula.
        name = "'" + name if name.startswith(("=", "+", "-", "@")) else name
        writer.writerow([route, order, name, *(f"{number:.12g}" for number in numbers)])
    return text.getvalue()


def visit_headings(problem: Problem) -> list[str]:
    """The names of the columns of `visit_rows`."""
    unit = f" ({problem.unit})" if problem.unit else ""
    load = [] if problem.demands is None else ["demand", "delivered"]
    return ["route", "order", "stop", f"leg{unit}", f"distance{unit}", *load]


def visit_rows(problem: Problem, routes: Sequence[Sequence[int]]) -> Iterator[tuple[Any, ...]]:
    """A row for each visit of each route, with the distance and the load so far."""
    for number, route in enumerate(routes, 1):
        visits, legs = problem.visits(route), np.append(0, problem.legs(route))
        columns = [legs, legs.cumsum()]
        if problem.demands is not None:
            columns += [problem.demands[visits], problem.demands[visits].cumsum()]
        for order, (stop, *numbers) in enumerate(zip(visits, *columns, strict=True)):
            yield number, order, problem.name(stop), *numbers


def _rows(stream: io.StringIO, separator: str, *, strict: bool) -> Iterator[Row]:
    """The rows from the stream's position on. Only `strict` notices a quote that is left open."""
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=strict)
    line = first = 1 + stream.getvalue().count("\n", 0, stream.tell())
    try:
        for cells in reader:
            if any(cells := list(map(tidy, cells))):
                yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        raise UsageError(f"Row {line} cannot be read; check its quotes ({error}).") from None


def _find_table(text: str) -> tuple[str, list[str], Iterator[Row]]:
    """The separator, the first row that names two coordinates, and the rows below it."""
    stream = io.StringIO(text)
    for separator in SEPARATORS:
        stream.seek(0)
        for _, cells in itertools.islice(
            _rows(stream, separator, strict=False), MAX_TITLE_ROWS + 1
        ):
            roles = {role for cell in cells if (role := _role(cell)[0])}
            if {"x", "y"} <= roles or {"latitude", "longitude"} <= roles:
                return separator, cells, _rows(stream, separator, strict=True)
    raise UsageError(
        "No header row names the columns x and y, or latitude and longitude. "
        "A list of stops begins like this: name,latitude,longitude"
    )


def _words(heading: str) -> list[str]:
    """The words of a heading, without a remark in brackets."""
    heading = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.split(r"[(\[]", heading[:200])[0])
    return re.findall(r"[^\W_]+", heading.lower())


def _role(heading: str) -> tuple[str | None, int]:
    """What a column holds, and how its heading ranks among those for the same thing."""
    words = _words(heading)
    telling = [word for word in words if word not in FILLERS | UNITS] or words[:1]
    for role, headings in HEADINGS.items():
        if len(telling) == 1 and telling[0] in headings:
            return role, headings.index(telling[0]) if role in ("name", "demand") else 0
    if "demand" in words:
        return "demand", 0
    return ("name", 1) if words[-1:] == ["name"] else (None, 0)


def _columns(header: list[str]) -> dict[str, int]:
    columns: dict[str, int] = {}
    roles = [_role(heading) for heading in header]
    for index in sorted(range(len(header)), key=lambda index: roles[index][1]):
        if (role := roles[index][0]) is None:
            continue
        first = columns.setdefault(role, index)
        if first != index and role != "name" and roles[first] == roles[index]:
            raise UsageError(
                f"The columns {quoted(header[first])} and {quoted(header[index])} both give the "
                f"{role}. Rename or remove one."
            )
    if not {"latitude", "longitude"} <= columns.keys():
        columns.pop("latitude", None)
    return columns


def _refuse_constraints(header: list[str], table: list[Row]) -> None:
    for index, heading in enumerate(header):
        if CONSTRAINT.search(" ".join(_words(heading))) and _role(heading)[0] is None:
            for line, cells in table:
                if cells[index]:
                    raise UsageError(
                        f"The column {quoted(heading)} (row {line}: {quoted(cells[index])}) looks "
                        "like a time window or another constraint that is not supported. "
                        "Remove or rename the column to solve without it."
                    )


def _ungrouped(number: str) -> str:
    if grouped := SPACED.fullmatch(number) or DOUBLY_MARKED.fullmatch(number):
        return number.replace(grouped["mark"], "")
    return number


class _Sheet:
    """The rows below the header, by the roles of their columns."""

    def __init__(self, table: list[Row], columns: dict[str, int], separator: str) -> None:
        self._lines = [line for line, _ in table]
        self._cells = {
            role: [row[index] if role == "name" else _ungrouped(row[index]) for _, row in table]
            for role, index in columns.items()
        }
        self.names = None
        if "name" in columns:
            named = zip(self._lines, self._cells.pop("name"), strict=True)
            self.names = [name or f"row {line}" for line, name in named]
        # The word may be the stop's name, or stand in a column such as "type".
        depots = [row for row, (_, cells) in enumerate(table) if "depot" in map(str.lower, cells)]
        self.depot = depots[0] if depots else 0

        # 1,250 is a decimal only if no other number shows that decimals follow a point.
        self._decimal_marks = {
            mark
            for role, cells in self._cells.items()
            for cell in cells
            for mark in ".,"
            if mark in cell and (role in ("latitude", "longitude") or not GROUPED.fullmatch(cell))
        } or ({"."} if separator != ";" else set())

    def numbers(self, role: str, optional: Sequence[int] = ()) -> list[float]:
        return [
            0.0 if not cell and row in optional else self._number(role, row, cell)
            for row, cell in enumerate(self._cells[role])
        ]

    def _number(self, role: str, row: int, cell: str) -> float:
        number = cell.replace("\N{MINUS SIGN}", "-").removesuffix("°")
        if not cell:
            fault = "is missing"
        elif len(number) > 100 or not NUMBER.fullmatch(number):
            fault = f"is {quoted(cell)}, which is not a plain number"
        elif GROUPED.fullmatch(number) and number[-4] not in self._decimal_marks:
            fault = (
                f"is {cell}, where {number[-4]!r} could mark decimals or thousands. "
                "Save it without grouping, or with more or fewer than three decimals"
            )
        else:
            return float(number.replace(",", "."))
        name = "" if self.names is None else f" ({quoted(self.names[row])})"
        raise UsageError(f"Row {self._lines[row]}{name}: the {role} {fault}.")
