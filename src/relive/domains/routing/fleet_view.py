"""What the policy sees of routes with a capacity. It has the shape and the columns of `view`.

The destination's row is the other end of the route under way, and the depot lies on the positive x
axis. The slots are the depot, the nearest stops, a few on the way to the depot, and one in each
direction for all the rest there. A row's facts tell of its demand and of the demand around it.
"""

import math
from typing import NamedTuple

import numpy as np

from relive.base.compiled import kernel
from relive.base.nested import Array
from relive.domains.routing.view import (
    DESTINATION,
    FIRST_SLOT,
    IS_DESTINATION,
    IS_VEHICLE,
    ROWS,
    VEHICLE,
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

    places: Array  # complex
    lengths: Array  # from the vehicle
    to_depot: Array
    loads: Array
    fits: Array


@kernel
def look(
    points: Array, demands: Array, stops: Array, vehicle: Vehicle, rows: Array, facts: Array
) -> tuple[Array, float]:
    """Fill `rows` and `facts`, which start as zeros, for the `stops` that are left.

    `points` are complex. Returns each row's stop or -1, and the unit of length.
    """
    offsets = points[stops] - points[vehicle.here]
    order = np.argsort(_lengths(offsets))
    stops, offsets = stops[order], offsets[order]
    unit = _lengths(offsets[:NEAREST]).mean() or 1.0
    home = points[vehicle.depot] - points[vehicle.here]
    frame = (abs(home) / home if home != 0 else 1 + 0j) / unit
    places, other = offsets * frame, (points[vehicle.other] - points[vehicle.here]) * frame
    apart = vehicle.other != vehicle.here and vehicle.other != vehicle.depot
    if (other if apart else places[:NEAREST].sum()).imag < 0:
        places, other = np.conj(places), other.conjugate()
    depot, loads = abs(home) / unit + 0j, demands[stops] / vehicle.capacity
    fits = demands[stops] <= vehicle.room
    left = _Left(places, _lengths(places), _lengths(places - depot), loads, fits)

    describe(rows[VEHICLE], 0j, len(stops), places.mean())
    describe(rows[DESTINATION], other, 1, other)
    describe(rows[DEPOT], depot, 1, depot)
    rows[VEHICLE, IS_VEHICLE] = rows[DESTINATION, IS_DESTINATION] = 1
    shown, crowd_loads = _fill_slots(left, rows)
    _add_facts(left, shown, crowd_loads, vehicle, rows, facts)
    seen = np.where(shown >= 0, stops[shown], -1)
    seen[VEHICLE], seen[DESTINATION], seen[DEPOT] = vehicle.here, vehicle.other, vehicle.depot
    return seen, unit


@kernel
def _lengths(offsets: Array) -> Array:
    return np.asarray(np.sqrt(offsets.real**2 + offsets.imag**2))


@kernel
def _fill_slots(left: _Left, rows: Array) -> tuple[Array, Array]:
    """Describe the stops in view. Returns each row's index in `left` or -1, and its crowd's load."""
    shown, loads = np.full(ROWS, -1), np.zeros(ROWS)
    taken, row = np.zeros(len(left.places), np.bool_), DEPOT + 1
    for rank in range(min(NEAREST + len(ON_THE_WAY), len(taken))):
        index = rank
        if rank >= NEAREST:
            weight = 1 + ON_THE_WAY[rank - NEAREST]
            costs = np.where(taken | ~left.fits, np.inf, weight * left.lengths + left.to_depot)
            index = int(costs.argmin())
            if costs[index] == np.inf:
                break
        describe(rows[row], left.places[index], 1, left.places[index])
        shown[row], loads[row], taken[index] = index, left.loads[index], True
        row += 1

    crowds, sums = np.zeros(SECTORS, np.int64), np.zeros(SECTORS, np.complex128)
    totals, first = np.zeros(SECTORS), np.zeros(SECTORS, np.int64)
    for index in range(len(taken)):
        if not taken[index]:
            sector = _sector(left.places[index], left.lengths[index])
            if not crowds[sector] or (left.fits[index] and not left.fits[first[sector]]):
                first[sector] = index
            crowds[sector] += 1
            sums[sector] += left.places[index]
            totals[sector] += left.loads[index]
    for sector in range(SECTORS):
        crowd = crowds[sector]
        if crowd:
            describe(rows[row], left.places[first[sector]], crowd, sums[sector] / crowd)
            shown[row], loads[row] = first[sector], totals[sector]
            row += 1
    return shown, loads


@kernel
def _sector(place: complex, length: float) -> int:
    """Sectors are narrower towards the depot, where most of the stops that are left lie."""
    if place.real > 0.94 * length:
        return 0
    return (1 if place.real > 0.42 * length else 2) + 2 * (place.imag < 0)


@kernel
def _add_facts(
    left: _Left, shown: Array, crowd_loads: Array, vehicle: Vehicle, rows: Array, facts: Array
) -> None:
    room, within = vehicle.room / vehicle.capacity + TINY, np.cumsum(left.loads)
    typical, depot = within[-1] / len(within) + TINY, np.float64(rows[DEPOT, 0])
    # How far the vehicle must look to find the load that it has room for.
    reach = max(0.5, left.lengths[min(np.searchsorted(within, room), len(within) - 1)])
    needed = within[-1] + 1 - room
    common = (
        1.0,
        2 * room - 1,
        _level(room / typical / 4),
        _level(8 * typical),
        _level(within[-1] / room / 4),
        2 * (math.ceil(needed - 1e-6) - needed),  # the room that may go unused without a new route
        _level(depot / 4),
        math.log(reach),
        np.float64(vehicle.other == vehicle.depot),
        np.float64(vehicle.other == vehicle.here),
    )
    xs, ys = left.places.real.copy(), left.places.imag.copy()
    for row in range(ROWS):
        index = shown[row]
        if index < 0 and row > DEPOT:
            break
        x, y = np.float64(rows[row, 0]), np.float64(rows[row, 1])
        length, to_depot = math.hypot(x, y), math.hypot(x - depot, y)
        load = left.loads[index] if index >= 0 else 0.0
        own = (
            3.0 * (row == DEPOT),
            np.float64(index >= 0 and not left.fits[index]),
            math.log1p(load / typical),
            min(load / room, 1.5),
            _level(max(room - load, 0) / typical),
            _level(crowd_loads[row] / room),
            _level(within[index] / room) if index >= 0 else 0.0,
            math.asinh(to_depot - depot),
            _level(2 * max(length + to_depot - depot, 0)),
            _level(to_depot / 4),
        )
        near = _around(xs, ys, left, x, y, to_depot, 0.8)
        wide = _around(xs, ys, left, x, y, to_depot, reach)
        around = (
            _level(near[0] / typical / 2),
            _level(2 * near[1] / typical),
            _level(2 * wide[0] / room),
            _level(4 * wide[1] / room),
        )
        for column, fact in enumerate(common + own + around + near[2:] + wide[2:]):
            facts[row, column] = fact


@kernel
def _level(ratio: float) -> float:
    """The logarithm, held between -3 and 3."""
    return math.log(min(ratio + 0.05, 20.0))


@kernel(fastmath={"reassoc", "contract"})
def _around(
    xs: Array, ys: Array, left: _Left, x: float, y: float, to_depot: float, radius: float
) -> tuple[float, float, float, float]:
    """The load near a place, the part of it that is farther from the depot, and where it lies."""
    total, outer, mean_x, mean_y, inverse = TINY, 0.0, 0.0, 0.0, 1 / radius
    for index in range(len(xs)):
        dx, dy = (xs[index] - x) * inverse, (ys[index] - y) * inverse
        spread = 1 + 0.5 * (dx * dx + dy * dy)
        load = left.loads[index] / (spread * spread * spread)
        total += load
        outer += load * (left.to_depot[index] > to_depot + 1e-3)
        mean_x += load * dx
        mean_y += load * dy
    return total, outer, math.tanh(2 * mean_x / total), math.tanh(2 * mean_y / total)
