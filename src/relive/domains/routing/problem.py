"""What is to be solved, and what an answer looks like."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from relive.base.errors import UsageError, suggest
from relive.base.nested import Array
from relive.domains.routing.distances import RULES, Metric, distances, flatten, metric_from

MAX_STOPS = 200_000
MAX_MATRIX_STOPS = 5_000
MAX_MAGNITUDE = 1e15
LOAD_DIGITS = 13  # Loads are added as whole numbers, so that 0.1 + 0.2 fits into 0.3.


@dataclass(frozen=True, eq=False)
class Problem:
    """Stops to visit. It is one of three problems:

    - a closed tour from the depot and back, by default;
    - a path from `start` to the depot;
    - routes from the depot and back for any number of vehicles of one `capacity`.
    """

    points: Array | None = None
    """(stops, 2): x and y, or latitude and longitude. Beside a matrix they only serve to plot."""
    matrix: Array | None = None
    """(stops, stops): the cost of going from a row to a column. It need not be symmetric."""
    rule: str = "euclidean"
    """The distance between points: `euclidean`, `great_circle` (degrees in, kilometres out), or
    TSPLIB's `EUC_2D`, `CEIL_2D`, `ATT` and `GEO`."""
    depot: int = 0
    start: int | None = None
    demands: Array | None = None
    capacity: float | None = None
    names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        for field in ("points", "matrix", "demands"):
            if (values := getattr(self, field)) is not None:
                object.__setattr__(self, field, np.array(values, dtype=np.float64, order="C"))
        self._check_shapes()
        self._check_distances()
        if self.start == self.depot:
            object.__setattr__(self, "start", None)
        self._check_loads()

    def __len__(self) -> int:
        return len(self._geometry)

    def name(self, stop: int) -> str:
        """What the user calls a stop: its name, or else its number counted from 1."""
        return str(stop + 1) if self.names is None else self.names[stop]

    def visits(self, route: Sequence[int] | Array) -> Array:
        """Every stop that a vehicle on this route calls at, with the depot at its ends."""
        before = [] if self.capacity is None else [self.depot]
        after = [route[0]] if self.capacity is None else [self.depot]
        if self.start is not None or len(self) == 1:
            after = []
        return np.concatenate([before, route, after]).astype(np.int64)

    def legs(self, route: Sequence[int] | Array) -> Array:
        """The distance from each of a route's visits to the next."""
        visits = self.visits(route)
        return distances(self.metric, visits[:-1], visits[1:])

    def cost(self, routes: Sequence[Sequence[int] | Array]) -> float:
        """The total distance of routes in the form of `Solution.routes`, which must be feasible."""
        self._check_routes(routes)
        return float(sum(self.legs(route).sum() for route in routes))

    def describe(self, solution: "Solution") -> str:
        """A line such as `24 stops, 3 routes, 81.204 km`."""
        counts = [(len(self), "stop"), (len(solution.routes), "route")]
        parts = [f"{count:,} {noun}{'s' * (count != 1)}" for count, noun in counts]
        length = rounded(solution.cost, solution.cost)
        return ", ".join([*parts, f"{length} {self.unit}" if self.unit else f"length {length}"])

    @property
    def unit(self) -> str:
        """The unit of distances, or nothing if it is whatever the coordinates are in."""
        return "km" if self.matrix is None and self.rule in ("great_circle", "GEO") else ""

    @cached_property
    def metric(self) -> Metric:
        """The distances, in the form that kernels take."""
        return metric_from(self.rule if self.matrix is None else "matrix", self._geometry)

    @cached_property
    def plane(self) -> Array | None:
        """Points on a plane whose distances resemble the real ones, unless those are a matrix."""
        return flatten(self.metric) if self.matrix is None else None

    @cached_property
    def symmetric(self) -> bool:
        """Whether every distance is the same both ways."""
        return self.matrix is None or np.array_equal(self.matrix, self.matrix.T)

    @cached_property
    def loads(self) -> tuple[Array, int]:
        """The demands and the capacity as whole numbers of one small unit."""
        if self.demands is None or self.capacity is None:
            return np.zeros(len(self), np.int64), 0
        scale = 10.0 ** (LOAD_DIGITS - np.ceil(np.log10(self.capacity)))
        demands = np.where(np.arange(len(self)) == self.depot, 0, self.demands)
        return np.rint(demands * scale).astype(np.int64), round(self.capacity * scale)

    @property
    def _geometry(self) -> Array:
        geometry = self.points if self.matrix is None else self.matrix
        if geometry is None:
            raise UsageError("A problem needs points or a matrix of distances.")
        return geometry

    def _check_shapes(self) -> None:
        size = len(np.atleast_1d(self._geometry))
        limit = MAX_STOPS if self.matrix is None else MAX_MATRIX_STOPS
        if not 1 <= size <= limit:
            raise UsageError(f"A problem has 1 to {limit:,} stops, not {size:,}.")
        shapes = {"points": (size, 2), "matrix": (size, size), "demands": (size,), "names": (size,)}
        for field, shape in shapes.items():
            if (values := getattr(self, field)) is None:
                continue
            if (found := (len(values),) if field == "names" else values.shape) != shape:
                raise UsageError(f"{field} must have shape {shape}, not {found}.")
        for field, stop in (("depot", self.depot), ("start", self.start)):
            if stop is not None and not (isinstance(stop, int | np.integer) and 0 <= stop < size):
                raise UsageError(f"{field} must be a position from 0 to {size - 1}, not {stop!r}.")

    def _check_distances(self) -> None:
        if self.rule not in (rules := RULES.keys() - {"matrix"}):
            raise UsageError(f"There is no rule '{self.rule}'. {suggest(self.rule, rules)}")
        usable = f"a number between -{MAX_MAGNITUDE:g} and {MAX_MAGNITUDE:g}"
        if self.matrix is not None:
            np.fill_diagonal(self.matrix, 0)
            self._refuse(_unusable_rows(self.matrix), f"has a distance that is not {usable}")
        if self.points is not None:
            self._refuse(_unusable_rows(self.points), f"has a coordinate that is not {usable}")
            if self.rule == "great_circle":
                latitude, longitude = np.abs(self.points.T)
                self._refuse(latitude > 90, "has a latitude beyond 90 degrees")
                self._refuse(longitude > 360, "has a longitude beyond 360 degrees")

    def _check_loads(self) -> None:
        if self.demands is None and self.capacity is None:
            return
        if self.capacity is None:
            raise UsageError(
                "The stops have demands, so the vehicles need a capacity (--capacity)."
            )
        if self.demands is None:
            raise UsageError("A capacity needs a demand for each stop, and these stops have none.")
        if not 1 / MAX_MAGNITUDE <= self.capacity <= MAX_MAGNITUDE:
            raise UsageError(f"The capacity must be a positive number, not {self.capacity:g}.")
        if self.start is not None:
            raise UsageError("Vehicles with a capacity start at the depot; leave out the start.")
        self._refuse(~(self.demands >= 0), "has a demand that is negative or not a number")
        if self.demands[self.depot] > 0:
            raise UsageError(
                f"The depot, stop {self.name(self.depot)}, has a demand of "
                f"{self.demands[self.depot]:g}. Set it to 0, or choose another depot (--depot)."
            )
        if (largest := self.demands.max()) > self.capacity:
            self._refuse(
                self.demands == largest,
                f"has a demand of {largest:.15g}, above the capacity of {self.capacity:.15g}",
            )

    def _check_routes(self, routes: Sequence[Sequence[int] | Array]) -> None:
        stops = np.concatenate([[], *routes]).astype(np.int64)
        if ((stops < 0) | (stops >= len(self))).any():
            raise UsageError(f"A route holds positions from 0 to {len(self) - 1} only.")
        calls = np.bincount(stops, minlength=len(self))
        if self.capacity is not None:
            calls[self.depot] += 1
        elif len(routes) != 1:
            raise UsageError(f"Without a capacity there is one route, not {len(routes)}.")
        self._refuse(calls != 1, "is not visited exactly once")
        if self.start is not None and (stops[0], stops[-1]) != (self.start, self.depot):
            raise UsageError("A path begins at the start and ends at the depot.")
        demands, capacity = self.loads
        for number, route in enumerate(routes, 1):
            if demands[list(route)].sum() > capacity:
                raise UsageError(f"Route {number} carries more than the capacity.")

    def _refuse(self, wrong: Array, fault: str) -> None:
        if wrong.any():
            raise UsageError(f"Stop {self.name(int(wrong.argmax()))} {fault}.")


def _unusable_rows(values: Array) -> Array:
    return np.asarray(~(np.abs(values) <= MAX_MAGNITUDE).all(axis=1))


@dataclass(frozen=True)
class Solution:
    """Routes, with their total length and the time that finding them took."""

    routes: list[list[int]]
    """Positions in the input, from 0. A tour or path is one list with every stop once, from the
    depot or the start. Routes with a capacity leave out the depot."""
    cost: float
    seconds: float


def rounded(value: float, total: float) -> str:
    """A number for people, with the decimals that give five digits of the total it is part of."""
    decimals = max(2, 4 - int(np.log10(abs(total) or 1) // 1))
    return f"{value:.{decimals}f}".rstrip("0").rstrip(".")
