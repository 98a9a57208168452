"""Running the controllers on the same traffic, and saying which did best."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeAlias

from relive.base.cores import usable_cores
from relive.base.errors import UsageError, suggest
from relive.base.nested import Array
from relive.domains.traffic import plans
from relive.domains.traffic.process import Remote
from relive.domains.traffic.scenario import Scenario
from relive.domains.traffic.scores import Score
from relive.domains.traffic.signals import Control

Act: TypeAlias = Callable[[dict[str, Array]], Array]
"""From the observations of some signals to the phase that each requests."""

APPROACHES_SHOWN = 8
CONTROLLERS = {
    "fixed": "the existing plan",
    "webster": "the Webster plan",
    "actuated": "actuated control",
    "max_pressure": "max-pressure",
    "learned": "the learned controller",
}


@dataclass(frozen=True)
class Comparison:
    """The scores of several controllers on one scenario and the same seeds."""

    scenario: str
    seeds: list[int]
    scores: dict[str, list[Score]]
    """For each controller, one score a seed."""

    def summary(self) -> dict[str, Any]:
        """What `relive traffic compare --json` prints."""
        return {
            "scenario": self.scenario,
            "seeds": self.seeds,
            "controllers": {name: _summary(scores) for name, scores in self.scores.items()},
            "verdict": self.verdict(),
        }

    def verdict(self) -> str:
        """In words, how the controllers' delays compare."""
        delays = {name: [score.delay for score in scores] for name, scores in self.scores.items()}
        return verdict(delays)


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
    with Remote(scenario, control, seeds[0]) as simulation:
        signals = simulation.call("signals")
        if {"webster", "actuated"} & set(controllers):
            _, demand = simulation.call("survey")
            programmes["actuated"] = [plans.actuated(signal, demand) for signal in signals]
            programmes["webster"] = [plans.webster(signal, demand) for signal in signals]

    def episode(name: str, seed: int) -> Score:
        with Remote(scenario, control, seed, scored=True) as simulation:
            if name == "learned":
                assert act is not None
                _drive(simulation, act)
            elif name == "max_pressure":
                simulation.call("run_max_pressure")
            else:
                simulation.call("install", programmes.get(name, []))
                simulation.call("run_programmes")
            score: Score = simulation.call("finish")
            return score

    pool = ThreadPoolExecutor(usable_cores())
    try:
        jobs = {name: [pool.submit(episode, name, seed) for seed in seeds] for name in controllers}
        scores = {name: [job.result() for job in by_seed] for name, by_seed in jobs.items()}
    finally:
        pool.shutdown(cancel_futures=True)
    return Comparison(scenario.name, list(seeds), scores)


def _drive(simulation: Remote, act: Act) -> None:
    seen, over = simulation.call("observe"), False
    while not over:
        allowed = seen["action_mask"]
        has_choice = allowed.sum() > len(allowed)
        phases = act(seen) if has_choice else allowed.argmax(1)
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
    return {
        "mean_delay": mean("delay"),
        "worst_delay": max(score.delay for score in scores),
        "delays": [score.delay for score in scores],
        "mean_travel_time": mean("travel_time"),
        "mean_queue": mean("queue"),
        "max_queue": max(figures["max_queue"] for figures in approaches.values()),
        "vehicles": mean("vehicles"),
        "unfinished": mean("unfinished"),
        "never_inserted": mean("never_inserted"),
        "teleports": sum(score.teleports for score in scores),
        "collisions": sum(score.collisions for score in scores),
        "approaches": approaches,
    }


def busiest_approaches(controllers: dict[str, Any]) -> list[str]:
    """The approaches on which most time is lost, over all controllers."""
    tables = [figures["approaches"] for figures in controllers.values()]
    roads = sorted(tables[0], key=lambda road: -sum(t[road]["lost_hours"] for t in tables))
    return roads[:APPROACHES_SHOWN]


def verdict(delays: Mapping[str, Sequence[float]]) -> str:
    """Plain words for each controller's delay by seed. A win must hold on every seed."""
    ranking = sorted(delays, key=lambda name: fmean(delays[name]))
    baselines = [name for name in ranking if name != "learned"]
    sentences = []
    if "learned" in delays and baselines:
        for rival in dict.fromkeys(name for name in ("fixed", baselines[0]) if name in delays):
            title = CONTROLLERS[rival] + (", the best baseline" if rival == baselines[0] else "")
            sentences.append(_against(delays["learned"], delays[rival], title))
    best = ranking[0]
    sentences.append(f"Lowest mean delay: {CONTROLLERS[best]}, {fmean(delays[best]):.1f} s.")
    if len(delays[best]) == 1:
        sentences.append("One seed cannot tell a small difference from chance.")
    return " ".join(sentences)


def _against(learned: Sequence[float], rival: Sequence[float], title: str) -> str:
    pairs = list(zip(learned, rival, strict=True))
    wins = sum(ours < theirs for ours, theirs in pairs)
    figures = f"{fmean(learned):.1f} s of delay a vehicle against {fmean(rival):.1f} s"
    if wins == len(pairs):
        return f"The learned controller beats {title}: {figures}."
    if all(ours > theirs for ours, theirs in pairs):
        return f"The learned controller loses to {title}: {figures}."
    return (
        f"The learned controller is not clearly better or worse than {title}: "
        f"{figures}, and better on {wins} of {len(pairs)} seeds."
    )
