"""What radars or cameras at the signals would report: where vehicles are and how fast they go.

They do not know where a vehicle is going. Turning shares are counted inside the junction.
All signals are read together, with two calls to SUMO a vehicle and a few array operations.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import libsumo
import numpy as np

from relive.base.nested import Array
from relive.domains.traffic.observation import BAND_ENDS, BANDS, LANE_COLUMNS, Lane
from relive.domains.traffic.roads import Roads, is_crossing, junction_lanes, next_lanes
from relive.domains.traffic.signals import Signal, road_of
from relive.domains.traffic.timings import GREEN

APPROACH_METRES = 300.0  # Time lost up to this far away is the signal's doing.
EXIT_METRES = 50.0
METRES_PER_VEHICLE = 7.0
STANDING_SPEED, CRAWLING_SPEED = 1.0, 3.0
FLOW_SECONDS = 240.0
LONGEST_WAIT = 120.0  # Longer ones are too rare in training for a network to know them.
# Before any have been counted, this many vehicles are taken to have gone straight, made a U-turn
# and made any other turn.
ASSUMED_COUNTS, ASSUMED_TURNS = {"s": 2.0, "t": 0.1}, 0.7


class Stretch(NamedTuple):
    """Part of a detection zone: `weight` of each vehicle on `lane` counts in row `row`."""

    lane: str
    row: int
    offset: float
    weight: float = 1.0


class Detections(NamedTuple):
    """One entry for each vehicle in each zone."""

    row: Array
    offset: Array
    weight: Array
    position: Array
    speed: Array
    motion: Array

    def total(self, values: Array | float, rows: int) -> Array:
        """The weighted sum of the vehicles' `values` in each row."""
        return np.bincount(self.row, self.weight * values, rows)


class Traffic:
    """The vehicles on each lane. One at a planned stop waits for no signal, and is left out."""

    def __init__(self) -> None:
        self._stopped = set(filter(libsumo.vehicle.isStopped, libsumo.vehicle.getIDList()))

    def see_step(self) -> None:
        """Call after each step of the simulation."""
        starting = libsumo.simulation.getStopStartingVehiclesIDList()
        ending = libsumo.simulation.getStopEndingVehiclesIDList()
        if starting or ending:  # One step can hold both for a vehicle, in either order.
            changed = {*starting, *ending}
            self._stopped -= changed
            on_road = changed.intersection(libsumo.vehicle.getIDList())
            self._stopped.update(filter(libsumo.vehicle.isStopped, on_road))

    def on(self, lane: str) -> Sequence[str]:
        """Their ids."""
        vehicles: Sequence[str] = libsumo.lane.getLastStepVehicleIDs(lane)
        return [id for id in vehicles if id not in self._stopped] if self._stopped else vehicles


class Zones:
    """Stretches of road that are read together."""

    def __init__(self, stretches: Iterable[Stretch]) -> None:
        stretches = list(stretches)
        self._lanes = [stretch.lane for stretch in stretches]
        self._rows = np.array([stretch.row for stretch in stretches], np.intp)
        self._numbers = np.array(
            [(s.offset, s.weight, libsumo.lane.getMaxSpeed(s.lane)) for s in stretches]
        ).reshape(-1, 3)

    def read(self, traffic: Traffic) -> Detections:
        """The vehicles that are in the zones now."""
        by_lane = list(map(traffic.on, self._lanes))
        counts = np.fromiter(map(len, by_lane), np.intp, len(by_lane))
        vehicles = list(chain.from_iterable(by_lane))
        position = np.fromiter(map(libsumo.vehicle.getLanePosition, vehicles), float)
        speed = np.fromiter(map(libsumo.vehicle.getSpeed, vehicles), float)
        offset, weight, limit = self._numbers.repeat(counts, axis=0).T
        motion = np.minimum(speed / limit, 1.0)
        return Detections(self._rows.repeat(counts), offset, weight, position, speed, motion)


