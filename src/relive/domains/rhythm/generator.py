"""Random charts that a given number of fingers can play in full."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from relive.base.errors import UsageError
from relive.base.settings import Fraction, Range, Settings
from relive.domains.rhythm.chart import MAX_LANES, MAX_SECONDS, Chart, Point, Stroke

_REST = 0.05  # Seconds from the end of a finger's stroke, or a lane's, to the start of the next.


@dataclass(frozen=True)
class _Request(Settings):
    difficulty: Fraction
    seconds: Annotated[float, Range(1, MAX_SECONDS)]
    lanes: Annotated[int, Range(1, MAX_LANES)]
    fingers: Annotated[int, Range(1, MAX_LANES)]


def generate_chart(
    difficulty: float = 0.5,
    *,
    seconds: float = 30,
    lanes: int = 7,
    fingers: int = 2,
    seed: int | np.random.Generator | None = None,
) -> Chart:
    """Bars of notes on a beat grid.

    At `difficulty` 0 there are sparse taps and plain holds. Towards 1 the grid gets finer, and
    chords, flicks, slides and curved slides more common.
    """
    request = _Request(difficulty, seconds, lanes, fingers)
    if isinstance(seed, int) and seed < 0:
        raise UsageError(f"seed must be at least 0, not {seed}.")
    return _Composer(request, np.random.default_rng(seed)).compose()


class _Composer:
    def __init__(self, request: _Request, rng: np.random.Generator) -> None:
        self._request, self._level, self._rng = request, request.difficulty, rng
        self._beat = 60 / rng.uniform(80 + 60 * self._level, 140 + 90 * self._level)
        self._strokes: list[Stroke] = []
        self._recent: list[Stroke] = []  # Those that still occupy a finger.

    def compose(self) -> Chart:
        bar = 4 * self._beat
        for start in np.arange(1, 1 + self._request.seconds, bar).tolist():
            divisions = (1, 2, 3, 4, 6)[: 1 + round(4 * self._level)]
            step = max(self._beat / divisions[self._rng.integers(len(divisions))], _REST)
            filled = self._rng.uniform(0.3, 0.6 + 0.4 * self._level)
            slots = np.arange(start, min(start + bar - step / 2, 1 + self._request.seconds), step)
            for time in slots.tolist():
                if not self._strokes or self._chance(filled):
                    self._add_chord(time, step)
        return Chart(self._request.lanes, tuple(self._strokes))

    def _chance(self, probability: float) -> bool:
        return self._rng.random() < probability

    def _add_chord(self, time: float, step: float) -> None:
        self._recent = [stroke for stroke in self._recent if stroke[-1].time + _REST > time]
        for _ in range(self._request.fingers - len(self._recent)):
            head = Point(time, int(self._rng.integers(self._request.lanes)))
            if self._chance(0.15):
                stroke = self._hold(head, step)
            else:
                stroke = (head._replace(flick=self._chance(0.25 * self._level)),)
            if not any(
                _collide(stroke, other) or _collide(other, stroke) for other in self._recent
            ):
                self._strokes.append(stroke)
                self._recent.append(stroke)
            if not self._chance(0.1 + 0.5 * self._level):
                break

    def _hold(self, head: Point, step: float) -> Stroke:
        slides = self._chance(0.8 * self._level)
        points = [head]
        for _ in range(self._rng.integers(1, 5) if slides else 1):
            last = points[-1]
            move = int(self._rng.integers(-3, 4)) if slides else 0
            lane = min(max(last.lane + move, 0), self._request.lanes - 1)
            end = Point(last.time + step * int(self._rng.integers(1, 4)), lane)
            if move and self._chance(0.3 * self._level):
                bend = self._rng.uniform(min(last.lane, lane) - 0.5, max(last.lane, lane) + 0.5)
                points.append(Point((last.time + end.time) / 2, bend, hidden=True))
            points.append(end)
        return (*points[:-1], points[-1]._replace(flick=self._chance(0.4 * self._level)))


def _collide(stroke: Stroke, other: Stroke) -> bool:
    """Whether `stroke` starts or ends under the finger that plays `other`. Slides may cross."""
    times, lanes = [point.time for point in other], [point.lane for point in other]
    for end in (stroke[0], stroke[-1]):
        if times[0] - _REST < end.time < times[-1] + _REST:
            moments = [end.time - _REST, end.time + _REST]
            moments += [time for time in times if abs(time - end.time) < _REST]
            path = np.interp(moments, times, lanes).tolist()
            if math.floor(min(path) + 0.5) <= end.lane <= math.floor(max(path) + 0.5):
                return True
    return False
