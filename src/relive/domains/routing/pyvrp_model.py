"""A problem in PyVRP's terms, which are whole numbers, and PyVRP's search on it.

What is used up is rounded up and what is available is rounded down, so that a plan which is
feasible in whole numbers is feasible in the user's.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyvrp
from pyvrp.exceptions import PenaltyBoundWarning
from pyvrp.stop import FirstFeasible, MultipleCriteria, StoppingCriterion

from relive.base.nested import Array
from relive.domains.routing.distances import full_matrix
from relive.domains.routing.infeasibility import Driven, measures
from relive.domains.routing.problem import Problem
from relive.domains.routing.vehicles import Vehicle

NO_LIMIT = 2**44  # the largest value that PyVRP adds up safely
PRICE_STEPS = 1000  # the dearest vehicle's price of a unit of distance, if prices differ
FIRST_PENALTY = 0.5  # typical legs, for a typical leg's lateness or a largest load too many
PENALTY_PERIOD = 40  # steps between changes of the penalties
# The search accepts a plan that beats the one from some steps ago. The more steps, the slower and
# the better it converges: this many for a second and a pair of stops, within bounds.
HISTORY_RATE, HISTORY_BOUNDS = 3e5, (10, 300)


@dataclass(frozen=True)
class Scale:
    """Steps to a unit of the user's."""

    steps: float

    @classmethod
    def giving(cls, steps: float, amount: float) -> "Scale":
        """At least so many steps to the amount. Decimals, thirds and seconds come out exact."""
        return cls(6 * 10.0 ** math.ceil(math.log10(steps / 6 / (amount or 1))))

    def up(self, values: float | Array) -> Any:
        """Whole steps, rounded up unless only floating point is in the way."""
        return self._whole(np.ceil(np.multiply(values, self.steps) - 1e-7))

    def down(self, values: float | Array) -> Any:
        """Whole steps, rounded down."""
        return self._whole(np.floor(np.multiply(values, self.steps) + 1e-7))

    def table(self, values: Array, most: float) -> Any:
        """A matrix in whole steps, rounded up. It takes over the memory of `values`."""
        whole = values.view(np.int64)
        for row in range(len(values)):
            whole[row] = self.up(np.minimum(values[row], most))
        np.fill_diagonal(whole, 0)
        return whole

    @staticmethod
    def _whole(values: Array) -> Any:
        return np.minimum(values, NO_LIMIT).astype(np.int64)


def travel_tables(problem: Problem) -> tuple[Array, Array]:
    """New matrices of the distances, and of the minutes from the start of service to an arrival."""
    lengths = full_matrix(problem.metric) if problem.matrix is None else problem.matrix.copy()
    given = problem.durations
    minutes = lengths * problem.minutes_per_unit if given is None else given.copy()
    if problem.service is not None:
        minutes += problem.service[:, None]
    return lengths, minutes