class Detectors:
    """Rows are the lanes of all signals in turn, and likewise their links."""

    def __init__(self, signals: Sequence[Signal], reach: float) -> None:
        self._reach = reach
        self.traffic = Traffic()
        roads = Roads()
        lanes = [lane for signal in signals for lane in signal.lanes]
        links = [link for signal in signals for link in signal.links]
        row_of = {lane: row for row, lane in enumerate(lanes)}
        self.link_rows = np.array([row_of[link.lane] for link in links], np.intp)

        zones = [roads.upstream(lane, APPROACH_METRES) for lane in lanes]
        sharers = Counter(chain.from_iterable(zones))
        approaches = [
            Stretch(lane, row, start, 1 / sharers[lane])
            for row, zone in enumerate(zones)
            for lane, start in zone.items()
        ]
        self.approach_lanes = list(sharers)
        self._approaches = Zones(approaches)
        self._entries = _entries(approaches)
        paths = [list(junction_lanes(link.via)) for link in links]
        self._junctions = Zones(
            Stretch(lane, row, sum(map(libsumo.lane.getLength, path)))
            for row, path in enumerate(paths)
            for lane in path
        )
        exits = {exit: row for row, exit in enumerate(dict.fromkeys(k.exit for k in links))}
        self._exit_rows = np.array([exits[link.exit] for link in links], np.intp)
        self._exits = Zones(
            Stretch(lane, row, start)
            for exit, row in exits.items()
            for lane, start in roads.downstream(exit, EXIT_METRES).items()
        )
        self._turn_counts = np.array([ASSUMED_COUNTS.get(k.turn, ASSUMED_TURNS) for k in links])
        self._origins: dict[str, str] = {}

        self.lanes = np.zeros((len(lanes), LANE_COLUMNS))
        self.lanes[:, Lane.LENGTH] = [min(reach, max(zone.values())) for zone in zones]
        self.lanes[:, Lane.SPEED_LIMIT] = [libsumo.lane.getMaxSpeed(lane) for lane in lanes]
        self.turn_shares = np.zeros(len(links))
        """For each link, its share of its lane's traffic."""
        self.exit_queues = np.zeros(len(links))
        self.held_inside = np.zeros(len(links))
        """For each link, the vehicles that stand on it inside the junction."""
        self.lost = np.zeros(len(lanes))
        """Seconds that each lane's traffic loses a second, in sight or not."""
        self.backlog = np.zeros(len(lanes))
        """The part of `lost` that is out of sight."""
        self.queues = np.zeros(len(lanes))
        """Standing vehicles, in sight or not."""

    def update(self, seconds: float) -> None:
        """Take a reading, `seconds` after the last."""
        self._read_approaches(seconds)
        self._read_junctions(seconds)
        self._read_exits()

    def _read_approaches(self, seconds: float) -> None:
        lanes, rows = self.lanes, len(self.lanes)
        seen = self._approaches.read(self.traffic)
        distance = seen.offset - seen.position
        in_sight = distance < self._reach
        standing = seen.speed < STANDING_SPEED

        cell = seen.row * BANDS + np.searchsorted(BAND_ENDS, distance)
        weight = seen.weight * in_sight
        for first, values in (Lane.VEHICLES, weight), (Lane.MOTION, weight * seen.motion):
            by_band = np.bincount(cell, values, rows * BANDS)
            lanes[:, first : first + BANDS] = by_band.reshape(rows, BANDS)
        lanes[:, Lane.STANDING] = seen.total(standing & in_sight, rows)
        head_stands = seen.total(standing & (distance < METRES_PER_VEHICLE), rows) > 0
        waited = np.minimum(lanes[:, Lane.WAITED] + seconds, LONGEST_WAIT)
        lanes[:, Lane.WAITED] = waited * head_stands
        flow = np.bincount(seen.row, weight * seen.speed, rows) / lanes[:, Lane.LENGTH]
        lanes[:, Lane.FLOW] += (flow - lanes[:, Lane.FLOW]) * min(1.0, seconds / FLOW_SECONDS)

        outside = self._waiting_to_enter()
        self.lost = seen.total(1 - seen.motion, rows) + outside
        self.backlog = seen.total((1 - seen.motion) * ~in_sight, rows) + outside
        self.queues = seen.total(standing, rows) + outside

    def _read_junctions(self, seconds: float) -> None:
        rows, links = len(self.lanes), len(self.link_rows)
        seen = self._junctions.read(self.traffic)
        # The metres driven across a link, over its length, is the number that have crossed it.
        self._turn_counts += seen.total(seen.speed * seconds / seen.offset, links)
        lane_counts = np.bincount(self.link_rows, self._turn_counts, rows)
        self.turn_shares = self._turn_counts / lane_counts[self.link_rows]
        self.held_inside = seen.total(seen.speed < STANDING_SPEED, links)
        self.lanes[:, Lane.INSIDE] = np.bincount(self.link_rows, self.held_inside, rows)
        self.lost += np.bincount(self.link_rows[seen.row], 1 - seen.motion, rows)

    def _read_exits(self) -> None:
        seen = self._exits.read(self.traffic)
        jammed = (seen.speed < STANDING_SPEED) & (seen.offset + seen.position < EXIT_METRES)
        self.exit_queues = seen.total(jammed, len(self.link_rows))[self._exit_rows]
        jam = self.turn_shares * self.exit_queues * (METRES_PER_VEHICLE / EXIT_METRES)
        self.lanes[:, Lane.EXIT_JAM] = np.bincount(self.link_rows, jam, len(self.lanes))

    def _waiting_to_enter(self) -> Array:
        """For each lane, the vehicles that are due but find no room on its approach."""
        self._origins = {
            vehicle: self._origins.get(vehicle) or libsumo.vehicle.getRoute(vehicle)[0]
            for vehicle in libsumo.simulation.getPendingVehicles()
        }
        waiting = np.zeros(len(self.lanes))
        for road, count in Counter(self._origins.values()).items():
            if rows := self._entries.get(road):
                waiting[rows] += count / len(rows)
        return waiting


