"""The search for several vehicles: remove strings of nearby stops, put them back, and anneal.

This is slack induction by string removals (Christiaens and Vanden Berghe, 2020).
"""

from typing import NamedTuple

import numpy as np

from relive.base.compiled import hot, inlined, kernel
from relive.base.nested import Array
from relive.base.splitmix import random_below, random_fraction, random_state
from relive.domains.routing.distances import Metric, distance, faster
from relive.domains.routing.problem import Problem
from relive.domains.routing.search.annealing import tolerated_loss

NEIGHBORS = 64
MEAN_REMOVED = 10
LONGEST_STRING = 10
SKIPPED_SHARE = 0.01  # of the places where a stop could go
LONG_ROUTE = 48  # A longer route is tried only at its ends and beside the stop's neighbours.
NEIGHBORS_TRIED = 24
FIRST_TEMPERATURE, LAST_TEMPERATURE = 1.0, 0.03  # in mean legs of the first routes

LEDGER = np.dtype([("length", "f8"), ("best", "f8"), ("routes", "i8")])
REMOVAL = np.dtype([("stop", "i8"), ("after", "i8"), ("route", "i8")])


class Rules(NamedTuple):
    """What the kernels need of a problem with a capacity."""

    metric: Metric
    symmetric: bool
    depot: int
    demands: Array
    capacity: int
    neighbors: Array  # (stops, NEIGHBORS), nearest first


class Routes(NamedTuple):
    """Each route is a ring of nodes. Node i is stop i, and node `stops + r` is route r's depot."""

    after: Array  # (2 * stops,): the next node
    before: Array
    leg: Array  # (2 * stops,): the distance to the next node
    route: Array  # (2 * stops,): a node's route, or -1 for a stop that is on none
    load: Array  # (stops,): by route
    size: Array  # (stops,): the number of stops, by route
    ledger: Array  # (1,) LEDGER; `routes` counts those that have ever been used


class FleetSearch:
    """Improves routes under a capacity, a number of steps at a time."""

    def __init__(self, problem: Problem, routes: list[Array], neighbors: Array, seed: int) -> None:
        size = len(problem)
        metric = faster(problem.metric)
        self._rules = Rules(metric, problem.symmetric, problem.depot, *problem.loads, neighbors)
        self._routes = Routes(
            after=np.arange(2 * size),
            before=np.arange(2 * size),
            leg=np.zeros(2 * size),
            route=np.concatenate([np.full(size, -1), np.arange(size)]),
            load=np.zeros(size, np.int64),
            size=np.zeros(size, np.int64),
            ledger=np.zeros(1, LEDGER),
        )
        numbers = np.repeat(np.arange(len(routes)), [len(route) for route in routes])
        _fill(self._rules, self._routes, np.concatenate(routes), numbers)
        self._best = self._routes.after.copy()
        self._random = random_state(seed)
        self._scale = float(np.abs(self._routes.leg[:size]).sum()) / size

    def advance(self, steps: int, progress: float) -> None:
        """Ruin and recreate `steps` times, at a temperature that falls with `progress`."""
        heat = FIRST_TEMPERATURE * (LAST_TEMPERATURE / FIRST_TEMPERATURE) ** progress
        _advance(self._rules, self._routes, self._best, self._random, steps, heat * self._scale)

    def best(self) -> list[list[int]]:
        """The shortest routes so far, without the depot."""
        after, size = self._best.tolist(), len(self._best) // 2
        routes: list[list[int]] = []
        for stop in after[size:]:
            if stop < size:
                routes.append([])
            while stop < size:
                routes[-1].append(stop)
                stop = after[stop]
        return routes


@hot
def _fill(rules: Rules, routes: Routes, stops: Array, numbers: Array) -> None:
    for index in range(len(stops)):
        _insert(rules, routes, stops[index], routes.before[len(rules.demands) + numbers[index]])
    routes.ledger[0]["best"] = routes.ledger[0]["length"]


@kernel
def _advance(
    rules: Rules, routes: Routes, best: Array, random: Array, steps: int, temperature: float
) -> None:
    ledger = routes.ledger[0]
    removed = np.empty(len(rules.demands), REMOVAL)
    waiting, keys = np.empty(len(removed), np.int64), np.empty(len(removed))
    for _ in range(steps):
        length = ledger["length"]
        limit = length + tolerated_loss(random, temperature)
        count = _ruin(rules, routes, removed, random)
        _sort(rules, removed, count, waiting, keys, random)
        placed = 0
        while placed < count and ledger["length"] <= limit:  # an insertion hardly ever shortens
            stop = waiting[placed]
            _insert(rules, routes, stop, _cheapest_place(rules, routes, stop, random))
            placed += 1
        if ledger["length"] > limit:
            for index in range(placed):
                _remove(rules, routes, waiting[index])
            for index in range(count - 1, -1, -1):
                _insert(rules, routes, removed[index]["stop"], removed[index]["after"])
            ledger["length"] = length
        elif ledger["length"] < ledger["best"]:
            ledger["best"] = ledger["length"]
            for node in range(len(removed) + ledger["routes"]):
                best[node] = routes.after[node]


@hot
def _ruin(rules: Rules, routes: Routes, removed: Array, random: Array) -> int:
    """Remove a string from each of a few routes near a random stop. Returns the stops' number."""
    size = len(rules.demands)
    longest = min(LONGEST_STRING, (size - 1) / routes.ledger[0]["routes"])
    strings = 1 + int(random_fraction(random) * (4 * MEAN_REMOVED / (1 + longest) - 1))
    centre, count = random_below(random, size), 0
    for rank in range(-1, rules.neighbors.shape[1]):
        stop = centre if rank < 0 else rules.neighbors[centre, rank]
        route = routes.route[stop]
        for index in range(count):
            route = -1 if removed[index]["route"] == route else route
        if route >= 0:
            length = 1 + int(random_fraction(random) * min(routes.size[route], longest))
            count = _remove_string(rules, routes, stop, length, removed, count, random)
            strings -= 1
            if not strings:
                break
    return count


