"""A batch of games: the state behind both the single and the vector environment."""

import functools
import os
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from gymnasium.spaces import Box, Discrete

from relive.actions import Choose
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.nested import Array, Nested
from relive.base.settings import Count, Fraction, Range, Settings
from relive.base.state import State
from relive.domains.rhythm import judge, views
from relive.domains.rhythm.chart import MAX_LANES, MAX_SECONDS, Chart
from relive.domains.rhythm.generator import generate_chart
from relive.domains.rhythm.readers import read_chart
from relive.domains.rhythm.rules import FLICK, STEPS_PER_SECOND, UP, Rules

_LEAD_IN = 30  # Steps from the start of an episode to its first note.
_RENDER_SCALE = 8


@dataclass(frozen=True, kw_only=True)
class GameSettings(Settings):
    """The keyword arguments of the environments."""

    chart: Any = None
    """A `Chart` or the path of a file. Without it, every episode has a new generated chart."""
    fingers: Count = 2
    """More fingers than lanes are as many as lanes."""
    observation: Literal["notes", "pixels"] = "notes"
    rules: Any = field(default_factory=Rules)
    """`Rules`, or a dict of its fields."""
    lanes: Annotated[int, Range(1, MAX_LANES)] = 7
    """Of generated charts."""
    difficulty: Fraction | None = None
    """Of generated charts. Without it, each has its own."""
    seconds: Annotated[float, Range(1, MAX_SECONDS)] = 10.0
    """Of generated charts."""


class Games:
    """`count` games with the same settings, each a row of one table."""

    def __init__(self, count: int, settings: GameSettings) -> None:
        self._settings = settings
        self._chart = _as_chart(settings.chart)
        self._rules = rules = _as_rules(settings.rules)
        windows = (rules.perfect, rules.great, rules.good, rules.bad)
        self._limits = judge.Limits._make(
            [*(w * STEPS_PER_SECOND for w in windows), rules.bad_damage, rules.miss_damage]
        )
        lanes = self._chart.lanes if self._chart else settings.lanes
        self.action_space = Choose(lanes, min(settings.fingers, lanes), Discrete(3))
        self._screen = views.empty_screen(lanes, 1)
        self.observation_space: Box[Any] = Box(0, 2, (lanes, views.FEATURES), np.float32)
        if settings.observation == "pixels":
            self.observation_space = Box(0, 255, self._screen.shape, np.uint8)
        self._rngs = [np.random.default_rng() for _ in range(count)]
        self._table = judge.Table(
            np.zeros(count, judge.PROGRESS),
            np.zeros((count, 0), judge.STROKE),
            np.zeros((count, 0), judge.POINT),
            np.zeros((count, 0), np.int64),
            np.zeros((count, lanes), np.int64),
        )

    def start(self, row: int, seed: int | None = None) -> None:
        """Begin a new game in this row, on the settings' chart or else a generated one."""
        if seed is not None:
            self._rngs[row] = np.random.default_rng(seed)
        chart = self._chart or self._generate(self._rngs[row])
        strokes, points = _records(chart)
        self._make_room(len(points))
        table = self._table
        table.strokes[row, : len(strokes)], table.points[row, : len(points)] = strokes, points
        table.gestures[row], table.progress[row] = UP, 0
        progress = table.progress[row]
        progress["now"] = np.floor(strokes["time"][0]) - _LEAD_IN
        progress["strokes"], progress["life"] = len(strokes), self._rules.life
        progress["holds_count_once"] = chart.holds_count_once

    def step(self, actions: Nested) -> tuple[Array, Array]:
        """The rewards, and which games have ended."""
        judge.step_all(self._table, self._gestures(actions), self._limits)
        progress = self._table.progress
        ended = (progress["cursor"] == progress["strokes"]) & (progress["holding"] == 0)
        if self._rules.can_fail:
            ended |= progress["life"] == 0
        return progress["reward"].copy(), ended

    def observe(self, rows: slice = slice(None)) -> Array:
        """What the players of these games see: features, or pixels."""
        if self._settings.observation == "pixels":
            return self._draw(rows, self._screen)
        table = self._rows(rows)
        features = np.zeros((len(table.progress), *self.observation_space.shape), np.float32)
        views.describe_all(table, features)
        return features

    def render(self) -> Array:
        return self._draw(slice(None), self._large_screen)

    @functools.cached_property
    def _large_screen(self) -> Array:
        return views.empty_screen(self.action_space.n, _RENDER_SCALE)

    def scores(self) -> dict[str, Array]:
        """The count of each grade so far, stray touches, combo and life, for every game."""
        progress = self._table.progress.copy()
        grades = dict(zip(judge.GRADES, progress["grades"].T, strict=True))
        return grades | {key: progress[key] for key in ("strays", "combo", "max_combo", "life")}

    def verdicts(self, row: int) -> list[Array]:
        """The points of each stroke of one game, with the grade and error of those judged."""
        game = judge.Game(*(array[row] for array in self._table))
        strokes = game.strokes[: game.progress["strokes"]]
        return [game.points[stroke["first"] : stroke["last"] + 1].copy() for stroke in strokes]

    def state_dict(self) -> State:
        return {
            "table": [array.view(np.uint8).copy() for array in self._table],
            "rngs": [rng.bit_generator.state for rng in self._rngs],
        }

    def load_state_dict(self, state: State) -> None:
        pairs = zip(state["table"], self._table, strict=True)
        self._table = judge.Table(*(saved.copy().view(own.dtype) for saved, own in pairs))
        for rng, saved in zip(self._rngs, state["rngs"], strict=True):
            rng.bit_generator.state = saved

    def _generate(self, rng: np.random.Generator) -> Chart:
        settings, space = self._settings, self.action_space
        difficulty = rng.random() if settings.difficulty is None else settings.difficulty
        return generate_chart(
            difficulty, seconds=settings.seconds, lanes=space.n, fingers=space.k, seed=rng
        )

    def _make_room(self, points: int) -> None:
        for name in ("strokes", "points", "held"):
            old = getattr(self._table, name)
            if old.shape[1] < points:
                new = np.zeros((len(old), points), old.dtype)
                new[:, : old.shape[1]] = old
                self._table = self._table._replace(**{name: new})

    def _gestures(self, actions: Nested) -> Array:
        """The gesture on every lane, from a batch of checked actions."""
        space, games = self.action_space, len(self._rngs)
        try:
            lanes, chosen = np.asarray(actions["items"]), np.asarray(actions["sub_actions"])
            gestures = np.full((games, space.n), -1)
            gestures[np.arange(games)[:, None], lanes] = chosen
        except (IndexError, KeyError, TypeError, ValueError):
            pass
        else:
            shaped = lanes.shape == chosen.shape == (games, space.k) and lanes.min() >= 0
            if shaped and chosen.max() <= FLICK and np.count_nonzero(gestures >= 0) == lanes.size:
                return gestures.clip(min=UP)
        raise UsageError(
            f"An action is {{'items': {space.k} different lanes from 0 to {space.n - 1}, "
            f"'sub_actions': 0 (up), 1 (down) or 2 (flick) for each}}, not {actions!r}."
        )

    def _rows(self, rows: slice) -> judge.Table:
        return judge.Table(*(array[rows] for array in self._table))

    def _draw(self, rows: slice, empty: Array) -> Array:
        table = self._rows(rows)
        screens = np.repeat(empty[None], len(table.progress), 0)
        views.draw_all(table, screens)
        return screens


