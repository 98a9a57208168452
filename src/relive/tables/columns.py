"""Typed columns. Each is judged on all of its cells, and stops where they cannot tell."""

import re
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.base.text import key, words
from relive.base.wording import quoted
from relive.tables import cells as cell
from relive.tables.cells import FLAGS, MISSING, Quantity
from relive.tables.storage import Kind, Storage

if TYPE_CHECKING:
    from relive.tables.table import Table

_DIALLED = re.compile(r"[0+][0-9 ]{4,}|\(?[0-9]{2,}\)?( [0-9]{2,})* [0-9]{4,}")
# Numbers in a spelling that is not read: < 3.5 m, R$ 4, 2-8 °C, 12'6", 120x80, 5kWh, [0 ... 1]
_AMOUNT = re.compile(
    r"(?<![\w.-])\d+[.,]\d\d?(?![\d.]|-\d)|[$€£¥₹] ?\d|\d ?[°'$€£]|^\d+ ?x ?\d+|^[<>≤≥[({].*\d"
    r"|^\D{0,8}\d+ ?(k?[gmw]h?|t|lbs?|ft)$|^([~≈]|(ca|kr|rs|rp|[dns][eok]k|pln|czk)\.?) ?\d",
    re.IGNORECASE,
)
_WITH_TAIL = re.compile(r"[+-]?\d[\d.,]{0,20}(?P<tail>[^\d ]{1,5})")
# And times: 2031-W09, Q1 2031, 3 kwietnia 2031, 08:00 CET, 20310304T0800, Mon, PM
_PERIOD = re.compile(
    r"^((19|20)\d\d[-/ ]?[wqm]?\d\d?|(\d\d?[-/.]|q\d |[a-z]{3}[- ]|\d\d?\.? \D{3,16} )(19|20)\d\d"
    r"|\d\d?[./]\d\d?\.?|(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?|[ap]m|morning"
    r"|afternoon|evening)$|^\D{0,12}([\d ./-]+\D?)?\d:\d\d|^(19|20)\d\d\W?\d\d\W?\d\d[t_ ]\d",
    re.IGNORECASE,
)
_IDENTIFIER = re.compile(
    r"(^| )(ids?|nr|index|idx|code|ref|reference|seed|uuid|sku|tel|mobile|fax|zip|plz)( |$)"
    r"|(^| )(no|number|num|order|account|invoice)$|phone|post ?code|^unnamed|^$"
)


class Moments(NamedTuple):
    """A column's times."""

    seconds: Array
    """On the wall clock: since 1970, or since midnight without a date. NaN for an empty cell."""
    dated: Array
    offset: Array
    """From UTC, in seconds."""


