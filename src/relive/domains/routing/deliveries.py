"""Routes under windows, shifts, fleets and several depots, found by PyVRP."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from relive.domains.routing import infeasibility
from relive.domains.routing.infeasibility import Driven
from relive.domains.routing.problem import Problem, check_delivery_size
from relive.domains.routing.pyvrp_model import Model, travel_tables
from relive.domains.routing.search.budget import Budget
from relive.domains.routing.vehicles import Vehicle

PATIENCE = 30  # A search ends after this times the square of the size in steps without a gain.
EXPLAINING_SHARE = 0.25  # of the time, kept for finding out which stops are in the way
EXPLAINING_STEPS = 100  # taken for that even if no time is left
CLOSING_SHARE = 0.01  # of the time, kept for the last step and for reading off the routes
INFEASIBLE = 2**63 - 1  # the cost that PyVRP reports until it has a feasible plan


def plan_deliveries(problem: Problem, budget: Budget, seed: int) -> Driven:
    """Routes that serve every stop, or a `UsageError` that names the stops that none can."""
    check_delivery_size(len(problem))
    if len(problem) == len(problem.depots):
        return []
    infeasibility.refuse_unreachable(problem, *travel_tables(problem))
    groups = _groups(problem)
    model = Model(problem, list(groups), budget.seconds)
    counts = [len(members) for members in groups.values()]

    def search(counts: Sequence[int], share: float = 1, partial: bool = False) -> Driven | None:
        stop = _Stop(problem, budget, share, EXPLAINING_STEPS * partial)
        found = model.search(counts, stop, seed, partial=partial)
        members = [iter(members) for members in groups.values()]
        return found and [(route, next(members[group])) for route, group in found]

    fleets: Iterator[list[int]] = iter([counts])
    plans: list[Driven | None] = []
    if problem.vehicles is not None and sum(counts) > problem.vehicles:
        # PyVRP limits each kind but not their sum, so first see which kinds are wanted.
        free = search(counts, 0.3) or []
        plans = [free] if len(free) <= problem.vehicles else []
        wanted = [sum(len(r) for r, kind in free if kind in members) for members in groups.values()]
        fleets = _fleets(counts, wanted, problem.vehicles)
    first = next(fleets)
    if infeasibility.shortfall(problem) is None:
        for fleet in itertools.chain([first], fleets):
            plans.append(search(fleet))
            if model.interrupted or budget.left() < EXPLAINING_SHARE * budget.seconds:
                break
    if feasible := [plan for plan in plans if plan]:
        return min(feasible, key=lambda plan: _merit(problem, plan))
    most = search(first, partial=True) or []
    if sum(len(route) for route, _ in most) + len(problem.depots) < len(problem):
        raise infeasibility.incomplete(problem, most)
    return most


def _merit(problem: Problem, plan: Driven) -> tuple[float, float]:
    """The cost, and to break ties the distance."""
    length = sum(problem.legs(route, kind).sum() for route, kind in plan)
    return problem.cost(*zip(*plan, strict=True)), length


def _groups(problem: Problem) -> dict[Vehicle, list[int]]:
    """Vehicles that differ in name only, with the kind of each. PyVRP is faster with few types."""
    most = min(len(problem), problem.vehicles or len(problem))
    groups: dict[Vehicle, list[int]] = {}
    for position, kind in enumerate(problem.kinds):
        assert kind.depot is not None
        opens, closes = (0, math.inf) if problem.windows is None else problem.windows[kind.depot]
        if max(opens, kind.hours[0]) <= min(closes, kind.hours[1]):
            members = groups.setdefault(replace(kind, name="", count=1), [])
            members += [position] * min(kind.count or most, most - len(members))
    return groups


def _fleets(counts: list[int], wanted: list[int], size: int) -> Iterator[list[int]]:
    """Ways to pick `size` vehicles: in proportion to what is wanted, then with one exchanged."""
    fleet = np.zeros(len(counts), np.int64)
    for _ in range(size):
        fleet[np.where(fleet < counts, np.add(wanted, 0.1) / (fleet + 0.5), -1).argmax()] += 1
    yield fleet.tolist()
    one = np.eye(len(counts), dtype=np.int64)
    for fewer, more in itertools.permutations(range(len(counts)), 2):
        if fleet[fewer] > 0 and fleet[more] < counts[more]:
            yield (fleet - one[fewer] + one[more]).tolist()


class _Stop:
    """PyVRP's stopping criterion: a share of the time left, or many steps without a gain."""

    def __init__(self, problem: Problem, budget: Budget, share: float, least_steps: int) -> None:
        self._owed = least_steps
        self._budget, self._patience = budget, PATIENCE * len(problem) ** 2
        self._spare = max((1 - share) * budget.left(), CLOSING_SHARE * budget.seconds)
        self._best, self._idle = INFEASIBLE, 0

    def __call__(self, best_cost: int) -> bool:
        self._idle = self._idle + 1 if best_cost == self._best else 0
        self._best = best_cost
        self._owed -= 1
        if self._owed >= 0:
            return False
        kept = EXPLAINING_SHARE * self._budget.seconds if best_cost == INFEASIBLE else 0
        return self._idle > self._patience or self._budget.left() <= max(self._spare, kept)
