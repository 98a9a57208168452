"""What the user may say about a file of stops, beyond what is in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, TypeAlias

import tyro

from relive.base.errors import UsageError, suggest
from relive.base.text import key, tidy
from relive.domains.routing.formats import headings
from relive.tables.cells import same_name
from relive.tables.reading import Reading
from relive.tables.table import Table

STOP_ROLES = (
    *("name", "x", "y", "latitude", "longitude", "demand", "volume", "opens", "closes", "window"),
    *("service", "capacity", "volume_capacity", "vehicles", "shift"),
)
FLEET_ROLES = (
    *("name", "count", "depot", "capacity", "volume", "volume_capacity", "shift", "opens"),
    *("closes", "window", "max_distance", "fixed_cost", "distance_cost"),
)

Stops: TypeAlias = Annotated[tuple[str | int, ...], tyro.conf.arg(metavar="STOP")]
Duration: TypeAlias = Annotated[str | float | None, tyro.conf.arg(metavar="TIME")]


@dataclass(frozen=True, kw_only=True)
class Options(Reading):
    """How to read the file. These override what it says."""

    depot: tyro.conf.UseAppendAction[Stops] = ()
    """Where routes end, by name or number from 1. By default those marked depot, or the first."""
    start: Annotated[str | int | None, tyro.conf.arg(metavar="STOP")] = None
    """Where the vehicle is now, for a path from there to the depot."""
    capacity: float | None = None
    """What one vehicle carries."""
    volume_capacity: float | None = None
    """The room in one vehicle, where stops have a volume as well as a weight."""
    vehicles: int | None = None
    """The most vehicles to use, over all depots. By default as many as is shortest."""
    speed: float | None = None
    """Units of distance an hour; by default 60."""
    shift: Duration = None
    """The longest that a route may take, such as 8:00 or 7.5h."""
    service: Duration = None
    """The time at each stop for which the file gives none, such as 10min."""
    fleet: Path | None = None
    """A spreadsheet of vehicles: name, count, capacity, volume, depot, shift, from, to, costs."""
    distances: Path | None = None
    """A spreadsheet of distances, with the stops' names along its edges or in their order."""
    times: Path | None = None
    """The same for travel times, in minutes or as h:mm."""
    columns: Annotated[tuple[str, ...], tyro.conf.arg(metavar="ROLE=HEADING ...")] = ()
    """Each column's role: name, x, y, lat, lon, demand, volume, opens, closes, window, service."""
    ignore: Annotated[tuple[str, ...], tyro.conf.arg(metavar="HEADING ...")] = ()
    """Columns that the routes need not keep to, in any table. The stops' are still copied."""
    allow_far: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False
    """Visit stops that lie so far from the others that their coordinates look wrong."""

    @cached_property
    def roles(self) -> list[tuple[str, str]]:
        """Each role that the user named, with its heading."""
        named, known = [], sorted({*STOP_ROLES, *FLEET_ROLES})
        for pair in self.columns:
            role, equals, heading = pair.partition("=")
            role = role.strip().lower().replace("-", "_")
            if role not in known:
                role = headings.meaning(role).role or role
            if not equals or role not in known:
                hint = suggest(role, known)
                raise UsageError(f"--columns takes ROLE=HEADING, not '{pair}'. {hint}")
            named.append((role, heading))
        return named

    def ignored_in(self, table: Table) -> set[int]:
        """The columns of a table that the user has set aside."""
        ignored = set(map(key, self.ignore))
        return {at for at in range(len(table.header)) if key(table.heading(at)) in ignored}


def find_stop(
    stop: str | int, size: int, names: Sequence[str] | None, columns: Mapping[str, Sequence[str]]
) -> int:
    """The position of the stop of that name, or else that number from 1, or else with that cell."""
    if not isinstance(stop, str):
        return stop
    names, wanted = names or [], tidy(stop)
    matches = [index for index, name in enumerate(names) if name == wanted] or _rows(names, stop)
    if not matches and wanted.isdecimal() and len(wanted) < 10 and 1 <= int(wanted) <= size:
        return int(wanted) - 1
    if not matches and any(map(str.isalpha, wanted)):
        matches = sorted({row for cells in columns.values() for row in _rows(cells, stop)})
    if len(matches) > 1:
        numbers = " and ".join(str(index + 1) for index in matches[:2])
        raise UsageError(f"Stops {numbers} are both called '{stop}'. Give one of those numbers.")
    if matches:
        return matches[0]
    hint = suggest(wanted, names[:2000]) if names and not wanted.isdecimal() else ""
    numbers = f"Give a stop's name, or its number from 1 to {size}."
    raise UsageError(f"There is no stop '{stop}'. {hint if 0 < len(hint) < 200 else numbers}")


def _rows(cells: Sequence[str], text: str) -> list[int]:
    wanted = same_name(text)
    return [row for row, cell in enumerate(cells) if same_name(cell) == wanted]
