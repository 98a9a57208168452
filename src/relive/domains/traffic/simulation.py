"""One episode in SUMO. libsumo allows one a process, so this is used through `process.Remote`."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import libsumo
import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.domains.traffic import observation
from relive.domains.traffic.detectors import Detectors
from relive.domains.traffic.interlock import Interlock
from relive.domains.traffic.observation import Timing
from relive.domains.traffic.plans import Demand, Programme
from relive.domains.traffic.pressure import MaxPressure
from relive.domains.traffic.programmes import read_signals
from relive.domains.traffic.scores import Approaches, Score, score_trips
from relive.domains.traffic.signals import Control, Signal

LONGEST_EPISODE = 24 * 3600
BASELINE_INTERVAL = 2
SHORT_QUEUE, DOUBLING_QUEUE, MOST_BACKLOG = 5, 15, 20  # Vehicles on one lane.
# With SUMO's defaults, greens end while a queue is still starting and go on while one is blocked.
ACTUATION = {"detector-gap": "1", "max-gap": "3", "jam-threshold": "5"}
# Nothing may leave the count or jump a queue, and the seed alone decides what is random.
FAIR_OPTIONS = {
    "time-to-teleport": "-1",
    "time-to-teleport.highways": "0",
    "max-depart-delay": "-1",
    "ignore-route-errors": "false",
    "random": "false",
    "no-step-log": "true",
    "no-warnings": "true",
    "xml-validation": "never",
    "xml-validation.net": "never",
    "xml-validation.routes": "never",
}


class Simulation:
    """A running SUMO with its signals, their interlocks and their detectors."""

    def __init__(
        self, options: dict[str, str], control: Control, seed: int, trips: Path | None = None
    ) -> None:
        """Start an episode. It can be scored only if `trips` names a file for SUMO's records."""
        options = options | FAIR_OPTIONS | {"seed": str(seed)}
        if trips:
            options["tripinfo-output"] = str(trips)
            options["tripinfo-output.write-unfinished"] = "true"
            options["tripinfo-output.write-undeparted"] = "true"
        libsumo.start(["sumo", *(f"--{name}={value}" for name, value in options.items())])
        self._control, self._trips = control, trips
        self._time = self._begin = libsumo.simulation.getTime()
        self._end = libsumo.simulation.getEndTime()
        if self._end - self._begin > LONGEST_EPISODE:
            raise UsageError("The scenario lasts over 24 hours. Give it an earlier end.")
        self._signals, self._notices = read_signals(control)
        self._detectors = Detectors(self._signals, control.reach)
        self._approaches = Approaches(self._signals)
        self._interlocks = [Interlock(signal) for signal in self._signals]
        self._shown = [""] * len(self._signals)
        self._observer = _Observer(self._interlocks, self._detectors, control)
        self._detectors.update(0)

    def signals(self) -> list[Signal]:
        """The signals, in the order that observations and actions follow."""
        return self._signals

    def duration(self) -> float:
        """The length of the episode in simulated seconds."""
        return float(self._end - self._begin)

    def lights(self) -> dict[str, str]:
        """The state of every signal in the network, as SUMO reports it."""
        lights = libsumo.trafficlight
        return {id: lights.getRedYellowGreenState(id) for id in lights.getIDList()}

    def observe(self) -> dict[str, Array]:
        """What the signals' controllers see now."""
        return self._observer.observe()

    def step(self, phases: Sequence[int]) -> tuple[dict[str, Array], Array, bool]:
        """Request a phase of each signal. Returns observations, rewards and whether it is over."""
        self._request(phases, self._control.interval)
        return self.observe(), self._observer.rewards(), self._time >= self._end

    def install(self, programmes: Sequence[Programme]) -> None:
        """Hand these signals to SUMO, which then runs their programmes by itself."""
        lights = libsumo.trafficlight
        for signal, stages, actuated in programmes:
            phases = [lights.Phase(s.duration, s.state, s.shortest, s.longest) for s in stages]
            kind = (
                libsumo.TRAFFICLIGHT_TYPE_ACTUATED if actuated else libsumo.TRAFFICLIGHT_TYPE_STATIC
            )
            logic = lights.Logic("relive", kind, 0, phases)
            logic.subParameter = ACTUATION if actuated else {}
            lights.setProgramLogic(signal, logic)

    def run_programmes(self, seconds: float = math.inf) -> None:
        """Leave the signals to SUMO, for a time or to the end."""
        until = min(self._time + seconds, self._end)
        while self._time < until:
            seconds = min(BASELINE_INTERVAL, until - self._time)
            self._time += seconds
            libsumo.simulationStep(self._time)
            self._measure(seconds)

    def run_max_pressure(self, seconds: float = math.inf) -> None:
        """Control the signals by max-pressure for `seconds`, or to the end."""
        controller = MaxPressure(self._interlocks, self._detectors)
        until = min(self._time + seconds, self._end)
        while self._time < until:
            phases = controller.choose(BASELINE_INTERVAL)
            self._request(phases, min(BASELINE_INTERVAL, until - self._time))

    def survey(self) -> tuple[float, Demand]:
        """Run the existing plan. Returns the end, and vehicles a second from road to road.

        A scenario that names no end lasts until its last vehicle has set off, plus five minutes.
        """
        end = self._end if self._end >= 0 else self._begin + LONGEST_EPISODE
        simulation, last_due = libsumo.simulation, self._begin
        turns: Counter[tuple[str, str]] = Counter()
        while simulation.getTime() < end and simulation.getMinExpectedNumber():
            libsumo.simulationStep()
            for vehicle in simulation.getDepartedIDList():
                turns.update(pairwise(libsumo.vehicle.getRoute(vehicle)))
                last_due = simulation.getTime()
        for vehicle in simulation.getPendingVehicles():
            turns.update(pairwise(libsumo.vehicle.getRoute(vehicle)))
        if last_due == self._begin:
            raise UsageError("No vehicle sets off between the scenario's begin and its end.")
        end = self._end if self._end >= 0 else math.ceil(last_due) + 300
        return end, {turn: count / (end - self._begin) for turn, count in turns.items()}

    def finish(self) -> Score:
        """End the episode, and score it from SUMO's records of the trips."""
        assert self._trips is not None
        teleports, collisions = (
            int(libsumo.simulation.getParameter("", f"stats.{name}"))
            for name in ("teleports.total", "safety.collisions")
        )
        libsumo.close()
        return score_trips(self._trips, self._approaches, teleports, collisions)

    def _request(self, phases: Sequence[int], seconds: float) -> None:
        for interlock, phase in zip(self._interlocks, phases, strict=True):
            interlock.request(phase)
        start, until = self._time, min(self._time + seconds, self._end)
        while self._time < until:
            for index, interlock in enumerate(self._interlocks):
                if (state := interlock.tick()) != self._shown[index]:
                    libsumo.trafficlight.setRedYellowGreenState(interlock.signal.id, state)
                    self._shown[index] = state
            self._time += 1
            libsumo.simulationStep(self._time)
        self._measure(self._time - start)

    def _measure(self, seconds: float) -> None:
        self._detectors.update(seconds)
        if self._trips:
            self._approaches.add(self._detectors.lost, self._detectors.queues, seconds)


