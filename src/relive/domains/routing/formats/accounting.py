"""Every column has a role, is known to be no constraint, or is set aside by the user."""

import re
from collections.abc import Iterable

from relive.base.errors import UsageError
from relive.base.text import words
from relive.base.wording import listed, quoted
from relive.domains.routing.formats import headings, times
from relive.domains.routing.formats.options import Options
from relive.tables.cells import DATE, is_error
from relive.tables.columns import Table

PICKUP = re.compile(r"pick[ -]?up|collect(ion)?|backhaul", re.IGNORECASE)
LONG_CODE = 7  # digits, which no load or length has


def refuse_unexplained(table: Table, indices: Iterable[int], options: Options, roles: str) -> None:
    """Refuse those of some columns without a role that may be constraints.

    `roles` is the sentence that says how to give such a column a role instead.
    """
    faults = {index: fault for index in indices if (fault := _fault(table, index))}
    if faults:
        raise UsageError(
            f"The column {listed(list(faults.values()), '; ')}. The routes would not keep to that. "
            f"{roles} To solve without {'them' if len(faults) > 1 else 'it'}: "
            + table.ignore_line(faults, options.ignore)
        )


def _fault(table: Table, index: int) -> str | None:
    """What a column holds that may be a constraint, with the first such cell."""
    phrase, cells = " ".join(headings.plain_words(table.header[index])), table.column(index)
    distinct = list(dict.fromkeys(filter(None, cells)))
    if len(distinct) == 1 and all(cells[1:]) and len(cells) > 2 and DATE.fullmatch(distinct[0]):
        return None  # The day of the whole plan.
    if headings.UNSUPPORTED.search(phrase) or (
        headings.ASSIGNING.fullmatch(phrase) and distinct[1:]
    ):
        what, telling = "a constraint that is not supported", distinct
    elif headings.ABOUT_TIME.search(phrase) or times.holds_times(table, index):
        what, telling = "a time", distinct
    elif set(distinct) == {"0", "1"} and len(cells) > 2:
        what, telling = "a flag", distinct
    elif table.unexplained([index]) and not _holds_codes(table, index):
        kinds = {"flag": "a flag", "time": "a time"}
        what, telling = kinds.get(table[index].kind, "a quantity"), distinct
    elif telling := list(filter(times.MENTION.search, distinct)):
        what = "a time in a note"
    elif telling := list(filter(PICKUP.fullmatch, distinct)):
        what = "a pickup, which is not supported"
    else:  # With errors alone, nothing tells what the column is for.
        what, telling = "an error", distinct * all(map(is_error, distinct))
    if not telling:
        return None
    cell = next((cell for cell in telling if cell != "0"), telling[0])
    place = f"{table.noun.lower()} {table.lines[cells.index(cell)]}"
    return f"{quoted(table.heading(index))} ({place}: {quoted(cell)}) looks like {what}"


def _holds_codes(table: Table, index: int) -> bool:
    """Whether numbers only identify something: by the heading, or by being serial or very long."""
    heading, cells = table.header[index], table.filled(index)
    if table[index].kind not in ("number", "array"):
        return False
    if headings.meaning(heading).role == "name" or headings.CODE.search(" ".join(words(heading))):
        return True
    if not all(cell.isdecimal() and 4 <= len(cell) <= 30 for cell in cells):
        return False
    low, high = min(map(int, cells)), max(map(int, cells))
    if times.unix_seconds(low) and times.unix_seconds(high):
        return False
    is_serial = 2 < len(set(cells)) == len(cells) and high - low < 3 * len(cells)
    return is_serial or len(str(low)) >= LONG_CODE
