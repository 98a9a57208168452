"""The compiled step from sighted vehicles to the log pressure of each phase, and its gradient.

A phase's pressure is the sum of the weights of the vehicles that it serves, and a weight is the
exponential of a linear function of a few bounded features. So a growing queue always presses
harder, whatever the coefficients. Where turns are unknown, it is the expectation over the shares.

A sum is a row that holds its gradient in the signal's coefficients, and then its value.
"""

import math
from typing import Any

from relive.base.compiled import hot, inlined, subroutine
from relive.base.nested import Array
from relive.domains.traffic.coefficients import (
    DUE,
    GENERAL,
    OF_A_LANE,
    OF_A_PHASE,
    VEHICLE_FEATURES,
)
from relive.domains.traffic.congestion_kernels import PATIENCE, assess, ramp
from relive.domains.traffic.detector_kernels import (
    METRES_PER_VEHICLE,
    PRESSURE_METRES,
    PROTECTED,
    RED,
    UNKNOWN,
    YIELDING,
    Network,
    chance_of,
)
from relive.domains.traffic.observation import Lane
from relive.domains.traffic.pressure_tables import Tables

HEADWAY, ACCELERATION, BRAKING = 1.9, 2.0, 4.5
# From where each begins to count, to where it does in full.
RING_OCCUPANCIES, JAM_DENSITIES = (0.25, 0.55), (0.2, 0.45)

_VALUE = -1
_KNOTS, _FEATURES, _GENERAL = len(DUE), len(VEHICLE_FEATURES), len(GENERAL)
_PER_PHASE, _PER_LANE = len(OF_A_PHASE), len(OF_A_LANE)
_FLOWING, _WAITING = range(2)
_CLEARANCE, _GAINS_PRIORITY, _LOSES_PRIORITY, _BEHIND_RED, _BEHIND_YIELDER, *_rest = range(
    2 * _FEATURES, _GENERAL
)
_YIELDS, _YIELDS_TO, _FLOW, _PEDESTRIAN, _SKIPPED, _STRANDED, _WEDGED, *_rest = _rest
_EMPTY, _STAY, _GREEN_FOR, _AT_RED, _PHASES = _rest


@hot
def weigh(network: Network, tables: Tables, sightings: Array, order: Array, now: float) -> None:
    """Fill in the `scores`. `order` sorts the sightings by row, then by distance."""
    _begin(network, tables, now)
    assess(network, tables, now)
    row, ahead = UNKNOWN, 0.0
    for index in order:
        sighting = sightings[index]
        phases = tables.phases[network.rows[sighting.row].signal]
        if sighting.row != row:
            row, ahead = sighting.row, 0.0
            for phase in phases:
                phase.no_red_ahead = phase.no_yielder_ahead = 1.0
        if sighting.metres < PRESSURE_METRES:
            for link in network.links_of[row]:
                chance = 0.0 if link == UNKNOWN else chance_of(network, sighting, link)
                if chance > 0:
                    _describe(network, tables, sighting, link, ahead, now)
                    _add_vehicle(network, tables, sighting, link, chance * sighting.weight)
            for phase in phases:
                phase.no_red_ahead *= 1 - phase.red_chance
                phase.no_yielder_ahead *= 1 - phase.yielding_chance
                phase.red_chance = phase.yielding_chance = 0.0
            ahead += sighting.weight
    for signal in range(len(tables.signals)):
        for number in range(tables.signals[signal].phases):
            _score(tables, signal, number)


@inlined
def _begin(network: Network, tables: Tables, now: float) -> None:
    """Note the changes of the lights, and what the links add to each phase."""
    for signal in range(len(tables.signals)):
        for number in range(tables.signals[signal].phases):
            phase = tables.phases[signal, number]
            phase.expected = phase.skipped = phase.stranded = phase.wedged = 0.0
            for light in range(3):
                total = tables.sums[signal, number, light]
                for column in range(len(total)):
                    total[column] = 0.0
    for index in range(len(network.links)):
        link, way = network.links[index], tables.ways[index]
        signal = network.rows[link.row].signal
        shown = tables.lights[index, tables.signals[signal].phase]
        if (shown == RED) != (way.shown == RED):
            way.changed_at = now
        way.shown = shown
        for number in range(tables.signals[signal].phases):
            phase = tables.phases[signal, number]
            if tables.lights[index, number] != RED:
                phase.expected += network.lanes[link.row, Lane.FLOW.value] * link.share
            elif shown == YIELDING and way.can_clear:
                phase.skipped += link.held_inside
            elif shown != RED:
                phase.stranded += link.held_inside
                # One with the right of way stands there only if something is in its path.
                phase.wedged += link.held_inside * (shown == PROTECTED)


