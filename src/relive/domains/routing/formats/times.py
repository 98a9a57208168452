"""Times of day, windows and lengths of time, as people type them. All come out as minutes."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.base.wording import quoted
from relive.domains.routing.wording import clock_time
from relive.tables.cells import BLANKS, DATE, convert, duration, is_number, moment, unit_in
from relive.tables.columns import Column
from relive.tables.table import Table

DECIMAL = r"[0-9]{1,15}(?:[.,][0-9]{1,20})?"
MENTION = re.compile(
    r"\b[0-9]{1,2}([:h][0-5][0-9]\b| ?([ap]\.?m|u[hu]r|o.?clock)\b)"
    r"|\b(by|before|after|until) (noon|midday|[0-9]{1,2}\.[0-5][0-9])\b",
    re.IGNORECASE,
)
RANGE = re.compile(r" ?(?:[-\u2010-\u2015~/]|\.\.|\b(?:to|and|until|bis|tot|à)\b) ?")
ONE_SIDED = re.compile(r"(?:(after|from|ab|>=?)|before|by|until|till|bis|<=?) ?(.+)")
WEST_OF_UTC = re.compile(r"[0-9](t[0-9:.]+| [0-9]+:[0-9]+:[0-9.]+) ?-(0[0-9]|10):?[03]0$")
ANY_TIME = {*BLANKS, "any", "anytime", "any time", "all day", "none", "n/a", "24/7"}
LONGEST_CELL = 80
SAMPLE = 1000  # cells by which a column is judged to hold times
DAY = 24 * 60
SERIAL_1970 = 25569  # the day's number in a spreadsheet
UNIX_YEARS = 1e9, 2.2e9  # in seconds: 2001 to 2039

Place = Callable[[int], str]  # names a cell in a message


class Windows(NamedTuple):
    """The opening and closing of each row, and the way they were written."""

    bounds: Array
    clock: bool
    remark: str = ""
    midnight: float | None = None
    """If they have dates, that from which the bounds count, in seconds since 1970."""
    is_unix: bool = False

    def since(self, midnight: float | None) -> Array:
        """The bounds, counted from another table's midnight."""
        if midnight is None:
            return self.bounds
        if self.midnight is None:  # Beside dates, 19:00 to 04:00 ends on the next day.
            overnight = self.bounds[:, 1] < self.bounds[:, 0]
            return np.asarray(self.bounds + np.outer(overnight, [0, DAY]))
        return np.maximum(self.bounds + (self.midnight - midnight) / 60, 0)


