"""Does the network help the search? Three ways to use it, against the plain search.

    python benchmarks/routing_guidance.py [--seconds 0.2] [--maps 30] [--seeds 5]

Every arm gets the same CPU time on one thread, inference included. The maps are generated, with
200 to 600 stops in mixed layouts. A gap is to the shortest tour that any arm found, and the
interval is a paired bootstrap over maps.
"""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
import tyro

from relive.domains.routing import Problem, view
from relive.domains.routing.decode import complete, load_network
from relive.domains.routing.env import Maps, RouteEnv
from relive.domains.routing.instances import generate, length_of
from relive.domains.routing.network import Pointer
from relive.domains.routing.search import edges as graph
from relive.domains.routing.search import improve
from relive.domains.routing.search.budget import Budget
from relive.domains.routing.search.neighbors import nearby
from relive.domains.routing.search.tour import TourSearch

SEGMENT = 24
PLAIN_WEIGHTS = Path(__file__).parents[1] / "tests/release/fixtures/pointer.safetensors"


def learned_scores(network, problem, edges):
    """Minus the chance that the policy takes an edge, from either end, when all else is left."""
    size = len(problem)
    routes = (np.arange(size)[:, None] + np.arange(size + 1)) % size
    rows = np.empty((size, view.ROWS, view.FEATURES), np.float32)
    slots = np.empty((size, view.SLOTS), np.int64)
    for stop in range(size):
        view.look(problem.plane, routes[stop], rows[stop], slots[stop])
    features = network.encode({"view": torch.from_numpy(rows), "scale": torch.ones(size)})
    chances, chance = network.logits(features).softmax(1).numpy(), np.zeros((size, size))
    stops, seen = np.nonzero(slots >= 0)
    chance[stops, routes[stops, slots[stops, seen]]] = chances[stops, seen]
    return -(chance + chance.T)[edges.origins, edges.targets]


def rebuilt(network, problem, tour):
    """The tour with each of its segments replaced by the policy's, where that is shorter."""
    positions = np.arange(0, len(tour) - SEGMENT, SEGMENT)[:, None] + np.arange(SEGMENT + 1)
    segments, tour = tour[positions], tour.copy()
    complete(network, problem.plane, segments, Budget())
    for where, segment in zip(positions, segments, strict=True):
        if length_of(problem.plane, segment) < length_of(problem.plane, tour[where]):
            tour[where] = segment
    return tour


def solve(use, network, problem, seconds, seed):
    """`improve.search_tour`, with one of its parts swapped."""
    budget, size = Budget(seconds, clock=time.process_time), len(problem)
    if use == "alpha":
        return improve.search_tour(problem, budget, seed)
    edges = graph.edges_to(problem, nearby(problem, improve.NEAREST, improve.PER_QUADRANT))
    rounds = budget.rounds(improve.PENALTY_ROUNDS, improve.PENALTY_TIME_SHARE)
    penalties = graph.tree_penalties(edges, size, rounds)
    edges = graph.penalised(edges, penalties)
    if use == "edges":
        scores = learned_scores(network, problem, edges)
    else:
        scores = graph.alpha_nearness(edges, size)
    candidates = graph.best_per_stop(problem, edges, scores, improve.CANDIDATES)
    tour = graph.greedy_tour(problem, edges)
    if use == "start":
        complete(network, problem.plane, route := np.append(tour, tour[0])[None], budget)
        tour = route[0, :-1]
    if use == "segments":
        search = TourSearch(problem, tour, candidates, penalties, seed)
        Budget(budget.left() / 2, clock=time.process_time).spend_on(search)
        tour = rebuilt(network, problem, search.best)
    budget.spend_on(search := TourSearch(problem, tour, candidates, penalties, seed))
    return search.best


@dataclass(frozen=True)
class Options:
    seconds: float = 0.2
    maps: int = 30
    seeds: int = 5
    run: Path = PLAIN_WEIGHTS
    """Weights with the plain view. The full one holds spanning trees, as the search does."""


@torch.inference_mode()
def main(options: Options) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    env, random = RouteEnv(Maps()), np.random.default_rng(0)
    trained, untrained = load_network(options.run), Pointer(env.observation_space, env.action_space)
    if trained.full_view:
        raise SystemExit("Give weights with the plain view: relive route train --capacitated 0")
    arms = {
        "plain search (alpha candidates)": partial(solve, "alpha", None),
        "learned candidates": partial(solve, "edges", trained),
        "  with untrained weights": partial(solve, "edges", untrained),
        "learned first tour": partial(solve, "start", trained),
        "rebuilt segments": partial(solve, "segments", trained),
    }
    sizes = random.integers(200, 601, options.maps)
    problems = [Problem(generate(random, size, "mixed")) for size in sizes]
    for arm in arms.values():  # loads the kernels
        arm(problems[0], options.seconds, 0)
    lengths = np.empty((options.maps, len(arms), options.seeds))
    for index, problem in enumerate(problems):
        for seed in range(options.seeds):
            tours = [arm(problem, options.seconds, seed) for arm in arms.values()]
            lengths[index, :, seed] = [problem.cost([tour]) for tour in tours]

    gaps = 100 * (lengths.mean(axis=2) / lengths.min(axis=(1, 2))[:, None] - 1)
    resampled = (gaps - gaps[:, :1])[random.integers(options.maps, size=(10_000, options.maps))]
    intervals = np.percentile(resampled.mean(axis=1), [2.5, 97.5], axis=0).T
    for name, gap, (low, high) in zip(arms, gaps.mean(axis=0), intervals, strict=True):
        print(f"{name:32} gap {gap:.3f}%   less the plain search's: {low:+.3f} to {high:+.3f}")


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
