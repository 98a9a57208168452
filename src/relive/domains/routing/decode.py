"""Routes from the policy alone."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from numpy.random import Generator

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.capture import Capture
from relive.domains.routing.building import Observation, PartialFleet, PartialTour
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
    network = weights.build()
    if not isinstance(network, Pointer):
        raise UsageError(f"{run} is not a routing policy. Train one with `relive route train`.")
    network.skips_absent_rows = True
    return network


def decode_routes(
    network: Pointer, problem: Problem, decoding: Decoding, budget: Budget, seed: int
) -> list[list[int]]:
    """The best of one greedy pass and, for the other decodings, as many more as time allows.

    The plain view shows no loads, so with it a tour is cut into routes at the best places.
    """
    if problem.plane is None:
        raise UsageError("The policy needs coordinates, and this is a matrix. Use the search.")
    build = _fleet_passes if network.full_view and _needs_fleet(problem) else _tour_passes
    passes = build(network, problem, decoding, budget, np.random.default_rng(seed))
    routes = next(passes)
    best = problem.cost(routes), routes
    if decoding != "greedy":
        with suppress(KeyboardInterrupt):
            for routes in passes:
                best = min(best, (problem.cost(routes), routes))
    return best[1]


def _needs_fleet(problem: Problem) -> bool:
    """A load that fits into one vehicle is better served by a tour."""
    demands, capacity = problem.loads
    return bool(demands.sum() > capacity)


def _tour_passes(
    network: Pointer, problem: Problem, decoding: Decoding, budget: Budget, random: Generator
) -> Iterator[list[list[int]]]:
    """The greedy routes, and then those of each further pass that is complete in time."""
    points = problem.plane
    assert points is not None
    route = with_ends(problem, np.arange(len(problem)))
    if problem.start is None:
        route = np.append(route, problem.depot)
    greedy = route[None].copy()
    if (ordered := complete(network, points, greedy, budget)) < len(route):
        greedy[0, ordered:-1] = _hurried(problem, greedy[0, ordered:-1])
    yield _as_routes(problem, greedy[0])

    for openings in _batches(np.arange(1, len(route) - 1), decoding, budget, random):
        if decoding == "sample":
            routes = unordered = np.tile(route, (len(openings), 1))
        else:
            routes = _from_openings(route, openings)
            unordered = routes if problem.start is None else routes[:, 1:]
        noise = random if decoding == "sample" else None
        if complete(network, points, unordered, budget, noise) == unordered.shape[1]:
            yield from (_as_routes(problem, tour) for tour in routes)


def _fleet_passes(
    network: Pointer, problem: Problem, decoding: Decoding, budget: Budget, random: Generator
) -> Iterator[list[list[int]]]:
    """As `_tour_passes`, for a network that sees loads."""
    assert problem.plane is not None
    start = partial(PartialFleet, problem.plane, *problem.loads, problem.depot)
    greedy = start()
    customers = np.delete(np.arange(len(problem)), problem.depot)
    if drive(network, [greedy], budget):
        yield greedy.routes
    else:
        yield greedy.routes + split(problem, _hurried(problem, greedy.left))

    for openings in _batches(customers, decoding, budget, random):
        fleets = [start(None if decoding == "sample" else int(stop)) for stop in openings]
        drive(network, fleets, budget, random if decoding == "sample" else None)
        yield from (fleet.routes for fleet in fleets if fleet.finished)


def _hurried(problem: Problem, stops: Array) -> Array:
    """The stops that the policy had no time for, in a fair order."""
    assert problem.plane is not None
    logging.getLogger("relive").warning(
        f"The policy had time for {len(problem) - len(stops):,} of {len(problem):,} stops, and the "
        "rest follow without it. Allow more seconds, or use the search."
    )
    return in_map_order(problem.plane, stops)


def _as_routes(problem: Problem, route: Array) -> list[list[int]]:
    tour = from_start(problem, route[: len(problem)])
    return [tour.tolist()] if problem.capacity is None else split(problem, tour[1:])


def _batches(
    openings: Array, decoding: Decoding, budget: Budget, random: Generator
) -> Iterator[Array]:
    """An opening for each pass of a batch, while time allows. Only `multistart` uses them up."""
    greedy_seconds, openings = budget.elapsed(), random.permutation(openings)
    for _ in range(MAX_ROUNDS):
        passes = int(min(PASSES, len(openings), budget.left() / greedy_seconds))
        if passes < 1:
            return
        yield openings[:passes]
        if decoding == "multistart":
            openings = openings[passes:]


def _from_openings(route: Array, openings: Array) -> Array:
    """A copy of a tour for each stop to begin at, or of a path for each stop to go to first."""
    closed = route[0] == route[-1]
    routes, first = np.tile(route, (len(openings), 1)), 0 if closed else 1
    routes[np.arange(len(openings)), openings], routes[:, first] = route[first], route[openings]
    if closed:
        routes[:, -1] = routes[:, 0]
    return routes


def complete(
    network: Pointer, points: Array, routes: Array, budget: Budget, random: Generator | None = None
) -> int:
    """Reorder the stops between the ends of each row of `routes`, in place.

    Returns how many leading stops are in order, which is all unless time ran out.
    """
    length = int(routes.shape[1])
    orders = np.tile(np.arange(length), (len(routes), 1))
    tours = [
        PartialTour(points[route], order, budget, full_view=network.full_view)
        for route, order in zip(routes, orders, strict=True)
    ]
    finished = drive(network, tours, budget, random)
    routes[:] = np.take_along_axis(routes, orders, axis=1)
    return length if finished else length - len(tours[0].route) + 1


def drive(
    network: Pointer,
    partials: Sequence[PartialTour | PartialFleet],
    budget: Budget,
    random: Generator | None = None,
) -> bool:
    """Take routes to their ends side by side, and say whether there was time for that.

    Choices are greedy, or drawn with `random`.
    """
    replays = network.full_view and len(partials) == 1
    score = _replayed(network) if replays else partial(_scores, network)
    while going := [each for each in partials if not each.finished]:
        views = [each.observe() for each in going]
        obs = {key: np.array([one[key] for one in views]) for key in views[0]}
        scores = score(obs)
        if random is not None:
            scores = scores + random.gumbel(size=scores.shape)
        slots = np.where(obs["action_mask"], scores, -np.inf).argmax(axis=1)
        for each, slot in zip(going, slots, strict=True):
            each.visit(slot)
        if budget.left() <= 0:
            break
    return all(each.finished for each in partials)


@torch.inference_mode()
def _scores(network: Pointer, obs: Observation) -> Array:
    tensors = {key: torch.from_numpy(array) for key, array in obs.items()}
    return network.logits(network.encode(tensors)).numpy()


@lru_cache(maxsize=1)  # The solver's rehearsal makes the recording, before the clock starts.
def _replayed(network: Pointer) -> Callable[[Observation], Array]:
    """As `_scores`, and far faster on one view, where torch's dispatch takes the time."""
    return Capture(private=True).inference(lambda obs: network.logits(network.encode(obs)), network)
