"""Solvers whose routes the policy learns from. Each gives the same route every time."""

from typing import Literal

import numpy as np

from relive.base.errors import import_extra
from relive.base.nested import Array
from relive.domains.routing.distances import full_matrix
from relive.domains.routing.problem import Problem
from relive.domains.routing.search.budget import Budget
from relive.domains.routing.search.improve import search_tour

Teacher = Literal["search", "ortools"]
SEARCH_STEPS_PER_STOP = 40
ORTOOLS_SOLUTIONS_PER_STOP = 3


def teach(teacher: Teacher, points: Array, route: Array) -> Array:
    """`route` with the stops between its ends in a good order. The ends may be the same stop."""
    closed = route[0] == route[-1]
    stops = route[:-1] if closed else route
    problem = Problem(points[stops], depot=0 if closed else len(stops) - 1, start=0)
    if teacher == "search":
        budget = Budget(steps=SEARCH_STEPS_PER_STOP * len(stops))
        order = search_tour(problem, budget, seed=0, rounds=0)
    else:
        order = _ortools_tour(problem)
    return np.append(stops[order], route[-1]) if closed else stops[order]


def _ortools_tour(problem: Problem) -> Array:
    solver = import_extra("ortools.constraint_solver.pywrapcp", "ortools")
    enums = import_extra("ortools.constraint_solver.routing_enums_pb2", "ortools")
    matrix = full_matrix(problem.metric)
    # OR-Tools truncates distances to integers without a word, which would make these all zero.
    matrix = np.rint(matrix * (1e6 / (matrix.max() or 1))).astype(int)
    manager = solver.RoutingIndexManager(len(problem), 1, [0], [problem.depot])
    model = solver.RoutingModel(manager)
    model.SetArcCostEvaluatorOfAllVehicles(model.RegisterTransitMatrix(matrix.tolist()))
    options = solver.DefaultRoutingSearchParameters()
    options.first_solution_strategy = enums.FirstSolutionStrategy.PATH_CHEAPEST_ARC
    if len(problem) > 5:  # With hardly a move to make, it would never reach its count.
        options.local_search_metaheuristic = enums.LocalSearchMetaheuristic.GUIDED_LOCAL_SEARCH
        options.solution_limit = ORTOOLS_SOLUTIONS_PER_STOP * len(problem)
        options.time_limit.FromSeconds(len(problem))
    solution, index, order = model.SolveWithParameters(options), model.Start(0), []
    for _ in range(len(problem)):
        order.append(manager.IndexToNode(index))
        index = index if model.IsEnd(index) else solution.Value(model.NextVar(index))
    return np.array(order)
