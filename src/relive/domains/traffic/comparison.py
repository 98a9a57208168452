"""Running the controllers on the same traffic, and saying which did best."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeAlias

from relive.base.cores import usable_cores
from relive.base.errors import UsageError, suggest
from relive.base.nested import Array
from relive.domains.traffic import plans
from relive.domains.traffic.coefficients import unadapted
from relive.domains.traffic.process import Remote
from relive.domains.traffic.scenario import Scenario
from relive.domains.traffic.scores import Score
from relive.domains.traffic.signals import Control, Signal
from relive.domains.traffic.verdicts import CONTROLLERS, judge

Act: TypeAlias = Callable[[dict[str, Array]], Array]
"""From the observations of some signals to the phase that each requests."""

APPROACHES_SHOWN = 8


@dataclass(frozen=True)
class Comparison:
    """The scores of several controllers on one scenario and the same seeds."""

    scenario: str
    seeds: list[int]
    scores: dict[str, list[Score]]
    """For each controller, one score a seed."""
    signals: list[Signal]
    """Those that were controlled."""
    kept: list[str]
    """Says which signals keep their plan under every controller, and why."""
    webster: list[plans.Programme]
    """Webster's plan for each controlled signal, if that was among the controllers."""
    switched: list[str]
    """The controlled signals that the scenario switches between plans by the time of day."""
    control: Control

    def notices(self) -> list[str]:
        """What was left alone or left out."""
        first_seed = next(iter(self.scores.values()), [])[:1]
        notices = self.kept + [notice for score in first_seed for notice in score.notices]
        return notices + unadapted(self.signals, self.control.coefficients)

    def knowledge(self) -> dict[str, str]:
        """What each controller was allowed to know."""
        control = self.control
        turns = "each vehicle's next turns" if control.routes else "turning shares counted there"
        sensed = f"vehicles by lane within {control.reach:g} m of each signal, and {turns}"
        if control.missed:
            sensed += f"; {100 * control.missed:g}% of the vehicles are missed"
        if control.dead_detectors:
            sensed += f"; the detectors of {', '.join(control.dead_detectors)} are dead"
        known = {
            "fixed": "what the network's own programme uses",
            "webster": "the scenario's mean demand for each turn",
            "actuated": "the mean demand, and SUMO's induction loops, which never fail",
        }
        return {name: known.get(name, sensed) for name in self.scores}

    def summary(self) -> dict[str, Any]:
        """What `relive traffic compare --json` prints."""
        knows = self.knowledge()
        return {
            "scenario": self.scenario,
            "seeds": self.seeds,
            "controllers": {
                name: _summary(scores) | {"knows": knows[name]}
                for name, scores in self.scores.items()
            },
            "verdict": self.verdict(),
            "notices": self.notices(),
        }

    def verdict(self) -> str:
        """In words, how the controllers' delays compare."""
        if self.kept and not self.signals:
            return "No signal can be controlled, so every column shows the existing plan."
        return judge(self.scores)


def run_controllers(
    scenario: Scenario,
    controllers: Sequence[str],
    seeds: Sequence[int],
    control: Control,
    act: Act | None = None,
) -> Comparison:
    """Score each controller on each seed, as many episodes at a time as there are cores."""
    for name in controllers:
        if name not in CONTROLLERS:
            raise UsageError(f"There is no controller '{name}'. {suggest(name, CONTROLLERS)}")
    programmes = {}
    with Remote(scenario, control, seeds[0], own_plans=True) as simulation:
        signals, kept, switched = map(simulation.call, ("signals", "notices", "switched"))
        if {"webster", "actuated"} & set(controllers):
            _, demand = simulation.call("survey")
            programmes["actuated"] = [plans.actuated(signal, demand) for signal in signals]
            programmes["webster"] = [plans.webster(signal, demand) for signal in signals]

    def episode(name: str, seed: int) -> Score:
        with Remote(scenario, control, seed, scored=True, own_plans=name == "fixed") as simulation:
            if name == "learned" and control.margin == 0:
                simulation.call("run_weighted_pressure")
            elif name == "learned":
                assert act is not None
                for _ in drive(simulation, act):
                    pass
            elif name == "max_pressure":
                simulation.call("run_max_pressure")
            else:
                simulation.call("install", programmes.get(name, []))
                simulation.call("run_programmes")
            score: Score = simulation.call("finish")
            return score

    pool = ThreadPoolExecutor(usable_cores())
    try:
        # With no signal to control, every controller is the existing plan.
        runs_as = {name: name if signals else "fixed" for name in controllers}
        jobs = {
            name: [pool.submit(episode, name, seed) for seed in seeds]
            for name in dict.fromkeys(runs_as.values())
        }
        scores = {name: [job.result() for job in jobs[runs_as[name]]] for name in controllers}
    finally:
        pool.shutdown(cancel_futures=True)
    webster = programmes.get("webster", [])
    return Comparison(scenario.name, list(seeds), scores, signals, kept, webster, switched, control)


def drive(simulation: Remote, act: Act | None) -> Iterator[None]:
    """Control an episode to its end, pausing before each decision. `act` breaks ties."""
    seen, over = simulation.call("observe"), False
    while not over:
        yield
        allowed = seen["action_mask"]
        has_choice = allowed.sum() > len(allowed)
        phases = act(seen) if act and has_choice else allowed.argmax(1)
        seen, _, over = simulation.call("step", phases.tolist())


def _summary(scores: Sequence[Score]) -> dict[str, Any]:
    def mean(figure: str) -> float:
        return fmean(getattr(score, figure) for score in scores)

    def by_approach(road: str, figure: str) -> float:
        combine = max if figure == "max_queue" else fmean
        return combine([score.approaches[road][figure] for score in scores])

    approaches = {
        road: {figure: by_approach(road, figure) for figure in figures}
        for road, figures in scores[0].approaches.items()
    }
    clearances = [score.shortest_clearance for score in scores]
    violations = sum((Counter(score.violations) for score in scores), Counter[str]())
    return {
        "mean_delay": mean("delay"),
        "worst_delay": max(score.delay for score in scores),
        "delays": [score.delay for score in scores],
        "mean_travel_time": mean("travel_time"),
        "mean_queue": mean("queue"),
        "max_queue": max((figures["max_queue"] for figures in approaches.values()), default=0),
        "vehicles": mean("vehicles"),
        "unfinished": mean("unfinished"),
        "removed": mean("removed"),
        "never_inserted": mean("never_inserted"),
        "teleports": sum(score.teleports for score in scores),
        "collisions": sum(score.collisions for score in scores),
        "pedestrians": mean("pedestrians"),
        "pedestrians_arrived": mean("pedestrians_arrived"),
        "pedestrian_delay": mean("pedestrian_delay"),
        "left_waiting": sum(score.left_waiting for score in scores),
        "shortest_clearance": min((gap for gap in clearances if gap is not None), default=None),
        "longest_red": max(score.longest_red for score in scores),
        "violations": violations.total(),
        "violated": dict(violations),
        "approaches": approaches,
    }


def busiest_approaches(controllers: dict[str, Any]) -> list[str]:
    """The approaches on which most time is lost, over all controllers."""
    tables = [figures["approaches"] for figures in controllers.values()]
    roads = sorted(tables[0], key=lambda road: -sum(t[road]["lost_hours"] for t in tables))
    return roads[:APPROACHES_SHOWN]
