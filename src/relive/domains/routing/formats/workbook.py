"""Which sheet of a file holds the stops, which a matrix and which the fleet."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from relive.base.errors import UsageError
from relive.base.text import blaming, key
from relive.base.wording import listed, quoted
from relive.domains.routing.formats import fleet, headings
from relive.domains.routing.formats.columns import has_coordinates
from relive.domains.routing.formats.matrix import matrix_in, matrix_sheets
from relive.domains.routing.formats.options import Options
from relive.domains.routing.problem import MAX_STOPS
from relive.tables.files import Sheet, chosen_sheets
from relive.tables.table import Table

NO_HEADER = (
    "No header row names the columns x and y, or latitude and longitude, and this is no square "
    "matrix. A list of stops begins like this: name,latitude,longitude. "
    "For other headings, give --columns latitude=HEADING longitude=HEADING."
)


@dataclass
class Contents:
    """The tables of a file."""

    stops: Table
    matrices: list[Table] = field(default_factory=list)
    fleet: Table | None = None


def sort_sheets(sheets: list[Sheet], options: Options, notes: list[str]) -> Contents:
    """Tell the tables apart by their headers. A matrix serves as the stops if nothing else does."""
    chosen = {sheet.name for sheet in chosen_sheets(sheets, options.sheet)}
    found: dict[str, list[Table]] = {"placed": [], "matrix": [], "fleet": [], "named": []}
    for sheet in sheets:
        with blaming(sheet.name):
            for kind, find in _finders(sheet, options).items():
                if table := find():
                    found[kind].append(table)
                    break
    has_matrix = found["matrix"] or options.distances or options.times
    lists = found["placed"] + (found["named"] if has_matrix else []) + found["matrix"]
    if not (lists := [table for table in lists if table.sheet in chosen]):
        raise UsageError(NO_HEADER)
    fleets = [] if options.fleet else found["fleet"]
    if len(fleets) > 1:
        both = listed([quoted(table.sheet) for table in fleets])
        raise UsageError(f"The sheets {both} all list vehicles. Save one, and give it as --fleet.")
    matrices = [table for table in found["matrix"] if table is not lists[0]]
    read = {table.sheet for table in (lists[0], *matrices, *found["fleet"])}
    if unread := [sheet for sheet in sheets if sheet.name not in read]:
        if options.sheet is None:
            _refuse_other_tables(unread, lists[0])
        notes.append(f"Sheets passed over: {listed([quoted(sheet.name) for sheet in unread])}.")
    return Contents(lists[0], matrices, next(iter(fleets), None))


def side_table(
    path: Path, find: Callable[[Sheet], Table | None], what: str, options: Options, notes: list[str]
) -> Table:
    """The table in a further file, which messages then name as its sheet."""
    with blaming(path):
        tables = [table for sheet in matrix_sheets(path, options, notes) if (table := find(sheet))]
        if len(tables) != 1:
            raise UsageError(f"It must hold one table {what}, not {len(tables)}.")
    tables[0].sheet = f"{path.name} {tables[0].sheet}".strip()
    return tables[0]


def fleet_in(sheet: Sheet, options: Options) -> Table | None:
    """The table of vehicles on a sheet, if there is one."""
    return sheet.table(partial(fleet.is_fleet_header, options), MAX_STOPS)


def _refuse_other_tables(unread: list[Sheet], stops: Table) -> None:
    """A further table may hold more stops or their constraints. Mere lines of text do not."""

    def is_header(header: list[str], below: list[list[str]]) -> bool:
        return bool(below) and min(sum(map(bool, row)) for row in (header, below[0])) > 1

    if others := [s.name for s in unread if not s.hidden and s.header(is_header) is not None]:
        raise UsageError(
            f"The routes would leave out the table on {listed(list(map(quoted, others)))}. "
            f"To plan the stops of one sheet, name it: --sheet {shlex.quote(stops.sheet)}"
        )


def _finders(sheet: Sheet, options: Options) -> dict[str, Callable[[], Table | None]]:
    """What a sheet may be, in the order of the strength of the evidence."""
    names = {key(heading) for role, heading in options.roles if role == "name"}

    def roles(header: list[str]) -> set[str | None]:
        return {headings.meaning(heading).role for heading in header}

    def is_fleet(header: list[str], below: list[list[str]]) -> bool:
        has_room = "capacity" in roles(header) and "demand" not in roles(header)
        is_called_so = fleet.SHEET_NAME.search(sheet.name) is not None
        return (is_called_so or has_room) and fleet.is_fleet_header(options, header, below)

    def is_named(header: list[str], below: list[list[str]]) -> bool:
        is_headed = "name" in roles(header) or not names.isdisjoint(map(key, header))
        return is_headed and headings.is_no_title(header, below)

    finders: dict[str, Callable[[], Table | None]] = {
        "placed": lambda: sheet.table(lambda row, _: has_coordinates(row, options), MAX_STOPS),
        "matrix": lambda: matrix_in(sheet),
    }
    if sheet.name:
        finders["fleet"] = lambda: sheet.table(is_fleet, MAX_STOPS)
    if sheet.name or options.distances or options.times:
        finders["named"] = lambda: sheet.table(is_named, MAX_STOPS)
    return finders
