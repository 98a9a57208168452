"""A table of vehicles, with a row for each vehicle or each kind."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.base.text import blaming, key, words
from relive.base.wording import quoted
from relive.domains.routing.formats import headings, times
from relive.domains.routing.formats.accounting import refuse_unexplained
from relive.domains.routing.formats.options import FLEET_ROLES, Options
from relive.domains.routing.vehicles import Vehicle
from relive.tables.cells import convert, unit_in
from relive.tables.columns import Column
from relive.tables.table import Table

_LENGTH = "km|kilomet(re|er)s?|mi|miles?|distance"
# The first that matches a heading gives its role.
HEADINGS = {
    "distance_cost": rf"\b(cost|price|rate)\b.*\b({_LENGTH}|unit)\b|\b({_LENGTH}|unit) cost",
    "fixed_cost": r"\bfixed\b|^(daily |day )?(cost|price)( per day)?$",
    "max_distance": rf"\bmax(imum)? ({_LENGTH})\b|\brange\b",
    "volume_capacity": rf"\b({'|'.join(sorted(headings.VOLUMES))})\b",
    "capacity": r"^(?!.*\b(gross|empty|kerb|curb|tare|axle|time)\b).*"
    r"\b(capacity|payload|weight|load|kg)\b",
    "count": r"\b(count|quantity|qty|how many|number of (vehicles|vans|trucks))$"
    r"|^(available|vehicles)$",
    "depot": r"\b(depot|base|home|warehouse)\b",
}
NAME_WORDS = {"name", "vehicle", "van", "truck", "type", "id", "plate", "driver"}
LOADS = {"capacity": "demand", "volume_capacity": "volume"}
NUMBERS = ("count", *LOADS, "max_distance", "fixed_cost", "distance_cost")
SHEET_NAME = re.compile(r"\b(fleet|vehicles?|trucks?|vans?)\b", re.IGNORECASE)


def is_fleet_header(options: Options, header: list[str], below: list[list[str]]) -> bool:
    """Whether a row names a vehicle's limits, and is no mere title."""
    named = {key(heading) for _, heading in options.roles}
    return headings.is_no_title(header, below) and any(
        _role(heading) or headings.counted_thing(heading) or key(heading) in named
        for heading in header
    )


