"""Chart files: Bestdori's JSON in beats, its older JSON in seconds, and osu!mania."""

import bisect
import json
import math
import reprlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from relive.base.errors import UsageError, suggest
from relive.base.files import PathLike
from relive.domains.rhythm.chart import MAX_LANES, MAX_SECONDS, SAME_TIME, Chart, Point, Stroke

MAX_BYTES = 16 * 2**20
_BESTDORI_LANES = 7
_BEAT_TYPES = ("BPM", "System", "Single", "Directional", "Long", "Slide")
# Where several notes lie at the end of a bar, the earlier type here is the one that belongs to it.
_TIMED_NOTES = ("Tick", "Long", "Flick", "Skill", "Single", "SingleOff")
_OSU_TAP, _OSU_HOLD, _OSU_WIDTH = 1, 128, 512


def read_chart(path: PathLike) -> Chart:
    """Read a chart in any of the three formats, which is told from the content."""
    file = Path(path)
    with _blame(str(file)):
        if file.stat().st_size > MAX_BYTES:
            raise UsageError(f"A chart may have at most {MAX_BYTES // 2**20} MiB.")
        text = file.read_text(encoding="utf-8-sig", errors="replace")
        is_osu = file.suffix.lower() == ".osu" or text.lstrip().startswith("osu file format")
        chart = _read_osu(text) if is_osu else _read_json(text)
        fingers, time = chart.busiest()
        if fingers > MAX_LANES:
            raise UsageError(f"{fingers} notes overlap at {time:.3f} s; the limit is {MAX_LANES}.")
        return chart


@contextmanager
def _blame(place: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None


def _number(value: Any, name: str) -> float:
    if value is None:
        raise UsageError(f"'{name}' is missing.")
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e15:
        raise UsageError(f"'{name}' must be a number, not {reprlib.repr(value)}.")
    return float(value)


def _whole(value: Any, name: str, low: int, high: int) -> int:
    number = _number(value, name)
    if not number.is_integer() or not low <= number <= high:
        raise UsageError(f"'{name}' must be a whole number from {low} to {high}, not {number:g}.")
    return int(number)


def _seconds(time: float) -> float:
    if not -60 <= time <= MAX_SECONDS:
        raise UsageError(f"It lies at {time:g} s; a chart runs from 0 to {MAX_SECONDS} s.")
    return time


def _read_json(text: str) -> Chart:
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"This is neither osu!mania nor UTF-8 Bestdori JSON: {error}.") from None
    if not isinstance(entries, list):
        raise UsageError("A Bestdori chart is a JSON array of objects that each have a 'type'.")
    named = {}
    for index, entry in enumerate(entries):
        if not isinstance(entry, dict) or not isinstance(entry.get("type"), str):
            raise UsageError(f"entry {index}: {reprlib.repr(entry)} is no object with a 'type'.")
        named[f"entry {index} ({entry['type'][:20]})"] = entry
    is_timed = sum(("time" in entry) - ("beat" in entry) for entry in entries) > 0
    return Chart(_BESTDORI_LANES, tuple(_timed_strokes(named) if is_timed else _strokes(named)))


class _Tempo:
    """Seconds from beats, over every change of tempo."""

    def __init__(self, entries: dict[str, Any]) -> None:
        changes = {}
        for name, entry in entries.items():
            if entry["type"] == "BPM":
                with _blame(name):
                    bpm = _number(entry.get("bpm"), "bpm")
                    if bpm <= 0:
                        raise UsageError(f"'bpm' must be above 0, not {bpm:g}.")
                    changes[_number(entry.get("beat"), "beat")] = 60 / bpm
        if entries and not changes:
            raise UsageError("The chart counts in beats but has no BPM entry.")
        self._beats = sorted(changes)
        self._paces = [changes[beat] for beat in self._beats]
        self._starts: list[float] = []
        time, previous = 0.0, 0.0
        for index, beat in enumerate(self._beats):
            time += (beat - previous) * self._paces[max(index - 1, 0)]
            self._starts.append(time)
            previous = beat

    def seconds(self, beat: float) -> float:
        index = max(bisect.bisect_right(self._beats, beat) - 1, 0)
        return self._starts[index] + (beat - self._beats[index]) * self._paces[index]


def _strokes(entries: dict[str, Any]) -> Iterator[Stroke]:
    tempo = _Tempo(entries)
    for name, entry in entries.items():
        with _blame(name):
            match entry["type"]:
                case "Single":
                    yield (_point(entry | {"hidden": False}, tempo),)
                case "Directional":
                    yield (_point(entry | {"hidden": False, "flick": True}, tempo),)
                case "Long" | "Slide":
                    yield from _slide(entry.get("connections"), tempo)
                case other if other not in _BEAT_TYPES:
                    raise UsageError(f"There is no such type. {suggest(other[:20], _BEAT_TYPES)}")


def _point(entry: Any, tempo: _Tempo) -> Point:
    if not isinstance(entry, dict):
        raise UsageError(f"{reprlib.repr(entry)} is no object with a 'beat' and a 'lane'.")
    time = _seconds(tempo.seconds(_number(entry.get("beat"), "beat")))
    flick, hidden = (bool(_flag(entry, name)) for name in ("flick", "hidden"))
    if hidden:
        return Point(time, _number(entry.get("lane"), "lane"), hidden=True)
    return Point(time, _whole(entry.get("lane"), "lane", 0, _BESTDORI_LANES - 1), flick)


def _flag(entry: dict[str, Any], name: str) -> Any:
    if entry.get(name) not in (None, False, True):
        raise UsageError(f"'{name}' must be true or false, not {reprlib.repr(entry[name])}.")
    return entry.get(name)


