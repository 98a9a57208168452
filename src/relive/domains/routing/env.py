"""Building a route stop by stop, as a Gymnasium environment."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.base.settings import Count, Fraction, Range, Settings
from relive.base.state import State
from relive.domains.routing import fleet_teacher, view
from relive.domains.routing.building import Observation, PartialFleet, PartialTour
from relive.domains.routing.instances import MAX_GENERATED, Layout, add_loads, generate, length_of
from relive.domains.routing.labels import Labels
from relive.domains.routing.search.budget import Budget
from relive.domains.routing.teachers import Teacher, teach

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
    view: Literal["plain", "full"] = "plain"
    """`full` adds loads and spanning trees to the places. Weights keep the view they began with."""
    capacitated: Fraction = 0.0
    """The share of maps with demands and a capacity. They need the full view."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_stops is not None and self.max_stops < self.stops:
            raise UsageError(f"max_stops ({self.max_stops}) is less than stops ({self.stops}).")
        if self.capacitated and self.view == "plain":
            raise UsageError(
                "Capacitated maps need the full view: the plain one, and weights that were "
                "trained with it, see no loads."
            )
        if self.capacitated and (self.labels is not None or self.teacher != "search"):
            raise UsageError("Only the search teaches capacitated maps. Set capacitated to 0.")


