"""Routes under way: what the policy sees of them, and what its choice does to them."""

from typing import Any

import numpy as np

from relive.base.nested import Array
from relive.base.state import State
from relive.domains.routing import fleet_view, view
from relive.domains.routing.fleet_view import Vehicle
from relive.domains.routing.instances import length_of
from relive.domains.routing.search.budget import Budget
from relive.domains.routing.trees import Trees

Observation = dict[str, Any]


def _blank(*, full_view: bool) -> Observation:
    obs: Observation = {"view": np.zeros((view.ROWS, view.FEATURES), np.float32)}
    if full_view:
        obs["facts"] = np.zeros((view.ROWS, view.FACTS), np.float32)
        obs["links"] = np.zeros((view.ROWS, view.ROWS), np.uint8)
    return obs


class PartialTour:
    """One vehicle without a capacity. `route` has the form that `view.look` takes.

    It is put in order in place, and loses its first stop at each step.
    """

    def __init__(self, points: Array, route: Array, budget: Budget, *, full_view: bool) -> None:
        self.points, self.route = points, route
        self.slots = np.empty(view.SLOTS, np.int64)
        self.trees = Trees(len(points), budget) if full_view else None

    @property
    def finished(self) -> bool:
        """The last stop needs no decision."""
        return len(self.route) <= 3

    def observe(self) -> Observation:
        """The view, its unit of length and the slots that may be chosen."""
        obs = _blank(full_view=self.trees is not None)
        unit = view.look(self.points, self.route, obs["view"], self.slots)
        if self.trees:
            self.trees.update(self.points, self.route)
            self.trees.describe(self.route, self.slots, unit, obs["facts"], obs["links"])
        mask = (self.slots >= 0).view(np.int8)
        return obs | {"action_mask": mask, "scale": np.array(unit, np.float32)}

    def visit(self, slot: int) -> float:
        """Go to a slot of the last view. Returns the length that this settles."""
        route, position = self.route, self.slots[slot]
        route[1], route[position] = route[position], route[1]
        self.route = route[1:]
        if self.trees:
            self.trees.note_step(route[0], route[1], len(self.route))
        return length_of(self.points, route if self.finished else route[:2])

    def state_dict(self) -> State:
        """All but the map."""
        return {"route": self.route} | (self.trees.state_dict() if self.trees else {})

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        self.route = state["route"].copy()
        if self.trees:
            self.trees.load_state_dict(state)


class PartialFleet:
    """Routes with a capacity, built from the outside in.

    Each begins at the stop that is farthest from the depot, and grows at whichever of its two ends
    is farther out, until both have gone to the depot. So what is left over lies near the depot,
    where it is cheap to serve.
    """

    def __init__(
        self, points: Array, demands: Array, capacity: int, depot: int, first: int | None = None
    ) -> None:
        self.points, self.demands = points, demands
        self._places = points.view(np.complex128).ravel()
        self.to_depot = np.abs(self._places - self._places[depot])
        stops = np.argsort(-self.to_depot, kind="stable")
        self.left = stops[stops != depot]
        self.routes: list[list[int]] = []
        """The last one is under way, and runs from its other end to the vehicle."""
        self.vehicle = Vehicle(depot, depot, depot, 0, capacity)
        self.origin = depot
        """Where the route under way began."""
        self.seen = np.empty(view.ROWS, np.int64)
        if first is not None:
            self._begin(first)
        self.unpaid = self._settle()
        """The length of routes that needed no decision, until a step reports it."""

    @property
    def finished(self) -> bool:
        """Whether every stop has a route."""
        return not len(self.left)

    def observe(self) -> Observation:
        """The view, its unit of length and the slots that may be chosen."""
        obs, unit = _blank(full_view=True), 1.0
        self.seen = np.full(view.ROWS, -1)
        if not self.finished:
            facts = obs["facts"][:, view.TREE_FACTS :]
            self.seen, unit = fleet_view.look(
                self._places, self.demands, self.left, self.vehicle, obs["view"], facts
            )
        slots = self.seen[view.FIRST_SLOT :]
        mask = (slots >= 0) & (self.demands[slots] <= self.vehicle.room)
        mask[0] = True
        return obs | {"action_mask": mask.view(np.int8), "scale": np.array(unit, np.float32)}

    def visit(self, slot: int) -> float:
        """Go to a slot of the last view. Returns the length that this settles."""
        if self.finished:
            length, self.unpaid = self.unpaid, 0.0
            return length
        stop, vehicle = int(self.seen[view.FIRST_SLOT + slot]), self.vehicle
        length, self.unpaid = self.unpaid + abs(self._places[stop] - self._places[vehicle.here]), 0
        if stop != vehicle.depot:
            self.routes[-1].append(stop)
            self.left = self.left[self.left != stop]
        other, room = vehicle.other, vehicle.room - int(self.demands[stop])
        if other != vehicle.depot and (
            stop == vehicle.depot or self.to_depot[other] > self.to_depot[stop]
        ):
            stop, other = other, stop
            self.routes[-1].reverse()
        self.vehicle = vehicle._replace(here=stop, other=other, room=room)
        return float(length + self._settle())

    def _begin(self, stop: int) -> None:
        room = self.vehicle.capacity - int(self.demands[stop])
        self.vehicle = self.vehicle._replace(here=stop, other=stop, room=room)
        self.routes.append([stop])
        self.origin, self.left = stop, self.left[self.left != stop]

    def _settle(self) -> float:
        """End routes that can take no more, and begin the next. Returns their last legs' length."""
        length = 0.0
        while True:
            here, other, depot, room, _ = self.vehicle
            if here != depot and not self.finished and self.demands[self.left].min() <= room:
                return length
            length += float(self.to_depot[here] + self.to_depot[other])
            if self.finished:
                return length
            self._begin(int(self.left[0]))

    def state_dict(self) -> State:
        """All but the map."""
        return {
            "left": self.left,
            "routes": [np.array(route) for route in self.routes],
            "vehicle": list(self.vehicle),
            "origin": self.origin,
            "unpaid": float(self.unpaid),
        }

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        self.left, self.vehicle = state["left"].copy(), Vehicle(*state["vehicle"])
        self.routes = [route.tolist() for route in state["routes"]]
        self.origin, self.unpaid = state["origin"], state["unpaid"]
