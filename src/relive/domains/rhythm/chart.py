"""A chart, whatever file or generator it came from."""

import itertools
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from relive.base.errors import UsageError

MAX_LANES = 128
MAX_SECONDS = 7200
SAME_TIME = 1e-3
"""Files round their times, so moments this many seconds apart are one."""


class Point(NamedTuple):
    """A moment and a lane on the path of a stroke."""

    time: float
    """In seconds."""
    lane: float
    """From 0. Only a hidden point may lie between or beside the lanes."""
    flick: bool = False
    hidden: bool = False
    """A hidden point bends a slide and scores nothing."""


Stroke: TypeAlias = tuple[Point, ...]
"""One touch of a finger: a tap or flick is one point, and a hold or slide is several."""


class Note(NamedTuple):
    """One thing that is judged."""

    time: float
    lane: int
    kind: Literal["tap", "flick", "hold", "tick", "release"]


@dataclass(frozen=True)
class Chart:
    """Strokes by their start. A stroke's points are in order of time, and its ends are visible."""

    lanes: int
    strokes: tuple[Stroke, ...]
    holds_count_once: bool = False
    """As in osu!mania: a hold is one note, with the worse grade of its two ends."""

    def __post_init__(self) -> None:
        if not self.strokes:
            raise UsageError("The chart has no notes.")
        # Where a tap lies on the head of a hold, only the tap first leaves both playable.
        ordered = sorted(self.strokes, key=lambda stroke: (stroke[0].time, len(stroke) > 1, stroke))
        object.__setattr__(self, "strokes", tuple(ordered))

    def __repr__(self) -> str:
        return f"Chart({self.lanes} lanes, {len(self.notes)} notes)"

    @property
    def notes(self) -> list[Note]:
        """Everything that gets a grade, by time and lane. Their number is the full combo."""
        notes = []
        for stroke in self.strokes:
            head, tail = stroke[0], stroke[-1]
            if len(stroke) == 1:
                notes.append(Note(head.time, round(head.lane), "flick" if head.flick else "tap"))
                continue
            notes.append(Note(head.time, round(head.lane), "hold"))
            if not self.holds_count_once:
                notes += [Note(p.time, round(p.lane), "tick") for p in stroke[1:-1] if not p.hidden]
                notes.append(
                    Note(tail.time, round(tail.lane), "flick" if tail.flick else "release")
                )
        return sorted(notes)

    def busiest(self) -> tuple[int, float]:
        """The most fingers needed at once, holds included, and the first time that happens."""
        changes = [(stroke[0].time, 1) for stroke in self.strokes]
        changes += [(stroke[-1].time + SAME_TIME, -1) for stroke in self.strokes]
        times, steps = zip(*sorted(changes), strict=True)
        return max(zip(itertools.accumulate(steps), times, strict=True), key=lambda pair: pair[0])
