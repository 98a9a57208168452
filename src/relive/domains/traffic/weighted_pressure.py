"""Max-pressure in which each vehicle has a fitted weight. `pressure_kernels` has the formula."""

from collections.abc import Sequence

import libsumo
import numpy as np

from relive.base.nested import Array
from relive.domains.traffic.coefficients import VEHICLE_FEATURES
from relive.domains.traffic.detector_kernels import (
    EXIT_METRES,
    METRES_PER_VEHICLE,
    PRESSURE_METRES,
    PROTECTED,
)
from relive.domains.traffic.detectors import Detectors, PushButtons, lights_of
from relive.domains.traffic.interlock import Interlock
from relive.domains.traffic.pressure_kernels import weigh
from relive.domains.traffic.pressure_tables import CONGESTION, PHASE, SIGNAL, WAY, Tables
from relive.domains.traffic.signals import Signal
from relive.domains.traffic.timings import GREEN

WEAVING_METRES = 30.0
"""On a shorter road between two signals, two vehicles can each wait for the other's lane."""


class WeightedPressure:
    """Ask it before every decision. `table` is as `coefficients.to_table` gives it."""

    def __init__(self, interlocks: Sequence[Interlock], detectors: Detectors, table: Array) -> None:
        self._interlocks, self._detectors = interlocks, detectors
        signals = [interlock.signal for interlock in interlocks]
        self._places = [(n, k.index_in_state) for n, s in enumerate(signals) for k in s.links]
        shape = len(signals), max(len(signal.phases) for signal in signals)
        self._clearances = np.zeros((*shape, shape[1]))
        lights = []
        for number, signal in enumerate(signals):
            count, places = len(signal.phases), tuple(k.index_in_state for k in signal.links)
            self._clearances[number, :count, :count] = signal.clearances
            own = np.stack([lights_of(phase.state, places) for phase in signal.phases], 1)
            lights.append(np.pad(own, [(0, 0), (0, shape[1] - count)]))
        self._tables = Tables(
            coefficients=table,
            signals=np.zeros(len(signals), SIGNAL),
            phases=np.zeros(shape, PHASE),
            ways=self._ways(signals),
            lights=np.concatenate(lights),
            joins=detectors.joins,
            congestion=np.zeros(len(detectors.rows), CONGESTION),
            features=np.zeros(len(VEHICLE_FEATURES)),
            sums=np.zeros((*shape, 3, table.shape[1] + 1)),
            scores=np.zeros((*shape, table.shape[1] + 1)),
        )
        self._tables.signals["phases"] = [len(signal.phases) for signal in signals]
        self._tables.ways["can_clear"] = (self._tables.lights == PROTECTED).any(1)
        self._current = [-1] * len(signals)

        self._buttons = PushButtons(signals)
        crossings = [(row, s, index) for row, s in enumerate(signals) for index in s.crossings]
        self._signal_of_crossing = np.array([row for row, _, _ in crossings], np.intp)
        self._walks = np.zeros((len(crossings), shape[1]), bool)
        for row, (_, signal, index) in enumerate(crossings):
            greens = [phase.state[index] in GREEN for phase in signal.phases]
            self._walks[row, : len(greens)] = greens
        self.pedestrians: Array = np.zeros(len(signals))
        """Those who were about to cross at each signal, at the last decision."""

    def scores(self) -> Array:
        """`[signals, phases, names + 1]`: each log pressure's gradient, and then its value."""
        tables = self._tables
        for number, lock in enumerate(self._interlocks):
            if lock.phase != self._current[number]:
                self._current[number] = tables.signals["phase"][number] = lock.phase
                tables.phases["clearance"][number] = self._clearances[number, lock.phase]
        tables.signals["green_for"] = [lock.green_for for lock in self._interlocks]
        if len(self._walks):
            self._count_pedestrians()
        sightings = self._detectors.sightings()
        order = np.lexsort((sightings["metres"], sightings["row"]))
        weigh(self._detectors.network, tables, sightings, order, libsumo.simulation.getTime())
        return tables.scores

    def holds(self) -> list[list[int]]:
        """For each signal, the places in its state to keep red, as of the last `scores`."""
        held: list[list[int]] = [[] for _ in self._interlocks]
        for link in np.flatnonzero(self._tables.ways["hold"]).tolist():
            signal, place = self._places[link]
            held[signal].append(place)
        return held

    def _count_pedestrians(self) -> None:
        """For each phase, those whose walk it would start."""
        signal, waiting = self._signal_of_crossing, self._buttons.read()
        walking = self._walks[np.arange(len(signal)), np.take(self._current, signal), None]
        counts = self._tables.phases["pedestrians"]
        counts[:] = 0
        np.add.at(counts, signal, (self._walks & ~walking) * waiting[:, None])
        self.pedestrians = np.bincount(signal, waiting, len(self._current))

    def _ways(self, signals: Sequence[Signal]) -> Array:
        links, roads = [link for signal in signals for link in signal.links], self._detectors.roads
        ways = np.zeros(len(links), WAY)
        exits = [roads.downstream(link.exit, EXIT_METRES) for link in links]
        metres = [sum(map(libsumo.lane.getLength, exit)) for exit in exits]
        ways["exit_room"] = np.clip(metres, METRES_PER_VEHICLE, EXIT_METRES) / METRES_PER_VEHICLE
        lanes_ahead = np.bincount(self._detectors.joins[:, 0], minlength=len(links))
        turns = np.array([link.turn != "s" for link in links])
        ways["may_hold"] = [place in self._interlocks[n].holdable for n, place in self._places]
        is_short = np.array(metres) < WEAVING_METRES
        ways["weaves"] = ways["may_hold"] & turns & is_short & (lanes_ahead > 1)
        leaving = {link.exit for link in links}
        zones = (roads.upstream(link.lane, PRESSURE_METRES) for link in links)
        ways["follows_signal"] = [not leaving.isdisjoint(zone) for zone in zones]
        for name in "changed_at", "clear_at", "moved_at":
            ways[name] = libsumo.simulation.getTime()
        return ways
