"""What the policy sees of routes with a capacity. It has the shape and the columns of `view`.

The destination's row is the other end of the route under way, and the depot lies on the positive x
axis. The slots are the depot, the nearest stops, a few on the way to the depot, and one in each
direction for all the rest there. A row's facts tell of its demand and of the demand around it.
"""

import math
from typing import NamedTuple

import numpy as np

from relive.base.compiled import hot, inlined, summing
from relive.base.nested import Array
from relive.domains.routing.view import (
    DESTINATION,
    FIRST_SLOT,
    IS_DESTINATION,
    IS_VEHICLE,
    ROWS,
    VEHICLE,
    X,
    Y,
    describe,
)

DEPOT = FIRST_SLOT
NEAREST = 13
# A stop is on the way if its detour, plus one of these shares of the distance to it, is the least.
ON_THE_WAY = (0.3, 0.08, 0.02)
SECTORS = 5
TINY = 1e-9


class Vehicle(NamedTuple):
    """A route under way. `other` is its other end, which is the depot once that end is done."""

    here: int
    other: int
    depot: int
    room: int
    capacity: int


class _Left(NamedTuple):
    """The stops that are left, nearest first, in the view's frame. Loads are in capacities."""

    x: Array
    y: Array
    lengths: Array  # from the vehicle
    to_depot: Array
    loads: Array
    within: Array  # the load of this stop and all nearer ones
    fits: Array


def look(
    points: Array, demands: Array, stops: Array, vehicle: Vehicle, rows: Array, facts: Array
) -> tuple[Array, float]:
    """Fill `rows` and `facts`, which start as zeros, for the `stops` that are left.

    `points` are complex. Returns each row's stop or -1, and the unit of length.
    """
    offsets = points[stops] - points[vehicle.here]
    order = np.argsort(lengths := _lengths(offsets))
    stops, offsets = stops[order], offsets[order]
    unit = float(lengths[order[:NEAREST]].mean()) or 1.0
    other, home = (complex(points[end] - points[vehicle.here]) for end in vehicle[1:3])
    frame = (abs(home) / home if home else 1) / unit
    places, other, depot = offsets * frame, other * frame, complex(abs(home) / unit)
    apart = vehicle.other not in (vehicle.here, vehicle.depot)
    if (other if apart else places[:NEAREST].sum()).imag < 0:
        places, other = places.conj(), other.conjugate()
    loads = demands[stops] / vehicle.capacity
    left = _Left(
        places.real.copy(),
        places.imag.copy(),
        _lengths(places),
        _lengths(places - depot),
        loads,
        loads.cumsum(),
        demands[stops] <= vehicle.room,
    )

    describe(rows[VEHICLE], 0j, len(stops), places.mean())
    describe(rows[DESTINATION], other, 1, other)
    describe(rows[DEPOT], depot, 1, depot)
    rows[VEHICLE, IS_VEHICLE] = rows[DESTINATION, IS_DESTINATION] = 1
    shown, crowd_loads = np.full(ROWS, -1), np.zeros(ROWS)
    _fill_slots(left, rows, shown, crowd_loads, np.zeros(len(stops), np.bool_))
    room = vehicle.room / vehicle.capacity + TINY
    # How far the vehicle must look to find the load that it has room for.
    reach = max(0.5, left.lengths[left.within[:-1].searchsorted(room)])
    _add_facts(left, shown, crowd_loads, vehicle, room, reach, rows, facts)
    seen = np.where(shown >= 0, stops[shown], -1)
    seen[VEHICLE], seen[DESTINATION], seen[DEPOT] = vehicle.here, vehicle.other, vehicle.depot
    return seen, unit


def _lengths(offsets: Array) -> Array:
    return np.asarray(np.sqrt(offsets.real**2 + offsets.imag**2))


