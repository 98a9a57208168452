"""Checks routes by driving them on paper, in the user's own numbers.

Every answer passes through here. It shares no load or time arithmetic with either solver.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.base.wording import counted
from relive.domains.routing.wording import rounded

if TYPE_CHECKING:
    from relive.domains.routing.problem import Problem

Route: TypeAlias = Sequence[int] | Array
TOLERANCE = 1e-9  # relative: enough for sums of decimals, such as 0.1 + 0.2 against 0.3


class Visit(NamedTuple):
    """The times of one call at a stop. Service begins at `arrival + wait`."""

    arrival: float
    wait: float
    departure: float


def exceeds(value: float | Array, limit: float | Array) -> Array:
    """Whether a value is above a limit by more than rounding explains."""
    return np.asarray(value > limit * (1 + TOLERANCE))


def cost(problem: "Problem", routes: Sequence[Route], vehicles: Sequence[int] | None) -> float:
    """The cost of routes, or a `UsageError` that names the first constraint they break."""
    _check_cover(problem, routes)
    if vehicles is None:
        vehicles = _implied_vehicles(problem, routes)
    if len(vehicles) != len(routes) or not set(vehicles) <= set(range(len(problem.kinds))):
        raise UsageError(f"Each route needs a vehicle from 0 to {len(problem.kinds) - 1}.")
    total, used = 0.0, Counter[int]()
    for number, (route, kind) in enumerate(zip(routes, vehicles, strict=True), 1):
        if len(route):
            if found := fault(problem, route, kind):
                raise UsageError(f"Route {number} {found}.")
            total += _price(problem, route, kind)
            used[kind] += 1
    limits = [(count, problem.kinds[kind].count) for kind, count in used.items()]
    for count, most in [*limits, (used.total(), problem.vehicles)]:
        if most is not None and count > most:
            raise UsageError(f"There are {count} routes for {counted(most, 'vehicle')}.")
    return total


def fault(problem: "Problem", route: Route, kind: int) -> str | None:
    """What is wrong with one route for one kind of vehicle, if anything."""
    vehicle, stops = problem.kinds[kind], np.asarray(route, np.int64)
    if problem.demands is not None and exceeds(problem.demands[stops].sum(), vehicle.capacity):
        return "carries more than the capacity"
    volumes = problem.volumes
    if volumes is not None and exceeds(volumes[stops].sum(), vehicle.volume_capacity):
        return "carries more than the volume capacity"
    if problem.is_plain:
        return None
    if exceeds(problem.legs(route, kind).sum(), vehicle.max_distance):
        return f"is longer than the limit of {vehicle.max_distance:g}"
    visits, times = problem.visits(route, kind), timetable(problem, route, kind)
    for stop, visit, (_, closes) in zip(
        visits, times, _windows(problem, visits, kind), strict=True
    ):
        if exceeds(visit.arrival, closes):
            arrival, end = problem.time(visit.arrival), problem.time(closes)
            return f"reaches {problem.name(stop)} at {arrival}, after {end}"
    if exceeds(times[-1].arrival, times[0].arrival + vehicle.shift):
        minutes = rounded(times[-1].arrival - times[0].arrival, vehicle.shift)
        return f"takes {minutes} minutes, more than the shift of {vehicle.shift:g}"
    return None


def timetable(problem: "Problem", route: Route, kind: int) -> list[Visit]:
    """The times of each of `problem.visits`.

    A vehicle sets out when its depot opens. If its shift is limited, or the day has no beginning
    but midnight, it sets out as much later as saves waiting.
    """
    visits = problem.visits(route, kind)
    windows = _windows(problem, visits, kind)
    if problem.durations is None:
        travel = problem.legs(route, kind) * problem.minutes_per_unit
    else:
        travel = problem.durations[visits[:-1], visits[1:]]
    service = np.zeros(len(visits)) if problem.service is None else problem.service[visits]
    if problem.start is None:
        service[-1] = 0  # The depot's time is for loading.

    def leaving_at(now: float) -> list[Visit]:
        times = []
        for leg, (opens, _), stay in zip([0, *travel], windows, service, strict=True):
            arrival = float(now + leg)
            now = float(max(arrival, opens) + stay)
            times.append(Visit(arrival, max(0.0, opens - arrival), now))
        return times

    earliest = windows[0][0]
    times = leaving_at(earliest)
    if problem.kinds[kind].shift == math.inf and (earliest > 0 or not problem.clock):
        return times
    waited, slack = 0.0, math.inf
    for visit, (_, closes) in zip(times, windows, strict=True):
        slack = min(slack, waited + closes - visit.arrival)
        waited += visit.wait
    return leaving_at(earliest + max(0, min(slack, waited)))


def _windows(problem: "Problem", visits: Array, kind: int) -> list[list[float]]:
    """When each visit may begin. At the depot, the vehicle's own hours bind too."""
    windows = [[0.0, math.inf]] * len(visits)
    if problem.windows is not None:
        windows = problem.windows[visits].tolist()
    begins, ends = problem.kinds[kind].hours
    windows[0] = windows[-1] = [max(windows[0][0], begins), min(windows[0][1], ends)]
    return windows


def _price(problem: "Problem", route: Route, kind: int) -> float:
    vehicle = problem.kinds[kind]
    return float(vehicle.fixed_cost + vehicle.distance_cost * problem.legs(route, kind).sum())


def _check_cover(problem: "Problem", routes: Sequence[Route]) -> None:
    stops = np.concatenate([[], *routes]).astype(np.int64)
    if ((stops < 0) | (stops >= len(problem))).any():
        raise UsageError(f"A route holds positions from 0 to {len(problem) - 1} only.")
    calls = np.bincount(stops, minlength=len(problem))
    if problem.has_fleet:
        calls[problem.depots] += 1
    elif len(routes) != 1:
        raise UsageError(f"Without a capacity there is one route, not {len(routes)}.")
    for stop in np.flatnonzero(calls != 1):
        raise UsageError(f"Stop {problem.name(int(stop))} is not visited exactly once.")
    if problem.start is not None and (stops[0], stops[-1]) != (problem.start, problem.depot):
        raise UsageError("A path begins at the start and ends at the depot.")


def _implied_vehicles(problem: "Problem", routes: Sequence[Route]) -> list[int]:
    """Who drives each route, where the routes alone say so."""
    kinds = range(len(problem.kinds))
    counts = [vehicle.count or 0 for vehicle in problem.kinds]
    if len(kinds) == 1:
        return [0] * len(routes)
    if not any(counts):  # With no end of vehicles, each route has the best for itself.
        return [
            min(kinds, key=lambda k: (bool(fault(problem, route, k)), _price(problem, route, k)))
            for route in routes
        ]
    if all(counts) and len(routes) == sum(counts):
        return [kind for kind in kinds for _ in range(counts[kind])]
    raise UsageError("The vehicles differ, so say which drives each route (Solution.vehicles).")
