"""Which notes of a chart no player could hit, and why. The windows are the default `Rules`."""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from relive.domains.rhythm.chart import STEP, Chart, Stroke, finger_free_at
from relive.domains.rhythm.rules import STEPS_PER_SECOND, Rules

Cause: TypeAlias = Literal[
    "duplicate",
    "tap_in_hold",
    "flick_in_hold",
    "holds_overlap",
    "taps_too_fast",
    "flicks_too_fast",
    "fingers_holding",
    "chord_too_wide",
]

TAP_STEPS = 2
"""A finger has to go up before it can tap the same lane again."""

# Two notes can trade places if one is played as early, and the other as late, as is still Perfect.
_SLACK = 2 * Rules.perfect


class Obstacle(NamedTuple):
    """A note that something keeps from being Perfect."""

    time: float
    lane: int
    cause: Cause
    run: tuple[float, float] | None = None
    """Of notes that are too fast: when the run starts, and the mean seconds between its notes."""


class Survey(NamedTuple):
    """What can be said of a chart before it is played."""

    obstacles: list[Obstacle]
    """By time. Of notes that are in each other's way, the later one is named."""
    fingers_needed: int
    """For the notes that more fingers would help with."""
    busiest_time: float


class _Stay(NamedTuple):
    """A stretch of a hold or slide that keeps a finger on one lane."""

    start: float
    end: float
    lane: float


def survey(chart: Chart, fingers: int) -> Survey:
    """Look for each kind of obstacle among the strokes that the kinds before it have left."""
    strokes = list(chart.strokes)
    obstacles: list[Obstacle] = []
    for find in (_duplicates, _on_busy_lanes, _under_holds):
        found = dict(find(strokes))
        obstacles += found.values()
        strokes = [stroke for index, stroke in enumerate(strokes) if index not in found]
    needed, time = Chart(chart.lanes, tuple(strokes)).busiest() if strokes else (1, 0.0)
    if fingers < chart.lanes:
        obstacles += _without_finger(strokes, fingers)
    return Survey(sorted(obstacles, key=lambda found: found[:2]), min(needed, chart.lanes), time)


def _at_head(stroke: Stroke, cause: Cause) -> Obstacle:
    return Obstacle(stroke[0].time, round(stroke[0].lane), cause)


def _is_flick(stroke: Stroke) -> bool:
    return len(stroke) == 1 and stroke[0].flick


def _in_hold(stroke: Stroke) -> Cause:
    if len(stroke) > 1:
        return "holds_overlap"
    return "flick_in_hold" if stroke[0].flick else "tap_in_hold"


def _stays(stroke: Stroke) -> Iterator[_Stay]:
    for lane, group in itertools.groupby(stroke, key=lambda point: point.lane):
        points = list(group)
        yield _Stay(points[0].time, points[-1].time, lane)


def _duplicates(strokes: Sequence[Stroke]) -> Iterator[tuple[int, Obstacle]]:
    """Strokes that repeat an earlier one to within half a step."""
    latest: dict[object, Stroke] = {}
    for index, stroke in enumerate(strokes):
        shape = tuple((point.lane, point.flick) for point in stroke)
        twin = latest.get(shape)
        if twin and all(abs(a.time - b.time) < STEP / 2 for a, b in zip(stroke, twin, strict=True)):
            yield index, _at_head(stroke, "duplicate")
        else:
            latest[shape] = stroke


def _earliest_step(time: float) -> int:
    return math.ceil((time - Rules.perfect) * STEPS_PER_SECOND - 1e-6)


def _latest_step(time: float) -> int:
    return math.floor((time + Rules.perfect) * STEPS_PER_SECOND + 1e-6)


def _on_busy_lanes(strokes: Sequence[Stroke]) -> Iterator[tuple[int, Obstacle]]:
    """Heads that are late even if everything before them on their lane is played at the earliest.

    The taps and the flicks of a lane queue apart, since a flick fits between two taps.
    """
    queues = defaultdict(list)
    for index, stroke in enumerate(strokes):
        queues[stroke[0].lane, _is_flick(stroke)].append((index, stroke))
    for (_, flicks), queue in queues.items():
        yield from _late_in_queue(queue, flicks)


def _late_in_queue(
    queue: Iterable[tuple[int, Stroke]], flicks: bool
) -> Iterator[tuple[int, Obstacle]]:
    free, held_until = -math.inf, -math.inf  # a step, and a time
    run_start, run_length = 0.0, 0
    for index, stroke in queue:
        time = stroke[0].time
        step = max(free, _earliest_step(time))
        if step > free:
            run_start, run_length = time, 0
        if step <= _latest_step(time):
            held_until = next(_stays(stroke)).end if len(stroke) > 1 else -math.inf
            free = step + (1 if flicks else TAP_STEPS)
            if len(stroke) > 1 and _earliest_step(held_until) >= free:
                free = _earliest_step(held_until) + 1
                run_start, run_length = held_until, 0
        elif time < held_until:
            yield index, _at_head(stroke, _in_hold(stroke))
            continue
        else:
            late = _at_head(stroke, "flicks_too_fast" if flicks else "taps_too_fast")
            yield index, late._replace(run=(run_start, (time - run_start) / max(run_length, 1)))
        run_length += 1


def _under_holds(strokes: Sequence[Stroke]) -> Iterator[tuple[int, Obstacle]]:
    """Strokes that start or end deep inside a stay, where that lane's finger may not lift."""
    starts: dict[float, list[float]] = defaultdict(list)
    ends: dict[float, list[float]] = defaultdict(list)  # of the stays so far, the latest
    for stay in sorted(stay for stroke in strokes if len(stroke) > 1 for stay in _stays(stroke)):
        starts[stay.lane].append(stay.start)
        ends[stay.lane].append(max([stay.end, *ends[stay.lane][-1:]]))
    for index, stroke in enumerate(strokes):
        for time, lane, *_ in (stroke[0], stroke[-1]):
            begun = bisect.bisect_left(starts[lane], time - _SLACK)
            if begun and ends[lane][begun - 1] > time + _SLACK:
                yield index, Obstacle(time, round(lane), _in_hold(stroke))
                break


def _without_finger(strokes: Sequence[Stroke], fingers: int) -> Iterator[Obstacle]:
    """Strokes that start while every finger has another."""
    busy: list[Stroke] = []
    for stroke in strokes:
        time = stroke[0].time
        busy = [other for other in busy if finger_free_at(other) > time]
        if len(busy) < fingers:
            busy.append(stroke)
        elif all(other[0].time + _SLACK < time < other[-1].time - _SLACK for other in busy):
            yield _at_head(stroke, "fingers_holding")
        else:
            yield _at_head(stroke, "chord_too_wide")
