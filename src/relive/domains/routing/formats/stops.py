"""A list of stops: a table with a row for each."""

import math
from typing import Any

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.base.text import blaming, warn
from relive.base.wording import listed
from relive.domains.routing.formats import area, times
from relive.domains.routing.formats.columns import PAIRS, Columns, place_of
from relive.domains.routing.formats.depots import HOW_TO_MARK, marked_depots
from relive.domains.routing.formats.fleet import read_fleet
from relive.domains.routing.formats.matrix import read_matrix
from relive.domains.routing.formats.options import Options, find_stop
from relive.domains.routing.vehicles import Vehicle, check_amount
from relive.tables.numbers import Notation
from relive.tables.tables import Table

NUMERIC = ("x", "y", "demand", "volume", "capacity", "volume_capacity")
LIMITS = ("capacity", "volume_capacity", "shift", "vehicles")


class StopList:
    """Reads a table of stops into `fields`, the arguments of a `Problem`."""

    def __init__(
        self,
        table: Table,
        options: Options,
        notes: list[str],
        *,
        fleet: Table | None = None,
        given: dict[str, int] | None = None,
    ) -> None:
        """`given` holds the roles of columns that the format fixes."""
        self._table, self._options, self._notes = table, options, notes
        self.fields: dict[str, Any] = {}
        table.refuse_total()
        self._columns = columns = self._read_layout(given or {})
        roles = columns.roles
        degrees = [roles[role] for role in PAIRS[0] if role in roles]
        self._notation = Notation.of(table, (roles[r] for r in NUMERIC if r in roles), degrees)
        limits = {role: self._limits(role) for role in LIMITS if role in roles}
        if fleet is not None:
            with blaming(fleet.sheet):
                self.fields["fleet"], note = read_fleet(fleet, self._find)
            notes.append(note)
        rooms = [self._room(role, limits) for role in ("capacity", "volume_capacity")]
        columns.take_loads(*rooms)
        self._depots = self._read_depots()
        columns.refuse_constraints()
        try:
            self._read_points()
            self._read_loads(rooms)
            self._read_times()
            self._apply(limits)
        finally:
            notes.insert(0, columns.describe())

    def _read_layout(self, given: dict[str, int]) -> Columns:
        """Read what needs no other column: a matrix within the table, and the names."""
        table, taken = self._table, []
        if matrix := read_matrix(table):
            self.fields["durations" if matrix.is_time else "matrix"] = matrix.values
            self._notes.append(matrix.remark)
            given, taken = given | {"name": matrix.label_column}, matrix.value_columns
        columns = Columns(table, self._options, taken, given)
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
                own[heading] = [row[index] for row in table.rows]
        self.fields |= {"names": table.names, "columns": own}
        return columns

    def _find(self, stop: str | int) -> int:
        return find_stop(stop, len(self._table.rows), self._table.names, self.fields["columns"])

    def _place(self, role: str) -> times.Place:
        return place_of(self._table, role)

    def _cells(self, role: str) -> list[str]:
        return self._table.column(self._columns.roles[role])

    def _unit(self, role: str) -> float | None:
        return times.unit_in(self._table.header[self._columns.roles[role]])

    def _complete(self, role: str, values: Array) -> Array:
        for row in np.flatnonzero(np.isnan(values)):
            raise UsageError(f"{self._place(role)(int(row))} is missing.")
        return values

    def _limits(self, role: str) -> Array:
        """A column that describes the vehicles, with NaN where it says nothing."""
        if role == "shift":
            values = times.read_shifts(self._cells(role), self._place(role), self._unit(role))
        else:
            values = self._notation.read(
                self._cells(role), self._place(role), amounts_up_to=math.inf
            )
        return values if role == "vehicles" else np.where(values == 0, math.nan, values)

    def _room(self, limit: str, limits: dict[str, Array]) -> float | None:
        """The largest capacity of one measure that is given anywhere."""
        if (flag := getattr(self._options, limit)) is not None:
            check_amount(f"The {limit.replace('_', ' ')}", flag)
            return float(flag)
        given = [getattr(kind, limit) for kind in self.fields.get("fleet", ())]
        return max(filter(math.isfinite, [*given, *limits.get(limit, ())]), default=None)

    def _read_depots(self) -> list[int]:
        marked = marked_depots(self._table, self._columns)
        homes = [kind.depot for kind in self.fields.get("fleet", ()) if kind.depot is not None]
        chosen = list(map(self._find, self._options.depot))
        depots = list(dict.fromkeys(chosen or marked + homes)) or [0]
        if len(marked) > 1 and (visited := [row for row in marked if row not in depots]):
            rows = listed(list(map(self._table.where, visited)))
            warn(f"{rows} will be visited like any stop, since --depot names another.")
        self.fields |= {"depot": depots[0], "other_depots": depots[1:]}
        return depots

    def _read_points(self) -> None:
        for pair in PAIRS:
            if pair[0] in self._columns.roles:
                axes = [self._notation.read(self._cells(role), self._place(role)) for role in pair]
                points = np.column_stack(list(map(self._complete, pair, axes)))
                on_globe = pair == PAIRS[0]
                headings = [self._table.heading(self._columns.roles[role]) for role in pair]
                area.check(points, on_globe, self._table.where, headings)
                self.fields |= {
                    "points": points,
                    "rule": "great_circle" if on_globe else "euclidean",
                }
                return

    def _read_loads(self, rooms: list[float | None]) -> None:
        for role, room in zip(("demand", "volume"), rooms, strict=True):
            if role in self._columns.roles:
                cells, place = self._cells(role), self._place(role)
                loads = self._notation.read(cells, place, amounts_up_to=room or math.inf)
                loads[np.isnan(loads) & np.isin(np.arange(len(loads)), self._depots)] = 0
                self.fields[f"{role}s"] = self._complete(role, loads)
        if "demands" in self.fields and not self._options.depot:
            is_empty = self.fields["demands"] + self.fields.get("volumes", 0) == 0
            if idle := np.setdiff1d(np.flatnonzero(is_empty), self._depots).tolist():
                rows = listed(list(map(self._table.where, idle)))
                warn(f"{rows} will be visited with nothing to deliver. {HOW_TO_MARK}")

    def _read_times(self) -> None:
        roles, remarks = self._columns.roles, self._columns.remarks
        if windows := times.windows_in(self._table, roles, self._place("window")):
            self.fields |= {"windows": windows.bounds, "clock": windows.clock}
            remarks[next(r for r in ("window", "closes", "opens") if r in roles)] = windows.remark
        if "service" in roles:
            cells, unit = self._cells("service"), self._unit("service")
            self.fields["service"] = times.read_spans(cells, self._place("service"), unit or 1)
            has_colon = any(":" in cell for cell in cells)
            remarks["service"] = "as h:mm" if has_colon else "" if unit else "in minutes"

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
            if at_each_depot and (role == "vehicles" or not alike) and not self.fields.get("fleet"):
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
                raise UsageError(f"{self._place(role)(depot)} of this depot is missing.")
            fields["count" if role == "vehicles" else role] = _tidy_limit(role, values[depot])
        with blaming(self._table.where(depot)):
            return Vehicle(depot=depot, **fields)


def _tidy_limit(role: str, value: float) -> float:
    return int(value) if role == "vehicles" and float(value).is_integer() else float(value)
