"""What one cell says. Whatever depends on the other cells of its column is left open."""

import datetime
import re
import unicodedata
from typing import NamedTuple

from relive.base.errors import UsageError
from relive.base.text import key, words

BLANKS = frozenset(("", "-", "\N{EN DASH}", "\N{EM DASH}"))
MISSING = BLANKS | {"nan", "na", "n/a", "null", "none", "nat", "<na>", "?"}
_YES = (
    "true yes y t x on ✓ ✔ ☑ ✅ j ja oui si sí sì sim tak ano да 是 wahr waar vrai verdadero vero"
)
_NO = "false no n f off ✗ ✘ ☐ ❌ nein nee nej non não nie нет 否 falsch onwaar faux falso"
FLAGS = dict.fromkeys(_YES.split(), 1) | dict.fromkeys(_NO.split(), 0)
UNCOMPUTED = "#UNCOMPUTED"  # A formula that was saved without its result
LONGEST_VALUE = 100

# A ton, a hundredweight and a gallon each have several sizes, so they convert to nothing else.
_SIZES: dict[str, dict[str, float]] = {
    "mass": {"g gram": 1e-3, "kg kilo kilogram": 1, "t tonne": 1e3, "lb pound": 0.45359237}
    | {"oz ounce": 0.45359237 / 16},
    "volume": {"ml": 1e-6, "l litre liter": 1e-3, "m3 cbm": 1, "ft3 cuft": 0.3048**3},
    "length": {"mm": 1e-3, "cm": 0.01, "m metre meter": 1, "km kilometre kilometer": 1e3}
    | {"ft feet": 0.3048, "mi mile": 1609.344},
    "time": {"ms": 1e-3, "s sec sek second sekunden": 1, "min minute minuten": 60}
    | {"h hr hour std stunden": 3600},
    "mass in tons": {"ton": 1},
    "mass in hundredweights": {"cwt": 1},
    "volume in gallons": {"gal gallon": 1},
    "euros": {"€ eur": 1},
    "dollars": {"$ usd": 1},
    "sterling": {"£ gbp": 1},
}
UNITS = {
    name: (dimension, size)
    for dimension, sizes in _SIZES.items()
    for names, size in sizes.items()
    for name in names.split()
}

_ERROR = re.compile(r"#(N/A|N/?V|N/D|DIV/0!|[A-ZÄ¡¿_]{3,}[!?]|UNCOMPUTED)|Err:5\d\d|#{3,}")
_QUANTITY = re.compile(
    r"(?P<open>\()?(?P<sign>[+-]?)(?P<before>[$€£¥₹]|(?:EUR|USD|GBP|CHF) )? ?(?P<later>-?)"
    r"(?:(?P<grouped>[0-9]{1,3}(?P<group>[ '\u2019])[0-9]{3}(?:(?P=group)[0-9]{3})*(?:[.,][0-9]*)?"
    r"|[1-9][0-9]{0,2}(?P<mark>[.,])(?:[0-9]{2,3}(?P=mark))*[0-9]{3}"
    r"(?:(?P=mark)[0-9]{3}|(?!(?P=mark))[.,][0-9]*))"
    r"|(?P<plain>(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][+-]?[0-9]{1,3})?))"
    r"(?P<space> ?)(?P<after>[%$€£¥₹]|°[CF]?|[^\W\d_]{1,12}[23]?(?:/[^\W\d_]{1,3})?\.?)?(?(open)\))"
)
_DOUBTFUL = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_MONTHS = (
    *("jan|ene|gen", "feb|f[eé]v", "m[aä]r|mr[zt]|maa", "a[pvb]r", "ma[yig]|mei", "jui?n|giu"),
    *("jui?l|lug", "aug|ao[uû]|ago", "se[pt]", "o[cktu]t", "nov", "d[eéi][cz]"),
)
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-zçû]*\.?"
_DAY = r"[0-9]{1,2}(?:\.|st|nd|rd|th)?"
DATE = re.compile(
    rf"(?:[0-9]{{4}}(?:[-./年][0-9]{{1,2}}[-./月]|[- ]{_MONTH}[- ])[0-9]{{1,2}}日?"
    r"|[0-9]{1,2}(?:-[0-9]{1,2}-|/[0-9]{1,2}/|\. ?[0-9]{1,2}\. ?)(?:[0-9]{2}){1,2}"
    rf"|(?:{_DAY}[- ]?{_MONTH}|{_MONTH} {_DAY}),?[- ]?(?:[0-9]{{2}}){{1,2}})(?![0-9:])",
    re.IGNORECASE,
)
_MOMENT = re.compile(
    rf"(?:(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>{DATE.pattern})[t_, ]*)?"
    r"(?:(?P<hours>[0-9]{1,3})(?:(?P<mark>[:.hu])(?P<minutes>[0-5][0-9])"
    r"(?::(?P<seconds>[0-5][0-9](?:[.,][0-9]+)?))?)? ?(?:(?P<half>[ap])\.? ?m\.?|h|hrs|u[hu]r)?)?"
    r" ?(?:z|utc|gmt)?(?(date)(?:(?P<zone>[+-][0-9]{2}):?(?P<part>[0-9]{2})?)?)"
)
_PART = r"(?:([0-9]{{1,9}}(?:[.,][0-9]+)?) ?(?:{}) ?)?".format
_DURATION = re.compile(
    f"(?:p?t|p)?{_PART('days?')}{_PART('h|hours?|hrs?|:')}"
    rf"{_PART('m|mins?[.]?|minutes?|:|(?<=[0-9])$')}{_PART('s|secs?|seconds?|(?<=[0-9])$')}"
)
_WRAPPERS = re.compile(r"\w+=[\w.':]+|(?:np\.)?(?:array|tensor|u?int\d+|float\d+)\(|[][(){},;]")
_EPOCH = datetime.date(1970, 1, 1).toordinal()


