"""Which rows of a list of stops are depots."""

import re

from relive.domains.routing.formats.columns import Columns
from relive.domains.routing.formats.tables import Table
from relive.domains.routing.formats.text import key, warn, words
from relive.domains.routing.wording import listed, quoted

KINDS = {"depot", "dépôt", "warehouse", "hub", "base", "yard", "dc", "distribution centre"}
KIND_HEADINGS = {"type", "kind", "role", "category"}
YES, NO = {"1", "yes", "y", "true", "x", "depot"}, {"0", "no", "n", "false", ""}
NAMED_DEPOT = re.compile(r"^depot\b|\bdepot$")


def marked_depots(table: Table, columns: Columns) -> list[int]:
    """The rows that a column marks as a depot, or that are called so."""
    marked: set[int] = set()
    for index in columns.searchable():
        cells = [cell.casefold() for cell in table.column(index)]
        heading, marks = set(words(table.header[index])), {"depot"}
        if "depot" in heading and heading <= {"is", "depot"} and set(cells) <= YES | NO:
            marks = YES
        elif heading & KIND_HEADINGS and "depot" not in cells:
            marks = KINDS  # Beside a row that says depot, warehouses are customers.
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
    """Rows such as `Depot North`. `Home Depot` may be a customer, so one with a demand is."""
    names = table.names or []
    rows = [r for r, name in enumerate(names) if NAMED_DEPOT.search(key(name)) and r not in marked]
    loads = [columns.roles[role] for role in ("demand", "volume") if role in columns.roles]
    rows = [r for r in rows if not any(re.search("[1-9]", table.rows[r][index]) for index in loads)]
    if "depots" in columns.roles:
        return set()
    sure = {row for row in rows if loads or key(names[row]).startswith("depot")}
    if doubtful := [quoted(names[row]) for row in rows if row not in sure and (row or marked)]:
        warn(f"{listed(doubtful)} will be visited. For a depot, add a column type that says depot.")
    return sure


def _once_each(table: Table, columns: Columns, rows: list[int]) -> list[int]:
    """A list that ends with its depot again has one depot."""
    telling = [columns.roles.get(role) for role in ("x", "y", "latitude", "longitude", "name")]
    firsts: dict[tuple[str, ...], int] = {}
    for row in rows:
        firsts.setdefault(tuple(table.rows[row][i] for i in telling if i is not None), row)
    return list(firsts.values())