def mostly(table: Table, index: int, test: Callable[[str], bool]) -> bool:
    """Whether at least half of a column's filled cells pass a test."""
    cells = [cell for cell in table.filled(index) if cell.lower() not in ANY_TIME]
    cells = cells[:: 1 + len(cells) // SAMPLE]
    return bool(cells) and 2 * sum(map(test, cells)) >= len(cells)


def holds_windows(table: Table, index: int) -> bool:
    """Ranges such as 9-12 may be house numbers, unless the column holds nothing else."""
    if not mostly(table, index, is_window):
        return False
    cells = {cell for cell in table.filled(index) if cell.lower() not in ANY_TIME}
    return any(map(MENTION.search, cells)) or all(map(is_window, cells))


def holds_times(table: Table, index: int) -> bool:
    """Whether a column holds times of day or windows."""
    return mostly(table, index, is_clock) or holds_windows(table, index)


def unix_seconds(number: float) -> float | None:
    """The seconds since 1970, if a number is such a time in seconds or in milliseconds."""
    low, high = UNIX_YEARS
    return next((time for time in (number, number / 1000) if low <= time < high), None)


def is_clock(cell: str) -> bool:
    """Whether a cell is a time of day beyond doubt, unlike 9 or 9.30."""
    return not re.fullmatch(DECIMAL, cell) and _clock(cell) is not None and not is_window(cell)


def is_window(cell: str) -> bool:
    """Whether a cell is such as 08:00-12:00, 9-12 or `before 10:00`."""
    text = cell[:LONGEST_CELL].lower()
    ends = [end for end in _ends(text) or () if end]
    times = [time for end in ends if (time := _clock(end)) is not None]
    if not ends or len(times) < len(ends) or (WEST_OF_UTC.search(text) and moment(text)):
        return False
    in_order = len(ends) == 2 and times[0] < times[1] <= 24 * 60
    return in_order or not all(re.fullmatch(DECIMAL, end) for end in ends)


def is_span(cell: str) -> bool:
    """Whether a cell is a length of time."""
    return is_number(cell) or duration(cell) is not None


def minutes_in(heading: str) -> float | None:
    """The minutes in the unit of time that a heading names."""
    unit = unit_in(heading, "time")
    return convert(1, unit, "min") if unit else None


def read_spans(table: Table, column: Column, minutes: float = 1) -> Array:
    """Lengths of time such as 15, 0:15 or 1h30. A plain number counts so many `minutes`."""
    column.refuse_errors()
    cells = column.cells
    spans = {cell: span / 60 for cell in set(cells) if (span := duration(cell)) is not None}
    if re.search(r"(?<![h:])\bm+:ss", column.heading.lower()):
        spans = {cell: span / 60 if ":" in cell else span for cell, span in spans.items()}
    plain = table.gather(["" if cell in spans else cell for cell in cells], column.place)
    if plain.unit is not None:
        raise UsageError(f"{column.place(0)}: {plain.unit} is not a time such as 15, 0:15 or 1h30.")
    values = plain.numbers() * minutes
    return np.array(list(map(spans.get, cells, values))) if spans else values


def read_shifts(table: Table, column: Column) -> Array:
    """As `read_spans`, but small numbers without a unit are hours: no shift is of 8 minutes."""
    spans = read_spans(table, column, (unit := minutes_in(column.heading)) or 1)
    return spans if unit or (spans > 24).any() else read_spans(table, column, 60)


def windows_in(table: Table, roles: Mapping[str, int], noun: str = "window") -> Windows | None:
    """The windows in a table's columns `window`, or `opens` and `closes`, if it has any."""
    columns = {role: table[roles[role]] for role in ("window", "opens", "closes") if role in roles}
    if not columns:
        return None
    for column in columns.values():
        column.refuse_errors()
    if "window" in columns and len(columns) > 1:
        raise UsageError(f"Name either the {noun}, or when it opens and closes.")
    blank = [""] * len(table)
    cells = [columns[role].cells if role in columns else blank for role in ("opens", "closes")]
    dates = table.column(roles["date"]) if "date" in roles else blank
    cells = [columns["window"].cells] if "window" in columns else cells
    rows = list(zip(dates, *cells, strict=True))
    distinct = {row: at for at, row in enumerate(dict.fromkeys(rows))}

    def place(at: int) -> str:
        return f"{table.where(rows.index(list(distinct)[at]))}: the {noun}"

    heading = " ".join(column.heading for column in columns.values())
    found = _windows(list(distinct), place, heading, table.reading.date_order)
    return found._replace(bounds=found.bounds[list(map(distinct.__getitem__, rows))])


def _windows(
    rows: Sequence[tuple[str, ...]], place: Place, heading: str, date_order: str | None
) -> Windows:
    """Each row has any date from another column, then a cell for each end or one for both."""
    pairs = []
    for at, (date, *row) in enumerate(rows):
        texts = ["" if (text := cell[:LONGEST_CELL].lower()) in ANY_TIME else text for cell in row]
        pair = _ends(texts[0]) if len(row) == 1 else (texts[0], texts[1])
        if pair is None or not all(map(_is_end, pair)):
            given = quoted(" to ".join(row))
            raise UsageError(f"{place(at)} is {given}, which is not one window like 08:00-12:00.")
        early, late = pair
        pairs.append((f"{date} {early}".strip(), late) if early else ("", f"{date} {late}".strip()))

    ends = {end for pair in pairs for end in pair if end}
    if any(map(DATE.search, ends)):
        return _on_one_day(*_dated_seconds(pairs, place, date_order), place)
    numbers = {end: float(end.replace(",", ".")) for end in ends if re.fullmatch(DECIMAL, end)}
    if any(map(unix_seconds, numbers.values())):
        return _unix_windows(pairs, numbers, place)
    if numbers and _are_serial_dates(list(numbers.values())):
        times = {end: round((days - SERIAL_1970) * 86400) for end, days in numbers.items()}
        found = _unix_windows(pairs, times, place)
        return found._replace(remark="as a spreadsheet's dates", is_unix=False)
    read, clock, remark = _notation(ends, heading)
    moments = {end: read(end) for end in ends}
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
            bounds[at, 1] = DAY  # until midnight
    return Windows(bounds, clock, remark)


def _are_serial_dates(numbers: list[float]) -> bool:
    """A spreadsheet's dates that have lost their format are days since 1900, with fractions."""
    is_recent = all(unix_seconds((days - SERIAL_1970) * 86400) for days in numbers)
    return is_recent and max(numbers) - min(numbers) < 31 and any(days % 1 for days in numbers)


def _unix_windows(
    pairs: Sequence[tuple[str, str]], numbers: Mapping[str, float], place: Place
) -> Windows:
    seconds = np.full((len(pairs), 2), math.nan)
    for at, pair in enumerate(pairs):
        for side, end in enumerate(pair):
            if time := unix_seconds(numbers.get(end, 0)):
                seconds[at, side] = time
            elif end and numbers.get(end) != 0:
                raise UsageError(f"{place(at)} has {quoted(end)}, beside Unix times.")
    return _on_one_day(seconds, 0, place)._replace(remark="as Unix times, in UTC", is_unix=True)


def _dated_seconds(
    pairs: Sequence[tuple[str, str]], place: Place, date_order: str | None
) -> tuple[Array, float]:
    """Each end in seconds since 1970 or NaN, on the clock of the first; and that clock's offset."""
    # For each end: its day if the day comes first, its day if the month does, its time, its offset.
    parts = np.full((len(pairs), 2, 4), math.nan)
    for at, pair in enumerate(pairs):
        for side, end in enumerate(pair):
            if found := moment(end, loose=True):
                parts[at, side] = *found[:3], found.offset if found.dated else math.nan
            elif end:
                raise UsageError(f"{place(at)} has {quoted(end)}. Write the time as 08:30.")
    dated, clocks = ~np.isnan(parts[..., 3]), parts[..., 2]
    readings = [
        parts[..., at] for at, order in enumerate(("dmy", "mdy")) if date_order in (None, order)
    ]
    possible = [days for days in readings if not np.isnan(days[dated]).any()]
    if not possible:
        row = np.argwhere(np.isnan(readings[0]) & dated)[0, 0]
        raise UsageError(f"{place(int(row))} has a date that does not exist.")
    # Read the wrong way round, two days in a row are a month apart.
    days = min(possible, key=lambda days: np.ptp(days[dated]))
    # A date alone is the whole day, but a workbook gives the midnight within a shift so too.
    is_bare = dated & np.isnan(clocks)
    is_midnight = (days > days[dated].min()) & (dated & ~is_bare).any()
    clocks = np.where(is_bare, [0, 86400] * ~is_midnight, clocks)
    offset = float(parts[..., 3][dated][0])
    seconds = days + clocks - (parts[..., 3] - offset)
    for row, side in np.argwhere(~dated & ~np.isnan(clocks)).tolist():
        other = 1 - side
        if dated[row, other]:  # The nearest such time on its side of the other end.
            is_whole_day = _clock(pairs[row][other]) is None
            length = (clocks[row, 1] - clocks[row, 0]) % 86400 or 86400 * is_whole_day
            seconds[row, side] = seconds[row, other] + (length if side else -length)
        elif np.ptp(days[dated]):
            raise UsageError(f"{place(row)} has no date, and the others have several. Add it.")
        else:
            seconds[row, side] = days[dated][0] + (clocks[row, side] or side * 86400)
    return seconds, offset


def _on_one_day(seconds: Array, offset: float, place: Place) -> Windows:
    """From the midnight before the first of times that lie within 24 hours."""
    first = np.nanmin(seconds)
    for row in np.flatnonzero((seconds - first > 86400).any(axis=1)).tolist():
        raise UsageError(
            f"{place(row)} reaches into another day, over 24 hours after the first window opens. "
            "Plan a day or a shift at a time."
        )
    midnight = float(first // 86400 * 86400)
    minutes = (seconds - midnight) / 60
    latest = float(np.nanmax(minutes))
    remark = f"{clock_time(latest)} is {clock_time(latest - DAY)} the next day" * (latest > DAY)
    bounds = np.where(np.isnan(minutes), [0, math.inf], minutes)
    return Windows(bounds, True, remark, midnight - offset)


def _notation(ends: set[str], heading: str) -> tuple[Callable[[str], float | None], bool, str]:
    """How to read these times, whether they are times of day, and a remark if that was a choice."""
    if not ends or any(map(is_clock, ends)):
        return _clock, True, ""
    numbers = {end: float(end.replace(",", ".")) for end in ends}
    unit, latest = minutes_in(heading), max(numbers.values())
    if unit is not None and unit < 60:
        return lambda end: numbers[end] * unit, False, ""
    if latest <= 1:
        raise UsageError("The times look like parts of a day. Format them as times, such as 08:30.")
    if latest <= 24:
        parts = {round(number % 1, 6) for number in numbers.values()}
        is_timed = all(_clock(end) is not None for end in ends)
        has_afternoon = 8 <= latest <= 12 and any(1 < number < 6 for number in numbers.values())
        has_minutes = not is_timed and max(parts) < 0.6 and parts - {0, 0.25, 0.5}
        if unit is None and (has_afternoon or has_minutes):  # 9-12 beside 1-5; 8.3 for 8.30
            raise UsageError(
                "These times can be read in two ways. Write them as 08:30 and 14:00, or add (h) "
                "to the heading if they are hours since midnight."
            )
        if is_timed:
            return _clock, True, "as times of day"
        return lambda end: numbers[end] * 60, True, "as hours of the day, so 8.5 is 08:30"
    if unit is None and np.median(list(filter(None, numbers.values()))) > 7 * DAY:
        raise UsageError(
            f"A time such as {latest:g} could be seconds or minutes. "
            "Add (s) or (min) to the heading."
        )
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
    """Parted at the first mark that leaves a time or nothing on each side, so not within a date."""
    inner = re.sub("^(from|between) ", "", text.strip("[]()"))
    pairs = [(inner[: mark.start()], inner[mark.end() :]) for mark in RANGE.finditer(inner)]
    if found := ONE_SIDED.fullmatch(text):
        pairs.append((found[2], "") if found[1] else ("", found[2]))
    return next((pair for pair in pairs if all(map(_is_end, pair))), None) if text else ("", "")


def _is_end(text: str) -> bool:
    return not text or bool(re.fullmatch(DECIMAL, text) or moment(text, loose=True))


def _clock(text: str) -> float | None:
    found = moment(text, loose=True)
    return None if found is None or math.isnan(found.clock) else found.clock / 60
