"""A list of stops: a table with a row for each."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.base.text import blaming
from relive.base.wording import listed, quoted
from relive.domains.routing.formats import area, times
from relive.domains.routing.formats.columns import PAIRS, Columns, has_coordinates
from relive.domains.routing.formats.depots import marked_depots, refuse_as_customers
from relive.domains.routing.formats.fleet import LOADS, Fleet
from relive.domains.routing.formats.matrix import read_matrix
from relive.domains.routing.formats.options import Options, find_stop
from relive.domains.routing.problem import check_delivery_size
from relive.domains.routing.vehicles import MAX_MAGNITUDE, Vehicle, check_amount
from relive.tables.cells import Number, is_blank
from relive.tables.columns import Column
from relive.tables.table import Table

LIMITS = ("capacity", "volume_capacity", "shift", "vehicles")
LONGEST_SERVICE = 180  # minutes. Longer ones are likelier to be seconds.
DEGREES = re.compile(
    r"(?P<before>[NSEW]?) ?(?P<number>[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(E[+-]?[0-9]+)?)"
    r" ?°? ?(?P<after>[NSEW]?)"
)


@dataclass
class Stops:
    """What a file says of the stops, and what further tables must agree with."""

    fields: dict[str, Any] = field(default_factory=dict)
    """The arguments of a `Problem`."""
    units: dict[str, str | None] = field(default_factory=dict)
    """Of the demand, the volume and the distance, where they are known."""
    windows: times.Windows | None = None
    aliases: list[list[str]] = field(default_factory=list)
    """Columns by which a matrix may name the stops."""


class StopList:
    """Reads a table with a row for each stop into `stops`."""

    def __init__(
        self,
        table: Table,
        options: Options,
        notes: list[str],
        *,
        fleet: Fleet | None,
        given: dict[str, int],
        has_matrix: bool,
    ) -> None:
        """`given` holds the roles of columns that the format fixes."""
        self._table, self._options, self._notes, self._fleet = table, options, notes, fleet
        self.stops = Stops()
        self.fields = self.stops.fields
        table.refuse_total()
        self._columns = columns = self._read_layout(given)
        try:
            if self._fleet or columns.roles.keys() & {"window", "opens", "closes", "shift"}:
                check_delivery_size(len(table))  # Before the time is spent on reading them.
            columns.take_loads([limit for limit in LOADS if self._is_limited(limit)])
            self._depots = self._read_depots()
            columns.refuse_constraints()
            self._read_points(has_matrix or bool(self.fields.keys() & {"matrix", "durations"}))
            self._read_loads()
            self._read_times()
            self._apply({role: self._limits(role) for role in LIMITS if role in columns.roles})
        finally:
            notes.insert(0, columns.describe())
        spare = set(table.columns) - set(columns.roles.values()) - columns.taken
        self.stops.aliases = list(map(table.column, sorted(spare)))

    def _read_layout(self, given: dict[str, int]) -> Columns:
        """Read what needs no other column: a matrix within the table, and the names."""
        table, taken = self._table, []
        if matrix := read_matrix(table, square=not has_coordinates(table.header, self._options)):
            self.fields["durations" if matrix.is_time else "matrix"] = matrix.values
            self.stops.units["distance"] = "min" if matrix.is_time else matrix.unit
            self._notes.append(matrix.remark)
            table.names, taken = matrix.labels, matrix.value_columns
            given |= {} if matrix.label_column is None else {"name": matrix.label_column}
        columns = Columns(table, self._options, taken, given, self._fleet)
        if matrix:
            columns.refuse_strays(taken)
        if "name" in columns.roles:
            named = zip(table.lines, table.column(columns.roles["name"]), strict=True)
            table.names = [str(name) or f"{table.noun.lower()} {line}" for line, name in named]
        own: dict[str, list[str]] = {}
        for index in sorted(set(range(len(table.header))) - set(taken)):
            if table.header[index] or table.filled(index):
                heading = table.heading(index)
                heading += f" (column {index + 1})" * (heading in own)
                own[heading] = list(map(_stripped, table[index].raw))
        self.fields |= {"names": table.names, "columns": own}
        return columns

    def _find(self, stop: str | int) -> int:
        return find_stop(stop, len(self._table), self._table.names, self.fields["columns"])

    def _column(self, role: str) -> Column:
        return self._table[self._columns.roles[role]]

    def _complete(self, role: str, values: Array) -> Array:
        for row in np.flatnonzero(np.isnan(values)).tolist():
            raise UsageError(f"{self._table.where(row)}: the {role} is missing.")
        return values

    def _limits(self, role: str) -> Array:
        """A column that describes the vehicles, with NaN where it says nothing."""
        if role == "shift":
            values = times.read_shifts(self._table, self._column(role))
        else:
            values = self._column(role).numbers(self.stops.units.get(LOADS.get(role, "")))
        return values if role == "vehicles" else np.where(values == 0, math.nan, values)

    def _is_limited(self, limit: str) -> bool:
        """Whether a flag, a column or the fleet gives this capacity."""
        flag = getattr(self._options, limit)
        check_amount(f"The {limit.replace('_', ' ')}", flag)
        in_fleet = self._fleet is not None and limit in self._fleet.roles
        return flag is not None or in_fleet or limit in self._columns.roles

    def _read_depots(self) -> list[int]:
        marked = marked_depots(self._table, self._columns, self._options)
        homes = self._fleet.depots(self._find) if self._fleet else []
        chosen = list(map(self._find, self._options.depot))
        depots = list(dict.fromkeys(chosen or marked + [h for h in homes if h is not None])) or [0]
        if len(marked) > 1 and (visited := [row for row in marked if row not in depots]):
            rows = listed(list(map(self._table.where, visited)))
            self._notes.append(f"{rows} will be visited like any stop, as --depot names another.")
        self.fields |= {"depot": depots[0], "other_depots": depots[1:]}
        return depots

    def _read_points(self, only_for_maps: bool) -> None:
        pair = next((pair for pair in PAIRS if pair[0] in self._columns.roles), None)
        if pair is None:
            return
        on_globe, where = pair == PAIRS[0], self._table.where
        first, second = map(self._column, pair)
        unit = "km" if on_globe else first.unit or second.unit
        if on_globe:
            axes = [self._degrees(first, "NS"), self._degrees(second, "EW")]
        else:
            axes = [first.numbers(unit), second.numbers(unit)]
        points = np.column_stack(list(map(self._complete, pair, axes)))
        self.fields |= {"points": points, "rule": "great_circle" if on_globe else "euclidean"}
        self.stops.units.setdefault("distance", unit)
        if not (np.abs(points) <= MAX_MAGNITUDE).all():
            return  # `Problem` says which.
        if on_globe:
            area.refuse_impossible(points, where, [first.heading, second.heading])
        if only_for_maps:
            return
        if not (on_globe or unit or self._columns.named & set(pair)):
            area.refuse_degrees(points, first.heading, second.heading)
        if not self._options.allow_far:
            area.refuse_far(points, on_globe, where, self._depots)

    def _degrees(self, column: Column, hemispheres: str) -> Array:
        """Degrees never run into thousands, so 52,091 shows the decimal mark of the whole table."""
        column.refuse_errors()
        degrees = np.full(len(self._table), np.nan)
        for row, cell in enumerate(column.cells):
            found = DEGREES.fullmatch(cell.replace("\N{MINUS SIGN}", "-").upper())
            side = found["before"] + found["after"] if found else ""
            if found and side in ("", *hemispheres):
                degrees[row] = float(found["number"].replace(",", "."))
                if side:
                    degrees[row] = abs(degrees[row]) * (1 if side == hemispheres[0] else -1)
                if not isinstance(cell, Number):
                    self._table.decimal_marks.update(set(cell) & set(".,"))
            elif not is_blank(cell):
                raise UsageError(
                    f"{column.place(row)} is {quoted(cell)}, which is not a plain number of "
                    f"degrees, such as -5.12 or 5.12 {hemispheres[1]}."
                )
        return degrees

    def _read_loads(self) -> None:
        for role in LOADS.values():
            if role in self._columns.roles:
                loads, self.stops.units[role] = (
                    self._column(role).numbers(),
                    self._column(role).unit,
                )
                loads[np.isnan(loads) & np.isin(np.arange(len(loads)), self._depots)] = 0
                self.fields[f"{role}s"] = self._complete(role, loads)
                if unit := self.stops.units[role]:
                    self._columns.remarks[role] = f"in {unit}"
        is_settled = self._options.depot or "depots" in self._columns.roles
        if "demands" in self.fields and not is_settled:
            is_empty = self.fields["demands"] + self.fields.get("volumes", 0) == 0
            idle = np.setdiff1d(np.flatnonzero(is_empty), self._depots).tolist()
            refuse_as_customers(self._table, idle, self._depots, "has nothing to deliver")

    def _read_times(self) -> None:
        roles, remarks = self._columns.roles, self._columns.remarks
        self.stops.windows = windows = times.windows_in(self._table, roles)
        if windows:
            self.fields |= {"windows": windows.bounds, "clock": windows.clock}
            remarks[next(r for r in ("window", "closes", "opens") if r in roles)] = windows.remark
        if "service" in roles:
            column = self._column("service")
            unit = times.minutes_in(column.heading)
            spans = times.read_spans(self._table, column, unit or 1)
            has_colon = any(":" in cell for cell in column.cells)
            remarks["service"] = "" if unit else "as h:mm" if has_colon else "in minutes"
            is_plain = not unit and not any(re.search("[:hms]", cell) for cell in column.cells)
            if windows and windows.is_unix and is_plain and (spans >= 60).any():
                if ((spans > 0) & (spans < 120)).any():
                    raise UsageError(
                        f"Beside Unix times, {quoted(column.heading)} could be in seconds or in "
                        "minutes. Add (s) or (min) to its heading."
                    )
                spans, remarks["service"] = spans / 60, "in seconds, as the windows are"
            elif (not windows or windows.clock) and (spans > 0).any():
                is_stated = re.search(r"h:m|m:s", column.heading.lower()) or (
                    unit and not has_colon
                )
                usual = np.median(spans[spans > 0])
                if not is_stated and (is_plain or has_colon) and not 1 <= usual <= LONGEST_SERVICE:
                    raise UsageError(
                        f"By {quoted(column.heading)}, a stop would take {usual:g} minutes. Add "
                        "its unit to the heading: (s), (min), (h), (h:mm) or (mm:ss)."
                    )
            self.fields["service"] = spans

    def _apply(self, limits: dict[str, Array]) -> None:
        """A limit is one value for all vehicles, or stands in each depot's row for its own."""
        by_depot = {}
        for role, values in limits.items():
            if getattr(self._options, role) is not None:
                self._columns.remarks[role] = f"overridden by --{role.replace('_', '-')}"
                continue
            rows = np.flatnonzero(values > 0)
            alike = len(set(values[rows])) <= 1
            at_each_depot = len(self._depots) > 1 and set(rows) <= set(self._depots)
            if at_each_depot and (role == "vehicles" or not alike) and not self._fleet:
                by_depot[role] = values
            elif not alike:
                raise UsageError(
                    f"The {role.replace('_', ' ')} column has several values. "
                    "List vehicles that differ in a table of their own (--fleet)."
                )
            elif len(rows):
                self.fields[role] = _tidy_limit(role, values[rows[0]])
        if by_depot:
            depots = [d for d in self._depots if by_depot.get("vehicles", np.ones(d + 1))[d] != 0]
            self.fields["fleet"] = [self._depot_vehicles(depot, by_depot) for depot in depots]

    def _depot_vehicles(self, depot: int, by_depot: dict[str, Array]) -> Vehicle:
        fields: dict[str, Any] = {"count": None}
        for role, values in by_depot.items():
            if math.isnan(values[depot]):
                raise UsageError(f"{self._column(role).place(depot)} of this depot is missing.")
            fields["count" if role == "vehicles" else role] = _tidy_limit(role, values[depot])
        with blaming(self._table.where(depot)):
            return Vehicle(depot=depot, **fields)


def _stripped(cell: str) -> str:
    return cell if isinstance(cell, Number) else cell.strip()


def _tidy_limit(role: str, value: float) -> float:
    return int(value) if role == "vehicles" and float(value).is_integer() else float(value)
