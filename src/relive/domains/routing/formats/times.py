"""Times of day, windows and lengths of time, as people type them. All come out as minutes."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.base.text import words
from relive.base.wording import quoted
from relive.tables.numbers import BLANKS, DOUBTFUL
from relive.tables.tables import Number, Table

DECIMAL = r"[0-9]{1,15}(?:[.,][0-9]{1,20})?"
DATE = re.compile(r"\b([0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{1,4}([./])[0-9]{1,2}\2[0-9]{2,4})[t, ]+")
CLOCK = re.compile(
    r"(?P<hours>[0-9]{1,3})(?:(?P<mark>[:.hu])(?P<minutes>[0-5][0-9]))?"
    r"(?::(?P<seconds>[0-5][0-9](?:\.[0-9]+)?))?z? ?(?:(?P<half>[ap])\.? ?m\.?|h|hrs|uhr|uur)?"
)
MENTION = re.compile(r"\b[0-9]{1,2}(:[0-5][0-9]\b| ?[ap]\.?m\b)", re.IGNORECASE)
RANGE = re.compile(
    r"(?:from |between )?(.*?) ?(?:[-\u2010-\u2015~/]|\.\.|\b(?:to|and|until|bis)\b) ?(.*)"
)
ONE_SIDED = re.compile(r"(?:(after|from|>=?)|before|by|until|till|<=?) ?([0-9][^-]*)")
ANY_TIME = {*BLANKS, "any", "anytime", "any time", "all day", "none", "n/a", "24/7"}
MINUTES_IN = {
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 60.0),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 1.0),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1 / 60),
}
SPAN = re.compile(
    rf"(?:({DECIMAL}) ?h(?:ours?|rs?)?)? ?(?:({DECIMAL}) ?(?:m(?:in(?:ute)?s?)?\.?)?)?"
    rf" ?(?:(?<![0-9.,])({DECIMAL}) ?s(?:ec(?:ond)?s?)?)?"
)
LONGEST_CELL = 80

Place = Callable[[int], str]  # names a cell in a message


class Windows(NamedTuple):
    """The opening and closing of each row, and the way they were written."""

    bounds: Array
    clock: bool
    remark: str = ""


def is_clock(cell: str) -> bool:
    """Whether a cell is a time of day beyond doubt, unlike 9 or 9.30."""
    text = DATE.sub("", cell[:LONGEST_CELL].lower())
    return not re.fullmatch(DECIMAL, text) and _clock(text) is not None


def is_window(cell: str) -> bool:
    """Whether a cell is such as 08:00-12:00, 9-12 or `before 10:00`."""
    ends = [end for end in _ends(DATE.sub("", cell[:LONGEST_CELL].lower())) or () if end]
    times = [time for end in ends if (time := _clock(end)) is not None]
    if not ends or len(times) < len(ends):
        return False
    in_order = len(ends) == 2 and times[0] < times[1] <= 24 * 60
    return in_order or any(map(is_clock, ends))


def is_span(cell: str) -> bool:
    """Whether a cell is a length of time."""
    return _span(cell, 1) is not None


def unit_in(heading: str) -> float | None:
    """The minutes in the unit of time that a heading names."""
    named = words(heading.replace("'s", ""))  # The s of a driver's time is not for seconds.
    return next((MINUTES_IN[word] for word in reversed(named) if word in MINUTES_IN), None)


def read_spans(cells: Sequence[str], place: Place, unit: float = 1) -> Array:
    """Lengths of time such as 15, 0:15 or 1h30, with NaN for empty cells."""
    spans = {cell: math.nan if cell in BLANKS else _span(cell, unit) for cell in set(cells)}
    for at, cell in enumerate(cells):
        if spans[cell] is None:
            raise UsageError(
                f"{place(at)} is {quoted(cell)}, which is not a time such as 15, 0:15 or 1h30."
            )
    return np.array([spans[cell] for cell in cells])


def read_shifts(cells: Sequence[str], place: Place, unit: float | None = None) -> Array:
    """As `read_spans`, but small numbers without a unit are hours: no shift is of 8 minutes."""
    spans = read_spans(cells, place, unit or 1)
    return spans if unit or (spans > 24).any() else read_spans(cells, place, 60)


def windows_in(table: Table, roles: Mapping[str, int], place: Place) -> Windows | None:
    """The windows in a table's columns `window`, or `opens` and `closes`, if it has any."""
    present = [roles[role] for role in ("window", "opens", "closes") if role in roles]
    if not present:
        return None
    heading = " ".join(table.header[index] for index in present)
    if "window" in roles:
        return read_windows(table.column(roles["window"]), None, place, heading)
    opens, closes = (
        table.column(roles[role]) if role in roles else [""] * len(table.rows)
        for role in ("opens", "closes")
    )
    return read_windows(opens, closes, place, heading)