class Number(str):
    """A cell that its file stores as a number, so that its point is beyond doubt."""

    __slots__ = ()


class Amount(str):
    """Such a number, a space and the unit that its format shows."""

    __slots__ = ()


class Quantity(NamedTuple):
    """A number as it was written, less any separators that can only group thousands."""

    digits: str
    unit: str | None
    doubtful: bool
    """Whether its mark could be decimal or group thousands, as in 1,250."""
    decimal: str
    """The decimal mark that it proves, if any."""


class Moment(NamedTuple):
    """A date, a time of day or both."""

    day_first: float
    month_first: float
    """The date's seconds since 1970 under each reading: NaN if impossible, 0 if there is none."""
    clock: float
    """The seconds since midnight, or NaN for a date alone."""
    offset: float
    dated: bool


def cell_text(value: object) -> str:
    """A typed value as a cell, with nothing of it lost."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case int():
            return Number(value)
        case float():
            return Number(f"{value:.15g}")
        case datetime.time():
            return value.isoformat("auto" if value.second or value.microsecond else "minutes")
        case datetime.datetime():
            return f"{value.date()} {cell_text(value.timetz())}"
        case datetime.timedelta():
            minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
            clock = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
            return clock.removesuffix(".000").removesuffix(":00" * (not seconds))
    return str(value).strip()


def is_blank(cell: str) -> bool:
    """Whether a cell is empty, or a dash."""
    return cell in BLANKS


def is_error(cell: str) -> bool:
    """Whether a cell is a spreadsheet's error, such as #N/A, or an uncomputed formula."""
    return _ERROR.fullmatch(cell) is not None


def is_number(cell: str) -> bool:
    """Whether a cell holds a number, bare or with a unit that is known."""
    found = quantity(cell)
    return found is not None and (found.unit in UNITS or not (found.unit or "").isalpha())


def same_name(text: str) -> str:
    """The form in which spellings of a name are equal: `Go left.` and `go_left`, 101.0 and 101."""
    name = key(unicodedata.normalize("NFKC", text))
    name = re.sub(r"(?<=\w)[.!?,;]+$|(?<=^\d)\.0$|(?<=\d\d)\.0$", "", name.strip("'\""))
    return re.sub(r"(?<=[^\W\d]{2})[-_](?=[^\W\d]{2})", " ", name)


def unit_in(heading: str, dimension: str | None = None) -> str | None:
    """The last unit in a heading, such as `weight (kg)`, `distance_km` or `per 100 km`."""
    named = words(heading.replace("'s", ""))
    for at, unit in reversed(list(enumerate(map(_unit, named)))):
        kind = dimension_of(unit)
        # Elsewhere a letter is too often no unit, and min a minimum.
        is_placed = 0 < at == len(named) - 1 or re.search(rf"[(\[]{named[at]}\b", heading.lower())
        if unit in UNITS and (kind == dimension if dimension else is_placed or _is_sure(unit)):
            return f"{named[at - 1]} {unit}" if at and re.fullmatch("10+0", named[at - 1]) else unit
    return None


def dimension_of(unit: str) -> str:
    """What a unit measures. One that is not known is a dimension of its own."""
    return _measure(unit)[0]


def convert(value: float, unit: str, wanted: str) -> float:
    """A quantity in another unit of the same dimension."""
    (kind, size), (wanted_kind, wanted_size) = _measure(unit), _measure(wanted)
    if kind != wanted_kind:
        raise UsageError(f"{unit} cannot be converted to {wanted}. Use one unit.")
    return value * size / wanted_size


