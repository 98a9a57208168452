"""The search's routes under a capacity, as labels for a `PartialFleet`."""

import numpy as np

from relive.base.compiled import kernel
from relive.base.nested import Array
from relive.domains.routing.building import Observation, PartialFleet
from relive.domains.routing.fleet_view import DEPOT, Vehicle
from relive.domains.routing.problem import Problem
from relive.domains.routing.search.budget import Budget
from relive.domains.routing.search.fleet import FleetSearch
from relive.domains.routing.search.improve import search_routes
from relive.domains.routing.search.neighbors import nearby
from relive.domains.routing.view import DESTINATION, FIRST_SLOT, ROWS, VEHICLE

STEPS_PER_STOP = 80
REPAIR_STOPS, REPAIR_STEPS = 40, 400  # A repair takes the nearest routes, up to so many stops.


def plan_routes(points: Array, demands: Array, capacity: int) -> Array:
    """Short routes from stop 0, one after another, with that depot before and after each."""
    problem = Problem(points, demands=demands, capacity=capacity)
    return _joined(search_routes(problem, Budget(steps=STEPS_PER_STOP * len(points)), seed=0))


def labels_for(fleet: PartialFleet, plan: Array) -> tuple[Observation, int]:
    """The labels of the last view, and the plan's next stop.

    If the view does not show that stop, the action is the first one after it that it does show.
    """
    at = int((plan == fleet.vehicle.here).argmax())
    way = _way_on(fleet, int(plan[at - 1]), int(plan[at + 1]))
    row, successors, members = _read(plan, way, fleet.to_depot, fleet.seen, fleet.vehicle)
    labels = {"teacher": np.array(row - FIRST_SLOT), "successors": successors, "members": members}
    return labels, int(plan[at + way])


def _way_on(fleet: PartialFleet, before: int, after: int) -> int:
    """1 or -1: away from where the vehicle came from, or else to the nearer of the two stops."""
    here, other, depot, *_ = fleet.vehicle
    if other != here:
        return 1 if before == [depot, *fleet.routes[-1]][-2] else -1
    if depot in (before, after):
        return 1 if before == depot else -1
    return (
        1 if np.diff(np.hypot(*(fleet.points[[after, before]] - fleet.points[here]).T)) > 0 else -1
    )


def repaired(fleet: PartialFleet, plan: Array) -> Array:
    """A plan that goes on from where the vehicle is, after it has left `plan`."""
    here, other, depot, room, capacity = fleet.vehicle
    kept = {*fleet.left.tolist(), fleet.origin}
    pieces = np.split(plan, np.flatnonzero(plan == depot))
    routes = [route for piece in pieces if (route := [s for s in piece.tolist() if s in kept])]
    away = np.linalg.norm(fleet.points - fleet.points[here], axis=1)
    away[fleet.origin] = -1
    routes.sort(key=lambda route: away[route].min())
    cuts = np.cumsum([len(route) for route in routes])
    count = max(2, int(cuts.searchsorted(REPAIR_STOPS)) + 1)

    # The route under way counts as one stop, entered at its other end and left at the vehicle.
    stops = np.concatenate([[depot], *routes[:count]])
    begun = stops == fleet.origin
    exits, entries = (fleet.points[np.where(begun, end, stops)] for end in (here, other))
    problem = Problem(
        matrix=np.linalg.norm(exits[:, None] - entries, axis=2),
        demands=np.where(begun, capacity - room, fleet.demands[stops]),
        capacity=capacity,
    )
    own, *others = np.split(np.arange(1, len(stops)), cuts[:count][:-1])
    first = [min(own, own[::-1], key=lambda route: problem.legs(route).sum())]
    if fleet.demands[stops[own[~begun[own]]]].sum() > room:
        first = [own[begun[own]], own[~begun[own]]]
    search = FleetSearch(problem, first + others, nearby(problem, REPAIR_STOPS // 2), seed=0)
    search.advance(REPAIR_STEPS, progress=0.8)

    found = []
    for route in (stops[route].tolist() for route in search.best()):
        if fleet.origin in route:
            at = route.index(fleet.origin)
            cut = [depot] if other == depot else []
            route[at : at + 1] = cut + fleet.routes[-1]
        found.append(route)
    return _joined(found + routes[count:])


def _joined(routes: list[list[int]]) -> Array:
    return np.array([0, *(stop for route in routes for stop in (*route, 0))])


@kernel
def _read(
    plan: Array, way: int, to_depot: Array, seen: Array, vehicle: Vehicle
) -> tuple[int, Array, Array]:
    """The teacher's row, each row's successor, and the route's members."""
    position, row_of = np.zeros(len(to_depot), np.int64), np.full(len(to_depot), -1, np.int8)
    position[plan] = np.arange(len(plan))
    for row in range(DEPOT, ROWS):
        if seen[row] >= 0:
            row_of[seen[row]] = row
    at = position[vehicle.here]
    ahead = at + way
    while row_of[plan[ahead]] < 0:
        ahead += way

    successors, members = np.full(ROWS, -1, np.int8), np.full(ROWS, -1, np.int8)
    successors[VEHICLE] = row_of[plan[at + way]]
    if vehicle.other != vehicle.depot:
        successors[DESTINATION] = row_of[plan[position[vehicle.other] - way]]
    for row in range(DEPOT + 1, ROWS):
        if seen[row] < 0:
            break
        first = last = place = position[seen[row]]
        while plan[first - 1] != vehicle.depot:
            first -= 1
        while plan[last + 1] != vehicle.depot:
            last += 1
        members[row] = first <= at <= last
        # A route is driven both ways from its farthest stop.
        origin = at if members[row] else first + to_depot[plan[first : last + 1]].argmax()
        if place != origin:
            successors[row] = row_of[plan[place + (1 if place > origin else -1)]]
    return row_of[plan[ahead]], successors, members
