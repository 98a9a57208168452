"""What a heading says that its column holds."""

import functools
import re
from typing import NamedTuple

from relive.base.text import words

PLACES = {
    "x": ("x", "easting", "xcoord"),
    "y": ("y", "northing", "ycoord"),
    "latitude": ("latitude", "lat"),
    "longitude": ("longitude", "lon", "lng", "long"),
}
# Among names and among demands, an earlier heading wins over a later one.
NAMES = (
    *("name", "stop", "customer", "client", "company", "business", "recipient", "label"),
    *("location", "place", "site", "store", "address", "street", "city", "town", "id", "node"),
)
VAGUE_NAMES = NAMES.index("location")  # From here on, several stops may well share a value.
DEMANDS = ("demand", "demands", "load", "weight", "quantity", "qty")
AMOUNTS = (
    *("weight", "kg", "kilos", "lbs", "tonnes", "mass", "load", "pallets", "quantity", "qty"),
    *("parcels", "packages", "boxes", "crates", "cases", "items", "pieces", "units", "amount"),
)
COUNTED = {"pallets", "parcels", "packages", "boxes", "crates", "cases", "items", "pieces"}
MASSES = {"weight", "mass", "payload"}
VOLUMES = {"volume", "vol", "m3", "cbm", "cube", "cubic", "litres", "liters"}
# Words that may stand beside a heading, as in "Stop name" or "X coordinate".
FILLERS = {
    *("stop", "customer", "client", "location", "vehicle", "coord", "coordinate", "gps", "pos"),
    *("deg", "degrees", "dd", "m", "km", "mi", "miles", "kg", "t", "lb", "lbs", "units"),
}
TIME_FILLERS = {
    *("time", "times", "window", "windows", "timewindow", "timewindows", "tw", "slot", "date"),
    *("delivery", "deliver", "arrival", "arrive", "visit", "service", "available", "at", "not"),
    *("stop", "h", "hh", "mm", "hour", "hours", "min", "mins", "minutes", "s", "sec", "seconds"),
}
OPENS = {"earliest", "ready", "open", "opens", "opening"}
CLOSES = {"latest", "due", "deadline", "close", "closes", "closing"}
# These are as often places or dates, so the cells must bear them out.
MAYBE_OPENS = {"from", "start", "starts", "begin", "after", "early"}
MAYBE_CLOSES = {"to", "end", "ends", "finish", "until", "till", "before", "by", "late"}
WINDOWS = {"window", "windows", "timewindow", "timewindows", "tw", "slot", "timeslot"}
SERVICE = re.compile(
    r"\b(service(time)?|duration|dwell|unload(ing)?|handling|on site|(stop|visit) time|time at)\b"
    r"|^(min|mins|minutes)$"
)
_TIME_WORDS = OPENS | CLOSES | WINDOWS | {"time", "date", "start", "end", "service", "delivery"}
JOINED = re.compile("|".join(sorted(_TIME_WORDS, key=lambda word: (-len(word), word))))
SHIFT = re.compile(r"\bshift\b|\bmax(imum)? (route )?(duration|hours|time)\b")
FLEET_SIZE = re.compile(r"((number|no|num|max|n) (of )?)?(vehicles|trucks|vans)|fleet( size)?")
# Any column of flags, quantities or times may be a constraint. These are even if they hold text.
UNSUPPORTED = re.compile(
    r"\b(pick ?ups?|backhauls?|precedence|skills?|require[sd]|requirements?|restrictions?)\b"
    r"|\b(priority|temperature|refrigerat\w+|assigned|allowed)\b"
)
# These are, if they differ from stop to stop.
ASSIGNING = re.compile(
    r"(vehicle|van|truck|driver)( type| id| name| size)?|(delivery |week)?days?|(stop|visit) order"
)
CODE = re.compile(r"(nummer|num[eé]ro|nr|^(house|po|so|job|ticket|tracking|row|line))$|t[eé]l[eé]f")
ADDRESS = re.compile(
    r"(zip|postal) ?(code)?|postleitzahl|apt|apartment|flat|suite|building|country|time ?zone"
)
LIMIT = re.compile(r"\b(max|maximum|limit|restriction)\b", re.IGNORECASE)
OTHER_TIMES = re.compile(r"\b(break|lunch|closed|pause|created|updated|ordered|actual|eta)\b")
ABOUT_TIME = re.compile(rf"\b(times?|duration|{'|'.join(sorted(OPENS | CLOSES | WINDOWS))})\b")


