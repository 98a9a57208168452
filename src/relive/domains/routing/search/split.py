"""Cutting one long tour into routes that fit a capacity (Beasley, 1983)."""

import numpy as np

from relive.base.compiled import kernel
from relive.base.nested import Array
from relive.domains.routing.distances import distances
from relive.domains.routing.problem import Problem


def split(problem: Problem, stops: Array) -> list[list[int]]:
    """The shortest routes that visit the stops in this order. `stops` leaves out the depot."""
    if not len(stops):
        return []
    stops, depot = np.ascontiguousarray(stops), np.full(len(stops), problem.depot)
    along = np.append(0, distances(problem.metric, stops[:-1], stops[1:]).cumsum())
    opening = distances(problem.metric, depot, stops) - along
    closing = distances(problem.metric, stops, depot) + along
    demands, capacity = problem.loads
    first_of = _first_stops(opening, closing, np.append(0, demands[stops].cumsum()), capacity)
    routes, end = [], len(stops)
    while end:
        routes.append(stops[first_of[end - 1] : end].tolist())
        end = first_of[end - 1]
    return routes[::-1]


@kernel
def _first_stops(opening: Array, closing: Array, load_before: Array, capacity: int) -> Array:
    """For each stop, where the route begins that ends there in the best plan up to it.

    A route from i to j costs `opening[i] + closing[j]`, so the best i is the minimum over a
    sliding window, which a queue gives in linear time (Vidal, 2016).
    """
    first_of, queue = np.empty(len(opening), np.int64), np.empty(len(opening), np.int64)
    cost_from, head, tail, cost = np.empty(len(opening)), 0, 0, 0.0
    for stop in range(len(opening)):
        cost_from[stop] = cost + opening[stop]
        while tail > head and cost_from[queue[tail - 1]] >= cost_from[stop]:
            tail -= 1
        queue[tail], tail = stop, tail + 1
        while load_before[stop + 1] - load_before[queue[head]] > capacity:
            head += 1
        first_of[stop] = queue[head]
        cost = cost_from[queue[head]] + closing[stop]
    return first_of
