"""Solving a problem within a time limit."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from numba.core import event

from relive.base.errors import UsageError, import_extra
from relive.base.settings import Natural, Positive, Settings
from relive.domains.routing import infeasibility
from relive.domains.routing.distances import full_matrix
from relive.domains.routing.problem import Problem, Solution, check_delivery_size
from relive.domains.routing.search.budget import Budget
from relive.domains.routing.search.improve import search_routes

# Small problems stop early, after this many steps times the square of their size.
TOUR_STEPS, FLEET_STEPS = 400, 200
TRIAL_SHARE = 0.1  # of the time, to see whether a limit on vehicles binds


@dataclass(frozen=True)
class Solver(Settings):
    """How to solve."""

    seconds: Positive = 5.0
    """The time limit. Small problems finish sooner, and Ctrl-C gives the best routes so far."""
    method: Literal["auto", "search", "policy"] = "auto"
    """A search, or the network alone. `auto` searches: with PyVRP if more binds than a capacity."""
    seed: Natural = 0
    decode: Literal["greedy", "sample", "multistart"] = "greedy"
    """For the policy: one pass, the best of sampled passes, or the best of many first stops."""
    run: Path | None = None
    """For the policy: a folder from `relive route train`, in place of the shipped weights."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method != "policy" and (self.run is not None or self.decode != "greedy"):
            raise UsageError("run and decode are settings of the policy; add --method policy.")

    def solve(self, problem: Problem) -> Solution:
        """Checked routes, or a `UsageError` that names the stops that cannot be served.

        The clock starts once the compiled code, and the network if any, have been loaded.
        """
        if not problem.is_plain:
            check_delivery_size(len(problem))
        infeasibility.refuse_cut_off(problem)
        if self.method == "policy":
            if not problem.is_plain or problem.vehicles is not None:
                raise UsageError(
                    "The policy knows tours and one capacity only; leave out --method."
                )
            from relive.domains.routing.decode import decode_routes, load_network

            find = partial(decode_routes, load_network(self.run), decoding=self.decode)
            rehearse = partial(find, decoding="greedy")
        else:
            find = rehearse = partial(search_routes)
        with _announce_compiling():
            if problem.is_plain:
                rehearse(_rehearsal(problem), budget=Budget(steps=1), seed=self.seed)
            else:
                import_extra("pyvrp", "routing")
                full_matrix(_rehearsal(problem).metric)
        steps = TOUR_STEPS if problem.capacity is None else FLEET_STEPS
        budget = Budget(self.seconds, steps * len(problem) ** 2)

        routes = vehicles = None
        if problem.is_plain and problem.vehicles is None:
            routes = find(problem, budget=budget, seed=self.seed)
        elif problem.is_plain:
            routes = _within_fleet(problem, budget, self.seed)
        if routes is None:
            import_extra("pyvrp", "routing")
            from relive.domains.routing.deliveries import plan_deliveries

            driven = sorted(plan_deliveries(problem, budget, self.seed), key=lambda pair: pair[1])
            routes = [route for route, _ in driven]
            vehicles = [kind for _, kind in driven] if len(problem.kinds) > 1 else None
        seconds = budget.elapsed()
        solution = Solution(routes, problem.cost(routes, vehicles), seconds, vehicles)
        infeasibility.refuse_closed_roads(problem, solution.driven())
        return solution


def _within_fleet(problem: Problem, budget: Budget, seed: int) -> list[list[int]] | None:
    """The search's routes, unless it wants more vehicles than there are."""
    assert problem.vehicles is not None
    free = replace(problem, vehicles=None)
    if problem.capacity is None:
        return [tour[1:] for tour in search_routes(free, budget, seed) if len(tour) > 1]
    trial = search_routes(free, Budget(TRIAL_SHARE * budget.seconds, budget.steps), seed)
    if len(trial) > problem.vehicles:
        return None
    routes = search_routes(free, Budget(max(budget.left(), 1e-3), budget.steps), seed)
    return min(trial, routes, key=free.cost) if len(routes) <= problem.vehicles else trial


def _rehearsal(problem: Problem) -> Problem:
    """A tiny problem that needs the same kernels, so that they load before the clock starts."""
    points = np.random.default_rng(0).random((9, 2))
    tiny = Problem(points, rule=problem.rule)
    if problem.matrix is not None:
        tiny = Problem(matrix=np.abs(points[:, :1] - points[:, 0]))
    if problem.capacity is not None:
        demands, capacity = problem.loads  # The policy drives a single load as a tour.
        tiny = replace(tiny, demands=np.arange(9), capacity=20 if demands.sum() > capacity else 40)
    return tiny


@contextmanager
def _announce_compiling() -> Iterator[None]:
    class Listener(event.Listener):  # type: ignore[misc]
        announced = False

        def on_start(self, _: object) -> None:
            if not self.announced:
                self.announced = True
                logging.getLogger("relive").warning(
                    "Compiling the solver. This takes up to half a minute, happens once, "
                    "and does not count against the time limit."
                )

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
