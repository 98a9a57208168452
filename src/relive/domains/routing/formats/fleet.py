"""A table of vehicles, with a row for each vehicle or each kind."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from relive.base.errors import UsageError
from relive.base.text import blaming, warn, words
from relive.base.wording import quoted
from relive.domains.routing.formats import headings, times
from relive.domains.routing.formats.columns import mostly, place_of
from relive.domains.routing.vehicles import Vehicle
from relive.tables.numbers import Notation
from relive.tables.tables import Table

# The first that matches a heading gives its role.
HEADINGS = {
    "distance_cost": r"\b(cost|price|rate)\b.*\b(per|km|mile|distance)\b|\b(distance|km|unit) cost",
    "fixed_cost": r"\bfixed\b|^(daily |day )?(cost|price)$",
    "max_distance": r"\bmax(imum)? (distance|km|miles)\b|\brange\b",
    "volume_capacity": rf"\b({'|'.join(sorted(headings.VOLUMES))})\b",
    "capacity": r"\b(capacity|payload|weight|load|kg)\b",
    "count": r"\b(count|quantity|qty|how many|number of)\b|^(available|vehicles)$",
    "depot": r"\b(depot|base|home|warehouse)\b",
    "name": r"\b(name|vehicle|van|truck|type|id|plate|driver)\b",
}
NUMBERS = ("count", "capacity", "volume_capacity", "max_distance", "fixed_cost", "distance_cost")
SHEET_NAME = re.compile(r"\b(fleet|vehicles?|trucks?|vans?)\b", re.IGNORECASE)


def is_fleet_header(header: list[str], below: list[list[str]]) -> bool:
    """Whether a row names a vehicle's limits, and is no mere title."""
    roles = {_role(heading) for heading in header} - {None}
    return headings.is_no_title(header, below) and bool(roles - {"name"})


def read_fleet(table: Table, find_depot: Callable[[str], int]) -> tuple[list[Vehicle], str]:
    """The vehicles, and a line that says how the columns were taken."""
    table.refuse_total()
    roles = _roles(table)
    if "name" in roles:
        table.names = table.column(roles["name"])

    place = partial(place_of, table)
    numeric = {role: roles[role] for role in NUMBERS if role in roles}
    notation = Notation.of(table, numeric.values())
    values = {
        role: notation.read(table.column(index), place(role), amounts_up_to=math.inf)
        for role, index in numeric.items()
    }
    if "shift" in roles:
        unit = times.unit_in(table.header[roles["shift"]])
        values["shift"] = times.read_shifts(table.column(roles["shift"]), place("shift"), unit)
    hours = times.windows_in(table, roles, place("working day"))

    fleet = []
    for row in range(len(table.rows)):
        fields: dict[str, Any] = {
            role: float(column[row])
            for role, column in values.items()
            if not math.isnan(column[row])
        }
        for role in {"capacity", "volume_capacity"} & (values.keys() - fields.keys()):
            raise UsageError(f"{place(role)(row)} is missing.")
        if (count := fields.get("count", 1.0)) == 0:
            continue
        fields["count"] = int(count) if count.is_integer() else count
        with blaming(table.where(row)):
            if "depot" in roles and (depot := table.column(roles["depot"])[row]):
                fields["depot"] = find_depot(depot)
            if hours is not None:
                fields["hours"] = tuple(hours.bounds[row].tolist())
            fleet.append(Vehicle(name=table.names[row] if table.names else "", **fields))
    if not fleet:
        raise UsageError("The fleet has no vehicles.")
    taken = (f"{role.replace('_', ' ')} = {quoted(table.header[at])}" for role, at in roles.items())
    return fleet, f"The fleet's columns: {', '.join(taken)}."


def _role(heading: str) -> str | None:
    if (timed := headings.time_meaning(words(heading)).role) not in (None, "service"):
        return timed
    phrase = " ".join(words(heading))
    return next((role for role, pattern in HEADINGS.items() if re.search(pattern, phrase)), None)


def _roles(table: Table) -> dict[str, int]:
    roles: dict[str, int] = {}
    for index, heading in enumerate(table.header):
        if not table.filled(index):
            continue
        role = "window" if mostly(table, index, times.is_window) else _role(heading)
        if role is not None and roles.setdefault(role, index) == index:
            continue
        column = quoted(table.heading(index))
        if role not in (None, "name"):
            raise UsageError(f"{column} is a second column for the {role}. Rename or remove one.")
        if mostly(table, index, times.is_clock):
            raise UsageError(f"{column} holds times. Call it from, to or shift, or remove it.")
        warn(f"The fleet's column {column} is passed over.")
    return roles
