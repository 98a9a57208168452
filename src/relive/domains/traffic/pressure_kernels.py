"""The compiled step from sighted vehicles to the log pressure of each phase, and its gradient.

A phase's pressure is the sum of the weights of the vehicles that it serves, and a weight is the
exponential of a linear function of a few bounded features. So a growing queue always presses
harder, whatever the coefficients. Where turns are unknown, it is the expectation over the shares.

A sum is a row that holds its gradient in the signal's coefficients, and then its value.
"""

import math
from typing import Any, NamedTuple

from relive.base.compiled import hot, inlined, subroutine
from relive.base.nested import Array
from relive.domains.traffic.coefficients import (
    DUE,
    GENERAL,
    OF_A_LANE,
    OF_A_PHASE,
    VEHICLE_FEATURES,
)
from relive.domains.traffic.detector_kernels import (
    DECLINED_DISCOUNT,
    EXIT_METRES,
    METRES_PER_VEHICLE,
    PRESSURE_METRES,
    PROTECTED,
    RED,
    UNKNOWN,
    YIELDING,
    Network,
    chance_of,
    table_type,
)
from relive.domains.traffic.observation import BANDS, Lane

HEADWAY, ACCELERATION, BRAKING = 1.9, 2.0, 4.5
# From where each begins to count, to where it does in full.
RING_OCCUPANCIES, JAM_DENSITIES = (0.25, 0.55), (0.2, 0.45)
PASSES = 6
# An exit has no room if a vehicle stands this near. A bus needs more, as does a car where the exit
# has a side street to keep clear; that shows when the head of the queue lets a green go by.
NO_ROOM_METRES, NO_ROOM_IF_DECLINED = 12.0, 27.0

SIGNAL = table_type("phases phase", "green_for stuck_for", "wedging")
WAY = table_type(
    "shown", "changed_at exit_room ring_ahead density_ahead blocks clear_at moved_at claim rival_claim", "follows_signal can_clear no_room denied hold weaves crowded"
)
"""Of a link. `shown` is its light in the current phase; `can_clear`, that a phase protects it."""
CONGESTION = table_type(
    real="occupancy spills_back ring density blocked holds_up holds_up_for claim "
    "before after onward ways_on",
    flags="at_edge",
)
"""Of a lane. `spills_back` is how jammed the signal before it finds it; `ring`, the occupancy of
the emptiest lane on the fullest ring through it; `density`, the mean occupancy from it onwards;
`at_edge`, that no signal feeds it. The rest are what a pass of `_measure_congestion` gathers."""
PHASE = table_type(
    real="clearance pedestrians expected skipped stranded wedged "
    "no_red_ahead no_yielder_ahead red_chance yielding_chance"
)
"""Two inputs, then what `weigh` keeps: the flow that the phase serves, the vehicles that it leaves
inside the junction, and the chances that a vehicle further up the lane holds up the next."""

_VALUE = -1
_KNOTS, _FEATURES, _GENERAL = len(DUE), len(VEHICLE_FEATURES), len(GENERAL)
_PER_PHASE, _PER_LANE = len(OF_A_PHASE), len(OF_A_LANE)
_FLOWING, _WAITING = range(2)
_CLEARANCE, _GAINS_PRIORITY, _LOSES_PRIORITY, _BEHIND_RED, _BEHIND_YIELDER, *_rest = range(
    2 * _FEATURES, _GENERAL
)
_YIELDS, _YIELDS_TO, _FLOW, _PEDESTRIAN, _SKIPPED, _STRANDED, _WEDGED, *_rest = _rest
_EMPTY, _STAY, _GREEN_FOR, _AT_RED, _PHASES = _rest


