"""The compiled step from the vehicles on the road to what the detectors report.

Rows are the approach lanes of all signals in turn, and likewise their links. Each table is a
structured array with one of the types below, and is updated in place.
"""

from typing import Any, NamedTuple

import numpy as np

from relive.base.compiled import hot, inlined
from relive.base.nested import Array
from relive.domains.traffic.observation import BAND_ENDS, Lane

EXIT_METRES = NEAR_METRES = 50.0
PRESSURE_METRES = 150.0  # No pressure counts vehicles that are farther away.
METRES_PER_VEHICLE = 7.0
STANDING_SPEED = 1.0
FLOW_SECONDS = 240.0
LONGEST_WAIT = 120.0  # Longer ones are too rare in training for a network to know them.
START_UP_SECONDS = 4.0  # By then, the head of a queue has set off on a green that is meant for it.
# A detector has failed once so many vehicles have come out of its lane, after it has been silent
# for long enough that those it saw have left the junction.
FAULT_COUNT, SILENT_SECONDS = 1.5, 30.0
MOST_IMPUTED = 16
DECLINED_DISCOUNT = 0.95  # Off the odds of a turn whose green the vehicle has let go by.
APPROACH, JUNCTION, EXIT = range(3)
RED, YIELDING, PROTECTED = range(3)
UNKNOWN = -1


def table_type(whole: str = "", real: str = "", flags: str = "") -> np.dtype[Any]:
    kinds = (whole, np.int64), (real, np.float64), (flags, np.bool_)
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True)


STRETCH = table_type("kind row", "offset weight may_turn_off")
"""Part of a detection zone: `weight` of each vehicle on its lane counts in `row`, which for a
junction or an exit is a link's. `offset` is an approach's or an exit's distance from the signal at
the lane's start, or the length of the way across the junction."""
ROW = table_type(
    "signal place",
    "lost lost_beyond backlog queue near far "
    "passing crossing count declined silent_for unseen counted_flow gap imputed",
    "dead green at_head",
)
"""`place` is the lane's among its signal's. From `lost` to `far` is the truth, for rewards, critics
and scores: `near` and `far` are the vehicles up to and past `NEAR_METRES`. The rest is measured:
the flow `passing` on the lane, the vehicles `crossing` the junction from it in this reading, and
those that have done so `unseen` since its detector last saw any."""
LINK = table_type(
    "row light", "protected_for count share exit_queue exit_free held_inside", "declined"
)
"""`exit_free` is the metres from the junction to the front of the last vehicle that stands on the
exit. `declined` says that the head of the lane's queue has let this link's green go by."""
SIGHTING = table_type(
    "row link", "metres speed weight may_turn_off red_ahead", "behind_green behind_red imputed"
)
"""A vehicle on an approach. Without its route, `link` is `UNKNOWN` and other signals are too."""


class Network(NamedTuple):
    """The detection zones, and their latest readings."""

    limits: Array
    """The speed limit of each of the network's lanes."""
    first_stretch: Array
    """Lane `i` has the stretches from `first_stretch[i]` up to `first_stretch[i + 1]`."""
    stretches: Array
    rows: Array
    links: Array
    links_of: Array
    """`[rows, most]`: each row's links, padded with `UNKNOWN`."""
    lanes: Array
    """`[rows, columns]`, as in `observation`."""


@hot
def read(
    network: Network, vehicles: Array, reach: float, seconds: float, sightings: Array
) -> tuple[int, float]:
    """Take a reading, `seconds` after the last.

    The rows of `vehicles` are their lanes, positions, speeds, and whether detectors see them.
    Returns the number of sightings, and the seconds that all of the vehicles lose a second.
    """
    _clear(network)
    count, lost = 0, 0.0
    for vehicle in range(vehicles.shape[1]):
        lane = int(vehicles[0, vehicle])
        if lane == UNKNOWN:  # It is being teleported.
            continue
        position, speed = vehicles[1, vehicle], vehicles[2, vehicle]
        motion, seen = min(speed / network.limits[lane], 1.0), vehicles[3, vehicle] > 0
        standing = speed < STANDING_SPEED
        lost += 1 - motion
        for index in range(network.first_stretch[lane], network.first_stretch[lane + 1]):
            stretch = network.stretches[index]
            if stretch.kind == APPROACH:
                row, metres = network.rows[stretch.row], stretch.offset - position
                row.lost += stretch.weight * (1 - motion)
                row.backlog += stretch.weight * (1 - motion) * (metres >= reach)
                row.queue += stretch.weight * standing
                row.near += stretch.weight * (metres < NEAR_METRES)
                row.far += stretch.weight * (metres >= NEAR_METRES)
                if metres < reach and seen and not row.dead:
                    row.silent_for = row.unseen = 0.0
                    _sight(sightings[count], stretch.row, metres, speed, stretch.weight)
                    sightings[count].may_turn_off = stretch.may_turn_off
                    _count(network, sightings[count], motion)
                    count += 1
            elif stretch.kind == JUNCTION:
                link = network.links[stretch.row]
                row = network.rows[link.row]
                row.lost += 1 - motion
                # The metres driven across a link, over its length, is the number that crossed it.
                link.count += seen * speed * seconds / stretch.offset
                row.crossing += seen * speed * seconds / stretch.offset
                link.held_inside += seen and standing
            elif stretch.offset + position < EXIT_METRES:
                link = network.links[stretch.row]
                if seen and standing:
                    link.exit_queue += 1
                    link.exit_free = min(link.exit_free, stretch.offset + position)
                network.rows[link.row].lost_beyond += stretch.weight * (1 - motion)
    count = _impute(network, seconds, sightings, count)
    _summarise(network, seconds)
    return count, lost


