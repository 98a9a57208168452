"""From a problem to its routes: first routes, then a search for as long as the budget lasts."""

import itertools

import numpy as np

from relive.base.nested import Array
from relive.domains.routing.distances import full_matrix
from relive.domains.routing.problem import Problem
from relive.domains.routing.search import edges as graph
from relive.domains.routing.search.budget import Budget
from relive.domains.routing.search.fleet import NEIGHBORS, FleetSearch
from relive.domains.routing.search.neighbors import nearby
from relive.domains.routing.search.tour import TourSearch

MAX_ENUMERATED = 7  # Up to here all orders are tried; kicks need more stops than this to work.
NEAREST, PER_QUADRANT = 8, 2  # the pool of edges from which a stop's candidates are chosen
CANDIDATES = 6
PENALTY_ROUNDS, PENALTY_TIME_SHARE = 60, 0.15


def search_routes(problem: Problem, budget: Budget, seed: int) -> list[list[int]]:
    """One tour or path, or with a capacity a route for each vehicle."""
    if problem.capacity is None:
        return [search_tour(problem, budget, seed).tolist()]
    if len(problem) == 1:
        return []
    neighbors = nearby(problem, NEIGHBORS if len(problem) <= 5000 else NEIGHBORS // 3)
    routes = graph.savings_routes(problem, graph.edges_to(problem, neighbors))
    search = FleetSearch(problem, routes, neighbors, seed)
    budget.spend_on(search)
    return search.best()


def search_tour(problem: Problem, budget: Budget, seed: int, rounds: int = PENALTY_ROUNDS) -> Array:
    """A closed tour from the depot, or a path from the start to the depot."""
    if len(problem) <= MAX_ENUMERATED:
        return _best_of_all(problem)
    sites, site_of = _merge_coincident(problem)
    if len(sites) < len(problem):
        rank = np.argsort(search_tour(sites, budget, seed, rounds))
        return with_ends(problem, np.argsort(rank[site_of], kind="stable"))

    edges = graph.edges_to(problem, nearby(problem, NEAREST, PER_QUADRANT))
    penalties = np.zeros(len(problem))
    if problem.symmetric:
        progress = budget.rounds(rounds, PENALTY_TIME_SHARE)
        penalties = graph.tree_penalties(edges, len(problem), progress)
        edges = graph.penalised(edges, penalties)
        scores, count = graph.alpha_nearness(edges, len(problem)), CANDIDATES
    else:
        scores, count = edges.lengths, 2 * CANDIDATES
    candidates = graph.best_per_stop(problem, edges, scores, count)
    search = TourSearch(problem, graph.greedy_tour(problem, edges), candidates, penalties, seed)
    budget.spend_on(search)
    return from_start(problem, search.best)


def from_start(problem: Problem, cycle: Array) -> Array:
    """A cycle turned so that it begins at the depot or, for a path, runs from start to depot."""
    first = problem.depot if problem.start is None else problem.start
    route = np.roll(cycle, -int(np.argmax(cycle == first)))
    if problem.start is not None and route[-1] != problem.depot:
        route[1:] = route[:0:-1].copy()
    return route


def with_ends(problem: Problem, stops: Array) -> Array:
    """The stops in their order, but for the start and the depot, which go where they belong."""
    if problem.start is None:
        return np.append(problem.depot, stops[stops != problem.depot])
    between = stops[(stops != problem.start) & (stops != problem.depot)]
    return np.concatenate([[problem.start], between, [problem.depot]])


def _best_of_all(problem: Problem) -> Array:
    route = with_ends(problem, np.arange(len(problem)))
    free = slice(1, None if problem.start is None else -1)
    orders = list(itertools.permutations(route[free]))
    routes = np.tile(route, (len(orders), 1))
    routes[:, free] = orders
    lengths = full_matrix(problem.metric)[routes, np.roll(routes, -1, axis=1)].sum(axis=1)
    return np.asarray(routes[lengths.argmin()])


def _merge_coincident(problem: Problem) -> tuple[Problem, Array]:
    """The problem with one stop in each place, since a crowd would be all its own neighbours."""
    if problem.matrix is None and problem.points is not None:
        places = problem.points.view(np.complex128).ravel()
        _, first, site_of = np.unique(places, return_index=True, return_inverse=True)
        if len(first) < len(problem):
            start = None if problem.start is None else site_of[problem.start]
            depot = site_of[problem.depot]
            return Problem(problem.points[first], None, problem.rule, depot, start), site_of
    return problem, np.arange(len(problem))
