"""The compiled rules against lock-ups: which lanes wait for which, and which links to hold red."""

from relive.base.compiled import inlined, subroutine
from relive.domains.traffic.detector_kernels import (
    DECLINED_DISCOUNT,
    EXIT_METRES,
    METRES_PER_VEHICLE,
    RED,
    UNKNOWN,
    YIELDING,
    Network,
)
from relive.domains.traffic.observation import BANDS, Lane
from relive.domains.traffic.pressure_tables import Tables

PASSES = 6
"""Over the joins between signals. Each carries a measure one signal further."""
# An exit has no room if a vehicle stands this near. A bus needs more, as does a car where the exit
# has a side street to keep clear; that shows when the head of the queue lets a green go by.
NO_ROOM_METRES, NO_ROOM_IF_DECLINED = 12.0, 27.0
PATIENCE = 60.0
"""Seconds after which a queue that finds no room has the next that there is."""
WEDGING_SECONDS = 8.0
JAM_DENSITY, RING_OCCUPANCY, RING_LEAD = 0.4, 0.5, 0.15
"""Traffic is held back from a district or a ring that is so full, unless its own nearly is too."""
QUEUED_OCCUPANCY, MAIN_SHARE = 0.3, 0.3
"""A lane that is so full passes a claim on, to the links that so many of its vehicles take."""


@subroutine
def assess(network: Network, tables: Tables, now: float) -> None:
    """Bring the `congestion`, the `ways` and the `signals` up to date."""
    measure_congestion(network, tables)
    _find_room(network, tables, now)
    _pass_on_claims(network, tables)
    _choose_holds(network, tables)
    _find_blocked(network, tables)
    _find_blocking(network, tables)


@inlined
def ramp(value: float, low: float, high: float) -> float:
    """From 0 at `low` to 1 at `high`."""
    return min(max((value - low) / (high - low), 0.0), 1.0)


@subroutine
def measure_congestion(network: Network, tables: Tables) -> None:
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
def _find_room(network: Network, tables: Tables, now: float) -> None:
    """Which exits are full, and who stands before them or inside the junction."""
    for signal in tables.signals:
        signal.stuck_for, signal.wedging = 0.0, False
    for way in tables.ways:
        way.crowded = False
    for join in tables.joins:
        way, starts = tables.ways[join[0]], network.links[join[0]].light == RED
        way.crowded |= way.weaves and starts and network.lanes[join[1], Lane.VEHICLES.value] > 0
    for index in range(len(network.links)):
        link, way = network.links[index], tables.ways[index]
        needed = NO_ROOM_IF_DECLINED if link.declined else NO_ROOM_METRES
        way.no_room = way.crowded or link.exit_free < needed
        if network.lanes[link.row, Lane.WAITED.value] > 0:
            way.denied |= way.crowded or (way.no_room and way.shown != RED)
        else:
            way.denied, way.moved_at = False, now
        way.claim = way.denied * (now - way.moved_at)
        if not link.held_inside or way.shown == YIELDING:
            way.clear_at = now
        signal = tables.signals[network.rows[link.row].signal]
        signal.stuck_for = max(signal.stuck_for, now - way.clear_at)
        signal.wedging |= way.shown == RED and now - way.clear_at > WEDGING_SECONDS


@subroutine
def _pass_on_claims(network: Network, tables: Tables) -> None:
    """Priority inheritance. Otherwise each merge along a jam would halve the flow behind it."""
    for lane in tables.congestion:
        lane.claim = 0.0
    for _ in range(PASSES):
        for join in tables.joins:
            link, way = network.links[join[0]], tables.ways[join[0]]
            start, end = tables.congestion[link.row], tables.congestion[join[1]]
            if link.exit_free < EXIT_METRES or way.crowded:
                if start.occupancy > QUEUED_OCCUPANCY and (way.denied or link.share > MAIN_SHARE):
                    way.claim = max(way.claim, start.claim)
                end.claim = max(end.claim, way.claim)
            way.rival_claim = end.claim


@subroutine
def _choose_holds(network: Network, tables: Tables) -> None:
    for index in range(len(network.links)):
        link, way = network.links[index], tables.ways[index]
        lane, signal = tables.congestion[link.row], tables.signals[network.rows[link.row].signal]
        is_full = way.crowded or (link.light == RED and link.exit_free < NO_ROOM_METRES)
        gives_way = way.rival_claim > max(PATIENCE, way.claim)
        enters_jam = lane.at_edge and way.density_ahead > JAM_DENSITY
        feeds_ring = way.ring_ahead > max(RING_OCCUPANCY, lane.ring + RING_LEAD)
        gated = (enters_jam or feeds_ring) and way.claim <= PATIENCE
        way.hold = way.may_hold and (signal.wedging or is_full or gives_way or gated)


@subroutine
def _find_blocked(network: Network, tables: Tables) -> None:
    """Green is wasted on a lane whose head has no room beyond the junction, or is held."""
    for row in range(len(tables.congestion)):
        lane, odds = tables.congestion[row], 0.0
        lane.blocked = 0.0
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


@subroutine
def _find_blocking(network: Network, tables: Tables) -> None:
    """The lanes that take up that room need the green, however few vehicles they have. Two close
    signals that each served their longest queue would wait for each other.
    """
    lanes = tables.congestion
    for lane in lanes:
        lane.holds_up = lane.holds_up_for = 0.0
    for _ in range(PASSES):
        for join in tables.joins:
            row, way, end = network.links[join[0]].row, tables.ways[join[0]], lanes[join[1]]
            waited = network.lanes[row, Lane.WAITED.value]
            stuck_for = tables.signals[network.rows[row].signal].stuck_for
            if way.no_room and waited:
                urgency = max(ramp(waited, 20, 120), lanes[row].holds_up_for)
                end.holds_up = max(end.holds_up, way.blocks)
                end.holds_up_for = max(end.holds_up_for, way.blocks * urgency)
            if way.no_room and stuck_for:
                end.holds_up, end.holds_up_for = 1.0, max(end.holds_up_for, ramp(stuck_for, 0, 20))