class _Observer:
    """Arranges the detectors' and the interlocks' readings as `observation` describes."""

    def __init__(
        self, interlocks: Sequence[Interlock], detectors: Detectors, control: Control
    ) -> None:
        self._interlocks, self._detectors, self._control = interlocks, detectors, control
        signals = [interlock.signal for interlock in interlocks]
        sizes = [len(signal.lanes) for signal in signals]
        self._shape = len(signals), max(sizes), max(len(signal.phases) for signal in signals)
        self._signal_of_row = np.repeat(np.arange(len(signals)), sizes)
        self._lane_of_row = np.concatenate([np.arange(size) for size in sizes])

        links = [(signal, link) for signal in signals for link in signal.links]
        greens = [
            (number, phase, "Gg".index(letter))
            for number, (signal, link) in enumerate(links)
            for phase, green in enumerate(signal.phases)
            if (letter := green.state[link.index_in_state]) in "Gg"
        ]
        self._green_links, phase, kind = np.array(greens).T
        row = detectors.link_rows[self._green_links]
        self._green_cells = np.ravel_multi_index(
            (self._signal_of_row[row], phase, self._lane_of_row[row], kind),
            observation.blank(*self._shape)["service"].shape,
        )
        self._clearances = np.zeros((len(signals), self._shape[2], self._shape[2]))
        self._exists = np.zeros((len(signals), self._shape[2]))
        for index, signal in enumerate(signals):
            self._exists[index, : len(signal.phases)] = 1
            for old, new in np.ndindex(len(signal.phases), len(signal.phases)):
                self._clearances[index, old, new] = len(signal.changes[old][new].states)

    def observe(self) -> dict[str, Array]:
        detectors, seen = self._detectors, observation.blank(*self._shape)
        seen["lanes"][self._signal_of_row, self._lane_of_row] = detectors.lanes
        seen["backlog"][:, 0] = np.bincount(self._signal_of_row, self._backlog())
        service = seen["service"].reshape(-1)
        shares = detectors.turn_shares[self._green_links]
        service[:] = np.bincount(self._green_cells, shares, service.size)

        states: list[Any] = []
        for index, lock in enumerate(self._interlocks):
            allowed = lock.allowed(self._control.interval)
            seen["action_mask"][index, : len(allowed)] = allowed
            left = lock.signal.phases[lock.phase].max_green - lock.green_for
            states.append((1, 1, lock.clearing_for, lock.locked_for, lock.green_for, left))
        current = np.arange(len(states)), np.array([lock.phase for lock in self._interlocks])
        seen["phases"][..., Timing.EXISTS] = self._exists
        seen["phases"][..., Timing.CLEARANCE] = self._clearances[current]
        seen["phases"][current] = states
        return seen

    def rewards(self) -> Array:
        if self._control.reward == "queue":
            return -0.25 * np.bincount(self._signal_of_row, self._detectors.queues)
        if self._control.reward == "hours":
            hours = self._control.interval / 3600
            return -hours * np.bincount(self._signal_of_row, self._detectors.lost)
        in_sight = self._detectors.lost - self._detectors.backlog
        lost = in_sight + self._backlog()
        # A learner that looks a minute ahead would starve a long queue for the sake of two short
        # ones, so standing in a long queue counts for more.
        costs = lost + in_sight * np.maximum(lost - SHORT_QUEUE, 0) / DOUBLING_QUEUE
        # The logarithm makes a tenth less delay worth about as much at a quiet signal as at a
        # busy one, so that jams do not drown out everything else that there is to learn.
        return -0.25 * np.log1p(np.bincount(self._signal_of_row, costs) / 10)

    def _backlog(self) -> Array:
        """Capped, or else nothing that a signal does in a jam would show in its reward."""
        return np.minimum(self._detectors.backlog, MOST_BACKLOG)
