"""Which rows of a list of stops are depots."""

import re

from relive.base.text import key, warn, words
from relive.base.wording import listed, quoted
from relive.domains.routing.formats.columns import Columns
from relive.tables.tables import Table

KINDS = {"depot", "dépôt", "warehouse", "hub", "base", "yard", "dc", "distribution centre"}
KIND_HEADINGS = {"type", "kind", "role", "category"}
YES, NO = {"1", "yes", "y", "true", "x", "depot"}, {"0", "no", "n", "false", ""}
HOW_TO_MARK = "For a depot, write depot in a column called type, or give --depot for each."
NAMED_DEPOT = re.compile(r"\b(depot|dépôt|warehouse|hub|yard)\b")


def marked_depots(table: Table, columns: Columns) -> list[int]:
    """The rows that a column marks as a depot, or that are called so."""
    marked: set[int] = set()
    for index in columns.searchable():
        cells = [cell.casefold() for cell in table.column(index)]
        heading, marks = set(words(table.header[index])), {"depot"}
        if "depot" in heading and heading <= {"is", "depot"} and set(cells) <= YES | NO:
            marks = YES
        elif heading & KIND_HEADINGS:  # Beside a row that says depot, warehouses are customers.
            marks = {cell for cell in set(cells) if "depot" in words(cell)} or KINDS
        rows = {row for row, cell in enumerate(cells) if cell in marks}
        if rows and (len(rows) < len(cells) or len(cells) == 1):
            marked |= rows
            columns.account_for(index, "depots")
        elif "depot" in heading and len(set(cells) - {""}) > 1:
            warn(
                f"The column {quoted(table.heading(index))} seems to tie stops to depots. "
                "It is passed over, so any depot may serve any stop."
            )
    return _once_each(table, columns, sorted(marked | _called_depot(table, columns, marked)))


def _called_depot(table: Table, columns: Columns, marked: set[int]) -> set[int]:
    """Rows such as `Depot North`. `Home Depot` may be a customer, and with a demand it is."""
    if "depots" in columns.roles or table.names is None:
        return set()
    loads = [columns.roles[role] for role in ("demand", "volume") if role in columns.roles]
    called = {
        row: key(name)
        for row, name in enumerate(table.names)
        if NAMED_DEPOT.search(key(name))
        and not any(re.search("[1-9]", table.rows[row][index]) for index in loads)
    }
    is_set = bool(loads) and len(called) > 1
    sure = {row for row, name in called.items() if is_set or name.startswith("depot")}
    doubtful = [row for row, name in called.items() if "depot" in name and row not in sure | marked]
    if visited := [quoted(table.names[row]) for row in doubtful if row or sure or marked]:
        warn(f"{listed(visited)} will be visited. {HOW_TO_MARK}")
    return sure


def _once_each(table: Table, columns: Columns, rows: list[int]) -> list[int]:
    """A list that ends with its depot again has one depot."""
    telling = [columns.roles.get(role) for role in ("x", "y", "latitude", "longitude", "name")]
    firsts: dict[tuple[str, ...], int] = {}
    for row in rows:
        firsts.setdefault(tuple(table.rows[row][i] for i in telling if i is not None), row)
    return list(firsts.values())
