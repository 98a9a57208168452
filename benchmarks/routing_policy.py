"""The routing policy alone: its greedy gaps, and rl4co's after training for as long.

    python benchmarks/routing_policy.py [--run DIR] [--untrained] [--rl4co PYTHON --minutes 10]

Generated maps are scored against a long search, and TSPLIB (see routing.py) against the optima.
"""

import json
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import tyro
from routing import instances

from relive.domains.routing import Problem
from relive.domains.routing.decode import complete, decode_routes, load_network
from relive.domains.routing.instances import add_loads, generate, length_of
from relive.domains.routing.search.budget import Budget
from relive.domains.routing.search.improve import search_routes, search_tour

MAPS = {20: 1000, 100: 128}
CAPACITATED_MAPS, CAPACITATED_STOPS = 32, 200


@dataclass(frozen=True)
class Options:
    run: Path | None = None
    """A run folder or weights file; by default the shipped weights."""
    untrained: bool = False
    """The control: choose by distance and spanning trees alone, as the network does at first."""
    data: Path | None = None
    sizes: tuple[int, ...] = (20, 100)
    capacitated: bool = True
    """Also score generated maps with loads."""
    files: bool = True
    """Also score TSPLIB and CVRPLIB."""
    rl4co: Path | None = None
    """A Python that has rl4co, to train its POMO on 20 stops and score it on the same maps."""
    minutes: float = 10
    """Of CPU time, for rl4co."""


def rl4co_length(maps: np.ndarray, options: Options) -> float:
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "maps.npy", maps)
        script = Path(__file__).with_name("routing_rl4co.py")
        command = [options.rl4co, script, path, "--minutes", str(options.minutes)]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1])["mean_length"]


def greedy_gap(network, problem: Problem, best: float) -> float:
    return problem.cost(decode_routes(network, problem, "greedy", Budget(), 0)) / best - 1


def score_capacitated(network) -> None:
    random, gaps = np.random.default_rng(CAPACITATED_STOPS), []
    for _ in range(CAPACITATED_MAPS):
        points = generate(random, CAPACITATED_STOPS, "mixed")
        demands, capacity = add_loads(random, points)
        problem = Problem(points, demands=demands, capacity=capacity)
        best = problem.cost(search_routes(problem, Budget(steps=500 * len(problem)), 0))
        gaps.append(greedy_gap(network, problem, best))
    error = np.std(gaps) / np.sqrt(len(gaps))
    print(f"{len(gaps)} maps of {CAPACITATED_STOPS} with loads: {np.mean(gaps):.2%} ± {error:.2%}")


def main(options: Options) -> None:
    torch.set_num_threads(1)
    network = load_network(options.run)
    if options.untrained:
        for name, weights in network.named_parameters():
            weights.data.fill_(name in ("nearness", "trust"))
    for size in options.sizes:
        count = MAPS.get(size, 32)
        maps = np.random.default_rng(size).random((count, size, 2), dtype=np.float32)
        problems = [Problem(points) for points in maps]
        best = np.array(
            [p.cost([search_tour(p, Budget(steps=200 * size), 0, 0)]) for p in problems]
        )
        points = maps.reshape(-1, 2).astype(np.float64)
        routes = size * np.arange(count)[:, None] + np.arange(size + 1) % size
        complete(network, points, routes, Budget())
        excess = (np.array([length_of(points, route) for route in routes]) - best) / best.mean()
        error = excess.std() / np.sqrt(count)
        print(f"{count} maps of {size}: {excess.mean():.2%} ± {error:.2%} over {best.mean():.4f}")
        if options.rl4co and size == 20:
            print(f"  rl4co: {rl4co_length(maps, options) / best.mean() - 1:.2%}")

    if options.capacitated:
        score_capacitated(network)
    for prefix in ("tsplib/", "cvrplib/X") if options.files else ():
        gaps = {}
        for name, problem, best in instances(options.data, prefix, 10_000):
            if problem.matrix is None and problem.rule in ("EUC_2D", "CEIL_2D"):
                started = time.process_time()
                gaps[name] = greedy_gap(network, problem, best)
                seconds = time.process_time() - started
        print(f"{prefix}: {np.mean(list(gaps.values())):.2%} over {len(gaps)} files")
        print("  " + ", ".join(f"{name} {gap:.1%}" for name, gap in gaps.items()))
        print(f"  The largest took {seconds:.1f} s.")


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