@hot
def _fill_slots(left: _Left, rows: Array, shown: Array, loads: Array, taken: Array) -> None:
    """Describe the stops in view, and note each row's index in `left` and its crowd's load."""
    row = DEPOT + 1
    for rank in range(min(NEAREST + len(ON_THE_WAY), len(taken))):
        index = rank if rank < NEAREST else _on_the_way(left, taken, ON_THE_WAY[rank - NEAREST])
        if index >= 0:
            place = complex(left.x[index], left.y[index])
            describe(rows[row], place, 1, place)
            shown[row], loads[row], taken[index] = index, left.loads[index], True
            row += 1

    for sector in range(SECTORS):
        first, crowd, total, load = 0, 0, 0j, 0.0
        for index in range(len(taken)):
            if not taken[index] and _sector(left, index) == sector:
                if not crowd or (left.fits[index] and not left.fits[first]):
                    first = index
                crowd, load = crowd + 1, load + left.loads[index]
                total += complex(left.x[index], left.y[index])
        if crowd:
            describe(rows[row], complex(left.x[first], left.y[first]), crowd, total / crowd)
            shown[row], loads[row] = first, load
            row += 1


@inlined
def _on_the_way(left: _Left, taken: Array, share: float) -> int:
    best, least = -1, math.inf
    for index in range(len(taken)):
        cost = (1 + share) * left.lengths[index] + left.to_depot[index]
        if cost < least and left.fits[index] and not taken[index]:
            best, least = index, cost
    return best


@inlined
def _sector(left: _Left, index: int) -> int:
    """Sectors are narrower towards the depot, where most of the stops that are left lie."""
    if left.x[index] > 0.94 * left.lengths[index]:
        return 0
    return int((1 if left.x[index] > 0.42 * left.lengths[index] else 2) + 2 * (left.y[index] < 0))


@hot
def _add_facts(
    left: _Left,
    shown: Array,
    crowd_loads: Array,
    vehicle: Vehicle,
    room: float,
    reach: float,
    rows: Array,
    facts: Array,
) -> None:
    total, depot = left.within[-1], np.float64(rows[DEPOT, X])
    typical, needed = total / len(left.loads) + TINY, total + 1 - room
    common = (
        1.0,  # There is a capacity.
        2 * room - 1,
        _level(room / typical / 4),
        _level(8 * typical),
        _level(total / room / 4),
        2 * (math.ceil(needed - 1e-6) - needed),  # the room that may go unused without a new route
        _level(depot / 4),
        math.log(reach),
        np.float64(vehicle.other == vehicle.depot),
        np.float64(vehicle.other == vehicle.here),
    )
    for row in range(ROWS):
        index = shown[row]
        if index < 0 and row > DEPOT:
            break
        x, y = np.float64(rows[row, X]), np.float64(rows[row, Y])
        length, to_depot = math.hypot(x, y), math.hypot(x - depot, y)
        load = left.loads[index] if index >= 0 else 0.0
        own = (
            3.0 * (row == DEPOT),
            np.float64(index >= 0 and not left.fits[index]),
            math.log1p(load / typical),
            min(load / room, 1.5),
            _level(max(room - load, 0) / typical),
            _level(crowd_loads[row] / room),
            _level(left.within[index] / room) if index >= 0 else 0.0,
            math.asinh(to_depot - depot),
            _level(2 * max(length + to_depot - depot, 0)),  # the detour on the way to the depot
            _level(to_depot / 4),
        )
        near, wide = _around(left, x, y, to_depot, 0.8), _around(left, x, y, to_depot, reach)
        around = (
            _level(near[0] / typical / 2),
            _level(2 * near[1] / typical),
            _level(2 * wide[0] / room),
            _level(4 * wide[1] / room),
        )
        for column, fact in enumerate(common + own + around + near[2:] + wide[2:]):
            facts[row, column] = fact


@inlined
def _level(ratio: float) -> float:
    """The logarithm, held between -3 and 3."""
    return math.log(min(ratio + 0.05, 20.0))


@summing
def _around(
    left: _Left, x: float, y: float, to_depot: float, radius: float
) -> tuple[float, float, float, float]:
    """The load near a place, the part of it that is farther from the depot, and where it lies."""
    total, outer, mean_x, mean_y, inverse = TINY, 0.0, 0.0, 0.0, 1 / radius
    for index in range(len(left.x)):
        dx, dy = (left.x[index] - x) * inverse, (left.y[index] - y) * inverse
        spread = 1 + 0.5 * (dx * dx + dy * dy)
        load = left.loads[index] / (spread * spread * spread)
        total += load
        outer += load * (left.to_depot[index] > to_depot + 1e-3)
        mean_x += load * dx
        mean_y += load * dy
    return total, outer, math.tanh(2 * mean_x / total), math.tanh(2 * mean_y / total)
