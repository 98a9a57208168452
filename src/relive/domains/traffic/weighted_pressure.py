"""Max-pressure in which each vehicle counts with a learned weight.

A phase's pressure is the sum of the weights of the vehicles that it serves, and a weight is the
exponential of a linear function of a few bounded features. So a growing queue always presses
harder, whatever the coefficients. `benchmarks/traffic_fit.py` fits them to the delay of districts.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import libsumo
import numpy as np

from relive.base.nested import Array
from relive.domains.traffic.detectors import EXIT_METRES, METRES_PER_VEHICLE, Detectors, PushButtons
from relive.domains.traffic.interlock import Interlock
from relive.domains.traffic.observation import Lane
from relive.domains.traffic.roads import Roads
from relive.domains.traffic.timings import GREEN

COEFFICIENTS = Path(__file__).with_name("pressure.json")
METRES = 150.0
HEADWAY, ACCELERATION, BRAKING = 1.9, 2.0, 4.5
DUE = 0, 2, 4, 7, 11, 18, 30
"""Seconds from the stop line. Each has a coefficient, and those between are interpolated."""
RED, YIELDING, PROTECTED = range(3)
_LIGHTS = {"g": YIELDING, "G": PROTECTED}


class Vehicles(NamedTuple):
    """One entry for each signal that a vehicle is nearing, by lane and then by distance."""

    link: Array
    metres: Array
    speed: Array
    behind_green: Array
    """Whether another signal comes first and shows green."""
    behind_red: Array
    red_ahead: Array
    """How close a red light follows this one, from 0 to 1."""


def shipped_coefficients() -> dict[str, float]:
    """The coefficient of each feature, by name."""
    coefficients: dict[str, float] = json.loads(COEFFICIENTS.read_text())
    return coefficients


class WeightedPressure:
    """Like max-pressure, it knows each vehicle's next turn. Ask it before every decision.

    A coefficient is one number, or one for each signal.
    """

    def __init__(
        self,
        interlocks: Sequence[Interlock],
        detectors: Detectors,
        coefficients: Mapping[str, float | Array],
    ) -> None:
        self._interlocks, self._detectors = interlocks, detectors
        signals = [interlock.signal for interlock in interlocks]
        self._columns = {name: column for column, name in enumerate(coefficients)}
        self._table = np.stack([np.broadcast_to(c, len(signals)) for c in coefficients.values()], 1)
        links = [(signal, link) for signal in signals for link in signal.links]
        self._rows = {(s.id, link.index_in_state): row for row, (s, link) in enumerate(links)}
        self._signal_of = np.repeat(np.arange(len(signals)), [len(s.links) for s in signals])

        phases = max(len(signal.phases) for signal in signals)
        self._lights = np.zeros((len(links), phases), np.intp)
        for row, (signal, link) in enumerate(links):
            for number, phase in enumerate(signal.phases):
                self._lights[row, number] = _LIGHTS.get(phase.state[link.index_in_state], RED)
        self._buttons = PushButtons(signals)
        crossings = [(row, s, index) for row, s in enumerate(signals) for index in s.crossings]
        self._signal_of_crossing = np.array([row for row, _, _ in crossings], np.intp)
        self._walks = np.zeros((len(crossings), phases), bool)
        for row, (_, signal, index) in enumerate(crossings):
            self._walks[row, : len(signal.phases)] = [
                p.state[index] in GREEN for p in signal.phases
            ]
        roads = Roads()
        exits = [roads.downstream(link.exit, EXIT_METRES) for _, link in links]
        metres = [sum(map(libsumo.lane.getLength, exit)) for exit in exits]
        self._exit_room = np.clip(metres, METRES_PER_VEHICLE, EXIT_METRES) / METRES_PER_VEHICLE
        leaving = {link.exit for _, link in links}
        zones = (roads.upstream(link.lane, METRES) for _, link in links)
        self._follows_signal = np.array([not leaving.isdisjoint(zone) for zone in zones])
        self._shown = np.zeros(len(links), np.intp)
        self._changed_at = np.full(len(links), libsumo.simulation.getTime())

    def scores(self, clearances: Array) -> Array:
        """The logarithm of each phase's pressure, given the seconds that a change to it would take.

        Both are `[signals, phases]`.
        """
        current = np.array([interlock.phase for interlock in self._interlocks])
        shown = self._lights[np.arange(len(self._lights)), current[self._signal_of]]
        now = libsumo.simulation.getTime()
        self._changed_at[(shown == RED) != (self._shown == RED)] = now
        self._shown = shown

        detectors = self._detectors
        of_vehicles, at_red = self._of_vehicles(clearances, now)
        flows = detectors.lanes[detectors.link_rows, Lane.FLOW] * detectors.turn_shares
        expected = self._total(self._signal_of, (self._lights != RED) * flows[:, None])
        pressures = of_vehicles + self._factor("recent flow") * expected + 1e-3
        pressures += self._of_pedestrians(current)
        pressures *= self._for_stranding()
        staying = (pressures + self._factor("stay: empty")) * self._for_staying(at_red)
        is_current = np.arange(pressures.shape[1]) == current[:, None]
        scores: Array = np.log(np.where(is_current, staying, pressures))
        return scores

    def _of_vehicles(self, clearances: Array, now: float) -> tuple[Array, Array]:
        """The weight of the vehicles that each phase would serve, and of those at a red now."""
        vehicles, factor = self._read(), self._factor
        signal, lights = self._signal_of[vehicles.link], self._lights[vehicles.link]
        light, lane = self._shown[vehicles.link, None], self._detectors.link_rows[vehicles.link]
        first = np.searchsorted(lane, lane)
        flowing, waiting = self._weights(vehicles, np.arange(len(lane)) - first, now)

        def behind(held: Array) -> Array:
            ahead = held.cumsum(0) - held
            found: Array = ahead > ahead[first]
            return found

        # A vehicle keeps its green, or gets another kind than it has once the clearance is over.
        keeps = (light != RED) & (lights >= light)
        gains = (lights != RED) & (lights != light)
        delayed = factor("change: clearance") ** np.log((clearances + 1) / 4)
        weights = keeps * flowing[:, None] + gains * waiting[:, None] * delayed[signal] * (
            np.where(light == YIELDING, factor("change: gains priority")[signal], 1)
            * np.where(light == PROTECTED, factor("change: loses priority")[signal], 1)
        )
        weights *= np.where(behind(lights == RED), factor("behind a red turn")[signal], 1)
        weights *= np.where(behind(lights == YIELDING), factor("behind a yielder")[signal], 1)
        protected = self._total(signal, weights * (lights == PROTECTED))
        yielding = self._total(signal, weights * (lights == YIELDING))
        yielding *= factor("yields") * factor("yields: to how many") ** np.log1p(protected)
        return protected + yielding, self._total(signal, (light == RED) * waiting[:, None])

    def _of_pedestrians(self, current: Array) -> Array:
        signal = self._signal_of_crossing
        starts = self._walks & ~self._walks[np.arange(len(signal)), current[signal], None]
        waiting = self._total(signal, starts * self._buttons.read()[:, None])
        pressures: Array = self._factor("pedestrian") * waiting
        return pressures

    def _for_stranding(self) -> Array:
        """A factor against the phases that would leave vehicles standing inside the junction."""
        inside = self._detectors.held_inside * (self._shown != RED)
        stranded = (self._lights == RED) * inside[:, None]
        can_clear = ((self._shown == YIELDING) & (self._lights == PROTECTED).any(1))[:, None]
        skipped = self._total(self._signal_of, stranded * can_clear)
        others = self._total(self._signal_of, stranded * ~can_clear)
        factors: Array = self._factor("strands: skips their phase") ** skipped
        factors *= self._factor("strands: others") ** others
        return factors

    def _for_staying(self, at_red: Array) -> Array:
        """A factor for the phase that is green."""
        green_for = np.array([[min(lock.green_for, 60) / 30] for lock in self._interlocks])
        phases = np.log([[len(lock.signal.phases) / 3] for lock in self._interlocks])
        factors: Array = (
            self._factor("stay")
            * self._factor("stay: green for") ** green_for
            * self._factor("stay: waiting at red") ** np.log1p(at_red / 4)
            * self._factor("stay: phases") ** phases
        )
        return factors

    def _factor(self, name: str) -> Array:
        """`[signals, 1]`, the exponential of a coefficient."""
        factors: Array = np.exp(self._table[:, self._columns[name], None])
        return factors

    def _total(self, signals: Array, values: Array) -> Array:
        """`[signals, phases]` sums of rows that each belong to one of the signals."""
        sums = np.zeros((len(self._interlocks), self._lights.shape[1]))
        np.add.at(sums, signals, values)
        return sums

    def _weights(self, vehicles: Vehicles, ahead: Array, now: float) -> tuple[Array, Array]:
        """Each vehicle's weight if its green goes on, and if it has to wait for one."""
        link, metres, speed = vehicles[:3]
        lane = self._detectors.lanes[self._detectors.link_rows[link]].T
        limit, unchanged_for = lane[Lane.SPEED_LIMIT], now - self._changed_at[link]
        motion = np.minimum(speed / limit, 1)
        speeding_up = np.minimum(limit * (1 - motion) ** 2 / (2 * ACCELERATION), metres / 2)
        due = np.maximum(metres / limit + speeding_up, HEADWAY * ahead)
        jam = np.minimum(self._detectors.exit_queues / self._exit_room, 1)[link]
        full = np.minimum(lane[Lane.STANDING] * METRES_PER_VEHICLE / lane[Lane.LENGTH], 1)
        blocking = full**3 * self._follows_signal[link]
        both = {
            "motion": motion,
            "exit jam": jam,
            "exit full": jam**3,
            "lane full": full,
            # Full roads that wait in a ring for each other's room never move again.
            "blocks a signal": blocking,
            "blocks a signal for long": blocking * np.minimum(lane[Lane.WAITED] / 60, 1),
            "behind a green": vehicles.behind_green,
            "behind a red": vehicles.behind_red,
            "red ahead": vehicles.red_ahead,
        }
        flowing = both | {
            "cannot stop": metres < speed**2 / (2 * BRAKING),
            "stalled": np.minimum(np.minimum(lane[Lane.WAITED], unchanged_for) / 6, 1),
            "speed limit": np.log(limit / 13),
        }
        waiting = both | {
            "red for": np.minimum(unchanged_for / 60, 2),
            "missed a green": lane[Lane.WAITED] > unchanged_for + 4,
        }
        table = self._table[self._signal_of[link]]
        knot = np.interp(due, DUE, range(len(DUE)))[:, None]
        nearness = np.maximum(1 - abs(knot - np.arange(len(DUE))), 0)

        def weight(kind: str, features: dict[str, Array]) -> Array:
            names = [*(f"due in {seconds} s" for seconds in DUE), *features]
            coefficients = table[:, [self._columns[f"{kind}: {name}"] for name in names]]
            values = np.concatenate([nearness.T, list(features.values())])
            weights: Array = np.exp(np.einsum("vf,fv->v", coefficients, values))
            return weights

        return weight("flowing", flowing), weight("waiting", waiting)

    def _read(self) -> Vehicles:
        found: list[float] = []
        for lane in self._detectors.approach_lanes:
            for vehicle in self._detectors.traffic.on(lane):
                lights, before = libsumo.vehicle.getNextTLS(vehicle)[:3], None
                for number, (signal, link, metres, letter) in enumerate(lights[:2], 1):
                    if metres < METRES and (row := self._rows.get((signal, link))) is not None:
                        gap = METRES
                        if number < len(lights) and lights[number][3] not in GREEN:
                            gap = min(lights[number][2] - metres, METRES)
                        speed = libsumo.vehicle.getSpeed(vehicle)
                        found += row, metres, speed, before is True, before is False, gap
                    before = letter in GREEN
        table = np.array(found, float).reshape(-1, len(Vehicles._fields))
        link = table[:, 0].astype(np.intp)
        order = np.lexsort((table[:, 1], self._detectors.link_rows[link]))
        _, metres, speed, behind_green, behind_red, gap = table[order].T
        return Vehicles(link[order], metres, speed, behind_green, behind_red, 1 - gap / METRES)
