"""relive's solver beside OR-Tools and PyVRP: gaps to the best known length, at equal time.

    python benchmarks/routing.py {tsplib,cvrplib} [--data FOLDER]
    python benchmarks/routing.py large

FOLDER (by default $RELIVE_DATA/routing) holds the instances, and `optima.csv` with the columns
`file`, `nodes` and `length`. All solvers use one thread. The peers' matrices and models are built
before their clocks start; relive's preparation counts.
"""

import csv
import os
import resource
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import tyro

from relive.domains.routing import Problem, Solver, read_problem
from relive.domains.routing.distances import full_matrix


def instances(data: Path | None, prefix: str, most: int) -> Iterator[tuple[str, Problem, float]]:
    """The name, the problem and the best known length of each file whose path begins so."""
    folder = data or Path(os.environ["RELIVE_DATA"]) / "routing"
    with (folder / "optima.csv").open() as file:
        rows = sorted(csv.DictReader(file), key=lambda row: int(row["nodes"]))
    for row in rows:
        if row["file"].startswith(prefix) and int(row["nodes"]) <= most:
            yield Path(row["file"]).stem, read_problem(folder / row["file"]), float(row["length"])


def or_tools(problem: Problem, seconds: float, seed: int) -> list[list[int]] | None:
    from ortools.constraint_solver import pywrapcp, routing_enums_pb2

    fleet = problem.capacity is not None
    vehicles = int(1.3 * problem.demands.sum() / problem.capacity) + 2 if fleet else 1
    manager = pywrapcp.RoutingIndexManager(len(problem), vehicles, problem.depot)
    model = pywrapcp.RoutingModel(manager)
    matrix = full_matrix(problem.metric).astype(int).tolist()
    model.SetArcCostEvaluatorOfAllVehicles(model.RegisterTransitMatrix(matrix))
    if fleet:
        demands = model.RegisterUnaryTransitVector(problem.demands.astype(int).tolist())
        model.AddDimension(demands, 0, int(problem.capacity), True, "load")
    options = pywrapcp.DefaultRoutingSearchParameters()
    # With a capacity too, this start ends better than SAVINGS.
    options.first_solution_strategy = routing_enums_pb2.FirstSolutionStrategy.PATH_CHEAPEST_ARC
    options.local_search_metaheuristic = (
        routing_enums_pb2.LocalSearchMetaheuristic.GUIDED_LOCAL_SEARCH
    )
    options.time_limit.FromMilliseconds(round(1000 * seconds))
    if (solution := model.SolveWithParameters(options)) is None:
        return None
    routes = []
    for vehicle in range(vehicles):
        index, route = model.Start(vehicle), []
        while not model.IsEnd(index):
            route.append(manager.IndexToNode(index))
            index = solution.Value(model.NextVar(index))
        routes.append(route[fleet:])
    return [route for route in routes if route]


def py_vrp(problem: Problem, seconds: float, seed: int) -> list[list[int]] | None:
    import pyvrp

    assert problem.depot == 0
    fleet, size = problem.capacity is not None, len(problem)
    matrix = full_matrix(problem.metric).astype(np.int64)
    points = np.zeros((size, 2)) if problem.points is None else problem.points
    loads = [[int(demand)] for demand in problem.demands] if fleet else [[]] * size
    vehicles = pyvrp.VehicleType(size, [int(problem.capacity)]) if fleet else pyvrp.VehicleType(1)
    data = pyvrp.ProblemData(
        locations=[pyvrp.Location(x, y) for x, y in points],
        clients=[pyvrp.Client(stop, delivery=loads[stop]) for stop in range(1, size)],
        depots=[pyvrp.Depot(0)],
        vehicle_types=[vehicles],
        distance_matrices=[matrix],
        duration_matrices=[np.zeros_like(matrix)],
    )
    stop = pyvrp.stop.MaxRuntime(seconds)
    best = pyvrp.solve(data, stop, seed=seed, collect_stats=False, display=False).best
    routes = [[visit.idx + 1 for visit in route if visit.is_client()] for route in best.routes()]
    return (routes if fleet else [[0, *routes[0]]]) if best.is_feasible() else None


@dataclass(frozen=True)
class Options:
    suite: tyro.conf.Positional[Literal["tsplib", "cvrplib", "large"]]
    data: Path | None = None
    seeds: int = 3
    """For relive. Each peer runs once."""
    peers: bool = True


def compare(options: Options) -> None:
    prefix, seconds = ("tsplib/", 1.0) if options.suite == "tsplib" else ("cvrplib/X", 5.0)
    peers = {"OR-Tools": or_tools, "PyVRP": py_vrp} if options.peers else {}
    print(f"Gap in % at {seconds:g} s\n{'':12}", *(f"{name:>9}" for name in ("relive", *peers)))
    own, others, longest = [], [], 0.0
    for name, problem, best in instances(options.data, prefix, 1100):
        solutions = [Solver(seconds, seed=seed).solve(problem) for seed in range(options.seeds)]
        longest = max(longest, *(solution.seconds for solution in solutions))
        own.append([100 * (solution.cost / best - 1) for solution in solutions])
        found = [solve(problem, seconds, 0) for solve in peers.values()]
        others.append([100 * (problem.cost(r) / best - 1) if r else np.nan for r in found])
        print(f"{name:12}", *(f"{x:9.2f}" for x in (np.mean(own[-1]), *others[-1])), flush=True)
    print(f"{'mean':12}", *(f"{x:9.3f}" for x in (np.mean(own), *np.nanmean(others, axis=0))))
    print("relive by seed:", np.mean(own, axis=0).round(3), f"; longest solve {longest:.3f} s")


def large() -> None:
    random = np.random.default_rng(0)
    points, demands = random.random((20_000, 2)), random.integers(1, 10, 20_000)
    demands[0] = 0
    for problem in (Problem(points), Problem(points, demands=demands, capacity=200)):
        for seconds in (1, 5):
            solution = Solver(seconds).solve(problem)
            print(f"{problem.describe(solution)} in {solution.seconds:.3f} s of {seconds}")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    chosen = tyro.cli(Options, description=__doc__)
    large() if chosen.suite == "large" else compare(chosen)
