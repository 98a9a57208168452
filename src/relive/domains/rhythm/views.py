"""What a player sees: the upcoming notes as numbers, or the screen."""

import math

import numpy as np

from relive.base.compiled import kernel
from relive.base.nested import Array
from relive.domains.rhythm.judge import (
    HELD,
    WAITING,
    Game,
    Record,
    Table,
    game_at,
    path_at,
    starts_flicked,
)
from relive.domains.rhythm.rules import DOWN, UP

HORIZON = 16
"""A note's nearness rises from 0, this many steps ahead, to 1 when it is due, and on when late."""

# The features of a lane. The next note and the one after it each have three, one for each kind.
PRESSED, NEXT, SECOND, CORRIDOR, PATH, RELEASE, END_FLICK, FEATURES = 0, 1, 4, 7, 8, 9, 10, 11
TAP_NOTE, FLICK_NOTE, HOLD_NOTE = range(3)

# The screen at scale 1, in pixels. Notes fall one pixel a step.
HEIGHT, LANE_WIDTH, LINE_ROW, PAD_ROW = 36, 6, 26, 34
_TAP, _FLICK, _HEAD = (110, 200, 255), (255, 90, 170), (90, 255, 110)
_TAIL, _TICK, _RIBBON, _HELD_RIBBON = (255, 230, 80), (60, 190, 90), (25, 85, 45), (40, 140, 70)
_GROUND, _BORDER, _LINE, _FINGER = (14, 14, 28), (44, 44, 70), (96, 96, 128), (255, 255, 255)
Colour = tuple[int, int, int]


@kernel
def describe_all(table: Table, out: Array) -> None:
    """Fill `out` [games, lanes, FEATURES], which holds zeros."""
    for row in range(len(out)):
        game, lanes = game_at(table, row), out[row]
        now, seen = game.progress.now, np.zeros(len(lanes), np.int64)
        for lane, gesture in enumerate(game.gestures):
            lanes[lane, PRESSED] = gesture == DOWN
        for stroke in game.strokes[game.progress.cursor : game.progress.strokes]:
            if stroke.time - now >= HORIZON:
                break
            if stroke.status == WAITING and seen[stroke.lane] < 2:
                kind = HOLD_NOTE if stroke.first < stroke.last else int(stroke.flick)
                slot = SECOND if seen[stroke.lane] else NEXT
                lanes[stroke.lane, slot + kind] = 1 - (stroke.time - now) / HORIZON
                seen[stroke.lane] += 1
        for index in game.held[: game.progress.holding]:
            stroke = game.strokes[index]
            for lane in range(stroke.low, stroke.high + 1):
                lanes[lane, CORRIDOR] = 1
            # Where two holds meet in a lane, its finger has to stay for the longer one.
            features = lanes[stroke.lane]
            nearness = max(1 - (game.points[stroke.last].time - now) / HORIZON, 0)
            if not features[PATH] or nearness < features[RELEASE] + features[END_FLICK]:
                features[PATH] = 1
                features[RELEASE] = 0 if stroke.flick else nearness
                features[END_FLICK] = nearness if stroke.flick else 0


def empty_screen(lanes: int, scale: int) -> Array:
    """The lanes and the judgement line without notes, as `[height, width, 3]` bytes."""
    screen = np.full((HEIGHT * scale, lanes * LANE_WIDTH * scale, 3), _GROUND, np.uint8)
    screen[:, :: LANE_WIDTH * scale] = _BORDER
    screen[LINE_ROW * scale : (LINE_ROW + 1) * scale] = _LINE
    return screen


@kernel
def draw_all(table: Table, screens: Array) -> None:
    """Draw on `screens` [games, height, width, 3], each an `empty_screen` of any scale."""
    scale = screens.shape[1] // HEIGHT
    for row in range(len(screens)):
        game, screen = game_at(table, row), screens[row]
        progress = game.progress
        for index in game.held[: progress.holding]:
            _draw_stroke(screen, game, game.strokes[index], scale)
        for stroke in game.strokes[progress.cursor : progress.strokes]:
            if stroke.time - progress.now > LINE_ROW + 1:
                break
            if stroke.status == WAITING:
                _draw_stroke(screen, game, stroke, scale)
        for lane, gesture in enumerate(game.gestures):
            colour = _FINGER if gesture == DOWN else _FLICK
            if gesture != UP:
                _paint(screen, PAD_ROW * scale, (HEIGHT - PAD_ROW) * scale, lane, 2, colour)


@kernel
def _draw_stroke(screen: Array, game: Game, stroke: Record, scale: int) -> None:
    now, points, held = game.progress.now, game.points, stroke.status == HELD
    if stroke.first < stroke.last:
        for y in range(((LINE_ROW + 1) if held else PAD_ROW) * scale):
            time = now + LINE_ROW + 0.5 - (y + 0.5) / scale
            if (held or stroke.time <= time) and time <= points[stroke.last].time:
                colour = _HELD_RIBBON if held else _RIBBON
                _paint(screen, y, 1, path_at(points, stroke, time), 1, colour)
    for index in range(stroke.next, stroke.last + 1):
        point = points[index]
        y = math.floor((LINE_ROW - (point.time - now)) * scale + 0.5)
        if y <= -scale:
            break
        if starts_flicked(stroke) or (stroke.flick and index == stroke.last):
            colour = _FLICK
        elif index == stroke.first:
            colour = _TAP if index == stroke.last else _HEAD
        else:
            colour = _TAIL if index == stroke.last else _TICK
        if point.visible:
            _paint(screen, y, scale, point.lane, 2, colour)


@kernel
def _paint(screen: Array, top: int, rows: int, lane: float, reach: int, colour: Colour) -> None:
    """A bar around the middle of `lane`, `reach` pixels of scale 1 to either side."""
    scale = len(screen) // HEIGHT
    middle = math.floor((lane + 0.5) * LANE_WIDTH * scale + 0.5)
    for y in range(max(top, 0), min(top + rows, len(screen))):
        for x in range(
            max(middle - reach * scale, 0), min(middle + reach * scale, screen.shape[1])
        ):
            screen[y, x, 0], screen[y, x, 1], screen[y, x, 2] = colour