@inlined
def _clear(network: Network) -> None:
    for index in range(len(network.rows)):
        row = network.rows[index]
        row.lost = row.lost_beyond = row.backlog = row.queue = row.near = row.far = 0.0
        row.passing = row.crossing = row.count = row.declined = 0.0
        row.green = row.at_head = False
        for column in range(Lane.WAITED.value):
            network.lanes[index, column] = 0
    for link in network.links:
        link.exit_queue = link.held_inside = 0.0
        link.exit_free = EXIT_METRES
        network.rows[link.row].green |= link.light != RED


@inlined
def _sight(sighting: Any, row: int, metres: float, speed: float, weight: float) -> None:
    sighting.row, sighting.link = row, UNKNOWN
    sighting.metres, sighting.speed, sighting.weight = metres, speed, weight
    sighting.may_turn_off, sighting.imputed = 0.0, False


@inlined
def _count(network: Network, sighting: Any, motion: float) -> None:
    """Add a sighting to its lane's columns."""
    lane, band = network.lanes[sighting.row], 0
    for end in BAND_ENDS:
        band += sighting.metres > end
    lane[Lane.VEHICLES.value + band] += sighting.weight
    lane[Lane.MOTION.value + band] += sighting.weight * motion
    if sighting.speed < STANDING_SPEED:
        lane[Lane.STANDING.value] += sighting.weight
        network.rows[sighting.row].at_head |= sighting.metres < METRES_PER_VEHICLE
    network.rows[sighting.row].passing += sighting.weight * sighting.speed / lane[Lane.LENGTH.value]


@inlined
def _impute(network: Network, seconds: float, sightings: Array, count: int) -> int:
    """Sight an estimated queue on each lane whose detector has failed. Returns the new count.

    The queue grows by the flow that is counted inside the junction, and lasts into a green for as
    long as vehicles keep coming out of the lane.
    """
    for index in range(len(network.rows)):
        row = network.rows[index]
        row.silent_for += seconds
        row.unseen += row.crossing * (row.silent_for > SILENT_SECONDS)
        row.counted_flow += (row.crossing - row.counted_flow * seconds) / FLOW_SECONDS
        row.gap = row.gap + seconds if row.green and row.crossing < 0.1 else 0.0
        if row.unseen < FAULT_COUNT:
            row.imputed = 0.0
            continue
        # Erring high, since a starved lane's count is below its demand.
        arrivals = (1.5 * row.counted_flow + 0.04) * seconds
        row.imputed = min(max(row.imputed + arrivals - row.crossing, 0.0), MOST_IMPUTED)
        if row.green:
            row.imputed = max(row.imputed, 4.0) if row.gap < START_UP_SECONDS else 0.0
        motion = 0.5 if row.green else 0.0
        speed = motion * network.lanes[index, Lane.SPEED_LIMIT.value]
        for place in range(int(np.ceil(row.imputed))):
            metres = (place + 0.5) * METRES_PER_VEHICLE * (1 + 2 * motion)
            _sight(sightings[count], index, metres, speed, min(row.imputed - place, 1.0))
            sightings[count].imputed = True
            _count(network, sightings[count], motion)
            count += 1
    return count


@inlined
def _summarise(network: Network, seconds: float) -> None:
    """Bring the waits, the flows and the turning shares up to date."""
    for index in range(len(network.rows)):
        row, lane = network.rows[index], network.lanes[index]
        waited, flow = lane[Lane.WAITED.value], lane[Lane.FLOW.value]
        lane[Lane.WAITED.value] = min(waited + seconds, LONGEST_WAIT) * row.at_head
        lane[Lane.FLOW.value] += (row.passing - flow) * min(1.0, seconds / FLOW_SECONDS)
    for link in network.links:
        network.rows[link.row].count += link.count
    for link in network.links:
        lane = network.lanes[link.row]
        link.share = link.count / network.rows[link.row].count
        lane[Lane.INSIDE.value] += link.held_inside
        lane[Lane.EXIT_JAM.value] += link.share * link.exit_queue * METRES_PER_VEHICLE / EXIT_METRES
        link.protected_for = (link.protected_for + seconds) * (link.light == PROTECTED)
        ignored = min(link.protected_for, lane[Lane.WAITED.value]) >= START_UP_SECONDS
        link.declined = (link.declined or ignored) and lane[Lane.WAITED.value] > 0
        network.rows[link.row].declined += link.share * link.declined


@inlined
def chance_of(network: Network, sighting: Any, link: int) -> float:
    """That a sighted vehicle takes this link of its lane."""
    if sighting.link != UNKNOWN:
        return 1.0 if sighting.link == link else 0.0
    own = network.links[link]
    share: float = own.share
    if sighting.metres < METRES_PER_VEHICLE:
        declined = network.rows[sighting.row].declined
        share *= (1 - DECLINED_DISCOUNT * own.declined) / (1 - DECLINED_DISCOUNT * declined)
    return share


@hot
def bound_for(network: Network, sightings: Array, weights: Array, totals: Array) -> None:
    """Add each sighting's weight to the totals of its lane's links, by its chance of each."""
    for index in range(len(sightings)):
        sighting = sightings[index]
        for link in network.links_of[sighting.row]:
            if link != UNKNOWN:
                totals[link] += weights[index] * chance_of(network, sighting, link)


def empty_network() -> Network:
    """One without lanes, which has the types of any other."""
    tables = (np.zeros(0, kind) for kind in (float, np.int64, STRETCH, ROW, LINK))
    limits, first, stretches, rows, links = tables
    return Network(
        limits, first, stretches, rows, links, np.zeros((0, 0), np.int64), np.zeros((0, 0))
    )
