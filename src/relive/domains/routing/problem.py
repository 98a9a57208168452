"""What is to be solved, and what an answer looks like."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property

import numpy as np

from relive.base.errors import UsageError, suggest
from relive.base.nested import Array
from relive.base.wording import counted, listed
from relive.domains.routing import checker
from relive.domains.routing.distances import RULES, Metric, distances, flatten, metric_from
from relive.domains.routing.vehicles import MAX_MAGNITUDE, Vehicle, check_amount, check_count
from relive.domains.routing.wording import clock_time, rounded

MAX_STOPS = 200_000
MAX_MATRIX_STOPS = 5_000
MAX_DELIVERY_STOPS = 3_000
DEFAULT_SPEED = 60.0  # one unit of distance a minute
LOAD_DIGITS = 13  # Loads are added as whole numbers, so that 0.1 + 0.2 fits into 0.3.


@dataclass(frozen=True, eq=False)
class Problem:
    """Stops to visit. It is one of three problems:

    - a closed tour from the depot and back, by default;
    - a path from `start` to the depot;
    - routes for a fleet, once there is a capacity, a window, a shift, vehicles or a second depot.

    All times are minutes.
    """

    points: Array | None = None
    """(stops, 2): x and y, or latitude and longitude. Beside a matrix they only serve to plot."""
    matrix: Array | None = None
    """(stops, stops): the cost of going from a row to a column. It need not be symmetric."""
    rule: str = "euclidean"
    """The distance between points: `euclidean`, `great_circle` (degrees in, kilometres out),
    TSPLIB's `EUC_2D`, `CEIL_2D`, `ATT` and `GEO`, or `solomon` (cut to one decimal)."""
    depot: int = 0
    start: int | None = None
    demands: Array | None = None
    capacity: float | None = None
    names: Sequence[str] | None = None
    _: KW_ONLY
    volumes: Array | None = None
    """A second measure of each load, which `volume_capacity` limits."""
    volume_capacity: float | None = None
    windows: Array | None = None
    """(stops, 2): the earliest and latest start of service, or a depot's hours. Vehicles wait."""
    service: Array | None = None
    """The time spent at each stop. At a depot it is the time to load."""
    speed: float | None = None
    """Units of distance an hour; by default 60."""
    durations: Array | None = None
    """(stops, stops): travel times, in place of a speed."""
    shift: float | None = None
    """The longest that a route may take, with its waits."""
    vehicles: int | None = None
    """The most vehicles to use; by default as many as is shortest."""
    fleet: Sequence[Vehicle] = ()
    """The kinds of vehicle, if they differ. `capacity` and `shift` bind all of them as well."""
    other_depots: Sequence[int] = ()
    """Further depots. A route ends where it began."""
    clock: bool = False
    """Show times as times of day, such as 08:30, and not as numbers."""
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The user's own cells for each stop, by heading. They are copied to the output."""
    notes: Sequence[str] = ()
    """How a file was understood, for its author to check."""

    def __post_init__(self) -> None:
        for name in ("points", "matrix", "demands", "volumes", "windows", "service", "durations"):
            if (values := getattr(self, name)) is not None:
                object.__setattr__(self, name, np.array(values, dtype=np.float64, order="C"))
        self._check_shapes()
        self._check_distances()
        if self.start == self.depot:
            object.__setattr__(self, "start", None)
        self._check_fleet()
        self._check_loads(self.demands, "demand", "capacity")
        self._check_loads(self.volumes, "volume", "volume_capacity")
        self._check_times()

    def __len__(self) -> int:
        return len(self._geometry)

    def name(self, stop: int) -> str:
        """What the user calls a stop: its name, or else its number counted from 1."""
        return str(stop + 1) if self.names is None else self.names[stop]

    def time(self, minutes: float) -> str:
        """A moment in the way that the user writes it."""
        return clock_time(minutes) if self.clock else rounded(minutes, 1000)

    def visits(self, route: Sequence[int] | Array, kind: int = 0) -> Array:
        """Every stop that a vehicle of this kind calls at, with its depot at the ends."""
        before = [self.kinds[kind].depot] if self.has_fleet else []
        after = before or [route[0]]
        if self.start is not None or len(self) == 1:
            after = []
        return np.concatenate([np.array(before), route, np.array(after)]).astype(np.int64)

    def legs(self, route: Sequence[int] | Array, kind: int = 0) -> Array:
        """The distance from each of a route's visits to the next."""
        visits = self.visits(route, kind)
        return distances(self.metric, visits[:-1], visits[1:])

    def cost(
        self, routes: Sequence[Sequence[int] | Array], vehicles: Sequence[int] | None = None
    ) -> float:
        """The total distance of `Solution.routes`, or their price if the fleet has prices.

        Routes that break a constraint are refused. `vehicles` is as in `Solution`. Without it,
        there must be a route, empty or not, for each vehicle of a limited fleet of several kinds.
        """
        return checker.cost(self, routes, vehicles)

    def describe(self, solution: "Solution") -> str:
        """A line such as `24 stops, 3 routes, 81.204 km`."""
        total = sum(self.legs(route, kind).sum() for route, kind in solution.driven())
        length = rounded(total, total)
        parts = [counted(len(self), "stop"), counted(len(solution.routes), "route")]
        parts.append(f"{length} {self.unit}" if self.unit else f"length {length}")
        if any(kind.fixed_cost or kind.distance_cost != 1 for kind in self.kinds):
            parts.append(f"cost {rounded(solution.cost, solution.cost)}")
        return ", ".join(parts)

    @property
    def depots(self) -> list[int]:
        """All the depots."""
        return list(dict.fromkeys([self.depot, *self.other_depots]))

    @cached_property
    def kinds(self) -> list[Vehicle]:
        """The kinds of vehicle, each with its depot and with the limits that bind them all."""
        limits = {name: getattr(self, name) for name in ("capacity", "volume_capacity", "shift")}
        return [
            replace(kind, depot=depot).limited(**limits)
            for kind in self.fleet or [Vehicle(count=None)]
            for depot in (self.depots if kind.depot is None else [kind.depot])
        ]

    @cached_property
    def has_fleet(self) -> bool:
        """Whether there may be several routes, which then leave out their depots."""
        limits = self.capacity, self.volume_capacity, self.windows, self.shift, self.vehicles
        return any(limit is not None for limit in limits) or self._kinds_given

    @property
    def has_deadlines(self) -> bool:
        """Whether a route can be too late or take too long."""
        return self.windows is not None or any(kind.is_timed for kind in self.kinds)

    @property
    def is_timed(self) -> bool:
        """Whether anything is known of time, so that visits have arrivals."""
        given = self.service, self.speed, self.durations
        return self.has_deadlines or any(value is not None for value in given)

    @property
    def is_plain(self) -> bool:
        """Whether nothing binds but one capacity and the number of vehicles."""
        return not (self._kinds_given or self.has_deadlines or self.volumes is not None)

    @property
    def on_globe(self) -> bool:
        """Whether points are latitudes and longitudes."""
        return self.rule in ("great_circle", "GEO")

    @property
    def on_map(self) -> Array:
        """The points as a map has them: x and y, or longitude and latitude in degrees."""
        assert self.points is not None
        if self.rule == "GEO":  # degrees and minutes
            return np.degrees(metric_from(self.rule, self.points).points[:, ::-1])
        return self.points[:, ::-1] if self.on_globe else self.points

    @property
    def minutes_per_unit(self) -> float:
        """The time that a unit of distance takes, unless there are `durations`."""
        return 60 / (self.speed or DEFAULT_SPEED)

    @cached_property
    def unit(self) -> str:
        """The unit of distances, or nothing if it is whatever the input is in."""
        if self.matrix is None:
            return "km" if self.on_globe else ""
        is_time = self.durations is not None and np.array_equal(self.matrix, self.durations)
        return "min" if is_time else ""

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

    @property
    def _kinds_given(self) -> bool:
        return bool(self.fleet) or len(self.depots) > 1

    def _check_shapes(self) -> None:
        size = len(np.atleast_1d(self._geometry))
        limit = MAX_STOPS if self.matrix is None else MAX_MATRIX_STOPS
        if not 1 <= size <= limit:
            raise UsageError(f"A problem has 1 to {limit:,} stops, not {size:,}.")
        shapes: dict[str, tuple[int, ...]] = {
            **dict.fromkeys(("points", "windows"), (size, 2)),
            **dict.fromkeys(("matrix", "durations"), (size, size)),
            **dict.fromkeys(("demands", "volumes", "service", "names"), (size,)),
        }
        for name, shape in shapes.items():
            if (values := getattr(self, name)) is None:
                continue
            if (found := (len(values),) if name == "names" else values.shape) != shape:
                raise UsageError(f"{name} must have shape {shape}, not {found}.")
        if any(len(cells) != size for cells in self.columns.values()):
            raise UsageError(f"Each of the columns must have {size} cells.")
        for name, stop in (*(("depot", depot) for depot in self.depots), ("start", self.start)):
            if stop is not None and not (isinstance(stop, int | np.integer) and 0 <= stop < size):
                raise UsageError(f"{name} must be a position from 0 to {size - 1}, not {stop!r}.")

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

    def _check_fleet(self) -> None:
        check_count("The number of vehicles", self.vehicles)
        for name in ("capacity", "volume_capacity", "shift", "speed"):
            check_amount(f"The {name.replace('_', ' ')}", getattr(self, name))
        if self.has_fleet and self.start is not None:
            raise UsageError(
                "Vehicles with a capacity, hours or a number start at the depot; "
                "leave out the start."
            )
        for kind in self.fleet:
            if kind.depot is None and kind.count is not None and len(self.depots) > 1:
                raise UsageError("There are several depots, so each vehicle needs its depot.")
            if kind.depot is not None and kind.depot not in self.depots:
                raise UsageError(f"A vehicle's depot, position {kind.depot}, is not a depot.")

    def _check_loads(self, loads: Array | None, noun: str, limit: str) -> None:
        room, words = max(getattr(kind, limit) for kind in self.kinds), limit.replace("_", " ")
        is_limited = any(getattr(kind, limit) < math.inf for kind in self.kinds)
        if loads is None:
            if is_limited:
                raise UsageError(
                    f"A {words} needs a {noun} for each stop, and these stops have none."
                )
            return
        if not is_limited:
            flag = limit.replace("_", "-")
            raise UsageError(f"The stops have {noun}s, so the vehicles need a {words} (--{flag}).")
        self._refuse(~_is_amount(loads), f"has a {noun} that is negative or not a number")
        for depot in self.depots:
            if loads[depot] > 0:
                raise UsageError(
                    f"The depot, stop {self.name(depot)}, has a {noun} of {loads[depot]:g}. "
                    "Set it to 0, or choose another depot (--depot)."
                )
        faults = [
            f"Stop {self.name(int(stop))} has a {noun} of {loads[stop]:.15g}, "
            f"above the {words} of {room:.15g}."
            for stop in np.flatnonzero(loads > room)
        ]
        if faults:
            raise UsageError(listed(faults, " "))

    def _check_times(self) -> None:
        if self.service is not None:
            self._refuse(~_is_amount(self.service), "has a service time below 0 or not a number")
        if self.durations is not None:
            if self.speed is not None:
                raise UsageError("There are travel times, so leave out the speed.")
            np.fill_diagonal(self.durations, 0)
            self._refuse(~_is_amount(self.durations).all(axis=1), "has a travel time below 0")
        if self.windows is not None:
            opens, closes = self.windows.T
            self._refuse(~_is_amount(opens), "has a window that opens before 0 or never")
            self._refuse(
                ~(opens <= closes),
                "has a window that closes before it opens. Past midnight, write 02:00 as 26:00",
            )
        if self.matrix is not None and (self.is_timed or not self.is_plain):
            self._refuse((self.matrix < 0).any(axis=1), "has a distance below 0")

    def _refuse(self, wrong: Array | np.bool_, fault: str) -> None:
        if wrong.any():
            raise UsageError(f"Stop {self.name(int(wrong.argmax()))} {fault}.")


