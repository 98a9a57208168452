"""Building a route stop by stop, as a Gymnasium environment."""

from dataclasses import dataclass
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.base.settings import Count, Fraction, Range, Settings
from relive.base.state import State
from relive.domains.routing import view
from relive.domains.routing.instances import MAX_GENERATED, Layout, generate, length_of
from relive.domains.routing.labels import Labels
from relive.domains.routing.teachers import Teacher, teach

Observation = dict[str, Any]
Size = Annotated[int, Range(4, MAX_GENERATED)]


@dataclass(frozen=True, kw_only=True)
class Maps(Settings):
    """What the policy trains on."""

    stops: Size = 20
    """Stops on a map, with the depot."""
    max_stops: Size | None = None
    """Vary the size from `stops` up to this, with equally many steps in each doubling."""
    layout: Layout = "uniform"
    """`mixed` adds towns, lattices, streets and strips to uniform points."""
    paths: Fraction = 0.0
    """The share of maps on which the vehicle starts away from the depot."""
    starts: Count = 1
    """Episodes in a row on each map, from different stops. They share a baseline or a label."""
    teacher: Teacher = "search"
    """Who solves a map, for labels and for the gap."""
    labelled: bool = False
    """Put the teacher's choices into the observations, for imitation."""
    labels: str | None = None
    """A folder from `relive route label`, whose maps and routes replace generated ones."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_stops is not None and self.max_stops < self.stops:
            raise UsageError(f"max_stops ({self.max_stops}) is less than stops ({self.stops}).")


class RouteEnv(gym.Env[Observation, int]):
    """The action is the slot of the next stop (see `view`), and the reward minus the leg.

    Beside the view, an observation holds its unit of length (`scale`), a number for the map
    (`task`), the teacher's action (`teacher`) and the row that the teacher visits after each row
    (`successors`). The last two are -1 unless labelled. The map changes at every `starts`-th
    reset.

    With `scored`, there are no labels, and the return is minus the gap to the teacher's route.
    """

    def __init__(self, maps: Maps, *, scored: bool = False) -> None:
        self.observation_space = spaces.Dict(
            view=spaces.Box(-np.inf, np.inf, (view.ROWS, view.FEATURES)),
            action_mask=spaces.MultiBinary(view.SLOTS),
            scale=spaces.Box(0, np.inf, ()),
            task=spaces.Box(0, 2**62, (), np.int64),
            teacher=spaces.Box(-1, view.SLOTS - 1, (), np.int64),
            successors=spaces.Box(-1, view.ROWS - 1, (view.ROWS,), np.int8),
        )
        self.action_space = spaces.Discrete(view.SLOTS)  # type: ignore[assignment]
        self._maps, self._scored = maps, scored
        self._labels = None if maps.labels is None else Labels(maps.labels)
        self._teaches = maps.labelled and not scored
        self._episodes, self._task = 0, 0
        # Both routes have the form that `view.look` takes. With a teacher they are in its order.
        self._whole_route: Array = np.empty(0, np.int64)
        self._route = self._whole_route
        self._points: Array = np.empty((0, 2))
        self._slots = np.empty(view.SLOTS, np.int64)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        attempt = 0 if self._scored else self._episodes % self._maps.starts
        self._episodes += 1
        if attempt == 0:
            self._draw_map()
        route = self._whole_route[::-1] if attempt % 2 else self._whole_route
        if attempt and route[0] == route[-1]:
            cycle = np.roll(route[:-1], attempt * (len(route) - 1) // self._maps.starts)
            route = np.append(cycle, cycle[0])
        self._route = route.copy()
        return self._observe(), {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not (0 <= action < view.SLOTS and self._slots[action] > 0):
            raise UsageError(f"Slot {action} holds no stop. Choose one that action_mask allows.")
        route, position = self._route, self._slots[action]
        route[1], route[position] = route[position], route[1]
        finished = len(route) <= 4  # The last stop needs no decision.
        reward = -length_of(self._points, route if finished else route[:2])
        self._route = route[1:]
        if self._teaches and position != 1 and not finished:
            self._route = teach(self._maps.teacher, self._points, self._route)
        if self._scored:
            reward = finished + reward / (length_of(self._points, self._whole_route) or 1)
        return self._observe(), reward, finished, False, {}

    def _draw_map(self) -> None:
        maps, random = self._maps, self.np_random
        self._task = int(random.integers(2**62))
        if self._labels is not None:
            self._points, self._whole_route = self._labels[int(random.integers(len(self._labels)))]
            return
        stops = round(1 / random.uniform(1 / (maps.max_stops or maps.stops), 1 / maps.stops))
        self._points = generate(random, stops, maps.layout).astype(np.float64)
        self._whole_route = np.arange(stops + (random.random() >= maps.paths)) % stops
        if self._teaches or self._scored:
            self._whole_route = teach(maps.teacher, self._points, self._whole_route)

    def _observe(self) -> Observation:
        rows = np.empty((view.ROWS, view.FEATURES), np.float32)
        scale = view.look(self._points, self._route, rows, self._slots)
        successors, action = np.full(view.ROWS, -1, np.int8), -1
        if self._teaches:
            successors = view.successors(self._slots, len(self._route))
            # The teacher's next stop is nearly always in view; if not, the earliest that is.
            action = int(self._slots.view(np.uint64).argmin())
        return {
            "view": rows,
            "action_mask": (self._slots >= 0).view(np.int8),
            "scale": np.array(scale, np.float32),
            "task": np.array(self._task),
            "teacher": np.array(action),
            "successors": successors,
        }

    def state_dict(self) -> State:
        return {
            "episodes": self._episodes,
            "task": self._task,
            "points": self._points,
            "whole_route": self._whole_route,
            "route": self._route,
        }

    def load_state_dict(self, state: State) -> None:
        self._episodes, self._task = state["episodes"], state["task"]
        arrays: list[Array] = [state[name].copy() for name in ("points", "whole_route", "route")]
        self._points, self._whole_route, self._route = arrays
        self._observe()