class Tables(NamedTuple):
    """The signals' coefficients and states, beside the detectors' `Network`."""

    coefficients: Array
    """`[signals, names]`, in the order of `coefficients.names_for`."""
    signals: Array
    phases: Array
    """`[signals, phases]`"""
    ways: Array
    lights: Array
    """`[links, phases]`"""
    joins: Array
    """`[joins, 2]`: a link, and a lane of the next signal to which it leads."""
    congestion: Array
    features: Array
    """Those of the vehicle at hand."""
    sums: Array
    """`[signals, phases, 3, names + 1]`, by the light that the phase gives the vehicles. Those at
    `RED` are summed for the current phase only."""
    scores: Array
    """`[signals, phases, names + 1]`, the result."""


@hot
def weigh(network: Network, tables: Tables, sightings: Array, order: Array, now: float) -> None:
    """Fill in the `scores`. `order` sorts the sightings by row, then by distance."""
    _begin(network, tables, now)
    _measure_congestion(network, tables)
    _choose_holds(network, tables, now)
    _find_blocking(network, tables)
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
def _measure_congestion(network: Network, tables: Tables) -> None:
    """Full roads that wait in a ring for each other's room never move again.

    Each pass cuts a lane's occupancy down to that of the fullest lanes before and after it, so that
    only that of rings is left. It also averages them along the way that the traffic takes.
    """
    lanes = tables.congestion
    for row in range(len(lanes)):
        lane, vehicles = lanes[row], 0.0
        for band in range(BANDS):
            vehicles += network.lanes[row, Lane.VEHICLES.value + band]
        room = network.lanes[row, Lane.LENGTH.value] / METRES_PER_VEHICLE
        lane.occupancy = min(vehicles / room, 1.0)
        lane.ring = lane.density = lane.occupancy
        lane.spills_back, lane.at_edge = 0.0, True
    for _ in range(PASSES):
        for lane in lanes:
            lane.before = lane.after = lane.onward = lane.ways_on = 0.0
        for join in tables.joins:
            link = network.links[join[0]]
            start, end = lanes[link.row], lanes[join[1]]
            start.after, end.before = max(start.after, end.ring), max(end.before, start.ring)
            start.onward += link.share * end.density
            start.ways_on += link.share
        for lane in lanes:
            lane.ring = min(lane.ring, lane.before, lane.after)
            lane.density = (0.5 * lane.occupancy + lane.onward) / (0.5 + lane.ways_on)
    for way in tables.ways:
        way.ring_ahead = way.density_ahead = 0.0
    for join in tables.joins:
        way, end = tables.ways[join[0]], lanes[join[1]]
        way.ring_ahead = max(way.ring_ahead, end.ring)
        way.density_ahead = max(way.density_ahead, end.density)
        jam = min(network.links[join[0]].exit_queue / way.exit_room, 1.0)
        end.spills_back, end.at_edge = max(end.spills_back, jam**3), False


@subroutine
def _find_blocking(network: Network, tables: Tables) -> None:
    """Green is wasted on a lane whose head has no room beyond the junction, and is needed by the
    lanes that take up that room. Two signals that each serve the former wait for each other.
    """
    lanes = tables.congestion
    for row in range(len(lanes)):
        lane, odds = lanes[row], 0.0
        lane.blocked = lane.holds_up = lane.holds_up_for = 0.0
        for index in network.links_of[row]:
            if index != UNKNOWN:
                link, way = network.links[index], tables.ways[index]
                stopped = way.no_room or way.hold
                way.blocks = link.share * stopped
                odds += link.share * (1 - DECLINED_DISCOUNT * (link.declined and not stopped))
        for index in network.links_of[row]:
            if index != UNKNOWN:
                tables.ways[index].blocks /= odds
                lane.blocked += tables.ways[index].blocks
    for _ in range(PASSES):
        for join in tables.joins:
            row, way, end = network.links[join[0]].row, tables.ways[join[0]], lanes[join[1]]
            waited, signal = network.lanes[row, Lane.WAITED.value], network.rows[row].signal
            if way.no_room and waited:
                urgency = max(_ramp(waited, 20, 120), lanes[row].holds_up_for)
                end.holds_up = max(end.holds_up, way.blocks)
                end.holds_up_for = max(end.holds_up_for, way.blocks * urgency)
            if way.no_room and tables.signals[signal].stuck_for:
                urgency = _ramp(tables.signals[signal].stuck_for, 0, 20)
                end.holds_up, end.holds_up_for = 1.0, max(end.holds_up_for, urgency)