def is_blocked(signal: Signal, old: str, new: str) -> bool:
    """Whether so much traffic of the old phase is caught inside the junction that the new one's
    could wedge it in for good. One vehicle that waits to turn is usual, and gets out by itself.
    """
    caught = 0
    for link in signal.links:
        if (was := old[link.index_in_state]) in GREEN and new[link.index_in_state] not in GREEN:
            vehicles = chain(*map(libsumo.lane.getLastStepVehicleIDs, junction_lanes(link.via)))
            slow = sum(libsumo.vehicle.getSpeed(id) < CRAWLING_SPEED for id in vehicles)
            caught += slow * (2 if was == "G" else 1)
    return caught >= 3


class PushButtons:
    """One for each pedestrian crossing of each signal, in turn."""

    def __init__(self, signals: Sequence[Signal]) -> None:
        self._kerbs: list[tuple[int, str, str]] = []
        crossings = [(signal.id, index) for signal in signals for index in signal.crossings]
        for row, (id, index) in enumerate(crossings):
            for start, end, _ in libsumo.trafficlight.getControlledLinks(id)[index]:
                kerbs = (start, *next_lanes(end)) if is_crossing(end) else (end,)
                crossing = road_of(end if is_crossing(end) else start)
                self._kerbs += [(row, road_of(kerb), crossing) for kerb in kerbs]
        self._count = len(crossings)

    def read(self) -> Array:
        """How many people are about to use each crossing."""
        waiting = np.zeros(self._count)
        for row, kerb, crossing in self._kerbs:
            people = libsumo.edge.getLastStepPersonIDs(kerb)
            waiting[row] += sum(libsumo.person.getNextEdge(id) == crossing for id in people)
        return waiting


def _entries(approaches: Iterable[Stretch]) -> dict[str, list[int]]:
    """For each road, the rows to which it leads."""
    rows: dict[str, set[int]] = {}
    for stretch in approaches:
        rows.setdefault(libsumo.lane.getEdgeID(stretch.lane), set()).add(stretch.row)
    return {road: sorted(found) for road, found in rows.items()}
