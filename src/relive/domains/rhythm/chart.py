"""A chart, whatever file or generator it came from."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from relive.base.errors import UsageError
from relive.domains.rhythm.rules import STEPS_PER_SECOND

MAX_LANES = 128
MAX_SECONDS = 7200
STEP = 1 / STEPS_PER_SECOND
SAME_TIME = 1e-3
"""Files round their times, so moments this many seconds apart are one."""
_CHORD = STEP - SAME_TIME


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
    difficulty: str = field(default="", compare=False)
    """Its name in its file."""
    difficulties: Mapping[str, int] = field(default_factory=dict, compare=False)
    """The number of notes of each chart in that file."""
    remarks: tuple[str, ...] = field(default=(), compare=False)
    """What the file has that this game plays otherwise or leaves out, such as mines."""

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
        return sorted(note for stroke in self.strokes for note in self.notes_of(stroke).values())

    def notes_of(self, stroke: Stroke) -> dict[int, Note]:
        """The notes of one stroke, by the position of their point in it."""
        head, tail, last = stroke[0], stroke[-1], len(stroke) - 1
        if not last:
            return {0: Note(head.time, round(head.lane), "flick" if head.flick else "tap")}
        notes = {0: Note(head.time, round(head.lane), "hold")}
        if not self.holds_count_once:
            for index, point in enumerate(stroke[1:-1], 1):
                if not point.hidden:
                    notes[index] = Note(point.time, round(point.lane), "tick")
            notes[last] = Note(tail.time, round(tail.lane), "flick" if tail.flick else "release")
        return notes

    def busiest(self) -> tuple[int, float]:
        """The most fingers needed at once, holds included, and the first time that happens.

        Notes that are less than a step apart are one chord, which starts with its first note.
        """
        starts = [stroke[0].time for stroke in self.strokes]
        changes = [(time, 1) for time in starts]
        changes += [(finger_free_at(stroke), -1) for stroke in self.strokes]
        times, steps = zip(*sorted(changes), strict=True)
        counts = zip(itertools.accumulate(steps), times, strict=True)
        most, time = max(counts, key=lambda pair: pair[0])
        return most, next(start for start in starts if start + _CHORD > time)


def finger_free_at(stroke: Stroke) -> float:
    """The time from which the finger that plays this stroke can start another."""
    return max(stroke[0].time + _CHORD, stroke[-1].time + SAME_TIME)