class Fleet:
    """The role of each column of a table of vehicles."""

    def __init__(self, table: Table, options: Options, stops: Collection[str] = ()) -> None:
        """`stops` are the headings of the list of stops, which the options may mean instead."""
        self.table, self._options = table, options
        self._theirs = set(map(key, stops))
        self.roles: dict[str, int] = {}
        with blaming(table.sheet):
            table.refuse_total()
            self._take_roles()

    def column(self, role: str) -> Column | None:
        """The column of a role, if there is one."""
        return self.table[self.roles[role]] if role in self.roles else None

    def takes(self, role: str, heading: str) -> bool:
        """Whether `--columns ROLE=HEADING` is about this table."""
        means_stops = key(heading) in self._theirs and role not in (*NUMBERS, "shift", "depot")
        is_here = key(heading) in map(key, self.table.header)
        return role in FLEET_ROLES and is_here and not means_stops

    def depots(self, find: Callable[[str], int]) -> list[int | None]:
        """Each row's depot, as its position among the stops."""
        if (column := self.column("depot")) is None:
            return [None] * len(self.table)
        found: dict[str, int | None] = {"": None}
        with blaming(self.table.sheet):
            column.refuse_errors()
            for row, name in enumerate(column.cells):
                with blaming(self.table.where(row)):
                    found[name] = found[name] if name in found else find(name)
        return [found[name] for name in column.cells]

    def vehicles(
        self, find: Callable[[str], int], units: Mapping[str, str | None], midnight: float | None
    ) -> list[Vehicle]:
        """The vehicles, in the `units` of the stops' demand, volume and distance.

        `midnight` is that from which the stops' times count, if they have dates.
        """
        table, depots, fleet = self.table, self.depots(find), []
        with blaming(table.sheet):
            values = {role: self._numbers(role, units) for role in NUMBERS if role in self.roles}
            if shift := self.column("shift"):
                values["shift"] = times.read_shifts(table, shift)
            hours = times.windows_in(table, self.roles, "working day")
            for row, depot in enumerate(depots):
                fields: dict[str, Any] = {
                    role: float(column[row])
                    for role, column in values.items()
                    if not math.isnan(column[row])
                }
                if (count := fields.get("count", 1.0)) == 0:
                    continue
                for role in {*LOADS, "distance_cost"} & (values.keys() - fields.keys()):
                    raise UsageError(f"{table[self.roles[role]].place(row)} is missing.")
                fields["count"] = int(count) if count.is_integer() else count
                if hours is not None:
                    fields["hours"] = tuple(hours.since(midnight)[row].tolist())
                with blaming(table.where(row)):
                    name = table.names[row] if table.names else ""
                    fleet.append(Vehicle(name=name, depot=depot, **fields))
            if not fleet:
                raise UsageError("The fleet has no vehicles.")
        return fleet

    def describe(self) -> str:
        """One line that says which column was taken for what."""
        named = (
            (role.replace("_", " "), self.table.heading(at)) for role, at in self.roles.items()
        )
        return f"The fleet's columns: {', '.join(f'{r} = {quoted(h)}' for r, h in named)}."

    def _numbers(self, role: str, units: Mapping[str, str | None]) -> Array:
        column = self.table[self.roles[role]]
        if role == "count" and column.kind == "flag":
            return column.flags().astype(float)
        if role in LOADS:
            return column.numbers(units.get(LOADS[role]))
        if role not in ("max_distance", "distance_cost"):
            return column.numbers()
        if (unit := units.get("distance")) == "min":
            raise UsageError(
                f"{quoted(column.heading)} needs distances, and there are only travel times. "
                f"Give --distances, or {self.table.ignore_line([self.roles[role]])}"
            )
        if role == "max_distance":
            return column.numbers(unit)
        per = unit_in(column.heading, "length")
        return column.numbers() * (convert(1, unit or per.split()[-1], per) if per else 1)

    def _take_roles(self) -> None:
        table, options = self.table, self._options
        for named, heading in options.roles:
            if self.takes(named, heading):
                self.roles["volume_capacity" if named == "volume" else named] = table.find(heading)
        ignored, free = options.ignored_in(table), []
        for index, heading in enumerate(table.header):
            if index in self.roles.values() or not table.filled(index):
                continue
            role = "window" if times.mostly(table, index, times.is_window) else _role(heading)
            # Setting aside the stops' column 'depot' leaves the fleet's as it is.
            means_stops = key(heading) in self._theirs and role not in (None, *LOADS)
            if index in ignored and not means_stops:
                continue
            if role is None or self.roles.setdefault(role, index) != index:
                free.append(index)
        for index in free:
            if headings.counted_thing(table.header[index]) and table[index].kind == "number":
                vacant = [role for role in LOADS if role not in self.roles]
                self.roles |= dict.fromkeys(vacant[:1], index)
        names = [index for index in free if _is_name(table, index)]
        if names:
            self.roles.setdefault("name", names[0])
        if name := self.column("name"):
            table.names = name.cells
        advice = f"--columns ROLE=HEADING names the fleet's {', '.join(FLEET_ROLES)}."
        left = [index for index in free if index not in {*self.roles.values(), *names}]
        refuse_unexplained(table, left, options, advice)
        for index in left:
            if role := _role(table.header[index]):
                raise UsageError(
                    f"{quoted(table.heading(index))} is a second column for the {role}. "
                    f"To solve without it: {table.ignore_line([index], options.ignore)}"
                )


def _role(heading: str) -> str | None:
    if (timed := headings.time_meaning(words(heading)).role) not in (None, "service"):
        return timed
    phrase = " ".join(words(heading))
    return next((role for role, pattern in HEADINGS.items() if re.search(pattern, phrase)), None)


def _is_name(table: Table, index: int) -> bool:
    """`vehicle` and `van 2` may head names, but `vehicle height` heads none."""
    heading = set(words(table.header[index]))
    is_plain = table[index].kind == "text" and not headings.UNSUPPORTED.search(" ".join(heading))
    return bool(heading & NAME_WORDS) and (
        heading <= NAME_WORDS or (is_plain and not times.holds_times(table, index))
    )
