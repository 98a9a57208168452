"""Bestdori's JSON in beats, and its older JSON in seconds."""

import bisect
import json
import reprlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from relive.base.errors import UsageError, suggest
from relive.domains.rhythm.chart import SAME_TIME, Chart, Point, Stroke
from relive.domains.rhythm.readers.fields import blame, number, positive, seconds, whole
from relive.domains.rhythm.readers.tempo import Tempo

_LANES = 7
_BEAT_TYPES = ("BPM", "System", "Single", "Directional", "Long", "Slide")
# Where several notes lie at the end of a bar, the earlier type here is the one that belongs to it.
_TIMED_NOTES = ("Tick", "Long", "Flick", "Skill", "Single", "SingleOff")


def bestdori_chart(text: str) -> Chart:
    """The chart in either kind of JSON."""
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"This is neither osu!mania nor StepMania nor Bestdori JSON: {error}."
        ) from None
    if not isinstance(entries, list):
        raise UsageError("A Bestdori chart is a JSON array of objects that each have a 'type'.")
    named = {}
    for index, entry in enumerate(entries):
        if not isinstance(entry, dict) or not isinstance(entry.get("type"), str):
            raise UsageError(f"entry {index}: {reprlib.repr(entry)} is no object with a 'type'.")
        named[f"entry {index} ({entry['type'][:20]})"] = entry
    is_timed = sum(("time" in entry) - ("beat" in entry) for entry in entries) > 0 or not entries
    return Chart(_LANES, tuple(_timed_strokes(named) if is_timed else _strokes(named)))


def _tempo(entries: dict[str, Any]) -> Tempo:
    bpms = {}
    for name, entry in entries.items():
        if entry["type"] == "BPM":
            with blame(name):
                bpms[number(entry.get("beat"), "beat")] = positive(entry.get("bpm"), "bpm")
    if not bpms:
        raise UsageError("The chart counts in beats but has no BPM entry.")
    return Tempo(bpms)


def _strokes(entries: dict[str, Any]) -> Iterator[Stroke]:
    tempo = _tempo(entries)
    for name, entry in entries.items():
        with blame(name):
            match entry["type"]:
                case "Single":
                    yield (_point(entry | {"hidden": False}, tempo),)
                case "Directional":
                    yield (_point(entry | {"hidden": False, "flick": True}, tempo),)
                case "Long" | "Slide":
                    yield from _slide(entry.get("connections"), tempo)
                case other if other not in _BEAT_TYPES:
                    raise UsageError(f"There is no such type. {suggest(other[:20], _BEAT_TYPES)}")


def _point(entry: Any, tempo: Tempo) -> Point:
    if not isinstance(entry, dict):
        raise UsageError(f"{reprlib.repr(entry)} is no object with a 'beat' and a 'lane'.")
    time = seconds(tempo.seconds(number(entry.get("beat"), "beat")))
    flick, hidden = (_flag(entry, name) for name in ("flick", "hidden"))
    if hidden:
        return Point(time, number(entry.get("lane"), "lane"), hidden=True)
    return Point(time, whole(entry.get("lane"), "lane", 0, _LANES - 1), flick)


def _flag(entry: dict[str, Any], name: str) -> bool:
    if entry.get(name) not in (None, False, True):
        raise UsageError(f"'{name}' must be true or false, not {reprlib.repr(entry[name])}.")
    return bool(entry.get(name))


def _slide(connections: Any, tempo: Tempo) -> Iterator[Stroke]:
    """As fan charts need: sorted, without hidden ends, and nothing at all if that leaves none."""
    if not isinstance(connections, list):
        raise UsageError("'connections' must be a list of points.")
    points = []
    for index, connection in enumerate(connections):
        with blame(f"connection {index}"):
            points.append(_point(connection, tempo))
    points.sort(key=lambda point: point.time)
    if visible := [index for index, point in enumerate(points) if not point.hidden]:
        yield tuple(points[visible[0] : visible[-1] + 1])


def _timed_point(time: Any, lane: Any, flick: bool = False) -> Point:
    return Point(seconds(number(time, "time")), whole(lane, "lane", 1, _LANES) - 1, flick)


def _timed_strokes(entries: dict[str, Any]) -> list[Stroke]:
    notes, bars = [], []
    for name, entry in entries.items():
        kind, time, lane = entry["type"], entry.get("time"), entry.get("lane")
        with blame(name):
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
        with blame(name):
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