class Model:
    """The stops and a fleet of some kinds, ready to be searched with any number of each."""

    def __init__(self, problem: Problem, kinds: Sequence[Vehicle], seconds: float) -> None:
        self._history = int(np.clip(HISTORY_RATE * seconds / len(problem) ** 2, *HISTORY_BOUNDS))
        self._problem, self._kinds, self._depots = problem, kinds, problem.depots
        self.interrupted = False
        self._stops = np.setdiff1d(np.arange(len(problem)), self._depots).tolist()
        lengths, minutes = travel_tables(problem)
        leg, trip = _typical(lengths), _typical(minutes)
        self._length, self._time = Scale.giving(1e5, leg), Scale.giving(1e6, trip)
        # The huge numbers that stand for "no road" would overflow once they are penalised.
        self._most = 1e5 * leg, 2 * _last_deadline(problem) + 1
        self._leg, self._trip = self._length.up(leg), self._time.up(min(trip, self._most[1]))
        self._longest_leg = self._length.up(min(lengths.max(), 50 * leg))
        self._measures = [
            (loads, limit, Scale.giving(1e6, loads.max())) for loads, limit in measures(problem)
        ]
        self._price = _price_steps(kinds, len(problem) * leg)

    def search(
        self, counts: Sequence[int], stop: StoppingCriterion, seed: int, *, partial: bool
    ) -> Driven | None:
        """The cheapest feasible routes found, each with its kind. Ctrl-C ends the search.

        With `partial`, they serve as many stops as they can, and there is always an answer.
        """
        present = [kind for kind, count in enumerate(counts) if count]
        types = [self._vehicle_type(self._kinds[kind], counts[kind]) for kind in present]
        data = self._data(types, self._prize(types) if partial else 0)
        best = _Best()
        steps = pyvrp.IteratedLocalSearchParams(history_length=self._history, callbacks=best)

        def run(stop: StoppingCriterion, penalties: pyvrp.PenaltyParams) -> None:
            params = pyvrp.SolveParams(steps, penalties)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", PenaltyBoundWarning)  # The caller says more.
                pyvrp.solve(data, stop, seed % 2**32, False, False, params, best.solution)

        # PyVRP's own penalties are high, which finds a feasible plan soonest.
        if partial:
            best.solution = pyvrp.Solution(data, [])
            run(stop, pyvrp.PenaltyParams())
        else:
            run(MultipleCriteria([FirstFeasible(), stop]), pyvrp.PenaltyParams())
        if best.solution is None or not best.solution.is_feasible():
            return None
        if not partial:
            try:
                run(stop, self._mild_penalties(types))
            except KeyboardInterrupt:
                self.interrupted = True
        return [
            ([self._stops[visit.idx] for visit in route if visit.is_client()], present[kind])
            for route in best.solution.routes()
            for kind in [route.vehicle_type()]
        ]

    def _prize(self, types: list[pyvrp.VehicleType]) -> int:
        """The worth of serving a stop: more than a vehicle and a long trip for it alone."""
        trip = 2 * self._longest_leg
        dearest = max(t.fixed_cost + t.unit_distance_cost * trip for t in types)
        return min(2 * int(dearest), NO_LIMIT)

    def _mild_penalties(self, types: list[pyvrp.VehicleType]) -> pyvrp.PenaltyParams:
        """Penalties in proportion to the costs, so that a search can cross infeasible plans."""
        leg, trip = float(self._leg), float(self._trip)
        price = max(max(t.unit_distance_cost, 1) * leg + t.fixed_cost for t in types)
        worth = FIRST_PENALTY * price
        loads = [worth / max(1, scale.up(loads.max())) for loads, _, scale in self._measures]
        return _Penalties(
            PENALTY_PERIOD, min_penalty=1e-3, first=(loads, worth / trip, worth / leg)
        )

    def _data(self, types: list[pyvrp.VehicleType], prize: int) -> pyvrp.ProblemData:
        size = len(self._problem)
        loads = np.array([scale.up(loads) for loads, _, scale in self._measures], np.int64)
        deliveries = loads.reshape(-1, size).T.tolist()
        clients = [
            pyvrp.Client(
                stop, deliveries[stop], prize=prize, required=not prize, **self._window(stop)
            )
            for stop in self._stops
        ]
        depots = [pyvrp.Depot(depot) for depot in self._depots]
        places = [pyvrp.Location(0, 0)] * size  # The search reads the matrices only.
        # PyVRP copies the matrices, so these are made anew for it, and are not kept.
        lengths, minutes = travel_tables(self._problem)
        whole = self._length.table(lengths, self._most[0]), self._time.table(minutes, self._most[1])
        return pyvrp.ProblemData(places, clients, depots, types, [whole[0]], [whole[1]])

    def _window(self, stop: int, hours: tuple[float, float] = (0, math.inf)) -> dict[str, Any]:
        if self._problem.windows is not None:
            opens, closes = self._problem.windows[stop]
            hours = max(opens, hours[0]), min(closes, hours[1])
        early, late = self._time.up(hours[0]), self._time.down(hours[1])
        return {"tw_early": min(early, late), "tw_late": late}

    def _vehicle_type(self, kind: Vehicle, count: int) -> pyvrp.VehicleType:
        assert kind.depot is not None
        capacity = [
            min(scale.down(getattr(kind, limit)), scale.up(loads).sum())
            for loads, limit, scale in self._measures
        ]
        limits = {
            "shift_duration": self._time.down(kind.shift),
            "max_distance": self._length.down(kind.max_distance),
        }
        return pyvrp.VehicleType(
            count,
            capacity,
            start_depot=self._depots.index(kind.depot),
            end_depot=self._depots.index(kind.depot),
            fixed_cost=self._length.up(kind.fixed_cost * self._price) + 1,  # Ties go to fewer.
            unit_distance_cost=max(round(kind.distance_cost * self._price), 1),  # and to shorter.
            **self._window(kind.depot, kind.hours),
            **{name: limit for name, limit in limits.items() if limit < NO_LIMIT},
        )


@dataclass(kw_only=True)
class _Penalties(pyvrp.PenaltyParams):
    first: tuple[list[float], float, float]  # for each load, for time and for distance

    def midpoint_penalties(self, data: pyvrp.ProblemData) -> tuple[list[float], float, float]:
        return self.first


class _Best(pyvrp.IteratedLocalSearchCallbacks):
    """Keeps the best solution where an interrupt leaves it within reach."""

    solution: pyvrp.Solution | None = None

    def on_start(self, ils: pyvrp.IteratedLocalSearch) -> None:
        self.solution = ils.initial_solution

    def on_best(self, best: pyvrp.Solution) -> None:
        self.solution = best


def _price_steps(kinds: Sequence[Vehicle], long_tour: float) -> float:
    """Steps to a unit of price. Free distance costs one step, which only breaks ties."""
    prices = {kind.distance_cost for kind in kinds}
    if max(prices):
        return (PRICE_STEPS if len(prices) > 1 else 1) / max(prices)
    fixed = sorted({0.0, *(kind.fixed_cost for kind in kinds)})
    if len(fixed) == 1:
        return 1
    return long_tour / max(float(np.diff(fixed).min()), fixed[-1] / 100)


def _last_deadline(problem: Problem) -> float:
    """A leg that takes longer than this breaks every limit on time, however much longer it is."""
    limits = [limit for kind in problem.kinds for limit in (kind.shift, kind.hours[1])]
    closings = [] if problem.windows is None else problem.windows[:, 1].tolist()
    return max(filter(math.isfinite, limits + closings), default=0.0)


def _typical(table: Array) -> float:
    """The size of an ordinary entry, which a few that stand for 'no road' do not sway."""
    sample = table[:: 1 + len(table) // 50]
    return float(np.median(sample[sample > 0])) if sample.any() else 1.0
