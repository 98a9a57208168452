"""osu!mania's `.osu` files."""

import bisect
import functools
import math
import reprlib
from collections import defaultdict

from relive.base.errors import UsageError
from relive.domains.rhythm.chart import MAX_LANES, Chart, Point, Stroke
from relive.domains.rhythm.readers.fields import (
    as_name,
    blame,
    number,
    parsed,
    positive,
    seconds,
    whole,
)

_TAP, _SLIDER, _SPINNER, _HOLD = 1, 2, 8, 128  # Bits of a hit object's type.
_MANIA, _WIDTH = 3, 512


class Beatmap:
    """The sections of one file. Its times are in milliseconds."""

    def __init__(self, text: str) -> None:
        self._settings: dict[str, str] = {}
        self._rows: dict[str, list[tuple[str, str]]] = defaultdict(list)
        section = ""
        for line_number, raw in enumerate(text.split("\n"), 1):
            line = raw.partition("//")[0].strip()
            if line.startswith("["):
                section = line.lower()
            elif line and section in ("[hitobjects]", "[timingpoints]"):
                self._rows[section].append((f"line {line_number}", line))
            elif line and section in ("[general]", "[difficulty]", "[metadata]"):
                key, _, value = (raw if section == "[metadata]" else line).partition(":")
                self._settings[key.strip().lower()] = value
        self.name = as_name(self._settings.get("version", ""))

    def chart(self) -> Chart:
        """Sliders and spinners become holds, as in osu! itself."""
        if self._setting("mode") != _MANIA:
            raise UsageError("This is no osu!mania chart: [General] does not say 'Mode: 3'.")
        keys = whole(self._setting("circlesize"), "CircleSize", 1, MAX_LANES)
        strokes = []
        for place, row in self._rows["[hitobjects]"]:
            with blame(place):
                strokes.append(self._stroke(row, keys))
        return Chart(keys, tuple(strokes), holds_count_once=True)

    def _setting(self, key: str) -> float | str | None:
        return parsed(self._settings[key]) if key in self._settings else None

    def _stroke(self, row: str, keys: int) -> Stroke:
        fields = _fields(row)
        if len(fields) < 4:
            raise UsageError(f"A hit object starts x,y,time,type, not {reprlib.repr(row)}.")
        lane = min(max(math.floor(number(fields[0], "x") * keys / _WIDTH), 0), keys - 1)
        start = number(fields[2], "time")
        head, tail = (Point(seconds(ms / 1000), lane) for ms in (start, self._end(start, fields)))
        if tail < head:
            raise UsageError("The hold ends before it starts.")
        return (head, tail) if tail > head else (head,)

    def _end(self, start: float, fields: dict[int, float | str]) -> float:
        kind = whole(fields[3], "type", 0, 255)
        if kind & _TAP and not kind & _HOLD:
            return start
        if kind & (_HOLD | _SPINNER):
            return number(fields.get(5), "end time")
        if not kind & _SLIDER:
            raise UsageError(f"Type {kind} is no note (1), slider (2), spinner (8) or hold (128).")
        pixels = positive(fields.get(6), "slides") * positive(fields.get(7), "length")
        beats = pixels / (100 * positive(self._setting("slidermultiplier"), "SliderMultiplier"))
        times, beat_lengths = self._slider_timing
        return start + beats * beat_lengths[bisect.bisect_right(times, start) - 1]

    @functools.cached_property
    def _slider_timing(self) -> tuple[list[float], list[float]]:
        """The times of the timing points, and the length of a slider's beat from each on.

        A positive value is a new length of the beat. A negative one is a percentage of that.
        """
        points = []
        for place, row in self._rows["[timingpoints]"]:
            with blame(f"its timing, {place}"):
                fields = _fields(row)
                points.append((number(fields[0], "time"), number(fields.get(1), "beat length")))
        points.sort(key=lambda point: (point[0], point[1] <= 0))
        beat = next((value for _, value in points if value > 0), None)
        if beat is None:
            raise UsageError("A slider needs a tempo, and [TimingPoints] has none.")
        times, lengths = [-math.inf], [beat]
        for time, value in points:
            beat = value if value > 0 else beat
            times.append(time)
            lengths.append(beat * -value / 100 if value < 0 else beat)
        return times, lengths


def _fields(row: str) -> dict[int, float | str]:
    return {index: parsed(field.partition(":")[0]) for index, field in enumerate(row.split(","))}