@subroutine
def _describe(
    network: Network, tables: Tables, sighting: Any, link: int, ahead: float, now: float
) -> None:
    """Fill in the `features`, in the order of `VEHICLE_FEATURES`."""
    lane, way = network.lanes[sighting.row], tables.ways[link]
    limit, waited = lane[Lane.SPEED_LIMIT.value], lane[Lane.WAITED.value]
    motion, unchanged_for = min(sighting.speed / limit, 1.0), now - way.changed_at
    speeding_up = min(limit * (1 - motion) ** 2 / (2 * ACCELERATION), sighting.metres / 2)
    due = max(sighting.metres / limit + speeding_up, HEADWAY * ahead)
    place = 0.0
    for knot in range(_KNOTS - 1):
        place += ramp(due, DUE[knot], DUE[knot + 1])
    for knot in range(_KNOTS):
        tables.features[knot] = max(1 - abs(place - knot), 0.0)

    jam = min(network.links[link].exit_queue / way.exit_room, 1.0)
    full = min(lane[Lane.STANDING.value] * METRES_PER_VEHICLE / lane[Lane.LENGTH.value], 1.0)
    blocking, congestion = full**3 * way.follows_signal, tables.congestion[sighting.row]
    on_ring, missed = ramp(congestion.ring, *RING_OCCUPANCIES), 1.0 * (waited > unchanged_for + 4)
    patient = way.claim <= PATIENCE
    others = (
        motion,
        1.0 * (sighting.metres < sighting.speed**2 / (2 * BRAKING)),
        math.log(limit / 13),
        sighting.may_turn_off,
        1.0 * sighting.imputed,
        min(min(waited, unchanged_for) / 6, 1.0),
        min(unchanged_for / 60, 2.0),
        missed,
        full,
        jam,
        jam**3,
        1.0 * sighting.behind_green,
        1.0 * sighting.behind_red,
        sighting.red_ahead,
        blocking,
        blocking * min(waited / 60, 1.0),
        congestion.spills_back,
        missed * ramp(waited, 60, 110) * (1 - congestion.blocked),
        on_ring,
        max(ramp(way.ring_ahead, *RING_OCCUPANCIES) - on_ring, 0.0) * patient,
        ramp(way.density_ahead, *JAM_DENSITIES) * congestion.at_edge * patient,
        congestion.blocked,
        congestion.holds_up * congestion.occupancy,
        congestion.holds_up_for,
    )
    for index in range(len(others)):
        tables.features[_KNOTS + index] = others[index]


