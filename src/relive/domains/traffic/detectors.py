"""What radars or cameras at the signals would report: where vehicles are and how fast they go.

They do not know where a vehicle is going. Turning shares are counted inside the junction. With
`Control.routes`, each vehicle also reports its next turns, as a connected one could.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, chain, repeat

import libsumo
import numpy as np

from relive.base.errors import UsageError, suggest
from relive.base.nested import Array
from relive.domains.traffic import detector_kernels
from relive.domains.traffic.detector_kernels import (
    APPROACH,
    EXIT,
    EXIT_METRES,
    JUNCTION,
    PRESSURE_METRES,
    SILENT_SECONDS,
    UNKNOWN,
)
from relive.domains.traffic.observation import LANE_COLUMNS, Lane
from relive.domains.traffic.roads import Roads, is_crossing, junction_lanes, next_lanes
from relive.domains.traffic.signals import Control, Signal, road_of
from relive.domains.traffic.timings import GREEN

APPROACH_METRES = 300.0  # Time lost up to this far away is the signal's doing.
CRAWLING_SPEED = 3.0
# Before any have been counted, this many vehicles are taken to have gone straight, made a U-turn
# and made any other turn.
ASSUMED_COUNTS, ASSUMED_TURNS = {"s": 2.0, "t": 0.1}, 0.7
_LIGHTS = {"g": detector_kernels.YIELDING, "G": detector_kernels.PROTECTED}


@cache
def lights_of(state: str, links: tuple[int, ...]) -> Array:
    """`RED`, `YIELDING` or `PROTECTED` for each of these places in a signal's state."""
    return np.array([_LIGHTS.get(state[link], detector_kernels.RED) for link in links], np.int64)


class Traffic:
    """The vehicles on the road. One at a planned stop waits for no signal, and is left out."""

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

    def vehicles(self) -> Sequence[str]:
        """Their ids."""
        vehicles: Sequence[str] = libsumo.vehicle.getIDList()
        return [id for id in vehicles if id not in self._stopped] if self._stopped else vehicles


