"""The learned controller beside the baselines, as shipped and after adaptation.

    python benchmarks/traffic.py shipped      every public scenario, with the shipped controller
    python benchmarks/traffic.py adapted      the same, after adapting to each
    python benchmarks/traffic.py grids        generated grids, larger than any in training

Beside the standard methods, `learned` is the shipped controller: the weighted pressure alone.
`trained` adds the shipped network, and `untrained` a random one.
Results are kept under --out, and are not run again.
"""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any, Literal

import torch
import tyro

from relive.domains.traffic.adaptation import adapt
from relive.domains.traffic.comparison import run_controllers
from relive.domains.traffic.env import spaces
from relive.domains.traffic.frap import Frap
from relive.domains.traffic.learned import MARGIN, SHIPPED, sensing_of
from relive.domains.traffic.loading import load_scenario
from relive.domains.traffic.networks import acting, policy_of
from relive.domains.traffic.signals import Control
from relive.domains.traffic.verdicts import CONTROLLERS

STANDARD = "fixed", "webster", "actuated", "max_pressure"
GRIDS = {
    "tuning": (("4x4", "3x6", "2x8", "4x5"), 2000),
    "more-tuning": (("6x3", "5x4", "8x2"), 7000),
    "test": (("3x7", "9x2", "7x3", "2x9"), 9000),
}
"""Shapes, and the first seed."""


@dataclass(frozen=True)
class Arguments:
    part: tyro.conf.Positional[Literal["shipped", "adapted", "grids"]]
    data: Path = Path(os.environ.get("RELIVE_DATA", "data"))
    """The folder that holds traffic/sumo and traffic/cityflow."""
    out: Path = Path("runs/traffic-benchmark")
    only: tuple[str, ...] = ("",)
    """Run the scenarios whose name contains one of these."""
    seeds: int = 5
    columns: tuple[str, ...] = (*STANDARD, "untrained", "trained", "learned")
    episodes: int | None = None
    """Of adaptation; by default it has ten minutes."""
    missed: float = 0.0
    routes: bool = False
    grids: Literal["tuning", "more-tuning", "test"] = "test"


def kept(path: Path, work: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(work(*arguments, **keywords)))
    return json.loads(path.read_text())


def measured(scenario: Path | str, column: str, arguments: Arguments, out: Path) -> dict[str, Any]:
    sensors, run, more = {"missed": arguments.missed, "routes": arguments.routes}, None, {}
    if column.startswith("adapted"):
        options = {"control": sensors, "episodes": arguments.episodes, "overwrite": True}
        more = adapt(scenario, out=(run := out / column), **options).summary()
    torch.manual_seed(0)
    policy = Frap(*spaces(1, 2)) if column == "untrained" else policy_of(SHIPPED)
    margin = {"margin": MARGIN} if column.endswith("trained") else {}
    control = Control(**sensing_of(run) | sensors | margin)
    name, seeds = column if column in CONTROLLERS else "learned", range(arguments.seeds)
    with acting(policy) as act:
        scores = run_controllers(load_scenario(scenario), [name], seeds, control, act).scores[name]
    return more | {
        "delays": [score.delay for score in scores],
        "left_waiting": [score.left_waiting for score in scores],
        "violations": [sum(score.violations.values()) for score in scores],
    }


def scenarios(arguments: Arguments) -> dict[str, Any]:
    if arguments.part == "grids":
        shapes, first = GRIDS[arguments.grids]
        names = [f"grid:{shapes[n % len(shapes)]}:{first + n}" for n in range(20)]
        return {name.replace(":", "-"): name for name in names}
    paths = sorted(arguments.data.glob("traffic/sumo/*/*.sumocfg"))
    paths += sorted(arguments.data.glob("traffic/cityflow/*/roadnet*.json"))
    return {path.parent.name + path.stem.partition("roadnet")[2]: path for path in paths}


def main(arguments: Arguments) -> None:
    columns, rivals, ratios, violations = arguments.columns, STANDARD, [], 0
    if arguments.part == "adapted":
        columns, rivals = (*columns, f"adapted-{arguments.episodes or 'ten-minutes'}"), ("learned",)
    rivals = tuple(rival for rival in rivals if rival in columns) or columns[:1]
    print("Seconds of delay a vehicle: mean (worst seed), and the most that were left waiting\n")
    print("| Scenario |", " | ".join(columns), f"| last to the best of {', '.join(rivals)} |")
    print("|---" * (len(columns) + 2) + "|")
    for name, scenario in scenarios(arguments).items():
        if not any(part in name for part in arguments.only):
            continue
        out = arguments.out / f"{name}-{arguments.seeds}-{arguments.missed}-{arguments.routes}"
        results = {
            column: kept(out / f"{column}.json", measured, scenario, column, arguments, out)
            for column in columns
        }
        cells = [
            f"{fmean(each['delays']):.1f} ({max(each['delays']):.1f})"
            + f", {max(each['left_waiting'])} left" * any(each["left_waiting"])
            for each in results.values()
        ]
        best = min(fmean(results[rival]["delays"]) for rival in rivals)
        ratios.append(fmean(results[columns[-1]]["delays"]) / best)
        violations += sum(sum(result["violations"]) for result in results.values())
        print(f"| {name} |", " | ".join(cells), f"| {ratios[-1]:.2f} |", flush=True)
    print(f"\nGeometric mean {geometric_mean(ratios):.3f}, worst {max(ratios):.2f}")
    print(f"Violations by any controller: {violations}")


if __name__ == "__main__":
    main(tyro.cli(Arguments, description=__doc__))