@subroutine
def _add_vehicle(network: Network, tables: Tables, sighting: Any, link: int, share: float) -> None:
    """Add this share of a vehicle, bound for this link, to each phase that would serve it."""
    row, shown = network.rows[sighting.row], tables.ways[link].shown
    c, sums = tables.coefficients[row.signal], tables.sums[row.signal]
    lane = _GENERAL + _PER_PHASE * tables.phases.shape[1] + _PER_LANE * row.place
    vehicle = tables.features, lane, sighting.metres / 100
    flowing, waiting = share * _weight(c, vehicle, _FLOWING), share * _weight(c, vehicle, _WAITING)
    priority = _GAINS_PRIORITY if shown == YIELDING else _LOSES_PRIORITY
    if shown == RED:
        _add(sums[tables.signals[row.signal].phase, RED], vehicle, _WAITING, waiting)
    else:
        waiting *= math.exp(c[priority])
    behind_red, behind_yielder = math.exp(c[_BEHIND_RED]), math.exp(c[_BEHIND_YIELDER])
    for number in range(tables.signals[row.signal].phases):
        phase, light = tables.phases[row.signal, number], tables.lights[link, number]
        phase.red_chance += share * (light == RED)
        phase.yielding_chance += share * (light == YIELDING)
        if light == RED:
            continue
        total, before = sums[number, light], sums[number, light, _VALUE]
        past_red = phase.no_red_ahead + (1 - phase.no_red_ahead) * behind_red
        past_yielder = phase.no_yielder_ahead + (1 - phase.no_yielder_ahead) * behind_yielder
        # A vehicle keeps its green, or gets another kind than it has once the clearance is over.
        if shown != RED and light >= shown:
            _add(total, vehicle, _FLOWING, flowing * past_red * past_yielder)
        if light != shown:
            delay = math.log((phase.clearance + 1) / 4)
            weight = waiting * past_red * past_yielder * math.exp(c[_CLEARANCE] * delay)
            _add(total, vehicle, _WAITING, weight)
            total[_CLEARANCE] += weight * delay
            total[priority] += weight * (shown != RED)
        added = total[_VALUE] - before
        total[_BEHIND_RED] += added * (1 - phase.no_red_ahead / past_red)
        total[_BEHIND_YIELDER] += added * (1 - phase.no_yielder_ahead / past_yielder)


@inlined
def _weight(c: Array, vehicle: tuple[Array, int, float], kind: int) -> float:
    """`vehicle` has its features, the first of its lane's own coefficients, and its distance."""
    features, lane, distance = vehicle
    exponent = c[lane + kind] + c[lane + 2] * distance
    for index in range(_FEATURES):
        exponent += c[kind * _FEATURES + index] * features[index]
    return math.exp(exponent)


@inlined
def _add(total: Array, vehicle: tuple[Array, int, float], kind: int, weight: float) -> None:
    """Add a multiple of `_weight`."""
    features, lane, distance = vehicle
    total[_VALUE] += weight
    total[lane + kind] += weight
    total[lane + 2] += weight * distance
    for index in range(_FEATURES):
        total[kind * _FEATURES + index] += weight * features[index]


@subroutine
def _score(tables: Tables, signal: int, number: int) -> None:
    state, phase = tables.signals[signal], tables.phases[signal, number]
    c, score = tables.coefficients[signal], tables.scores[signal, number]
    sums, stays = tables.sums[signal, number], number == state.phase
    protected, at_red = sums[PROTECTED, _VALUE], sums[RED, _VALUE]
    discount = math.exp(c[_YIELDS] + c[_YIELDS_TO] * math.log1p(protected))
    yielding = discount * sums[YIELDING, _VALUE]
    flow, walkers = (
        phase.expected * math.exp(c[_FLOW]),
        phase.pedestrians * math.exp(c[_PEDESTRIAN]),
    )
    empty = stays * math.exp(c[_EMPTY])
    pressure = protected + yielding + flow + walkers + empty + 1e-3

    by_protected = (1 + yielding * c[_YIELDS_TO] / (1 + protected)) / pressure
    by_yielding, by_red = discount / pressure, c[_AT_RED] / (4 + at_red)
    for column in range(len(c)):
        score[column] = (
            by_protected * sums[PROTECTED, column]
            + by_yielding * sums[YIELDING, column]
            + by_red * sums[RED, column]
        )
    score[_YIELDS] = yielding / pressure
    score[_YIELDS_TO] = yielding / pressure * math.log1p(protected)
    score[_FLOW], score[_PEDESTRIAN] = flow / pressure, walkers / pressure
    score[_EMPTY] = empty / pressure

    score[_VALUE] = math.log(pressure)
    own, green_for = _GENERAL + _PER_PHASE * number, min(state.green_for, 60) / 30
    for column, feature in (
        (_SKIPPED, phase.skipped),
        (_STRANDED, phase.stranded),
        (_WEDGED, phase.wedged),
        (_STAY, 1.0 * stays),
        (_GREEN_FOR, stays * green_for),
        (_AT_RED, stays * math.log1p(at_red / 4)),
        (_PHASES, stays * math.log(state.phases / 3)),
        (own, 1.0 - stays),
        (own + 1, 1.0 * stays),
        (own + 2, stays * green_for),
    ):
        score[column] = feature
        score[_VALUE] += c[column] * feature