class Meaning(NamedTuple):
    """A role, and how a heading ranks among those for it. The lowest wins."""

    role: str | None
    rank: int = 0
    certain: bool = True
    """If not, the column has its role only if its cells, or a capacity, bear that out."""


def plain_words(heading: str) -> list[str]:
    """The words of a heading, without a remark in brackets."""
    return words(re.split(r"[(\[]", heading)[0])


def counted_thing(heading: str) -> str | None:
    """What a column of loads counts, such as pallets, if its heading says."""
    return next((word for word in words(heading) if word in COUNTED), None)


def is_no_title(header: list[str], below: list[list[str]]) -> bool:
    """Whether a row fills at least as many cells as the next, which a title does not."""
    return bool(below) and sum(map(bool, header)) >= sum(map(bool, below[0]))


@functools.lru_cache(4096)
def meaning(heading: str) -> Meaning:
    """What a column of a list of stops holds, by its heading alone."""
    everything, plain = words(heading), plain_words(heading)
    plain = JOINED.findall(plain[0]) if len(plain) == 1 and _is_joined(plain[0]) else plain
    telling = [word for word in plain if word not in FILLERS] or plain[:1]
    only = telling[0] if len(telling) == 1 else None
    if UNSUPPORTED.search(" ".join(plain)):
        return Meaning(None)
    for role, headings in PLACES.items():
        if only in headings:
            return Meaning(role)
    if only in NAMES:
        return Meaning("name", NAMES.index(only))
    if {"capacity", "payload"} & set(plain):
        return Meaning("volume_capacity" if VOLUMES & set(everything) else "capacity")
    if VOLUMES & set(everything):
        return Meaning("volume", certain=False)
    if only in DEMANDS or "demand" in plain:
        return Meaning("demand", DEMANDS.index(only) if only in DEMANDS else 0)
    if FLEET_SIZE.fullmatch(" ".join(plain)):
        return Meaning("vehicles")
    if (timed := time_meaning(plain)).role:
        return timed
    if LIMIT.search(" ".join(plain)):  # Such as a bridge's weight limit.
        return Meaning(None)
    for rank, amount in enumerate(AMOUNTS):
        if amount in everything:
            is_weight = rank <= AMOUNTS.index("mass")
            return Meaning("demand", DEMANDS.index("weight") if is_weight else 9 + rank, False)
    if plain[-1:] == ["name"]:
        return Meaning("name", 1 if set(plain) & set(NAMES[1:]) else VAGUE_NAMES)
    return Meaning(None)


def _is_joined(word: str) -> bool:
    """Whether it is several words about time without spaces, as in READYTIME."""
    return "".join(JOINED.findall(word)) == word and ("time" in word or "date" in word)


def time_meaning(plain: list[str]) -> Meaning:
    """Which time the words of a heading stand for, if any."""
    telling = {word for word in plain if word not in TIME_FILLERS | {"shift"}}
    if len(telling) == 1:
        opens, closes = MAYBE_OPENS, MAYBE_CLOSES
        if "not" in plain:
            opens, closes = {"before"}, {"after"}
        for role, certain, maybe in (("opens", OPENS, opens), ("closes", CLOSES, closes)):
            if telling <= certain | maybe:
                return Meaning(role, certain=telling <= certain)
    if not telling and WINDOWS & set(plain):
        return Meaning("window")
    if SHIFT.search(" ".join(plain)):
        return Meaning("shift", certain=False)
    return Meaning("service", certain=False) if SERVICE.search(" ".join(plain)) else Meaning(None)
