"""Time windows, mixed fleets and several depots: relive beside PyVRP called directly.

    python benchmarks/routing_deliveries.py [--data FOLDER] [--seeds 4] [--processes 2]

FOLDER (by default $RELIVE_DATA/routing/windows) holds instances, each with its best known `.sol`.
Every solve has one thread. PyVRP runs with its defaults on a model that is built before its clock
starts; relive's preparation counts. Last, generated sheets of
a thousand stops go through the whole command.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pyvrp
import tyro
import vrplib

from relive.domains.routing import Solver, read_problem, read_routes


def directly(path: Path, seconds: float, seed: int) -> float:
    """The cost of PyVRP's plan, as its own reader and its published rounding give it."""
    is_solomon = path.suffix == ".txt"
    with tempfile.TemporaryDirectory() as folder:
        data = pyvrp.read(
            as_vrplib(path, folder) if is_solomon else path, "dimacs" if is_solomon else "exact"
        )
    best = pyvrp.solve(data, pyvrp.stop.MaxRuntime(seconds), seed, collect_stats=False).best
    cost = pyvrp.CostEvaluator([0] * data.num_load_dimensions, 0, 0).cost(best)
    return cost / (10 if is_solomon else 1000) if best.is_feasible() else np.nan


def as_vrplib(path: Path, folder: str) -> Path:
    """PyVRP does not read Solomon's format."""
    solomon = vrplib.read_instance(path, "solomon")
    sections = ("node_coord", "demand", "time_window", "service_time")
    fields = {"DIMENSION": len(solomon["demand"]), "EDGE_WEIGHT_TYPE": "EUC_2D"}
    fields |= {name.upper(): solomon[name] for name in ("vehicles", "capacity")}
    fields |= {f"{name.upper()}_SECTION": solomon[name] for name in sections}
    vrplib.write_instance(target := Path(folder) / "instance.vrp", fields | {"DEPOT_SECTION": [1]})
    return target


def gaps(path: Path, seconds: float, seed: int) -> tuple[float, float]:
    problem = read_problem(path)
    best = problem.cost(read_routes(path.with_suffix(".sol")))
    costs = Solver(seconds, seed=seed).solve(problem).cost, directly(path, seconds, seed)
    return 100 * (costs[0] / best - 1), 100 * (costs[1] / best - 1)


def thousand_stops(seed: int) -> str:
    """A day in a region of 50 km, with windows of two hours and 80 vans."""
    random = np.random.default_rng(seed)
    rows = ["name,lat,lon,weight,window,service", "Depot,52,5,,07:00-19:00,"]
    for stop in range(1000):
        latitude, longitude = (52, 5) + random.uniform(-1, 1, 2) * (0.22, 0.36)
        weight, hour = random.integers(5, 100), random.integers(8, 16)
        rows.append(f"S{stop},{latitude:.5f},{longitude:.5f},{weight},{hour}:00-{hour + 2}:00,10")
    with tempfile.TemporaryDirectory() as folder:
        (sheet := Path(folder) / "stops.csv").write_text("\n".join(rows))
        flags = ["--capacity=1000", "--vehicles=80", "--speed=40", "--seconds=10", "--json"]
        command = [Path(sys.executable).with_name("relive"), "route", "solve", sheet, *flags]
        start = time.perf_counter()
        plan = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return (
        f"1,000 stops, seed {seed}: {len(plan['routes'])} routes, {plan['cost']:.0f} km, "
        f"solved in {plan['seconds']:.2f} s, whole command {time.perf_counter() - start:.2f} s"
    )


@dataclass(frozen=True)
class Options:
    data: Path | None = None
    seconds: float = 5
    seeds: int = 4
    processes: int = 2


def main(options: Options) -> None:
    folder = options.data or Path(os.environ["RELIVE_DATA"]) / "routing/windows"
    paths = [*sorted(folder.glob("*.txt")), *sorted(folder.glob("*.vrp"))]
    runs = product(paths, [options.seconds], range(options.seeds))
    with ProcessPoolExecutor(options.processes) as pool:
        found = np.reshape(list(pool.map(gaps, *zip(*runs, strict=True))), (len(paths), -1, 2))
        rows = {path.stem: found[at] for at, path in enumerate(paths)}
        rows["Solomon"] = found[[path.suffix == ".txt" for path in paths]].mean(axis=0)
        print(f"Mean gap in % at {options.seconds:g} s (each seed): relive | PyVRP")
        for name, row in rows.items():
            cells = (f"{gap.mean():.2f} {gap.round(2)}" for gap in row.T)
            print(f"{name:10}", " | ".join(cells), flush=True)
        print(*pool.map(thousand_stops, range(options.seeds)), sep="\n")


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
