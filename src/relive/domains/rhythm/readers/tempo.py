"""Seconds from beats, for the formats that count in beats."""

import bisect
import math
from collections.abc import Mapping
from typing import NamedTuple


class _Section(NamedTuple):
    """From one beat on which something changes to the next."""

    beat: float
    pace: float  # seconds a beat
    due: float  # the time of a note on the first beat
    start: float  # the time at which the beats move on from there
    latest: float  # the latest time that the song has reached by then


class Tempo:
    """A song's clock, which shows 0 at beat 0. Each argument maps a beat to a value.

    Args:
        bpms: At least one. The first also holds before its beat.
        stops: Seconds of pause after the notes of a beat.
        delays: Seconds of pause before them.
        warps: Beats from there on that take no time, though their pauses do.

    A negative tempo or stop sets the clock back. The beats that it takes to catch up are a *warp*:
    the song jumps over them.
    """

    def __init__(
        self,
        bpms: Mapping[float, float],
        stops: Mapping[float, float] = {},
        delays: Mapping[float, float] = {},
        warps: Mapping[float, float] = {},
    ) -> None:
        self._delays = delays
        self._beats = sorted({*bpms, *stops, *delays, *warps, *map(sum, warps.items())})
        self._sections: list[_Section] = []
        last = _Section(0, 60 / bpms[min(bpms)], 0, 0, -math.inf)
        pace, warp_end = last.pace, -math.inf
        for beat in self._beats:
            due = last.start + (beat - last.beat) * last.pace + delays.get(beat, 0)
            start = due + stops.get(beat, 0)
            pace = 60 / bpms[beat] if beat in bpms else pace
            warp_end = max(warp_end, beat + warps.get(beat, 0))
            due, latest = max(due, last.latest), max(last.latest, due, start)
            last = _Section(beat, pace * (beat >= warp_end), due, start, latest)
            self._sections.append(last)

    def seconds(self, beat: float) -> float:
        """When a note on this beat is due. Inside a warp, that is the time of the jump."""
        section = self._section(beat)
        if beat == section.beat:
            return section.due
        time = section.start + (beat - section.beat) * section.pace
        return max(time, section.latest) if beat > section.beat else time

    def jumps_over(self, beat: float, length: float) -> bool:
        """Whether no time passes on this beat, nor until `length` beats later."""
        return beat not in self._delays and self.seconds(beat + length) <= self.seconds(beat)

    def _section(self, beat: float) -> _Section:
        return self._sections[max(bisect.bisect_right(self._beats, beat) - 1, 0)]
