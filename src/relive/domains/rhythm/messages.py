"""What `relive rhythm play` says before and after a game."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from relive.domains.rhythm.chart import STEP, Chart
from relive.domains.rhythm.playability import TAP_STEPS, Cause, Obstacle, Survey

_MOST_LISTED = 20
_TIMES = "{times}, first on lane {lane} at {time:.2f} s."
_RUN = "on lane {lane} are {gap:.0f} ms apart from {start:.2f} s"
_WARNINGS: dict[Cause, str] = {
    "duplicate": "The chart has {duplicates}, first on lane {lane} at {time:.2f} s.",
    "tap_in_hold": f"A tap lies inside a hold on its lane: {_TIMES}",
    "flick_in_hold": f"A flick lies inside a hold on its lane: {_TIMES}",
    "holds_overlap": "Two holds overlap on lane {lane}: {times}, first at {time:.2f} s.",
    "taps_too_fast": f"The taps {_RUN}, while up and down take {TAP_STEPS * STEP * 1000:.0f} ms. "
    "At least {notes} cannot be Perfect.",
    "flicks_too_fast": f"The flicks {_RUN}, while each takes {STEP * 1000:.0f} ms. "
    "At least {notes} cannot be Perfect.",
    "fingers_holding": f"A note comes while every finger is on a hold: {_TIMES}",
    "chord_too_wide": f"A note has no free finger unless some are played early or late: {_TIMES}",
}
_BY_LANE = ("holds_overlap", "taps_too_fast", "flicks_too_fast")


def warnings(survey: Survey, fingers: int) -> Iterator[str]:
    """A line for each cause of lost notes, and under it the notes."""
    if fingers < (needed := survey.fingers_needed):
        yield (
            f"This chart needs {needed} fingers (first at {survey.busiest_time:.2f} s) and is "
            f"played with {fingers}, so notes may be lost. Pass --fingers {needed}."
        )
    groups = defaultdict(list)
    for obstacle in survey.obstacles:
        groups[obstacle.cause, obstacle.lane if obstacle.cause in _BY_LANE else -1].append(obstacle)
    for group in groups.values():
        yield _warning(group)
        yield from _places(group)


def _warning(group: Sequence[Obstacle]) -> str:
    first = group[0]
    start, gap = first.run or (0, 0)
    counts = {f"{noun}s": _count(len(group), noun) for noun in ("time", "note", "duplicate")}
    return _WARNINGS[first.cause].format(start=start, gap=gap * 1000, **counts, **first._asdict())


def _places(group: Sequence[Obstacle]) -> Iterator[str]:
    lanes = defaultdict(list)
    for obstacle in group[:_MOST_LISTED]:
        lanes[obstacle.lane].append(f"{obstacle.time:.3f}")
    for lane, times in sorted(lanes.items()):
        yield f"  lane {lane} at {', '.join(times)} s"
    if len(group) > _MOST_LISTED:
        yield f"  and {len(group) - _MOST_LISTED} more, which --json lists"


def summary(chart: Chart, score: dict[str, Any]) -> Iterator[str]:
    """The notes that were not Perfect, what became of the file, and last the totals."""
    if score["not_perfect"]:
        yield f"{'time':>10}  lane  {'note':<8}  {'grade':<5}  error"
        yield from map(_row, score["not_perfect"])
        yield ""
    if len(chart.difficulties) > 1:
        choices = (f"'{name}' ({_count(n, 'note')})" for name, n in chart.difficulties.items())
        yield f"Played '{chart.difficulty}'. Choose with --difficulty: {', '.join(choices)}."
    yield from chart.remarks
    yield (
        "{count}, {share:.1%} Perfect: {perfect} Perfect, {great} Great, {good} Good, "
        "{bad} Bad, {miss} Miss.\nLongest combo {max_combo}, {strays} stray touches, life {life}."
    ).format(count=_count(score["notes"], "note"), share=score["perfect"] / score["notes"], **score)


def _row(note: dict[str, Any]) -> str:
    error = note["error_ms"]
    how = "not hit" if error is None else f"{abs(error):.0f} ms {'late' if error > 0 else 'early'}"
    grade = note["grade"].capitalize()
    return f"{note['time']:>8.3f} s  {note['lane']:>4}  {note['kind']:<8}  {grade:<5}  {how}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