class Detectors:
    """Rows are the lanes of all signals in turn, and likewise their links."""

    def __init__(self, signals: Sequence[Signal], control: Control, seed: int) -> None:
        self._signals, self._control, self._seed = signals, control, seed
        self.traffic, self.roads = Traffic(), Roads()
        lanes = [lane for signal in signals for lane in signal.lanes]
        for lane in set(control.dead_detectors).difference(lanes):
            raise UsageError(f"No controlled signal has a lane '{lane}'. {suggest(lane, lanes)}")
        self.zones = [self.roads.upstream(lane, APPROACH_METRES) for lane in lanes]
        """For each row, the lanes that lead to it."""
        links = [link for signal in signals for link in signal.links]
        self._paths = [list(junction_lanes(link.via)) for link in links]
        self._numbers = {lane: number for number, lane in enumerate(libsumo.lane.getIDList())}
        self.network = self._network(lanes)
        self.lanes, self.rows, self.links = (
            self.network.lanes,
            self.network.rows,
            self.network.links,
        )
        self._places = [tuple(link.index_in_state for link in signal.links) for signal in signals]
        self._first_link = [0, *accumulate(map(len, self._places))]
        self._link_at = {
            (signal.id, place): first + number
            for signal, places, first in zip(signals, self._places, self._first_link, strict=False)
            for number, place in enumerate(places)
        }
        self._entries: dict[str, list[int]] = defaultdict(list)  # The rows that a road leads to.
        for row, zone in enumerate(self.zones):
            for road in set(map(libsumo.lane.getEdgeID, zone)):
                self._entries[road].append(row)
        joins = [
            (number, row)
            for number, link in enumerate(links)
            for row in self._entries.get(road_of(link.exit), ())
        ]
        self.joins = np.array(joins, np.int64).reshape(-1, 2)
        """Each link with each row to which its exit leads."""
        self._origins: dict[str, str] = {}
        self._most_zones = int(np.diff(self.network.first_stretch).max())
        self._sightings, self._count = np.zeros(0, detector_kernels.SIGHTING), 0
        self.lost_anywhere = 0.0
        """Seconds that all traffic loses a second, near a signal or not."""

    def show(self, signal: int, state: str) -> None:
        """The lights of the signal with this number have changed."""
        links = slice(self._first_link[signal], self._first_link[signal + 1])
        self.links["light"][links] = lights_of(state, self._places[signal])

    def update(self, seconds: float) -> None:
        """Take a reading, `seconds` after the last."""
        ids, vehicle = self.traffic.vehicles(), libsumo.vehicle
        columns = chain(
            map(self._numbers.get, map(vehicle.getLaneID, ids), repeat(UNKNOWN)),
            map(vehicle.getLanePosition, ids),
            map(vehicle.getSpeed, ids),
            map(self._sees, ids) if self._control.missed else [1.0] * len(ids),
        )
        vehicles = np.fromiter(columns, float, 4 * len(ids)).reshape(4, -1)
        most = len(ids) * self._most_zones + len(self.rows) * detector_kernels.MOST_IMPUTED
        if most > len(self._sightings):
            self._sightings = np.zeros(2 * most, detector_kernels.SIGHTING)
        self._count, self.lost_anywhere = detector_kernels.read(
            self.network, vehicles, float(self._control.reach), float(seconds), self._sightings
        )
        if pending := libsumo.simulation.getPendingVehicles():
            self._add_waiting_to_enter(pending)

    def sightings(self) -> Array:
        """The vehicles that controllers know of, as `detector_kernels.SIGHTING`s."""
        seen = self._sightings[: self._count]
        if not self._control.routes:
            return seen
        reported = np.array(list(self._reports()), detector_kernels.SIGHTING)
        return np.concatenate(
            [reported[~self.rows["dead"][reported["row"]]], seen[seen["imputed"]]]
        )

    def is_blocked(self, signal: int, old: str, new: str) -> bool:
        """Whether so much traffic of the old phase is caught inside the junction that the new one's
        could wedge it in for good. One vehicle that waits to turn is usual, and gets out by itself.
        """
        caught = 0
        for link, place in enumerate(self._places[signal], self._first_link[signal]):
            if old[place] in GREEN and new[place] not in GREEN:
                for id in chain(*map(libsumo.lane.getLastStepVehicleIDs, self._paths[link])):
                    if libsumo.vehicle.getSpeed(id) < CRAWLING_SPEED and self._sees(id):
                        caught += 2 if old[place] == "G" else 1
        return caught >= 3

    def _sees(self, vehicle: str) -> bool:
        """A missed vehicle is missed by every detector, all the way, and under any controller."""
        # A checksum is linear in its input, so a multiplication mixes its bits.
        mixed = (zlib.crc32(vehicle.encode()) + self._seed) ** 2 * 0x9E3779B97F4A7C15 % 2**64
        return mixed >= self._control.missed * 2**64

    def _reports(self) -> Iterator[tuple[float, ...]]:
        """A sighting for each of the next two signals on each vehicle's route."""
        rows, watched = self.links["row"].tolist(), set(chain(*self.zones))
        for id in self.traffic.vehicles():
            if libsumo.vehicle.getLaneID(id) not in watched or not self._sees(id):
                continue
            lights, before = libsumo.vehicle.getNextTLS(id)[:3], None
            for number, (signal, place, metres, letter) in enumerate(lights[:2], 1):
                link = self._link_at.get((signal, place))
                if metres < PRESSURE_METRES and link is not None:
                    red_ahead = 0.0
                    if number < len(lights) and lights[number][3] not in GREEN:
                        red_ahead = max(1 - (lights[number][2] - metres) / PRESSURE_METRES, 0)
                    where = rows[link], link, metres, libsumo.vehicle.getSpeed(id)
                    yield *where, 1, 0, red_ahead, before is True, before is False, False
                before = letter in GREEN

    def _add_waiting_to_enter(self, pending: Sequence[str]) -> None:
        """Vehicles that are due but find no room lose time for the lanes that they are to reach."""
        self._origins = {
            id: self._origins.get(id) or libsumo.vehicle.getRoute(id)[0] for id in pending
        }
        waiting = np.zeros(len(self.rows))
        for road, count in Counter(self._origins.values()).items():
            for row in (rows := self._entries.get(road, ())):
                waiting[row] += count / len(rows)
        for name in "lost", "backlog", "queue":
            self.rows[name] += waiting
        self.lost_anywhere += len(pending)

    def _network(self, lanes: Sequence[str]) -> detector_kernels.Network:
        links = [link for signal in self._signals for link in signal.links]
        rows, table = (
            np.zeros(len(lanes), detector_kernels.ROW),
            np.zeros(len(links), detector_kernels.LINK),
        )
        rows["signal"] = [number for number, s in enumerate(self._signals) for _ in s.lanes]
        rows["place"] = [place for s in self._signals for place in range(len(s.lanes))]
        rows["silent_for"] = SILENT_SECONDS
        rows["dead"] = [lane in self._control.dead_detectors for lane in lanes]
        row_of = {lane: row for row, lane in enumerate(lanes)}
        table["row"] = [row_of[link.lane] for link in links]
        table["count"] = [ASSUMED_COUNTS.get(link.turn, ASSUMED_TURNS) for link in links]
        links_of = np.full((len(lanes), np.bincount(table["row"]).max(initial=0)), UNKNOWN)
        for row, own in enumerate(links_of):
            (found,) = np.nonzero(table["row"] == row)
            own[: len(found)] = found
        columns = np.zeros((len(lanes), LANE_COLUMNS))
        columns[:, Lane.LENGTH] = [min(self._control.reach, max(z.values())) for z in self.zones]
        columns[:, Lane.SPEED_LIMIT] = list(map(libsumo.lane.getMaxSpeed, lanes))

        found_on = sorted((self._numbers[lane], stretch) for lane, stretch in self._stretches())
        first = np.searchsorted([lane for lane, _ in found_on], range(len(self._numbers) + 1))
        stretches = np.array([stretch for _, stretch in found_on], detector_kernels.STRETCH)
        limits = [libsumo.lane.getMaxSpeed(lane) for lane in self._numbers]
        return detector_kernels.Network(
            np.array(limits), first, stretches, rows, table, links_of, columns
        )

    def _stretches(self) -> Iterator[tuple[str, tuple[float, ...]]]:
        """Each `detector_kernels.STRETCH`, with its lane."""
        sharers = Counter(chain(*self.zones))
        for row, zone in enumerate(self.zones):
            arriving: dict[str, float] = {}  # The share of a lane's ways on that reach a signal.
            for lane, start in zone.items():
                ways = [arriving.get(way, way in sharers) for way in next_lanes(lane)]
                arriving[lane] = sum(ways) / len(ways) if arriving and ways else 1.0
                yield lane, (APPROACH, row, start, 1 / sharers[lane], 1 - arriving[lane])
        links = [link for signal in self._signals for link in signal.links]
        feeders = Counter(link.exit for link in links)
        for row, (link, path) in enumerate(zip(links, self._paths, strict=True)):
            metres = sum(map(libsumo.lane.getLength, path))
            yield from ((lane, (JUNCTION, row, metres, 1, 0)) for lane in path)
            for lane, start in self.roads.downstream(link.exit, EXIT_METRES).items():
                yield lane, (EXIT, row, start, 1 / feeders[link.exit], 0)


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