class Column(Storage):
    """Cells as numbers, flags, categories, arrays or times. `place` names a row in a message."""

    def __init__(
        self, table: "Table", heading: str, place: Callable[[int], str], capacity: int
    ) -> None:
        super().__init__(capacity, table.reading.decimal_mark)
        self.heading, self.place, self._table = heading, place, table

    @cached_property
    def kind(self) -> Kind:
        """What most cells hold. A few typos do not make categories of a column of numbers."""
        rows: Counter[Kind] = Counter()
        distinct: Counter[Kind] = Counter()
        units = {found.unit for found in self._quantities if found}
        for text, found, count in zip(self._distinct, self._quantities, self._counts, strict=True):
            kind = _kind_of(text, found if len(units) < 3 or cell.is_number(text) else None)
            rows[kind] += count
            distinct[kind] += 1
        if self.packed and rows["text"] + rows["flag"]:
            values = self._values[: self._size]
            distinct[self.packed] += len(np.unique(values))
            rows[self.packed] += int(np.isfinite(values).sum())
        elif self.packed:
            return self.packed
        if not rows["number"] and (rows["text"] or "none" in map(key, self._distinct)):
            rows["text"] += rows.pop("flag", 0)
        rows.pop("empty", None)
        if distinct["number"] > max(2 * distinct["text"], 12):
            return "number"
        return max(rows, key=lambda kind: (rows[kind], kind != "text"), default="empty")

    @property
    def hides_numbers(self) -> bool:
        """Whether most of its text looks like quantities in a spelling that is not read."""
        if self.kind != "text":
            return False
        # Whatever follows every number, as in 12V and 24V, is its unit.
        found = filter(None, map(_WITH_TAIL.fullmatch, self._distinct))
        tails = [one["tail"] for one in found]
        has_unit = len(tails) > 2 and len(set(tails)) == 1 and self._mostly(_WITH_TAIL.fullmatch)
        return has_unit or self._mostly(_AMOUNT.search)

    @property
    def hides_times(self) -> bool:
        """Likewise for times."""
        return self.kind == "text" and self._mostly(_PERIOD.search)

    @property
    def is_telling(self) -> bool:
        """Whether it holds flags, quantities, their units or times, and not names or codes."""
        texts = self._distinct[1:]
        if self.kind in ("flag", "time", "empty"):
            return self.kind != "empty"
        if _IDENTIFIER.search(" ".join(words(self.heading))):
            return False
        if self.kind != "text":
            return not any(map(_DIALLED.fullmatch, texts))
        units = {cell.unit_in(f"in {text}") if text.isalnum() else None for text in texts}
        if len(units) > 1 and len({unit and cell.dimension_of(unit) for unit in units}) == 1:
            return True
        is_ticked = self._mostly(lambda text: text.lower() in FLAGS or not words(text))
        return is_ticked or self.hides_numbers or self.hides_times or self._mostly(cell.duration)

    @property
    def is_boolean(self) -> bool:
        """Whether its flags are spelled true and false, as a program writes them."""
        return {"true", "false"} >= set(map(key, self._distinct)) - MISSING

    @property
    def unit(self) -> str | None:
        """The heading's unit, or else the commonest among the cells."""
        units = Counter(found.unit for found in self._quantities if found and found.unit)
        common = (unit for unit, _ in units.most_common() if unit != "%")
        return self._headed_unit or next(common, None)

    def numbers(self, unit: str | None = None, *, lenient: bool = False) -> Array:
        """The numbers in `unit`, by default the column's own, with NaN for empty cells.

        If `lenient`, words such as `null` and #N/A are empty too, flags are 1 and 0, and a packed
        column stays float32 where it is.
        """
        values = np.full(len(self._distinct), np.nan)
        if (plain := self._plain(self._distinct[1:])) is not None and np.isfinite(plain).all():
            values[1:], own = plain, cell.unit_in(self.heading)
        else:
            own = self.unit
            self._parse_numbers(values, own, lenient)
        found = self._spread(values, "number")
        if unit and own and unit != own:
            try:
                found = found * cell.convert(1, own, unit)
            except UsageError as error:
                raise UsageError(f"{self.place(0)}: {error}") from None
        return found if lenient else found.astype(np.float64, copy=False)

    def flags(self) -> Array:
        """Whether each cell says yes. An empty one does not."""
        self.refuse_errors()
        values = self.numbers(lenient=True)
        for row in np.flatnonzero((values != 0) & (values != 1) & ~np.isnan(values)).tolist():
            raise UsageError(f"{self.place(row)} is {values[row]:g}, and must be 0 or 1.")
        return np.asarray(values == 1)

    def categories(self) -> tuple[Array, list[str]]:
        """Each row's place among the labels, or -1 if it is empty, and the distinct labels."""
        self.refuse_errors()
        labels = {"": -1}
        codes = [labels.setdefault(key(text), len(labels) - 1) for text in self._distinct]
        return np.array(codes, np.int32)[self._codes[: self._size]], list(labels)[1:]

    def arrays(self) -> Array:
        """A row of numbers for each cell, with NaN for empty cells."""
        parsed = [[] if text.lower() in MISSING else cell.array(text) for text in self._distinct]
        width = Counter(len(one) for one in parsed if one).most_common(1)[0][0]
        values = np.full((len(parsed), width), np.nan)
        for code, one in enumerate(parsed):
            if one is None or len(one) not in (0, width):
                self._refuse(code, f"which is not {width} numbers, as the other cells are")
            values[code] = one or np.nan
        return self._spread(values, "array")

    def moments(self) -> Moments:
        """The dates and times of day."""
        parsed = np.full((len(self._distinct), len(cell.Moment._fields)), np.nan)
        for code, text in enumerate(self._distinct):
            if found := cell.moment(text):
                parsed[code] = found
            elif text.lower() not in MISSING:
                self._refuse(code, "which is not a time like 2031-12-24 08:30")
        day_first, month_first, clock, offset, dated = parsed.T
        readings = {"dmy": day_first, "mdy": month_first}
        if order := self._table.reading.date_order:
            readings = {order: readings[order]}
        wrong = sorted(
            ((np.isnan(days) & (dated == 1), days) for days in readings.values()),
            key=lambda reading: reading[0].sum(),
        )
        (impossible, days), (others, other_days) = wrong[0], wrong[-1]
        for code in np.flatnonzero(impossible).tolist():
            self._refuse(code, "which is no date, with day and month in the order of the others")
        for code in np.flatnonzero((abs(days - other_days) > 0) & ~others.any()).tolist():
            self._refuse(code, "and no date tells day from month. Give --date-order dmy or mdy")
        seconds, codes = (
            self._spread(days + np.nan_to_num(clock), "time"),
            self._codes[: self._size],
        )
        offsets = np.nan_to_num(offset).astype(np.int32)[codes]
        return Moments(seconds, (dated != 0)[codes] & ~np.isnan(seconds), offsets)

    def refuse_errors(self) -> None:
        """Refuse a spreadsheet's error cells, which must not pass for names or for blanks."""
        for code, text in enumerate(self._distinct):
            if cell.is_error(text):
                self._refuse(code, "an error of the spreadsheet. Correct it")
        self._refuse_unseen()

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The marks that stand where they can only be decimal."""
        if self.kind != "number":
            return set()
        return self._marks | {found.decimal for found in self._quantities if found} - {""}

    @cached_property
    def _headed_unit(self) -> str | None:
        """Unless the cells measure something else: the s of `obs_s` may be no unit at all."""
        units = {found.unit for found in self._quantities if found and found.unit}
        if (headed := cell.unit_in(self.heading)) is None or not units:
            return headed
        return headed if cell.dimension_of(headed) in map(cell.dimension_of, units) else None

    @cached_property
    def _quantities(self) -> list[Quantity | None]:
        return list(map(cell.quantity, self._distinct))

    def _mostly(self, test: Callable[[str], object]) -> bool:
        texts = [text for text in self._distinct if text.lower() not in {*MISSING, "any"}]
        texts = texts[:: 1 + len(texts) // 1000]
        return 2 * sum(bool(test(text[: cell.LONGEST_VALUE])) for text in texts) > len(texts)

    def _parse_numbers(self, values: Array, unit: str | None, lenient: bool) -> None:
        bare: list[int] = []
        named: list[int] = []
        for code, (text, found) in enumerate(zip(self._distinct, self._quantities, strict=True)):
            if found is None:
                word = text.lower()
                if not (cell.is_blank(text) or (lenient and word in {*MISSING, *FLAGS, "#n/a"})):
                    self._refuse(code, "which is not a plain number")
                values[code] = FLAGS.get(word, np.nan)
                continue
            digits = found.digits
            if found.doubtful and (mark := digits[-4]) != self._decimal_mark(code, mark):
                digits = digits.replace(mark, "")
            values[code] = Decimal(digits.replace(",", ".")).scaleb(-2 * (found.unit == "%"))
            (named if found.unit else bare).append(code)
            if found.unit and unit and found.unit != unit:
                try:
                    values[code] = cell.convert(values[code], found.unit, unit)
                except UsageError:
                    self._refuse(code, f"and others are in {unit}. Use one unit")
        plain = np.abs(np.r_[values[bare], self._values[: self._size] if self.packed else []])
        if named and (plain := plain[plain > 0]).size and not self._headed_unit:
            # A unit that is typed in only some cells holds for the rest if they are of its size,
            # but a rare t or lb was more likely typed because it is the exception.
            sizes, units = np.abs(values[named]), {q.unit for q in self._quantities if q} - {None}
            least, most = (0, 1) if units == {"%"} else (sizes.min() / 30, 10 * sizes.max())
            is_exception = cell.UNITS.get(unit or "", (0, 1))[1] != 1 and len(plain) >= len(named)
            if len(units) > 1 or is_exception or plain.min() < least or plain.max() > most:
                advice = f"Give each its unit, or put theirs in the heading: {self.heading} (UNIT)"
                self._refuse(named[0], f"and others have no unit. {advice}")

    def _decimal_mark(self, code: int, mark: str) -> str:
        """By the user's word, then by this column's other cells, then by the rest of the table."""
        table = self._table
        marks = set(table.reading.decimal_mark) or self.decimal_marks
        if not marks:
            marks = table.decimal_marks or (
                {"."} if (table.separator, mark) == (",", ".") else set()
            )
            # Beside 800, 1.250 may well be grouped, whatever other columns do.
            marks = set() if mark in marks and self._has_hundreds else marks
        if len(marks) != 1:
            fault = f"where {mark!r} could mark decimals or thousands"
            self._refuse(code, f"{fault}. Give --decimal point or --decimal comma")
        return next(iter(marks))

    @cached_property
    def _has_hundreds(self) -> bool:
        whole = (found.digits.lstrip("-") for found in self._quantities if found)
        packed = self.packed and (np.abs(self._values[: self._size]) >= 100).any()
        return bool(packed) or any(digits.isdecimal() and len(digits) > 2 for digits in whole)

    def _spread(self, by_text: Array, kind: Kind) -> Array:
        """From a value for each distinct text to one for each row."""
        self._refuse_unseen()
        codes, packed = self._codes[: self._size], self._values[: self._size]
        if self.packed not in (None, kind):
            for row in np.flatnonzero(~np.isnan(packed)).tolist():
                raise UsageError(f"{self.place(row)} is a {self.packed}, not a {kind}.")
        if self.packed != kind:
            return np.asarray(by_text[codes])
        return packed if np.isnan(by_text).all() else np.where(codes, by_text[codes], packed)

    def _refuse_unseen(self) -> None:
        if self._table.hides_errors and self.kind != "empty":
            empty = (self._codes == 0) & (np.isnan(self._values) if self.packed else True)
            for row in np.flatnonzero(empty[: self._size]).tolist():
                raise UsageError(
                    f"{self.place(row)} is empty, or an error or a merged cell, which this format "
                    "hides. Save the workbook as .xlsx."
                )

    def _refuse(self, code: int, fault: str) -> NoReturn:
        place, text = self.place(int(np.argmax(self._codes == code))), self._distinct[code]
        if text == cell.UNCOMPUTED:
            raise UsageError(
                f"{place} is a formula without a result. Open the workbook and save it again."
            )
        raise UsageError(f"{place} is {quoted(text)}, {fault}.")


def _kind_of(text: str, quantity: Quantity | None) -> Kind:
    if text.lower() in MISSING or cell.is_error(text):
        return "empty"
    if text.lower() in FLAGS:
        return "flag"
    if cell.moment(text):
        return "time"
    return "number" if quantity else "array" if cell.array(text) else "text"