def read_windows(
    opens: Sequence[str], closes: Sequence[str] | None, place: Place, heading: str
) -> Windows:
    """Windows from two columns, or from `opens` alone if that holds both ends."""
    dates: set[str] = set()

    def undated(at: int, cell: str) -> str:
        text = cell[:LONGEST_CELL].lower()
        dates.update(date for date, _ in DATE.findall(text))
        if len(dates) > 1:
            raise UsageError(
                f"{place(at)} is on another day than those above. Plan a day at a time."
            )
        return "" if text in ANY_TIME else DATE.sub("", text)

    pairs = []
    for at, cell in enumerate(opens):
        text = undated(at, cell)
        pair = _ends(text) if closes is None else (text, undated(at, closes[at]))
        if pair is None or not all(not end or _is_moment(end) for end in pair):
            given = quoted(cell if closes is None else f"{cell} to {closes[at]}")
            raise UsageError(f"{place(at)} is {given}, which is not one window like 08:00-12:00.")
        pairs.append(pair)

    ends = {end for pair in pairs for end in pair if end}
    moment, clock, remark = _notation(ends, heading)
    moments = {end: moment(end) for end in ends}
    bounds = np.empty((len(pairs), 2))
    for at, (early, late) in enumerate(pairs):
        if any(moments[end] is None for end in (early, late) if end):
            given = quoted(f"{early} to {late}")
            raise UsageError(f"{place(at)} is {given}, unlike the other times. Write it as 08:30.")
        bounds[at] = moments.get(early, 0), moments.get(late, math.inf)
        if "p" in late and early and not re.search("[ap]", early) and bounds[at, 0] < 12 * 60:
            afternoon = bounds[at, 0] + 12 * 60  # 1-5pm
            bounds[at, 0] = afternoon if afternoon <= bounds[at, 1] else bounds[at, 0]
        if clock and bounds[at, 1] == 0:
            bounds[at, 1] = 24 * 60  # until midnight
    return Windows(bounds, clock, remark)


def _notation(ends: set[str], heading: str) -> tuple[Callable[[str], float | None], bool, str]:
    """How to read these times, whether they are times of day, and a remark if that was a choice."""
    if not ends or any(map(is_clock, ends)):
        return _clock, True, ""
    numbers = {end: float(end.replace(",", ".")) for end in ends}
    unit, latest = unit_in(heading), max(numbers.values())
    if unit is not None and unit < 60:
        return lambda end: numbers[end] * unit, False, ""
    if latest <= 1:
        raise UsageError("The times look like parts of a day. Format them as times, such as 08:30.")
    if latest <= 24:
        if all(_clock(end) is not None for end in ends):
            return _clock, True, "as times of day"
        return lambda end: numbers[end] * 60, True, "as hours of the day, so 8.5 is 08:30"
    could_be_hhmm = all(e.isdecimal() and int(e) % 100 < 60 and int(e) <= 2400 for e in ends)
    if could_be_hhmm and any(re.fullmatch("0[0-9]{3}", end) for end in ends):
        return lambda end: int(end) // 100 * 60 + int(end) % 100, True, "as hhmm"
    if could_be_hhmm and min(filter(None, numbers.values())) >= 400:
        raise UsageError(
            f"A time such as {latest:g} could be minutes or a time of day. "
            "Write it as 12:00, or add (min) to the heading."
        )
    return lambda end: numbers[end] * (unit or 1), False, "" if unit else "as minutes"


def _ends(text: str) -> tuple[str, str] | None:
    if not text:
        return "", ""
    if (found := ONE_SIDED.fullmatch(text)) and not RANGE.fullmatch(found[2]):
        return (found[2], "") if found[1] else ("", found[2])
    found = RANGE.fullmatch(text.strip("[]()"))
    return (found[1], found[2]) if found else None


def _is_moment(text: str) -> bool:
    return bool(re.fullmatch(DECIMAL, text)) or _clock(text) is not None


def _clock(text: str) -> float | None:
    if not (found := CLOCK.fullmatch({"noon": "12:00", "midnight": "0:00"}.get(text, text))):
        return None
    hours = int(found["hours"])
    if found["half"]:
        if hours > 12:
            return None
        hours = hours % 12 + 12 * (found["half"] == "p")
    elif hours > 48 and found["mark"] != ":":
        return None
    return 60 * hours + int(found["minutes"] or 0) + float(found["seconds"] or 0) / 60


def _span(cell: str, unit: float) -> float | None:
    if isinstance(cell, Number):
        return float(cell) * unit
    text = cell[:LONGEST_CELL].lower()
    if re.fullmatch(DECIMAL, text):
        return (
            None
            if "," in text and DOUBTFUL.fullmatch(text)
            else float(text.replace(",", ".")) * unit
        )
    if ":" in text:
        return _clock(text)
    if not text or not (found := SPAN.fullmatch(text)):
        return None
    hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in found.groups())
    return 60 * hours + minutes + seconds / 60