@subroutine
def _choose_holds(network: Network, tables: Tables, now: float) -> None:
    K = tables.features[_FEATURES:]
    lanes = tables.congestion
    for signal in tables.signals:
        signal.stuck_for, signal.wedging = 0.0, False
    for way in tables.ways:
        way.crowded = False
    for join in tables.joins:
        way, starts = tables.ways[join[0]], network.links[join[0]].light == RED
        way.crowded |= way.weaves and starts and network.lanes[join[1], Lane.VEHICLES.value] > 0
    for index in range(len(network.links)):
        link, way = network.links[index], tables.ways[index]
        signal = tables.signals[network.rows[link.row].signal]
        way.no_room = link.exit_free < (NO_ROOM_IF_DECLINED if link.declined else NO_ROOM_METRES)
        way.no_room |= way.crowded
        waits = network.lanes[link.row, Lane.WAITED.value] > 0
        way.denied = waits and (way.denied or (way.no_room and link.light != RED))
        if not link.held_inside or way.shown == YIELDING:
            way.clear_at = now
        signal.stuck_for = max(signal.stuck_for, now - way.clear_at)
        signal.wedging |= way.shown == RED and now - way.clear_at > K[0]
        if not waits:
            way.moved_at = now
        way.claim, way.rival_claim = way.denied * (now - way.moved_at), 0.0
    for lane in lanes:
        lane.claim = 0.0
    for _ in range(PASSES):
        for join in tables.joins:
            link, way, end = network.links[join[0]], tables.ways[join[0]], lanes[join[1]]
            if link.exit_free < EXIT_METRES:
                if lanes[link.row].occupancy > 0.3 and (way.denied or link.share > 0.3):
                    way.claim = max(way.claim, lanes[link.row].claim)
                end.claim = max(end.claim, way.claim)
            way.rival_claim = end.claim
    for index in range(len(network.links)):
        link, way = network.links[index], tables.ways[index]
        lane, signal = lanes[link.row], tables.signals[network.rows[link.row].signal]
        own = way.claim
        gives_way = way.rival_claim > max(K[1], own)
        enters_jam = lane.at_edge and way.density_ahead > K[2]
        feeds_ring = way.ring_ahead > K[3] and lane.ring < way.ring_ahead - 0.15
        gated = (enters_jam or feeds_ring) and own <= K[1]
        creeps = link.exit_free < K[4] and way.shown != PROTECTED
        way.hold = signal.wedging or gives_way or gated or creeps or way.crowded


@inlined
def _ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0.0), 1.0)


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
        place += _ramp(due, DUE[knot], DUE[knot + 1])
    for knot in range(_KNOTS):
        tables.features[knot] = max(1 - abs(place - knot), 0.0)

    jam = min(network.links[link].exit_queue / way.exit_room, 1.0)
    full = min(lane[Lane.STANDING.value] * METRES_PER_VEHICLE / lane[Lane.LENGTH.value], 1.0)
    blocking, congestion = full**3 * way.follows_signal, tables.congestion[sighting.row]
    on_ring, missed = _ramp(congestion.ring, *RING_OCCUPANCIES), 1.0 * (waited > unchanged_for + 4)
    patient = way.claim <= 60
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
        missed * _ramp(waited, 60, 110) * (1 - congestion.blocked),
        on_ring,
        max(_ramp(way.ring_ahead, *RING_OCCUPANCIES) - on_ring, 0.0) * patient,
        _ramp(way.density_ahead, *JAM_DENSITIES) * congestion.at_edge * patient,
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
