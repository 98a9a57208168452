"""The learned controller beside the baselines, as shipped and after adaptation.

    python benchmarks/traffic.py shipped      every public scenario, with the shipped weights
    python benchmarks/traffic.py adapted      the five SUMO scenarios, after adapting to each
    python benchmarks/traffic.py grids        generated grids, larger than any in training

Results are kept under --out, and whatever is there already is not run again.
"""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any, Literal

import tyro

from relive.domains.traffic.learned import compare
from relive.domains.traffic.training import adapt

BASELINES = "fixed", "webster", "actuated", "max_pressure"


@dataclass(frozen=True)
class Arguments:
    part: tyro.conf.Positional[Literal["baselines", "shipped", "adapted", "grids"]]
    data: Path = Path(os.environ.get("RELIVE_DATA", "data"))
    """The folder that holds traffic/sumo and traffic/cityflow."""
    out: Path = Path("runs/traffic-benchmark")
    only: str = ""
    """Run the scenarios whose name contains this."""
    seeds: int = 5
    baselines: tuple[str, ...] = BASELINES
    episodes: int = 1
    """Simulated hours of adaptation."""
    grids: int = 20
    """How many, each with a layout and traffic of its own."""


def kept(path: Path, work: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(work(*arguments, **keywords)))
    return json.loads(path.read_text())


def measured(scenario: Path | str, controller: str, **options: Any) -> dict[str, list[float]]:
    scores = compare(scenario, controllers=[controller], **options).scores[controller]
    return {
        "delays": [score.delay for score in scores],
        "left_waiting": [score.left_waiting for score in scores],
        "violations": [sum(score.violations.values()) for score in scores],
    }


def adapted(scenario: Path, run: Path, episodes: int, seeds: int) -> dict[str, list[float]]:
    adapt(scenario, episodes=episodes, out=run, overwrite=True)
    return measured(scenario, "learned", run=run, seeds=seeds)


def scenarios(arguments: Arguments) -> dict[str, Any]:
    if arguments.part == "grids":
        shapes = "4x4", "3x6", "2x8", "4x5"
        names = [f"grid:{shapes[n % 4]}:{2000 + n}" for n in range(arguments.grids)]
        return {name.replace(":", "-"): name for name in names}
    paths = sorted(arguments.data.glob("traffic/sumo/*/*.sumocfg"))
    if arguments.part != "adapted":
        paths += sorted(arguments.data.glob("traffic/cityflow/*/roadnet*.json"))
    return {path.parent.name + path.stem.partition("roadnet")[2]: path for path in paths}


def main(arguments: Arguments) -> None:
    seeds, ratios, violations = arguments.seeds, [], 0
    print("Seconds of delay a vehicle: mean (worst seed), and * if anybody was left waiting\n")
    print("| Scenario |", " | ".join(arguments.baselines), "| learned | to the best baseline |")
    print("|---" * (len(arguments.baselines) + 3) + "|")
    for name, scenario in scenarios(arguments).items():
        if arguments.only not in name:
            continue
        out = arguments.out / f"{name}-{seeds}-seeds"
        results = [
            kept(out / f"{baseline}.json", measured, scenario, baseline, seeds=seeds)
            for baseline in arguments.baselines
        ]
        best = min(fmean(result["delays"]) for result in results)
        if arguments.part == "adapted":
            job = adapted, scenario, out / f"adapted-{arguments.episodes}", arguments.episodes
            results.append(kept(out / f"adapted-{arguments.episodes}.json", *job, seeds))
        elif arguments.part != "baselines":
            results.append(kept(out / "shipped.json", measured, scenario, "learned", seeds=seeds))
        cells = [
            f"{fmean(each['delays']):.1f} ({max(each['delays']):.1f})"
            + "*" * any(each["left_waiting"])
            for each in results
        ]
        ratios.append(fmean(results[-1]["delays"]) / best)
        violations += sum(sum(result["violations"]) for result in results)
        print(f"| {name} |", " | ".join(cells), f"| {ratios[-1]:.2f} |", flush=True)
    print(f"\nGeometric mean {geometric_mean(ratios):.3f}, worst {max(ratios):.2f}")
    print(f"Violations by any controller: {violations}")


if __name__ == "__main__":
    main(tyro.cli(Arguments, description=__doc__))