def _as_chart(chart: Chart | PathLike | None) -> Chart | None:
    if isinstance(chart, str | os.PathLike):
        return read_chart(chart)
    if chart is not None and not isinstance(chart, Chart):
        raise UsageError(f"chart must be a Chart or the path of a file, not {chart!r}.")
    return chart


def _as_rules(rules: Rules | dict[str, Any]) -> Rules:
    try:
        return rules if isinstance(rules, Rules) else Rules(**rules)
    except TypeError as error:
        raise UsageError(f"rules must be Rules or a dict of its fields: {error}.") from None


def _records(chart: Chart) -> tuple[Array, Array]:
    every = [point for stroke in chart.strokes for point in stroke]
    rows = [(point.time * STEPS_PER_SECOND, point.lane, not point.hidden, 0, 0) for point in every]
    points = np.array(rows, judge.POINT)
    lengths = np.array([len(stroke) for stroke in chart.strokes])
    strokes = np.zeros(len(lengths), judge.STROKE)
    strokes["last"] = lengths.cumsum() - 1
    strokes["first"] = strokes["next"] = lengths.cumsum() - lengths
    heads = points[strokes["first"]]
    strokes["time"], strokes["lane"] = heads["time"], heads["lane"]
    strokes["flick"] = [stroke[-1].flick for stroke in chart.strokes]
    if not ((heads["lane"] >= 0) & (heads["lane"] < chart.lanes)).all():
        raise UsageError(f"The chart has a note outside its {chart.lanes} lanes.")
    return strokes, points
