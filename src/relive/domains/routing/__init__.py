"""Vehicle routing: a solver for lists of stops, and a policy that learns to build routes."""

from relive.domains.routing.application import APPLICATION
from relive.domains.routing.problem import Problem, Solution
from relive.domains.routing.reading import read_problem, read_routes
from relive.domains.routing.solver import Solver
from relive.domains.routing.vehicles import Vehicle
from relive.domains.routing.writing import write_solution

__all__ = [
    "APPLICATION",
    "Problem",
    "Solution",
    "Solver",
    "Vehicle",
    "read_problem",
    "read_routes",
    "write_solution",
]
