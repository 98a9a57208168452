"""The game's rules as compiled kernels over record arrays. All times are in steps.

A batch of games is a `Table`: one row of each array for each game. A `Game` is one such row.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from relive.base.compiled import kernel
from relive.base.nested import Array
from relive.domains.rhythm.rules import DOWN, FLICK, UP

Record: TypeAlias = Any

GRADES = ("perfect", "great", "good", "bad", "miss")
PERFECT, GREAT, GOOD, BAD, MISS = range(5)
WAITING, HELD, DONE = range(3)
MISS_REWARD = -0.5
STRAY_REWARD = -0.1

POINT = np.dtype(
    [
        ("time", "f8"),
        ("lane", "f8"),
        # These three fill the eight bytes that `visible` alone has in older checkpoints.
        ("visible", "i2"),
        ("grade", "i2"),  # once it is judged
        ("error", "f4"),  # likewise; above 0 if late, and NaN if it was not hit
    ]
)
STROKE = np.dtype(
    [
        ("time", "f8"),  # of its head
        ("lane", "i8"),  # of its head; while it is held, the lane nearest to its path
        ("flick", "i8"),  # whether it ends in a flick
        ("first", "i8"),  # its range of points
        ("last", "i8"),
        ("next", "i8"),  # the first point not yet judged
        ("status", "i8"),
        ("low", "i8"),  # while it is held, the corridor of lanes in which a finger keeps it
        ("high", "i8"),
        ("head_grade", "i8"),  # carried over to the tail, where a hold counts once
    ]
)
PROGRESS = np.dtype(
    [
        ("now", "f8"),
        ("reward", "f8"),  # of the latest step
        ("strokes", "i8"),
        ("cursor", "i8"),  # no stroke before this one is waiting
        ("holding", "i8"),  # how many entries of `held` are in use
        ("holds_count_once", "i8"),
        ("grades", "i8", (len(GRADES),)),
        ("strays", "i8"),
        ("combo", "i8"),
        ("max_combo", "i8"),
        ("life", "i8"),
    ]
)


class Table(NamedTuple):
    """The state of a batch of games."""

    progress: Array  # [games] of PROGRESS
    strokes: Array  # [games, capacity] of STROKE, by time
    points: Array  # [games, capacity] of POINT
    held: Array  # [games, capacity]: indices of the strokes that are held
    gestures: Array  # [games, lanes]: those of the latest step


class Game(NamedTuple):
    """One row of a `Table`."""

    progress: Record
    strokes: Array
    points: Array
    held: Array
    gestures: Array


class Limits(NamedTuple):
    """`Rules` in steps."""

    perfect: float
    great: float
    good: float
    bad: float
    bad_damage: int
    miss_damage: int


@kernel(inline="always")
def game_at(table: Table, row: int) -> Game:
    """One game, as views into the table."""
    progress, strokes, points, held, gestures = table
    return Game(progress[row], strokes[row], points[row], held[row], gestures[row])


@kernel
def step_all(table: Table, gestures: Array, limits: Limits) -> None:
    """Play one step of every game with `gestures` [games, lanes]."""
    for row in range(len(gestures)):
        game, fresh = game_at(table, row), gestures[row].copy()
        game.progress.reward = 0.0
        _follow_holds(game, fresh, limits)
        for lane, gesture in enumerate(fresh):
            if gesture == FLICK or (gesture == DOWN and game.gestures[lane] != DOWN):
                _strike(game, lane, gesture == FLICK, limits)
            game.gestures[lane] = gestures[row, lane]
        _advance(game, limits)


@kernel
def _follow_holds(game: Game, gestures: Array, limits: Limits) -> None:
    """Judge the strokes that are held. A flick that ends one is taken out of `gestures`."""
    now, points = game.progress.now, game.points
    for index in game.held[: game.progress.holding]:
        stroke = game.strokes[index]
        touched, lifted, flicked = False, False, -1
        for lane in range(stroke.low, stroke.high + 1):
            touched |= gestures[lane] == DOWN
            lifted |= gestures[lane] != DOWN and game.gestures[lane] == DOWN
            if gestures[lane] == FLICK and flicked != stroke.lane:
                flicked = lane
        # At the tail, another stroke's finger in the corridor must not keep this one from ending.
        at_tail = gestures[stroke.lane] != DOWN and points[stroke.last].time - now <= limits.perfect
        if touched and not (at_tail and (flicked >= 0 if stroke.flick else lifted)):
            while stroke.next < stroke.last and points[stroke.next].time <= now + 0.5:
                _judge_next(game, stroke, True, limits)
            continue
        if stroke.flick and flicked >= 0:
            gestures[flicked] = UP
        while stroke.status != DONE:
            point = points[stroke.next]
            reached = point.time - now <= limits.perfect or stroke.low == point.lane == stroke.high
            right = stroke.next < stroke.last or not stroke.flick or flicked >= 0
            _judge_next(game, stroke, reached and right, limits)


@kernel
def _strike(game: Game, lane: int, flick: bool, limits: Limits) -> None:
    """A tap or flick takes the earliest note of its kind among those with the best grade."""
    progress = game.progress
    sliding = False
    for index in game.held[: progress.holding]:
        stroke = game.strokes[index]
        sliding |= not flick and stroke.status == HELD and stroke.low <= lane <= stroke.high
    # A finger that follows a slide must not spoil the notes ahead of it, and is no stray.
    target, to_beat = -1, GREAT if sliding else MISS
    for index in range(progress.cursor, progress.strokes):
        stroke = game.strokes[index]
        if stroke.time - progress.now > limits.bad:
            break
        if stroke.status == WAITING and stroke.lane == lane and starts_flicked(stroke) == flick:
            grade = _grade(progress.now - stroke.time, limits)
            if grade < to_beat:
                target, to_beat = index, grade
    if target >= 0:
        _judge_next(game, game.strokes[target], True, limits)
        if game.strokes[target].status == HELD:
            game.held[progress.holding] = target
            progress.holding += 1
    elif not sliding:
        progress.strays += 1
        progress.reward += STRAY_REWARD


@kernel
def _advance(game: Game, limits: Limits) -> None:
    """Move on one step: miss what is now too late, and move the corridors."""
    progress = game.progress
    progress.now += 1
    while progress.cursor < progress.strokes:
        stroke = game.strokes[progress.cursor]
        if stroke.status == WAITING:
            if progress.now - stroke.time <= limits.bad:
                break
            while stroke.status != DONE:
                _judge_next(game, stroke, False, limits)
        progress.cursor += 1
    holding, progress.holding = progress.holding, 0
    for index in game.held[:holding]:
        stroke = game.strokes[index]
        while stroke.status == HELD and progress.now - game.points[stroke.last].time > limits.bad:
            _judge_next(game, stroke, False, limits)
        if stroke.status == HELD:
            _move_corridor(game, stroke, limits.perfect)
            game.held[progress.holding] = index
            progress.holding += 1


@kernel
def _move_corridor(game: Game, stroke: Record, slack: float) -> None:
    """The corridor is every lane that the path touches within `slack` steps of now."""
    now, points, top = game.progress.now, game.points, len(game.gestures) - 1
    before, after = path_at(points, stroke, now - slack), path_at(points, stroke, now + slack)
    low, high = min(before, after), max(before, after)
    for index in range(_segment(points, stroke, now - slack) + 1, stroke.last + 1):
        if points[index].time > now + slack:
            break
        low, high = min(low, points[index].lane), max(high, points[index].lane)
    stroke.low = min(max(math.floor(low), 0), top)
    stroke.high = min(max(math.ceil(high), 0), top)
    stroke.lane = min(max(math.floor(path_at(points, stroke, now) + 0.5), stroke.low), stroke.high)


@kernel
def _judge_next(game: Game, stroke: Record, hit: bool, limits: Limits) -> None:
    """Grade a stroke's next point by its distance from now, or as a miss if it was not `hit`."""
    progress, index = game.progress, stroke.next
    stroke.next += 1
    stroke.status = DONE if index == stroke.last else HELD
    if not game.points[index].visible:
        return
    error = progress.now - game.points[index].time
    grade = _grade(error, limits) if hit else MISS
    game.points[index].grade, game.points[index].error = grade, error if hit else math.nan
    # The slope leads a learner to the middle of the window, and is below zero past Great.
    timing = max(1 - abs(error) / limits.great, MISS_REWARD)
    progress.reward += MISS_REWARD if grade == MISS else timing
    if progress.holds_count_once and index < stroke.last:
        stroke.head_grade = grade
        return
    grade = max(grade, stroke.head_grade)
    progress.grades[grade] += 1
    progress.combo = progress.combo + 1 if grade <= GREAT else 0
    progress.max_combo = max(progress.max_combo, progress.combo)
    if grade >= BAD:
        damage = limits.bad_damage if grade == BAD else limits.miss_damage
        progress.life = max(progress.life - damage, 0)


@kernel(inline="always")
def _grade(error: float, limits: Limits) -> int:
    size = abs(error)
    return (
        (size > limits.perfect) + (size > limits.great) + (size > limits.good) + (size > limits.bad)
    )


@kernel(inline="always")
def starts_flicked(stroke: Record) -> bool:
    """Whether a stroke is a lone flick, whose first point is also its last."""
    return bool(stroke.flick and stroke.first == stroke.last)


@kernel
def path_at(points: Array, stroke: Record, time: float) -> float:
    """The lane of a stroke at `time`; before its head and after its tail, theirs."""
    index = _segment(points, stroke, time)
    start = points[index]
    if index == stroke.last or time < start.time:
        return float(start.lane)
    end = points[index + 1]
    return float(
        start.lane + (end.lane - start.lane) * (time - start.time) / (end.time - start.time)
    )


@kernel
def _segment(points: Array, stroke: Record, time: float) -> int:
    """The last point at or before `time`, or else the head. It is near the next to be judged."""
    index: int = min(stroke.next, stroke.last)
    while index > stroke.first and points[index].time > time:
        index -= 1
    while index < stroke.last and points[index + 1].time <= time:
        index += 1
    return index
