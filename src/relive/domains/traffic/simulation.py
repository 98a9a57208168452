"""One episode in SUMO. libsumo allows one a process, so this is used through `process.Remote`."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import libsumo
import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.domains.traffic import detector_kernels, pressure_kernels, scene, scene_reader
from relive.domains.traffic.coefficients import to_table
from relive.domains.traffic.detectors import Detectors
from relive.domains.traffic.interlock import Interlock
from relive.domains.traffic.max_pressure import MaxPressure
from relive.domains.traffic.observer import Observer
from relive.domains.traffic.plan_files import PlanFiles
from relive.domains.traffic.plans import Demand, Programme
from relive.domains.traffic.pressure_tables import empty_tables
from relive.domains.traffic.programmes import read_signals
from relive.domains.traffic.rollouts import Rollout, Softmax, StateLog
from relive.domains.traffic.scores import Approaches, Score, score_episode
from relive.domains.traffic.signals import USUAL_MAX_RED, Control, Signal
from relive.domains.traffic.trips import UnrecordedTrips
from relive.domains.traffic.weighted_pressure import WeightedPressure

LONGEST_EPISODE = 24 * 3600
BASELINE_INTERVAL = 2
TRIPS = "relive-trips.xml"
# With SUMO's defaults, greens end while a queue is still starting and go on while one is blocked.
ACTUATION = {"detector-gap": "1", "max-gap": "3", "jam-threshold": "5"}
# Nothing may leave the count or jump a queue, and the seed alone decides what is random.
FAIR_OPTIONS = {
    "time-to-teleport": "-1",
    "time-to-teleport.highways": "0",
    "time-to-teleport.remove": "false",
    "max-depart-delay": "-1",
    "random": "false",
    "human-readable-time": "false",
    "no-step-log": "true",
    "no-warnings": "true",
    "xml-validation": "never",
    "xml-validation.net": "never",
    "xml-validation.routes": "never",
}
SCORING_OPTIONS = {
    "tripinfo-output": TRIPS,
    "tripinfo-output.write-unfinished": "true",
    "tripinfo-output.write-undeparted": "true",
}


class Simulation:
    """A running SUMO with its signals, their interlocks, detectors and monitors."""

    def __init__(
        self,
        options: dict[str, str],
        control: Control,
        seed: int,
        outputs: Path,
        scored: bool = False,
        own_plans: bool = False,
    ) -> None:
        """Start an episode, which writes into `outputs` only. With `own_plans`, nobody steers."""
        options = options | FAIR_OPTIONS | (SCORING_OPTIONS if scored else {})
        if options.get("collision.action") == "remove":
            options["collision.action"] = "teleport"
        # SUMO puts this between the folder and the name of every file that it writes, such as
        # those of the scenario's detectors. Steps up from the root stay at the root.
        prefix = "../" * 40 + outputs.relative_to(outputs.anchor).as_posix() + "/"
        options |= {"seed": str(seed), "output-prefix": prefix}
        libsumo.start(["sumo", *_words(options)])
        self._control, self._outputs, self._scored = control, outputs, scored
        self._time = self._begin = libsumo.simulation.getTime()
        self._end = libsumo.simulation.getEndTime()
        if self._end - self._begin > LONGEST_EPISODE:
            raise UsageError("The scenario lasts over 24 hours. Give it an earlier one with --end.")
        if libsumo.simulation.getOption("mesosim") == "true":
            raise UsageError("A mesoscopic simulation has no queues by lane. Leave out mesosim.")

        additional = [name for name in options.get("additional-files", "").split(",") if name]
        files = PlanFiles(options["net-file"], additional)
        timetables = files.timetables(self._begin, self._end if self._end >= 0 else math.inf)
        inventory = read_signals(control, timetables, files.fixed_lines(), own_plans)
        self._signals, self._kept, monitors = inventory
        self._switched = [signal.id for signal in self._signals if signal.id in timetables]
        if self._switched and not own_plans:
            additional = files.without_timetables(self._switched, outputs)
            libsumo.load(_words(options | {"additional-files": ",".join(additional)}))

        self._unrecorded = UnrecordedTrips() if scored else None
        self._monitors = monitors if scored else {}
        self._checks_routes = libsumo.simulation.getOption("ignore-route-errors") == "true"
        self._unroutable: list[str] = []
        self._detectors = Detectors(self._signals, control, seed)
        self._approaches = Approaches(self._signals)
        self._interlocks = [Interlock(signal, control.holds) for signal in self._signals]
        self._shown = [""] * len(self._signals)
        self._detectors.update(0)

    @cached_property
    def observer(self) -> Observer:
        """Makes the observations and the rewards."""
        return Observer(self._interlocks, self._detectors, self._control, self._pressure)

    @cached_property
    def _pressure(self) -> WeightedPressure | None:
        if self._control.margin is None:
            return None
        return WeightedPressure(self._interlocks, self._detectors, self._table())

    def _table(self) -> Array:
        return to_table(self._signals, self._control.coefficients, self._control.routes)

    def signals(self) -> list[Signal]:
        """The controlled signals, in the order that observations and actions follow."""
        return self._signals

    def notices(self) -> list[str]:
        """Which signals keep their plan, and why."""
        return [f"Signal '{id}' keeps its plan, as {why}." for id, why in self._kept.items()]

    def switched(self) -> list[str]:
        """The controlled signals that the scenario switches between plans by the time of day."""
        return self._switched

    def duration(self) -> float:
        """The length of the episode in simulated seconds."""
        return float(self._end - self._begin)

    def lights(self) -> dict[str, str]:
        """The state of every signal in the network, as SUMO reports it."""
        lights = libsumo.trafficlight
        return {id: lights.getRedYellowGreenState(id) for id in lights.getIDList()}

    def junction(self, signal: str) -> scene.Junction:
        """The roads around a signal, to draw."""
        return scene_reader.junction(signal)

    def snapshot(self, junction: scene.Junction) -> scene.Snapshot:
        """The lights and the traffic there now."""
        return scene_reader.snapshot(junction, self._time - self._begin)

    def observe(self) -> dict[str, Array]:
        """What the signals' controllers see now."""
        return self.observer.observe()

    def step(self, phases: Sequence[int]) -> tuple[dict[str, Array], Array, bool]:
        """Request a phase of each signal. Returns observations, rewards and whether it is over."""
        self._request(phases, self._control.interval, self._pressure)
        return self.observe(), self.observer.rewards(), self._time >= self._end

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
            self._advance(seconds)
            self._measure(seconds)

    def run_max_pressure(self, seconds: float = math.inf) -> None:
        """Control the signals by max-pressure for `seconds`, or to the end."""
        controller = MaxPressure(self._interlocks, self._detectors)
        until = min(self._time + seconds, self._end)
        while self._time < until:
            phases = controller.choose(BASELINE_INTERVAL)
            self._request(phases, min(BASELINE_INTERVAL, until - self._time))

    def run_weighted_pressure(self) -> None:
        """Control the signals to the end by the weighted pressure alone."""
        self.roll_out(self._table(), temperature=0, seed=0)

    def roll_out(self, table: Array, temperature: float, seed: int) -> Rollout:
        """Control the signals to the end, by a softmax over the pressures under this `table`."""
        pressure = WeightedPressure(self._interlocks, self._detectors, table)
        policy, interval = Softmax(self._interlocks, temperature, seed), self._control.interval
        log = StateLog(self._interlocks, self._detectors.rows)
        while True:
            scores = pressure.scores()
            log.add(pressure.pedestrians)
            if self._time >= self._end:
                break
            self._request(policy.choose(scores, interval), interval, pressure)
        drawn = np.array(policy.drawn, np.intp).reshape(-1, 2)
        return Rollout(log.states(), drawn, np.reshape(policy.eligibilities, (-1, scores.shape[2])))

    def neighbours(self) -> Array:
        """`[signals, signals]`: whether traffic from the one reaches the other's approaches."""
        detectors, joined = self._detectors, np.zeros((len(self._signals),) * 2, bool)
        links, rows = detectors.joins.T
        signal_of = detectors.rows["signal"]
        joined[signal_of[detectors.links["row"][links]], signal_of[rows]] = True
        return joined

    def survey(self) -> tuple[float, Demand]:
        """Run the existing plan. Returns the end, and vehicles a second from road to road.

        A scenario that names no end lasts until five minutes after its last departure.
        """
        end = self._end if self._end >= 0 else self._begin + LONGEST_EPISODE
        simulation, last_due = libsumo.simulation, self._begin
        turns: Counter[tuple[str, str]] = Counter()
        while simulation.getTime() < end and simulation.getMinExpectedNumber():
            self._simulation_step()
            for vehicle in set(simulation.getDepartedIDList()).difference(self._unroutable):
                turns.update(pairwise(libsumo.vehicle.getRoute(vehicle)))
            if simulation.getDepartedNumber() or simulation.getDepartedPersonNumber():
                last_due = simulation.getTime()
        for vehicle in simulation.getPendingVehicles():
            turns.update(pairwise(libsumo.vehicle.getRoute(vehicle)))
        if last_due == self._begin:
            raise UsageError("No vehicle sets off between the scenario's begin and its end.")
        end = self._end if self._end >= 0 else math.ceil(last_due) + 300
        return end, {turn: count / (end - self._begin) for turn, count in turns.items()}

    def finish(self) -> Score:
        """End the episode, and score it from SUMO's records of the trips."""
        assert self._unrecorded
        counts = {
            "teleports": _statistic("teleports.total"),
            "collisions": _statistic("safety.collisions"),
        }
        findings = {id: monitor.findings(self._time) for id, monitor in self._monitors.items()}
        left_waiting, unrecorded = self._left_waiting(), self._unrecorded.trips()
        libsumo.close()
        trips = self._outputs / TRIPS
        return score_episode(
            trips, unrecorded, self._approaches, findings, counts, left_waiting, self._unroutable
        )

    def _left_waiting(self) -> int:
        """Those who have not moved for longer than any red may last."""
        longest = max((signal.max_red for signal in self._signals), default=USUAL_MAX_RED)
        people, vehicles = libsumo.person, libsumo.vehicle
        walking = [
            id for id in people.getIDList() if people.getStage(id).type == libsumo.STAGE_WALKING
        ]
        waits = (
            *map(people.getWaitingTime, walking),
            *map(vehicles.getWaitingTime, vehicles.getIDList()),
        )
        return sum(wait > longest for wait in waits)

    def _request(
        self, phases: Sequence[int], seconds: float, pressure: WeightedPressure | None = None
    ) -> None:
        """With a `pressure`, links are held, as is an all-red while the junction is blocked."""
        for interlock, phase in zip(self._interlocks, phases, strict=True):
            interlock.request(phase)
        if pressure:
            for interlock, links in zip(self._interlocks, pressure.holds(), strict=True):
                interlock.hold(links)
        start, until = self._time, min(self._time + seconds, self._end)
        while self._time < until:
            for index, interlock in enumerate(self._interlocks):
                signal = interlock.signal
                if pressure and interlock.can_extend:
                    next_green = signal.phases[interlock.phase].state
                    if self._detectors.is_blocked(index, interlock.last_green, next_green):
                        interlock.extend()
                if (state := interlock.tick()) != self._shown[index]:
                    libsumo.trafficlight.setRedYellowGreenState(signal.id, state)
                    self._detectors.show(index, state)
                    self._shown[index] = state
            self._advance(1)
        self._measure(self._time - start)

    def _advance(self, seconds: float) -> None:
        self._time += seconds
        while (now := libsumo.simulation.getTime()) < self._time - 1e-6:
            self._simulation_step()
            for id, monitor in self._monitors.items():
                monitor.see(libsumo.trafficlight.getRedYellowGreenState(id), now)

    def _simulation_step(self) -> None:
        libsumo.simulationStep()
        self._detectors.traffic.see_step()
        if self._unrecorded:
            self._unrecorded.see_step()
        # SUMO lets a vehicle without a valid route in, and counts on a teleport to get it out.
        for vehicle in libsumo.simulation.getDepartedIDList() if self._checks_routes else ():
            if not libsumo.vehicle.isRouteValid(vehicle):
                libsumo.vehicle.remove(vehicle)
                self._unroutable.append(vehicle)
                if self._unrecorded:
                    self._unrecorded.forget(vehicle)

    def _measure(self, seconds: float) -> None:
        self._detectors.update(seconds)
        if self._scored:
            rows = self._detectors.rows
            self._approaches.add(rows["lost"], rows["queue"], seconds)


def load_kernels() -> None:
    """Have them compiled or read from the cache now, and not again by each forked episode."""
    network, nobody = detector_kernels.empty_network(), np.zeros(0, detector_kernels.SIGHTING)
    detector_kernels.read(network, np.zeros((4, 0)), 0.0, 0.0, nobody)
    detector_kernels.bound_for(network, nobody, np.zeros(0), np.zeros(0))
    pressure_kernels.weigh(network, empty_tables(), nobody, np.zeros(0, np.intp), 0.0)


def _words(options: dict[str, str]) -> list[str]:
    return [f"--{name}={value}" for name, value in options.items()]


def _statistic(name: str) -> int:
    return int(libsumo.simulation.getParameter("", f"stats.{name}"))