def quantity(cell: str) -> Quantity | None:
    """The number in a cell such as `-1 249,5`, `$4.25`, `(12)` or `1.2 t`."""
    if isinstance(cell, Number):
        return Quantity(cell, None, False, "")
    if isinstance(cell, Amount):
        digits, _, name = cell.partition(" ")
        return Quantity(digits, _unit(name), False, "")
    text = unicodedata.normalize("NFKC", cell[:LONGEST_VALUE]).replace("\N{MINUS SIGN}", "-")
    if len(cell) > LONGEST_VALUE or not (found := _QUANTITY.fullmatch(text)):
        return None
    if len({dimension_of(_unit(part)) for part in found.group("before", "after") if part}) > 1:
        return None  # $1.2M
    unit = _unit(found["before"] or found["after"] or "") or None
    if found["after"] and unit and unit.isalnum() and not (found["space"] or unit in UNITS):
        return None  # 2nd, 12b
    digits = found["plain"] or found["grouped"].replace(found["group"] or found["mark"], "")
    doubtful = bool(found["plain"] and _DOUBTFUL.fullmatch(digits))
    marks = [mark for mark in ".," if mark in digits and not doubtful]
    marks += {".": ",", ",": "."}.get(found["mark"], "")
    sign = "-" * bool(found["open"] or found["later"] or found["sign"] == "-")
    return Quantity(sign + digits, unit, doubtful, marks[0] if marks else "")


def moment(cell: str, *, loose: bool = False) -> Moment | None:
    """The time in a cell such as `2031-03-23T08:00Z`, `3/4/31 7:30 PM` or `08:30`.

    If `loose`, then `8`, `8.30`, `8h30` and `noon` are times of day too.
    """
    text = cell[: LONGEST_VALUE + 1].lower()
    found = _MOMENT.fullmatch({"noon": "12:00", "midnight": "0:00"}.get(text * loose, text))
    if not found or len(cell) > LONGEST_VALUE or not (found["date"] or found["hours"]):
        return None
    hours = float(found["hours"] or "nan")
    if found["half"] and hours <= 12:
        hours = hours % 12 + 12 * (found["half"] == "p")
    elif found["mark"] != ":" and (hours > 48 or not (loose or found["date"])):
        return None
    seconds = float((found["seconds"] or "0").replace(",", "."))
    clock = 3600 * hours + 60 * int(found["minutes"] or 0) + seconds
    zone = found["zone"] or "+0"
    offset = 3600 * int(zone) + 60 * int(zone[0] + (found["part"] or "0"))
    days = _readings(found["date"]) if found["date"] else (0.0, 0.0)
    return Moment(*days, clock, offset, bool(found["date"]))


def duration(cell: str) -> float | None:
    """The seconds in a cell such as `0:15`, `1h30`, `5 min`, `PT15M` or `0 days 00:15:00`."""
    found = _DURATION.fullmatch(cell.lower()) if len(cell) <= LONGEST_VALUE else None
    if not found or not any(found.groups()) or not re.search("[:dhms]", found[0]):
        return None
    parts = (float((part or "0").replace(",", ".")) for part in found.groups())
    return sum(part * size for part, size in zip(parts, (86400, 3600, 60, 1), strict=True))


def array(cell: str) -> list[float] | None:
    """The numbers in a cell such as `[0.1 -0.2]`, as Python, numpy and torch print them."""
    if not cell.endswith(("]", ")", "}")) and not re.search(r"[0-9][ ;]+[-.0-9]", cell):
        return None
    try:
        return [float(FLAGS.get(part, part)) for part in _WRAPPERS.sub(" ", cell.lower()).split()]
    except ValueError:
        return None


def _unit(text: str) -> str:
    name = text.lower().strip(". ")
    return name if name in UNITS or len(name) < 3 else re.sub("(?<=x)es$|s$", "", name)


def _is_sure(unit: str) -> bool:
    return len(unit) > 1 and dimension_of(unit).split()[0] in ("mass", "volume", "length")


def _measure(unit: str) -> tuple[str, float]:
    factor, _, name = unit.rpartition(" ")
    kind, size = UNITS.get(name, (name, 1))
    return kind, size * int(factor or 1)


def _readings(date: str) -> tuple[float, float]:
    parts = re.findall("[0-9]+", date)
    names = " ".join(re.findall(r"[^\W\d]{3,}", date))
    if named := [at + 1 for at, month in enumerate(_MONTHS) if re.match(month, names)]:
        year, day = parts if len(parts[0]) == 4 else parts[::-1]
        return (_midnight(year, named[0], day),) * 2
    if len(parts[0]) == 4:
        return (_midnight(*parts),) * 2
    day_first = _midnight(*reversed(parts))
    # No convention puts the month first between dots.
    return day_first, day_first if "." in date else _midnight(parts[2], *parts[:2])


def _midnight(*parts: str | int) -> float:
    year, month, day = map(int, parts)
    century = 0 if year > 99 else 2000 if year < 69 else 1900
    try:
        return 86400.0 * (datetime.date(century + year, month, day).toordinal() - _EPOCH)
    except ValueError:
        return float("nan")
