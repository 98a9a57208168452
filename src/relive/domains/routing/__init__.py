"""Vehicle routing: a solver for lists of stops, and a policy that learns to build routes."""

from relive.domains.routing.application import APPLICATION
from relive.domains.routing.files import read_problem, read_routes, write_solution
from relive.domains.routing.problem import Problem, Solution
from relive.domains.routing.solver import Solver

__all__ = [
    "APPLICATION",
    "Problem",
    "Solution",
    "Solver",
    "read_problem",
    "read_routes",
    "write_solution",
]
