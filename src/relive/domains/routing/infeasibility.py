"""Why there is no plan: which stops cannot be served, and what keeps them out."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.base.wording import counted, listed
from relive.domains.routing.checker import exceeds
from relive.domains.routing.problem import Problem
from relive.domains.routing.vehicles import Vehicle
from relive.domains.routing.wording import rounded

Driven = list[tuple[list[int], int]]  # routes, each with its kind of vehicle


def refuse_unreachable(problem: Problem, lengths: Array, minutes: Array) -> None:
    """Refuse stops that no vehicle could serve even if it had nothing else to do.

    `minutes` is the time from the start of service at one stop to the arrival at another.
    """
    depots = problem.depots
    least = {
        depot: [
            _shortest(problem, table, depot) for table in (minutes, minutes.T, lengths, lengths.T)
        ]
        for depot in depots
    }
    unserved = np.setdiff1d(np.arange(len(problem)), depots)
    reasons: dict[int, tuple[float, str]] = {}
    for vehicle in {replace(kind, name="", count=1): None for kind in problem.kinds}:
        assert vehicle.depot is not None
        there, back, out, home = least[vehicle.depot]
        found = dict(_obstacles(problem, vehicle, unserved, there, back, out + home))
        unserved = np.array(list(found), np.int64)
        for stop, reason in found.items():  # The vehicle that comes nearest says the most.
            reasons[stop] = max(reasons.get(stop, reason), reason)
    if len(unserved):
        lines = [f"{problem.name(stop)}: {reasons[stop][1]}" for stop in unserved]
        heading = f"No plan is feasible. No vehicle can serve {counted(len(lines), 'stop')}"
        raise UsageError(_report(problem, heading, lines))


def refuse_cut_off(problem: Problem) -> None:
    """Refuse stops that a matrix gives no road to, or none back from."""
    if (closed := _closed_roads(problem)) is None:
        return
    origins = problem.depots if problem.start is None else [problem.start]
    there, back = _reached(~closed, origins), _reached(~closed.T, problem.depots)
    lines = [
        f"{problem.name(stop)}: no road leads {'back from' if there[stop] else 'to'} it"
        for stop in np.flatnonzero(~(there & back)).tolist()
    ]
    if lines:
        heading = f"No plan is feasible, with {counted(len(lines), 'stop')} out of reach"
        raise UsageError(f"{heading}:\n  " + listed(lines, "\n  "))


def refuse_closed_roads(problem: Problem, driven: Driven) -> None:
    """Refuse routes that go where a matrix says that there is no road."""
    if (closed := _closed_roads(problem)) is None:
        return
    lines = [
        f"{problem.name(start)} to {problem.name(end)}"
        for route, kind in driven
        for start, end in itertools.pairwise(problem.visits(route, kind).tolist())
        if closed[start, end]
    ]
    if lines:
        raise UsageError(
            "No feasible plan was found. The best try goes where there is no road: "
            f"{listed(lines)}. Give the length of the way round, if there is one."
        )


def _closed_roads(problem: Problem) -> Array | None:
    """Where a matrix has a number such as 999999 or 1e9, far above all its other ones."""
    closed = None
    for table in problem.matrix, problem.durations:
        if table is not None and (limit := _no_road(table)) < math.inf:
            closed = table >= limit if closed is None else closed | (table >= limit)
    return closed


def _no_road(table: Array) -> float:
    """The least number that stands for no road, or infinity."""
    limit, top = math.inf, float(table.max())
    for _ in range(3):  # A matrix may mix a few such numbers.
        is_nines = re.fullmatch(r"9{3,}(\.9+)?", f"{top:.15g}") is not None
        if not (is_nines or top >= 1e9 or (top >= 1e5 and math.log10(top).is_integer())):
            break
        below = float(table.max(where=table < top, initial=0))
        if top >= (5 if is_nines else 100) * below > 0:
            limit = top
        top = below
    return limit


def _reached(roads: Array, origins: list[int]) -> Array:
    reached = frontier = np.isin(np.arange(len(roads)), origins)
    while frontier.any():
        frontier = roads[frontier].any(axis=0) & ~reached
        reached = reached | frontier
    return reached


def shortfall(problem: Problem) -> str | None:
    """Says so if the whole fleet is too small for the whole load."""
    for loads, limit in measures(problem):
        rooms = [
            getattr(kind, limit)
            for kind in problem.kinds
            for _ in range(min(kind.count or len(problem), len(problem)))
        ]
        room = sum(sorted(rooms, reverse=True)[: problem.vehicles])
        if exceeds(loads.sum(), room):
            words = limit.replace("_", " ")
            return f"the loads add up to {loads.sum():.12g}, and the fleet's {words} to {room:.12g}"
    return None


def incomplete(problem: Problem, driven: Driven) -> UsageError:
    """The error for a plan that is feasible but leaves stops out."""
    served = {*problem.depots, *(stop for route, _ in driven for stop in route)}
    left_out = [stop for stop in range(len(problem)) if stop not in served]
    proof = shortfall(problem)
    heading = (
        f"No plan is feasible: {proof}. "
        if proof
        else "No feasible plan was found; more vehicles, or more --seconds, may give one. "
    ) + f"The best try, with {counted(len(driven), 'route')}, leaves out "
    lines = [f"{problem.name(stop)}: {_crowded_out(problem, driven, stop)}" for stop in left_out]
    return UsageError(_report(problem, heading + counted(len(lines), "stop"), lines))


def _report(problem: Problem, heading: str, lines: list[str]) -> str:
    if problem.has_deadlines and problem.durations is None:
        speed = f"{60 / problem.minutes_per_unit:g} {problem.unit or 'units'}"
        heading += f", at {speed} an hour (--speed)"
    return heading + ":\n  " + listed(lines, "\n  ")


def measures(problem: Problem) -> list[tuple[Array, str]]:
    """Each kind of load that the stops have, with the field of `Vehicle` that limits it."""
    both = (problem.demands, "capacity"), (problem.volumes, "volume_capacity")
    return [(loads, limit) for loads, limit in both if loads is not None]


def _shortest(problem: Problem, table: Array, depot: int) -> Array:
    """The least sum from the depot to each stop. In a matrix, a detour may be the shorter way."""
    best, settled = table[depot].copy(), np.zeros(len(problem), np.bool_)
    best[depot] = 0
    for _ in range(len(problem)):  # Dijkstra
        nearest = np.where(settled, np.inf, best).argmin()
        settled[nearest] = True
        np.minimum(best, best[nearest] + table[nearest], out=best)
    return np.asarray(best)


def _obstacles(
    problem: Problem, vehicle: Vehicle, stops: Array, there: Array, back: Array, length: Array
) -> Iterator[tuple[int, tuple[float, str]]]:
    """Those of the stops that the vehicle cannot serve, with how near it comes and the reason."""
    always = np.tile([0, math.inf], (len(problem), 1))
    opens, closes = (always if problem.windows is None else problem.windows).T
    leaves = max(opens[vehicle.depot], vehicle.hours[0])
    due = min(closes[vehicle.depot], vehicle.hours[1])
    for stop in stops.tolist():
        arrival, trip = leaves + there[stop], there[stop] + back[stop]
        returns = max(arrival, opens[stop]) + back[stop]
        if any(loads[stop] > getattr(vehicle, limit) for loads, limit in measures(problem)):
            yield stop, (-math.inf, "no one vehicle has room for its load")
        elif exceeds(arrival, closes[stop]):
            times = problem.time(closes[stop]), problem.time(arrival)
            yield stop, (-trip, "it closes at {}, and the earliest arrival is {}".format(*times))
        elif exceeds(returns, due):
            times = problem.time(returns), problem.time(due)
            yield stop, (-trip, "the earliest return is {}, and the day ends at {}".format(*times))
        elif exceeds(trip, vehicle.shift):
            needs = f"the trip takes {rounded(trip, trip)} minutes"
            yield stop, (-trip, f"{needs}, and the shift is {vehicle.shift:g}")
        elif exceeds(length[stop], vehicle.max_distance):
            needs = f"the trip is {rounded(length[stop], length[stop])} long"
            yield stop, (-trip, f"{needs}, and the limit is {vehicle.max_distance:g}")


def _crowded_out(problem: Problem, driven: Driven, stop: int) -> str:
    """Why a stop that could be served alone fits into none of the routes."""

    def has_room(route: list[int], kind: int) -> bool:
        return not any(
            exceeds(loads[[stop, *route]].sum(), getattr(problem.kinds[kind], limit))
            for loads, limit in measures(problem)
        )

    if measures(problem) and not any(has_room(route, kind) for route, kind in driven):
        amounts = " and ".join(f"{loads[stop]:.12g}" for loads, _ in measures(problem))
        return f"no route has room left for its load of {amounts}"
    if problem.windows is not None and problem.windows[stop, 1] < math.inf:
        opens, closes = map(problem.time, problem.windows[stop])
        return f"no route can fit in a visit between {opens} and {closes}"
    return f"no route has {'time' if problem.has_deadlines else 'distance'} left for it"
