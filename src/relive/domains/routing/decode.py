"""Routes from the policy alone."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from relive.base.compiled import kernel
from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.domains.routing import view
from relive.domains.routing.network import Pointer
from relive.domains.routing.problem import Problem
from relive.domains.routing.search.budget import Budget
from relive.domains.routing.search.improve import from_start, with_ends
from relive.domains.routing.search.neighbors import in_map_order
from relive.domains.routing.search.split import split
from relive.runs.weights import Weights

SHIPPED = Path(__file__).with_name("pointer.safetensors")
PASSES = 32  # built side by side
MAX_ROUNDS = 32
Decoding = Literal["greedy", "sample", "multistart"]


def load_network(run: Path | None) -> Pointer:
    """The routing policy of a run, or the shipped one."""
    weights = Weights.read(run or SHIPPED)
    network = weights.build(weights.algorithm())
    if not isinstance(network, Pointer):
        raise UsageError(f"{run} is not a routing policy. Train one with `relive route train`.")
    network.skips_absent_rows = True
    return network


def decode_routes(
    network: Pointer, problem: Problem, decoding: Decoding, budget: Budget, seed: int
) -> list[list[int]]:
    """The best of one greedy pass and, for the other decodings, as many more as time allows.

    With a capacity, each tour is cut into routes in the best places.
    """
    if (points := problem.plane) is None:
        raise UsageError("The policy needs coordinates, and this is a matrix. Use the search.")
    route = with_ends(problem, np.arange(len(problem)))
    if problem.start is None:
        route = np.append(route, problem.depot)

    greedy = route[None].copy()
    if (ordered := complete(network, points, greedy, budget)) < len(route):
        logging.getLogger("relive").warning(
            f"The policy had time for {ordered:,} of {len(problem):,} stops, and the rest follow "
            "without it. Allow more seconds, or use the search."
        )
        greedy[0, ordered:-1] = in_map_order(points, greedy[0, ordered:-1])
    best = _plan(problem, greedy[0])
    if decoding != "greedy":
        with suppress(KeyboardInterrupt):
            for tour in _further_passes(network, problem, route, decoding, budget, seed):
                best = min(best, _plan(problem, tour))
    return best[1]


def _plan(problem: Problem, route: Array) -> tuple[float, list[list[int]]]:
    tour = from_start(problem, route[: len(problem)])
    routes = [tour.tolist()] if problem.capacity is None else split(problem, tour[1:])
    return problem.cost(routes), routes


def _further_passes(
    network: Pointer, problem: Problem, route: Array, decoding: Decoding, budget: Budget, seed: int
) -> Iterator[Array]:
    assert problem.plane is not None
    random, greedy_seconds = np.random.default_rng(seed), budget.elapsed()
    openings = random.permutation(np.arange(1, len(route) - 1))
    for _ in range(MAX_ROUNDS):
        # Each further pass in a batch costs at most half as much as a lone one.
        passes = int(min(PASSES, len(openings), 2 * budget.left() / greedy_seconds - 1))
        if passes < 1:
            return
        if decoding == "sample":
            routes = unordered = np.tile(route, (passes, 1))
        else:
            routes, openings = _from_openings(route, openings[:passes]), openings[passes:]
            unordered = routes if problem.start is None else routes[:, 1:]
        noise = random if decoding == "sample" else None
        if complete(network, problem.plane, unordered, budget, noise) == unordered.shape[1]:
            yield from routes


def _from_openings(route: Array, openings: Array) -> Array:
    """A copy of a tour for each stop to begin at, or of a path for each stop to go to first."""
    closed = route[0] == route[-1]
    routes, first = np.tile(route, (len(openings), 1)), 0 if closed else 1
    routes[np.arange(len(openings)), openings], routes[:, first] = route[first], route[openings]
    if closed:
        routes[:, -1] = routes[:, 0]
    return routes


@torch.inference_mode()
def complete(
    network: Pointer,
    points: Array,
    routes: Array,
    budget: Budget,
    random: np.random.Generator | None = None,
) -> int:
    """Reorder the stops between the ends of each row of `routes`, in place.

    Choices are greedy, or drawn with `random`. Returns how many leading stops are in order, which
    is all unless time ran out.
    """
    rows = np.empty((len(routes), view.ROWS, view.FEATURES), np.float32)
    slots, each = np.empty((len(routes), view.SLOTS), np.int64), np.arange(len(routes))
    obs = {"view": torch.from_numpy(rows), "scale": torch.ones(len(routes))}
    for step in range(routes.shape[1] - 3):
        look_all(points, np.ascontiguousarray(routes[:, step:]), rows, slots)
        scores = network.logits(network.encode(obs)).numpy()
        if random is not None:
            scores = scores + random.gumbel(size=scores.shape)
        chosen = step + slots[each, np.where(slots >= 0, scores, -np.inf).argmax(axis=1)]
        routes[each, chosen], routes[:, step + 1] = routes[:, step + 1].copy(), routes[each, chosen]
        if budget.left() <= 0 and step < routes.shape[1] - 4:
            return step + 2
    return int(routes.shape[1])


@kernel
def look_all(points: Array, routes: Array, rows: Array, slots: Array) -> None:
    """Fill `rows` and `slots` with the policy's view of each route."""
    for index in range(len(routes)):
        view.look(points, routes[index], rows[index], slots[index])