def _slide(connections: Any, tempo: _Tempo) -> Iterator[Stroke]:
    """As fan charts need: sorted, without hidden ends, and nothing at all if that leaves none."""
    if not isinstance(connections, list):
        raise UsageError("'connections' must be a list of points.")
    points = []
    for index, connection in enumerate(connections):
        with _blame(f"connection {index}"):
            points.append(_point(connection, tempo))
    points.sort(key=lambda point: point.time)
    if visible := [index for index, point in enumerate(points) if not point.hidden]:
        yield tuple(points[visible[0] : visible[-1] + 1])


def _timed_point(time: Any, lane: Any, flick: bool = False) -> Point:
    seconds = _seconds(_number(time, "time"))
    return Point(seconds, _whole(lane, "lane", 1, _BESTDORI_LANES) - 1, flick)


def _timed_strokes(entries: dict[str, Any]) -> list[Stroke]:
    notes, bars = [], []
    for name, entry in entries.items():
        kind, time, lane = entry["type"], entry.get("time"), entry.get("lane")
        with _blame(name):
            if kind in _TIMED_NOTES:
                notes.append((kind, _timed_point(time, lane, kind == "Flick")))
            elif kind == "Bar":
                if not all(isinstance(pair, list) and len(pair) == 2 for pair in (time, lane)):
                    raise UsageError("'time' and 'lane' must each be a pair.")
                start, end = map(_timed_point, time, lane)
                if end.time < start.time:
                    raise UsageError("It ends before it starts.")
                bars.append((start, end, name))
            elif kind != "Sim":
                known = (*_TIMED_NOTES, "Bar", "Sim")
                raise UsageError(f"There is no such type. {suggest(kind[:20], known)}")
    holds = _HoldBuilder(notes)
    for start, end, name in sorted(bars, key=lambda bar: (bar[0].time, bar[1].time)):
        with _blame(name):
            holds.add_bar(start, end)
    return holds.strokes()


class _HoldBuilder:
    """Rebuilds holds from loose notes and the bars drawn between them, taken in order of time."""

    def __init__(self, notes: list[tuple[str, Point]]) -> None:
        self._places = sorted((point.lane, point.time) for _, point in notes)
        self._loose: dict[int, list[tuple[str, Point]]] = defaultdict(list)  # The best is last.
        for note in sorted(notes, key=lambda note: -_TIMED_NOTES.index(note[0])):
            self._loose[self._place(note[1])].append(note)
        self._holds: list[list[Point]] = []
        self._ends: dict[int, list[tuple[str, list[Point]]]] = defaultdict(list)

    def add_bar(self, start: Point, end: Point) -> None:
        ends, loose = self._ends[self._place(start)], self._loose[self._place(start)]
        starts_anew = loose and loose[-1][0] == "Long"
        if ends and (ends[-1][0] == "Tick" or not starts_anew):
            hold = ends.pop()[1]
        else:
            hold = [self._take(start)[1]]
            self._holds.append(hold)
        kind, point = self._take(end)
        hold.append(point)
        self._ends[self._place(end)].append((kind, hold))

    def strokes(self) -> list[Stroke]:
        taps = [(point,) for notes in self._loose.values() for _, point in notes]
        return [*taps, *map(tuple, self._holds)]

    def _place(self, point: Point) -> int:
        """One number for all that lies in this lane at this time, or -1 if no note does."""
        first = bisect.bisect_left(self._places, (point.lane, point.time - SAME_TIME))
        last = bisect.bisect_right(self._places, (point.lane, point.time + SAME_TIME))
        return first if first < last else -1

    def _take(self, point: Point) -> tuple[str, Point]:
        if not (loose := self._loose[self._place(point)]):
            raise UsageError(f"It has no note in lane {point.lane + 1} at {point.time:g} s.")
        return loose.pop()


def _read_osu(text: str) -> Chart:
    section, settings, rows = "", {}, {}
    for number, raw in enumerate(text.split("\n"), 1):
        line = raw.partition("//")[0].strip()
        if line.startswith("["):
            section = line.lower()
        elif line and section == "[hitobjects]":
            rows[f"line {number}"] = line
        elif section in ("[general]", "[difficulty]"):
            key, _, value = line.partition(":")
            settings[key.strip().lower()] = _parsed(value)
    if settings.get("mode") != 3:
        raise UsageError("This is no osu!mania chart in UTF-8: [General] does not say 'Mode: 3'.")
    keys = _whole(settings.get("circlesize"), "CircleSize", 1, MAX_LANES)
    strokes = []
    for name, row in rows.items():
        with _blame(name):
            strokes.append(_osu_stroke(row, keys))
    return Chart(keys, tuple(strokes), holds_count_once=True)


def _osu_stroke(row: str, keys: int) -> Stroke:
    fields = [_parsed(field.partition(":")[0]) for field in row.split(",")]
    if len(fields) < 4:
        raise UsageError(f"A hit object starts x,y,time,type, not {reprlib.repr(row)}.")
    lane = min(max(math.floor(_number(fields[0], "x") * keys / _OSU_WIDTH), 0), keys - 1)
    head = Point(_seconds(_number(fields[2], "time") / 1000), lane)
    kind = _whole(fields[3], "type", 0, 255)
    if not kind & (_OSU_TAP | _OSU_HOLD):
        raise UsageError(f"Type {kind} is neither a note (1) nor a hold (128).")
    if not kind & _OSU_HOLD:
        return (head,)
    end = _seconds(_number(fields[5] if len(fields) > 5 else None, "end time") / 1000)
    if end < head.time:
        raise UsageError("The hold ends before it starts.")
    return (head, Point(end, lane)) if end > head.time else (head,)


def _parsed(text: str) -> float | str:
    """A number, or else the text for `_number` to complain about."""
    try:
        return float(text)
    except ValueError:
        return text.strip()
