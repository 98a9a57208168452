"""Which sheet of a file holds the stops, which a matrix and which the fleet."""

from dataclasses import dataclass, field
from pathlib import Path

from relive.base.errors import UsageError, suggest
from relive.base.text import blaming, decode, key, read_bytes, warn
from relive.base.wording import quoted
from relive.domains.routing.formats import fleet, headings
from relive.domains.routing.formats.columns import has_coordinates, named_roles
from relive.domains.routing.formats.matrix import is_matrix_header
from relive.domains.routing.formats.options import Options
from relive.domains.routing.problem import MAX_STOPS
from relive.tables.tables import (
    WORKBOOK_SIGNATURES,
    IsHeader,
    Sheet,
    Table,
    text_sheet,
    workbook_sheets,
)

NO_HEADER = (
    "No header row names the columns x and y, or latitude and longitude, or labels a matrix. "
    "A list of stops begins like this: name,latitude,longitude. "
    "For other headings, give --columns latitude=HEADING longitude=HEADING."
)


@dataclass
class Contents:
    """The tables of a file."""

    stops: Table
    matrices: list[Table] = field(default_factory=list)
    fleet: Table | None = None


def sort_sheets(sheets: list[Sheet], options: Options) -> Contents:
    """Tell the tables apart by their headers. A matrix serves as the stops if nothing else does."""
    if options.sheet is not None and key(options.sheet) not in [key(s.name) for s in sheets]:
        hint = suggest(options.sheet, [sheet.name for sheet in sheets if sheet.name])
        raise UsageError(f"There is no sheet '{options.sheet}'. {hint if sheets[0].name else ''}")
    found: dict[str, list[Table]] = {"placed": [], "matrix": [], "fleet": [], "named": []}
    for sheet in sheets:
        with blaming(sheet.name):
            for kind, is_header in _tests(sheet, options).items():
                if table := sheet.table(is_header, MAX_STOPS):
                    found[kind].append(table)
                    break
    has_matrix = found["matrix"] or options.distances or options.times
    lists = found["placed"] + (found["named"] if has_matrix else []) + found["matrix"]
    if options.sheet is not None:
        lists = [table for table in lists if key(table.sheet) == key(options.sheet)]
    if not lists:
        raise UsageError(NO_HEADER)
    matrices = [table for table in found["matrix"] if table is not lists[0]]
    contents = Contents(
        lists[0], matrices, None if options.fleet else next(iter(found["fleet"]), None)
    )
    used = {table.sheet for table in (contents.stops, *matrices, contents.fleet) if table}
    for sheet in sheets:
        if sheet.name not in used and options.sheet is None:
            warn(
                f"The sheet {quoted(sheet.name)} is passed over. "
                f"The stops are from {quoted(contents.stops.sheet)}; --sheet chooses another."
            )
    return contents


def side_table(
    path: Path, is_header: IsHeader, what: str, encoding: str | None, notes: list[str]
) -> Table:
    """The table in a further file, which messages then name as its sheet."""
    with blaming(path):
        content = read_bytes(path)
        if content.startswith(WORKBOOK_SIGNATURES):
            sheets = workbook_sheets(content, "routing")
        else:
            sheets = [text_sheet(decode(content, encoding, notes))]
        tables = [table for sheet in sheets if (table := sheet.table(is_header, MAX_STOPS))]
        if len(tables) != 1:
            raise UsageError(f"It must hold one table {what}, not {len(tables)}.")
    tables[0].sheet = f"{path.name} {tables[0].sheet}".strip()
    return tables[0]


def _tests(sheet: Sheet, options: Options) -> dict[str, IsHeader]:
    """What a sheet may be, in the order of the strength of the evidence."""
    name = key(named_roles(options).get("name", ""))

    def roles(header: list[str]) -> set[str | None]:
        return {headings.meaning(heading).role for heading in header}

    def is_fleet(header: list[str], below: list[list[str]]) -> bool:
        has_room = "capacity" in roles(header) and "demand" not in roles(header)
        is_called_so = fleet.SHEET_NAME.search(sheet.name) is not None
        return (
            bool(sheet.name) and (is_called_so or has_room) and fleet.is_fleet_header(header, below)
        )

    def is_named(header: list[str], below: list[list[str]]) -> bool:
        return headings.is_no_title(header, below) and (
            "name" in roles(header) or (bool(name) and name in map(key, header))
        )

    tests: dict[str, IsHeader] = {
        "placed": lambda header, _: has_coordinates(header, options),
        "matrix": is_matrix_header,
        "fleet": is_fleet,
    }
    return tests | ({"named": is_named} if sheet.name or options.distances or options.times else {})