class RouteEnv(gym.Env[Observation, int]):
    """The action is the slot of the next stop (see `view`), and the reward minus the leg.

    Beside the view, an observation holds its unit of length (`scale`), a number for the map
    (`task`), the teacher's action (`teacher`) and the row that the teacher visits after each row
    (`successors`). The last two are -1 unless labelled. The map changes at every `starts`-th
    reset.

    The full view adds `facts` about each row, the `links` between rows (see `trees`) and a label:
    which rows are `members` of the route under way (see `fleet_view`).

    With `scored`, there are no labels, and the return is minus the gap to the teacher's route.
    """

    def __init__(self, maps: Maps, *, scored: bool = False) -> None:
        parts: dict[str, spaces.Space[Any]] = {
            "view": spaces.Box(-np.inf, np.inf, (view.ROWS, view.FEATURES)),
            "action_mask": spaces.MultiBinary(view.SLOTS),
            "scale": spaces.Box(0, np.inf, ()),
            "task": spaces.Box(0, 2**62, (), np.int64),
            "teacher": spaces.Box(-1, view.SLOTS - 1, (), np.int64),
            "successors": spaces.Box(-1, view.ROWS - 1, (view.ROWS,), np.int8),
        }
        if maps.view == "full":
            parts["facts"] = spaces.Box(-np.inf, np.inf, (view.ROWS, view.FACTS))
            parts["links"] = spaces.Box(0, view.ALWAYS, (view.ROWS, view.ROWS), np.uint8)
            parts["members"] = spaces.Box(-1, 1, (view.ROWS,), np.int8)
        self.observation_space = spaces.Dict(list(parts.items()))
        self.action_space = spaces.Discrete(view.SLOTS)  # type: ignore[assignment]
        self._maps, self._scored = maps, scored
        self._labels = None if maps.labels is None else Labels(maps.labels)
        self._teaches = maps.labelled and not scored
        self._episodes, self._task = 0, 0
        self._points: Array = np.empty((0, 2))
        self._demands: Array = np.empty(0, np.int64)
        self._capacity = 0  # for none
        # With a teacher, these are in its order: for the whole map, and as it is by now.
        self._whole_route: Array = np.empty(0, np.int64)
        self._plan = self._whole_route
        self._partial: PartialTour | PartialFleet = self._started(self._plan)
        self._allowed: Array = np.zeros(view.SLOTS, np.int8)
        self._planned_stop = -1

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        attempt = 0 if self._scored else self._episodes % self._maps.starts
        self._episodes += 1
        if attempt == 0:
            self._draw_map()
        route = self._whole_route[::-1] if attempt % 2 else self._whole_route
        if attempt and route[0] == route[-1] and not self._capacity:
            cycle = np.roll(route[:-1], attempt * (len(route) - 1) // self._maps.starts)
            route = np.append(cycle, cycle[0])
        self._partial, self._plan = self._started(route.copy()), self._whole_route
        return self._observe(), {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not (0 <= action < view.SLOTS and self._allowed[action]):
            raise UsageError(
                f"Slot {action} holds no stop that fits. Choose one that action_mask allows."
            )
        partial = self._partial
        reward = -partial.visit(action)
        if self._teaches and not partial.finished:
            if isinstance(partial, PartialFleet):
                if partial.seen[view.FIRST_SLOT + action] != self._planned_stop:
                    self._plan = fleet_teacher.repaired(partial, self._plan)
            elif partial.slots[action] != 1:
                partial.route = teach(self._maps.teacher, self._points, partial.route)
        if self._scored:
            reward = partial.finished + reward / (length_of(self._points, self._whole_route) or 1)
        return self._observe(), reward, partial.finished, False, {}

    def _started(self, route: Array) -> PartialTour | PartialFleet:
        if self._capacity:
            return PartialFleet(self._points, self._demands, self._capacity, depot=0)
        return PartialTour(self._points, route, Budget(), full_view=self._maps.view == "full")

    def _draw_map(self) -> None:
        maps, random = self._maps, self.np_random
        self._task = int(random.integers(2**62))
        if self._labels is not None:
            self._points, self._whole_route = self._labels[int(random.integers(len(self._labels)))]
            return
        stops = round(1 / random.uniform(1 / (maps.max_stops or maps.stops), 1 / maps.stops))
        self._points = generate(random, stops, maps.layout).astype(np.float64)
        self._whole_route = np.arange(stops + (random.random() >= maps.paths)) % stops
        self._capacity = 0
        if maps.capacitated and random.random() < maps.capacitated:
            self._demands, self._capacity = add_loads(random, self._points)
        if not (self._teaches or self._scored):
            return
        if self._capacity:
            self._whole_route = fleet_teacher.plan_routes(
                self._points, self._demands, self._capacity
            )
        else:
            self._whole_route = teach(maps.teacher, self._points, self._whole_route)

    def _observe(self) -> Observation:
        partial, unknown = self._partial, np.full(view.ROWS, -1, np.int8)
        obs = partial.observe()
        obs |= {"task": np.array(self._task), "teacher": np.array(-1), "successors": unknown}
        if self._maps.view == "full":
            obs["members"] = unknown
        self._allowed = obs["action_mask"].copy()
        if not self._teaches:
            return obs
        if isinstance(partial, PartialTour):
            obs["successors"] = view.successors(partial.slots, len(partial.route))
            # The teacher's next stop is nearly always in view; if not, the earliest that is.
            return obs | {"teacher": np.array(partial.slots.view(np.uint64).argmin())}
        if partial.finished:
            return obs | {"teacher": np.array(0)}
        labels, self._planned_stop = fleet_teacher.labels_for(partial, self._plan)
        return obs | labels

    def state_dict(self) -> State:
        state = {
            "episodes": self._episodes,
            "task": self._task,
            "points": self._points,
            "whole_route": self._whole_route,
        }
        if self._capacity:
            state |= {"demands": self._demands, "capacity": self._capacity, "plan": self._plan}
        return state | self._partial.state_dict()

    def load_state_dict(self, state: State) -> None:
        self._episodes, self._task = state["episodes"], state["task"]
        self._points, self._whole_route = state["points"].copy(), state["whole_route"].copy()
        self._capacity = state["capacity"] if "demands" in state else 0
        if self._capacity:
            self._demands, self._plan = state["demands"].copy(), state["plan"].copy()
        self._partial = self._started(self._whole_route)
        self._partial.load_state_dict(state)
        self._observe()