@inlined
def _remove_string(
    rules: Rules, routes: Routes, stop: int, length: int, removed: Array, count: int, random: Array
) -> int:
    """Remove `length` stops around one. Half of the time, some in their midst are spared."""
    size, route = len(rules.demands), routes.route[stop]
    spared, gap = 0, length
    if 1 < length < routes.size[route] and random_fraction(random) < 0.5:
        spared, gap = 1, 1 + random_below(random, length - 1)
        while length + spared < routes.size[route] and random_fraction(random) > 0.1:
            spared += 1
    first = last = stop
    backwards = random_below(random, length + spared)
    for step in range(length + spared - 1):
        if routes.after[last] >= size or (step < backwards and routes.before[first] < size):
            first = routes.before[first]
        else:
            last = routes.after[last]
    for step in range(length + spared):
        stop, first = first, routes.after[first]
        if not gap <= step < gap + spared:
            removal = removed[count]
            removal["stop"], removal["after"], removal["route"] = stop, routes.before[stop], route
            _remove(rules, routes, stop)
            count += 1
    return count


@hot
def _sort(
    rules: Rules, removed: Array, count: int, waiting: Array, keys: Array, random: Array
) -> None:
    """Order the removed stops at random, by demand, or by their distance from the depot."""
    rule = random_below(random, 11)
    for index in range(count):
        stop = removed[index]["stop"]
        if rule < 4:
            key = random_fraction(random)
        elif rule < 8:
            key = random_fraction(random) - rules.demands[stop]
        else:
            key = distance(rules.metric, rules.depot, stop) * (-1 if rule < 10 else 1)
        while index and keys[index - 1] > key:
            waiting[index], keys[index] = waiting[index - 1], keys[index - 1]
            index -= 1
        waiting[index], keys[index] = stop, key


@inlined
def _cheapest_place(rules: Rules, routes: Routes, stop: int, random: Array) -> int:
    """The node after which a stop adds least, on a route with room for it or on a new one."""
    size, room = len(rules.demands), rules.capacity - rules.demands[stop]
    empty, any_long = routes.ledger[0]["routes"], False
    cheapest = (np.inf, -1)
    for route in range(empty):
        if routes.load[route] > room:
            continue
        node = size + route
        if routes.size[route] == 0:
            empty = route
        elif routes.size[route] > LONG_ROUTE:
            cheapest, any_long = _try_beside(rules, routes, stop, node, cheapest, random), True
        else:
            inward = _between(rules, node, stop)
            for _ in range(routes.size[route] + 1):
                following = routes.after[node]
                outward = _between(rules, stop, following)
                cheapest = _cheaper(cheapest, inward + outward - routes.leg[node], node, random)
                inward = outward if rules.symmetric else _between(rules, following, stop)
                node = following
    for rank in range(min(NEIGHBORS_TRIED, rules.neighbors.shape[1]) if any_long else 0):
        node = rules.neighbors[stop, rank]
        route = routes.route[node]
        if route >= 0 and routes.size[route] > LONG_ROUTE and routes.load[route] <= room:
            cheapest = _try_beside(rules, routes, stop, node, cheapest, random)
    alone = _between(rules, rules.depot, stop) + _between(rules, stop, rules.depot)
    return size + empty if alone < cheapest[0] else cheapest[1]


@hot
def _try_beside(
    rules: Rules, routes: Routes, stop: int, node: int, cheapest: tuple[float, int], random: Array
) -> tuple[float, int]:
    for place in (routes.before[node], node):
        added = _between(rules, place, stop) + _between(rules, stop, routes.after[place])
        cheapest = _cheaper(cheapest, added - routes.leg[place], place, random)
    return cheapest


@inlined
def _cheaper(
    cheapest: tuple[float, int], added: float, place: int, random: Array
) -> tuple[float, int]:
    if added < cheapest[0] and random_fraction(random) >= SKIPPED_SHARE:
        return added, place
    return cheapest


@inlined
def _between(rules: Rules, a: int, b: int) -> float:
    size = len(rules.demands)
    return distance(rules.metric, a if a < size else rules.depot, b if b < size else rules.depot)


@inlined
def _insert(rules: Rules, routes: Routes, stop: int, after: int) -> None:
    route, following, ledger = routes.route[after], routes.after[after], routes.ledger[0]
    _join(rules, routes, after, stop)
    routes.leg[stop] = 0
    _join(rules, routes, stop, following)
    routes.route[stop] = route
    routes.load[route] += rules.demands[stop]
    routes.size[route] += 1
    ledger["routes"] = max(ledger["routes"], route + 1)


@inlined
def _remove(rules: Rules, routes: Routes, stop: int) -> None:
    route = routes.route[stop]
    routes.ledger[0]["length"] -= routes.leg[stop]
    _join(rules, routes, routes.before[stop], routes.after[stop])
    routes.route[stop] = -1
    routes.load[route] -= rules.demands[stop]
    routes.size[route] -= 1


@inlined
def _join(rules: Rules, routes: Routes, a: int, b: int) -> None:
    leg = _between(rules, a, b) if a != b else 0.0
    routes.ledger[0]["length"] += leg - routes.leg[a]
    routes.after[a], routes.before[b], routes.leg[a] = b, a, leg
