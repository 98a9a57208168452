"""Every column has a role, is known to be no constraint, or is set aside by the user."""

import re
from collections.abc import Iterable

from relive.base.errors import UsageError
from relive.base.text import words
from relive.base.wording import listed, quoted
from relive.domains.routing.formats import headings, times
from relive.domains.routing.formats.options import Options
from relive.tables.cells import DATE, is_error
from relive.tables.table import Table

PICKUP = re.compile(r"pick[ -]?up|collect(ion)?|backhaul", re.IGNORECASE)
LONG_CODE = 7  # digits, which no load or length has
COMPACT_DATE = re.compile(r"20[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]([0-9]{4}|[0-9]{6})?")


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
    if headings.ADDRESS.fullmatch(phrase):
        return None
    if headings.UNSUPPORTED.search(phrase) or (
        headings.ASSIGNING.fullmatch(phrase) and distinct[1:]
    ):
        what, telling = "a constraint that is not supported", distinct
    elif headings.ABOUT_TIME.search(phrase) or times.holds_times(table, index):
        what, telling = "a time", distinct
    elif set(distinct) == {"0", "1"} and len(cells) > 2:
        what, telling = "a flag", distinct
    elif table[index].kind != "time" and (telling := list(filter(times.MENTION.search, distinct))):
        what = "a time in a note"
    elif table[index].is_telling and not _holds_codes(table, index):
        kinds = {"flag": "a flag", "time": "a time", "text": "a flag, a quantity or a time"}
        what, telling = kinds.get(table[index].kind, "a quantity"), distinct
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
    """Whether numbers only identify something: by the heading, or by their digits."""
    heading, cells = table.header[index], table.filled(index)
    if table[index].kind not in ("number", "array"):
        return False
    if headings.meaning(heading).role == "name" or headings.CODE.search(" ".join(words(heading))):
        return True
    if not all(cell.isdecimal() and 4 <= len(cell) <= 30 for cell in cells):
        return False
    low, high = min(map(int, cells)), max(map(int, cells))
    is_unix = times.unix_seconds(low) and times.unix_seconds(high)
    if is_unix or all(map(COMPACT_DATE.fullmatch, cells)) or headings.LIMIT.search(heading):
        return False
    # Postcodes and order numbers have one length, and unlike limits and seconds are not round.
    is_round = all(int(cell) % 50 == 0 or int(cell) % 60 == 0 for cell in cells)
    if len(str(low)) == len(str(high)) >= 5 and not (is_round or table[index].unit):
        return True
    is_serial = 2 < len(set(cells)) == len(cells) and high - low < 3 * len(cells)
    return is_serial or len(str(low)) >= LONG_CODE
