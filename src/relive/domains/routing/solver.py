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

from relive.base.errors import UsageError
from relive.base.settings import Natural, Positive, Settings
from relive.domains.routing.problem import Problem, Solution
from relive.domains.routing.search.budget import Budget
from relive.domains.routing.search.improve import search_routes

# Small problems stop early, after this many steps times the square of their size.
TOUR_STEPS, FLEET_STEPS = 400, 200


@dataclass(frozen=True)
class Solver(Settings):
    """How to solve."""

    seconds: Positive = 5.0
    """The time limit. Small problems finish sooner, and Ctrl-C gives the best routes so far."""
    method: Literal["auto", "search", "policy"] = "auto"
    """The compiled search, or the network alone. `auto` takes the search, which wins."""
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
        """The clock starts once the compiled code, and the network if any, have been loaded."""
        if self.method == "policy":
            from relive.domains.routing.decode import decode_routes, load_network

            find = partial(decode_routes, load_network(self.run), decoding=self.decode)
            rehearse = partial(find, decoding="greedy")
        else:
            find = rehearse = partial(search_routes)
        with _announce_compiling():
            rehearse(_rehearsal(problem), budget=Budget(steps=1), seed=self.seed)
        steps = TOUR_STEPS if problem.capacity is None else FLEET_STEPS
        budget = Budget(self.seconds, steps * len(problem) ** 2)
        routes = find(problem, budget=budget, seed=self.seed)
        return Solution(routes, problem.cost(routes), budget.elapsed())


def _rehearsal(problem: Problem) -> Problem:
    """A tiny problem that needs the same kernels, so that they load before the clock starts."""
    points = np.random.default_rng(0).random((9, 2))
    tiny = Problem(points, rule=problem.rule)
    if problem.matrix is not None:
        tiny = Problem(matrix=np.abs(points[:, :1] - points[:, 0]))
    if problem.capacity is not None:
        tiny = replace(tiny, demands=np.arange(9), capacity=20)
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
