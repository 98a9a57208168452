"""A kind of vehicle and its limits."""

import math
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from relive.base.errors import UsageError

MAX_MAGNITUDE = 1e15
MAX_VEHICLES = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Vehicle:
    """One or more vehicles that are alike. Times are minutes."""

    name: str = ""
    count: int | None = 1
    """How many there are, or None for as many as is cheapest."""
    depot: int | None = None
    """The position of the depot that it leaves from and returns to."""
    capacity: float = math.inf
    volume_capacity: float = math.inf
    shift: float = math.inf
    """The longest that its route may take."""
    hours: tuple[float, float] = (0, math.inf)
    """The earliest that it leaves, and the latest that it is back."""
    max_distance: float = math.inf
    fixed_cost: float = 0
    """The price of using it at all."""
    distance_cost: float = 1
    """The price of a unit of distance."""

    def __post_init__(self) -> None:
        check_count("A vehicle's count", self.count)
        for name in ("capacity", "volume_capacity", "shift", "max_distance"):
            if (limit := getattr(self, name)) != math.inf:
                check_amount(f"A vehicle's {name.replace('_', ' ')}", limit)
        for name in ("fixed_cost", "distance_cost"):
            check_amount(f"A vehicle's {name.replace('_', ' ')}", getattr(self, name) or None)
        object.__setattr__(self, "hours", tuple(self.hours))
        if not 0 <= self.hours[0] <= min(self.hours[1], MAX_MAGNITUDE):
            raise UsageError("A vehicle's hours must begin at 0 or later, and end after that.")

    @property
    def is_timed(self) -> bool:
        """Whether it has a longest shift or hours of its own."""
        return self.shift < math.inf or self.hours != (0, math.inf)

    def limited(self, **limits: Any) -> "Vehicle":
        """The same vehicle, bound as well by those of the limits that are not None."""
        given = {name: limit for name, limit in limits.items() if limit is not None}
        return replace(self, **{name: min(getattr(self, name), given[name]) for name in given})


def check_amount(what: str, value: float | None) -> None:
    """Refuse a value that is given but is not a positive number."""
    if value is not None and not 1 / MAX_MAGNITUDE <= value <= MAX_MAGNITUDE:
        raise UsageError(f"{what} must be a positive number, not {value:g}.")


def check_count(what: str, value: object) -> None:
    """Refuse a value that is given but is not a number of vehicles."""
    if value is not None and not (isinstance(value, Integral) and 1 <= int(value) <= MAX_VEHICLES):
        raise UsageError(f"{what} must be a whole number from 1 to {MAX_VEHICLES:,}, not {value}.")
