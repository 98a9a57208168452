"""What the policy sees of a route under way: a few stops, from where the vehicle stands.

A view has the same shape for any number of stops, and stays the same when the map is moved,
turned, mirrored or scaled. Its rows are the vehicle, the destination, and a slot for each stop that
can be chosen: the nearest ones, then one in each direction, which stands for all the rest there.
"""

import math

import numpy as np

from relive.base.compiled import kernel
from relive.base.nested import Array

NEAREST, SECTORS = 16, 6
SLOTS = NEAREST + SECTORS
VEHICLE, DESTINATION, FIRST_SLOT = 0, 1, 2
ROWS = FIRST_SLOT + SLOTS

# The columns. Lengths are in units of the mean distance to the nearest stops.
X, Y = 0, 1  # with the vehicle at the origin and the destination on the positive x axis
IS_VEHICLE, IS_DESTINATION = 2, 3
CROWD = 4  # the logarithm of the number of stops that the row stands for
CROWD_X, CROWD_Y = 5, 6  # their centre
FEATURES = 7

# The full view adds facts about each row: first those of `trees`, then those of `fleet_view`.
TREE_FACTS, FLEET_FACTS = 8, 28
FACTS = TREE_FACTS + FLEET_FACTS
ALWAYS = 255  # the strength of a link between two rows that every spanning tree has


@kernel
def look(points: Array, route: Array, rows: Array, slots: Array) -> float:
    """Fill `rows` (ROWS, FEATURES) and `slots`: where in `route` each slot's stop is, or -1.

    `route` is the vehicle's stop, those left in any order, and the destination. Returns the unit
    of length.
    """
    rows[:], slots[:] = 0, -1
    here, left, destination = route[0], route[1:-1], route[-1]
    origin = complex(points[here, 0], points[here, 1])
    offsets = np.empty(len(left), np.complex128)
    squares = np.empty(len(left))
    nearest, count = np.empty(NEAREST, np.int64), 0
    for index, stop in enumerate(left):
        offset = offsets[index] = complex(points[stop, 0], points[stop, 1]) - origin
        squares[index] = offset.real**2 + offset.imag**2
        if count < NEAREST or squares[index] < squares[nearest[-1]]:
            count = min(count + 1, NEAREST)
            place = count - 1
            while place and squares[nearest[place - 1]] > squares[index]:
                nearest[place] = nearest[place - 1]
                place -= 1
            nearest[place] = index

    goal = complex(points[destination, 0], points[destination, 1]) - origin
    centre = offsets.sum() / max(1, len(left))
    heading = goal if goal != 0 else -centre if centre != 0 else 1
    unit = 0.0
    for index in nearest[:count]:
        unit += math.sqrt(squares[index]) / count
    unit = unit or 1.0
    frame = abs(heading) / heading / unit
    centre, goal = centre * frame, goal * frame
    landmark = offsets[nearest[0]] * frame if goal == 0 and count else centre
    mirrored = landmark.imag < 0
    for index in range(len(left)):
        offset = offsets[index] * frame
        offsets[index] = offset.conjugate() if mirrored else offset

    describe(rows[VEHICLE], 0j, len(left), centre.conjugate() if mirrored else centre)
    describe(rows[DESTINATION], goal, 1, goal)
    rows[VEHICLE, IS_VEHICLE] = rows[DESTINATION, IS_DESTINATION] = 1
    for slot, index in enumerate(nearest[:count]):
        slots[slot], squares[index] = 1 + index, -1
        describe(rows[FIRST_SLOT + slot], offsets[index], 1, offsets[index])

    crowds, sums = np.zeros(SECTORS, np.int64), np.zeros(SECTORS, np.complex128)
    closest = np.zeros(SECTORS, np.int64)
    for index in range(len(left)):
        if squares[index] >= 0:
            sector = _sector(offsets[index])
            if not crowds[sector] or squares[index] < squares[closest[sector]]:
                closest[sector] = index
            crowds[sector] += 1
            sums[sector] += offsets[index]
    for sector in range(SECTORS):
        if crowds[sector]:
            index, crowd = closest[sector], crowds[sector]
            slots[count] = 1 + index
            describe(rows[FIRST_SLOT + count], offsets[index], crowd, sums[sector] / crowd)
            count += 1
    return unit


@kernel
def describe(row: Array, place: complex, crowd: int, centre: complex) -> None:
    """Fill in a row that stands for `crowd` stops."""
    row[X], row[Y], row[CROWD] = place.real, place.imag, math.log1p(crowd)
    row[CROWD_X], row[CROWD_Y] = centre.real, centre.imag


@kernel
def _sector(offset: complex) -> int:
    """Which sixth of the circle an offset lies in."""
    steep = abs(offset.imag) > math.sqrt(3) * abs(offset.real)
    return (1 if steep else 0 if offset.real > 0 else 2) + 3 * (offset.imag < 0)


@kernel
def successors(slots: Array, length: int) -> Array:
    """For each row, the row of the next stop in a route of that length, or -1 if it is not seen."""
    row_at = np.full(length + 1, -1, np.int8)
    row_at[0], row_at[length - 1] = VEHICLE, DESTINATION
    for slot, position in enumerate(slots):
        if position >= 0:
            row_at[position] = FIRST_SLOT + slot
    following = np.full(ROWS, -1, np.int8)
    for position in range(length):
        if row_at[position] >= 0:
            following[row_at[position]] = row_at[position + 1]
    return following
