"""A player without learning, which shows how much of a chart can be hit."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from relive.base.nested import Array, Nested
from relive.domains.rhythm import views
from relive.domains.rhythm.rules import DOWN, FLICK, STEPS_PER_SECOND, UP, Rules

_ROUNDING = 1e-4  # Of float32 features, in steps.
_WINDOW = Rules.perfect * STEPS_PER_SECOND - _ROUNDING  # The largest Perfect error, in steps.


class _Lane(NamedTuple):
    """A lane's features, with waits in steps."""

    pressed: bool
    in_corridor: bool
    on_path: bool
    kind: int
    wait: float
    second_wait: float
    tail_wait: float
    tail_is_flick: bool


@dataclass(frozen=True)
class ScriptedPlayer:
    """Plays from the notes observation: on the beat, or earliest deadline first in a crowd."""

    fingers: int

    def act(self, observation: Array) -> Nested:
        """The lanes that most need a finger, and a gesture for each."""
        lanes = [_read(features) for features in observation.tolist()]
        plans = self._plan(lanes)
        chosen = sorted(sorted(range(len(lanes)), key=lambda i: plans[i][0])[: self.fingers])
        return {"items": np.array(chosen), "sub_actions": np.array([plans[i][1] for i in chosen])}

    def _plan(self, lanes: list[_Lane]) -> list[tuple[float, int]]:
        """For each lane, its rank in the queue for a finger (lowest first), and its gesture."""
        early = _WINDOW if self._is_crowded(lanes) else 0.5
        plans = [self._plan_lane(lane, early) for lane in lanes]
        for index, lane in enumerate(lanes):
            holding = lane.on_path and lane.tail_wait > early
            needs_lane = lane.pressed or lane.kind == views.FLICK_NOTE
            if holding and needs_lane and lane.wait <= _WINDOW:
                # A note lies under the sliding finger, which makes way if the corridor has room.
                beside = [i for i in (index - 1, index + 1) if 0 <= i < len(lanes)]
                if room := [i for i in beside if lanes[i].in_corridor and not lanes[i].on_path]:
                    plans[room[0]] = (-math.inf, DOWN)
                    plans[index] = self._plan_lane(lane._replace(on_path=False), _WINDOW)
        return plans

    def _is_crowded(self, lanes: list[_Lane]) -> bool:
        soon = 2 * _WINDOW
        holds = sum(lane.on_path for lane in lanes)
        notes = sum(lane.wait <= soon for lane in lanes)
        again = any(
            lane.wait <= soon and min(lane.second_wait, lane.tail_wait) <= soon for lane in lanes
        )
        return again or holds + notes > self.fingers

    @staticmethod
    def _plan_lane(lane: _Lane, early: float) -> tuple[float, int]:
        if lane.on_path and lane.tail_wait > early:
            return -math.inf, DOWN
        if lane.on_path and lane.tail_is_flick:
            return -math.inf, FLICK
        if lane.wait > early:
            return math.inf, UP
        if lane.kind == views.FLICK_NOTE:
            return lane.wait, FLICK
        if lane.pressed or lane.on_path:
            return math.inf, UP
        # A hold ties its finger down, so it goes after the taps around it while it can wait.
        can_wait = lane.kind == views.HOLD_NOTE and lane.wait - 1 >= -_WINDOW
        return lane.wait + (2 * _WINDOW if can_wait else 0), DOWN


def _read(features: list[float]) -> _Lane:
    def wait(nearness: float) -> float:
        return (1 - nearness) * views.HORIZON if nearness else math.inf

    following = features[views.NEXT : views.SECOND]
    return _Lane(
        pressed=bool(features[views.PRESSED]),
        in_corridor=bool(features[views.CORRIDOR]),
        on_path=bool(features[views.PATH]),
        kind=following.index(max(following)),
        wait=wait(max(following)),
        second_wait=wait(max(features[views.SECOND : views.CORRIDOR])),
        tail_wait=wait(features[views.RELEASE] + features[views.END_FLICK]),
        tail_is_flick=bool(features[views.END_FLICK]),
    )
