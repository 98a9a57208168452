"""The learned controller beside the baselines, as shipped and after adaptation.

    python benchmarks/traffic.py shipped      every scenario, with the shipped weights
    python benchmarks/traffic.py adapted      the five SUMO scenarios, after adapting to each

Results are kept under --out, and whatever is there already is not run again.
"""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import tyro

from relive.domains.traffic.training import adapt, compare

BASELINES = "fixed", "webster", "actuated", "max_pressure"


@dataclass(frozen=True)
class Arguments:
    part: tyro.conf.Positional[Literal["baselines", "shipped", "adapted"]]
    data: Path = Path(os.environ.get("RELIVE_DATA", "data"))
    """The folder that holds traffic/sumo and traffic/cityflow."""
    out: Path = Path("runs/traffic-benchmark")
    only: str = ""
    """Run the scenarios whose path contains this."""
    seeds: int = 3
    episodes: int = 1
    """Simulated hours of adaptation."""


def cpu_seconds() -> float:
    """Of this process and of the simulations that it has finished."""
    return sum(os.times()[:4])


def kept(path: Path, work: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(work(*arguments, **keywords)))
    return json.loads(path.read_text())


def delays(scenario: Path, controllers: tuple[str, ...], **options: Any) -> dict[str, list[float]]:
    scores = compare(scenario, controllers=controllers, **options).scores
    return {name: [score.delay for score in by_seed] for name, by_seed in scores.items()}


def adapted(scenario: Path, run: Path, episodes: int, seeds: int) -> dict[str, Any]:
    before = cpu_seconds()
    adapt(scenario, episodes=episodes, out=run, overwrite=True)
    return {"cpu": cpu_seconds() - before} | delays(scenario, ("learned",), run=run, seeds=seeds)


def main(arguments: Arguments) -> None:
    folder, seeds = arguments.data / "traffic", arguments.seeds
    scenarios = sorted(folder.glob("sumo/*/*.sumocfg"))
    if arguments.part != "adapted":
        scenarios += sorted(folder.glob("cityflow/*/roadnet*.json"))
    print("Seconds of delay a vehicle: mean (worst seed)\n")
    print("| Scenario |", " | ".join(BASELINES), "| learned | learned / best baseline |")
    print("|---" * 7 + "|")
    for scenario in (path for path in scenarios if arguments.only in str(path)):
        name = scenario.parent.name + scenario.stem.partition("roadnet")[2]
        out = arguments.out / f"{name}-{seeds}-seeds"
        results = kept(out / "baselines.json", delays, scenario, BASELINES, seeds=seeds)
        best, note = min(map(fmean, results.values())), ""
        if arguments.part == "shipped":
            results |= kept(out / "shipped.json", delays, scenario, ("learned",), seeds=seeds)
        elif arguments.part == "adapted":
            run = out / f"adapted-{arguments.episodes}"
            results |= kept(
                run.with_suffix(".json"), adapted, scenario, run, arguments.episodes, seeds
            )
            note = f", after {results.pop('cpu'):.0f} CPU s"
        cells = [f"{fmean(by_seed):.1f} ({max(by_seed):.1f})" for by_seed in results.values()]
        if "learned" in results:
            cells.append(f"{fmean(results['learned']) / best:.2f}{note}")
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Arguments, description=__doc__))