def check_delivery_size(stops: int) -> None:
    """Refuse more stops than PyVRP is given."""
    if stops > MAX_DELIVERY_STOPS:
        raise UsageError(
            f"With windows, shifts, volumes, a binding fleet or several depots, the limit is "
            f"{MAX_DELIVERY_STOPS:,} stops, not {stops:,}. Split the stops by day or by region."
        )


def _unusable_rows(values: Array) -> Array:
    return np.asarray(~(np.abs(values) <= MAX_MAGNITUDE).all(axis=1))


def _is_amount(values: Array) -> Array:
    return np.asarray((values >= 0) & (values <= MAX_MAGNITUDE))


@dataclass(frozen=True)
class Solution:
    """Routes, with their total length and the time that finding them took."""

    routes: list[list[int]]
    """Positions in the input, from 0. A tour or path is one list with every stop once, from the
    depot or the start. A fleet's routes leave out their depots."""
    cost: float
    """The total distance, or the price if the fleet has prices."""
    seconds: float
    vehicles: list[int] | None = None
    """Which of `Problem.kinds` drives each route, if there are several kinds or depots."""

    def driven(self) -> list[tuple[list[int], int]]:
        """Each route with its kind of vehicle."""
        return list(zip(self.routes, self.vehicles or [0] * len(self.routes), strict=True))
