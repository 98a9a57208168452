"""Which rows of a list of stops are depots."""

import re
import shlex

from relive.base.errors import UsageError
from relive.base.text import key, words
from relive.base.wording import listed, quoted
from relive.domains.routing.formats.columns import Columns
from relive.domains.routing.formats.options import Options
from relive.tables.cells import FLAGS
from relive.tables.table import Table

KINDS = {"depot", "dépôt", "warehouse", "hub", "base", "yard", "dc", "distribution centre"}
KIND_HEADINGS = {"type", "kind", "role", "category"}
YES, NO = ({word for word in FLAGS if FLAGS[word] == on} | {str(on)} for on in (1, 0))
SHOPS = re.compile(r"\b(home|office|restaurant) depot\b")
NAMED_DEPOT = re.compile(r"\b(depot|dépôt|warehouse|hub|yard)\b")


def refuse_as_customers(table: Table, doubtful: list[int], depots: list[int], why: str) -> None:
    """Refuse rows that may be depots, and would be visited as customers."""
    if doubtful:
        flags = [f"--depot {shlex.quote(_handle(table, row))}" for row in depots]
        raise UsageError(
            f"{listed(list(map(table.where, doubtful)))} {why}, and may be a depot. "
            f"Give --depot for each depot. If there is no other: {' '.join(flags)}"
        )


def _handle(table: Table, row: int) -> str:
    is_unique = table.names is not None and list(table.names).count(table.names[row]) == 1
    return table.names[row] if table.names and is_unique else str(row + 1)


def marked_depots(table: Table, columns: Columns, options: Options) -> list[int]:
    """The rows that a column marks as a depot, or that are called so."""
    marked: set[int] = set()
    ties: dict[int, set[str]] = {}  # Columns that may give each stop its depot, with their cells.
    names = {name.casefold() for name in table.names or ()}
    for index in columns.searchable():
        cells = [cell.casefold() for cell in table.column(index)]
        heading, marks = set(words(table.header[index])), {"depot"}
        if (
            "depot" in heading
            and heading <= {"is", "depot"}
            and set(cells) <= YES | NO | {"", "depot"}
        ):
            marks |= YES
        elif heading & KIND_HEADINGS:  # Beside a row that says depot, warehouses are customers.
            marks = {cell for cell in set(cells) if "depot" in words(cell)} or KINDS
        rows = {row for row, cell in enumerate(cells) if cell in marks}
        given = set(cells) - {""}
        if "depot" in heading and not marks > YES and (not rows or (given - marks) & names):
            ties[index] = given
        elif rows and (len(rows) < len(cells) or len(cells) == 1):
            marked |= rows
            columns.account_for(index, "depots")
    called, doubtful = _called_depot(table, columns)
    depots = _once_each(table, columns, sorted(marked | called))
    for index, given in ties.items():
        if max(len(given), len(options.depot or depots)) > 1:
            raise UsageError(
                f"The column {quoted(table.heading(index))} seems to tie stops to depots, which is "
                "not supported. Plan each depot's stops apart or, to let any depot serve any stop, "
                f"give {table.ignore_line([index], options.ignore)}"
            )
    if not options.depot:
        unmarked = sorted(doubtful - marked - set(depots or [0]))
        refuse_as_customers(table, unmarked, depots or [0], "is called so")
    return depots


def _called_depot(table: Table, columns: Columns) -> tuple[set[int], set[int]]:
    """The rows that are depots by their name, such as `Depot North`, and those that may be."""
    if "depots" in columns.roles or table.names is None:
        return set(), set()
    loads = [columns.roles[role] for role in ("demand", "volume") if role in columns.roles]
    called = {
        row: key(name)
        for row, name in enumerate(table.names)
        if NAMED_DEPOT.search(SHOPS.sub("", name.casefold()))
        and not any(re.search("[1-9]", table.column(index)[row]) for index in loads)
    }
    is_set = bool(loads) and len(called) > 1
    sure = {row for row, name in called.items() if is_set or name.startswith("depot")}
    return sure, {row for row, name in called.items() if "depot" in name} - sure


def _once_each(table: Table, columns: Columns, rows: list[int]) -> list[int]:
    """A list that ends with its depot again has one depot."""
    telling = [columns.roles.get(role) for role in ("x", "y", "latitude", "longitude", "name")]
    firsts: dict[tuple[str, ...], int] = {}
    for row in rows:
        firsts.setdefault(tuple(table.column(i)[row] for i in telling if i is not None), row)
    return list(firsts.values())
