"""Where the stops lie, so that swapped, failed or mistaken coordinates show."""

import shlex
from collections.abc import Callable, Sequence

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.base.wording import listed
from relive.domains.routing.distances import EARTH_RADIUS_KM
from relive.domains.routing.problem import Problem
from relive.domains.routing.wording import rounded

FAR = 20  # A stop is suspect at this many times the usual distance from the middle,
FAR_KM = 300  # and on the globe only beyond this.


def describe(problem: Problem) -> str | None:
    """A line that gives the area the stops cover, if they have coordinates."""
    if problem.points is None:
        return None
    low, high = problem.points.min(axis=0), problem.points.max(axis=0)
    if problem.rule != "great_circle":
        spans = (f"{low[axis]:.8g} to {high[axis]:.8g}" for axis in (0, 1))
        return "The stops cover x from {} and y from {}.".format(*spans)
    latitude, longitude = problem.points.T
    if crosses_date_line(longitude):
        low[1], high[1] = (
            longitude[(longitude % 360).argmin()],
            longitude[(longitude % 360).argmax()],
        )
    per_degree = np.radians(EARTH_RADIUS_KM)
    height = (high[0] - low[0]) * per_degree
    width = (high[1] - low[1]) % 360 * per_degree * np.cos(np.radians(latitude.mean()))
    south, north = (f"{abs(value):.2f} {'NS'[int(value < 0)]}" for value in (low[0], high[0]))
    west, east = (f"{abs(value):.2f} {'EW'[int(value < 0)]}" for value in (low[1], high[1]))
    return (
        f"The stops cover {width:,.1f} km by {height:,.1f} km: "
        f"latitude {south} to {north}, longitude {west} to {east}."
    )


def crosses_date_line(longitude: Array) -> bool:
    """Whether the stops lie closer together with longitudes from 0 to 360."""
    return bool(np.ptp(longitude % 360) < np.ptp(longitude) - 1)


def refuse_impossible(points: Array, where: Callable[[int], str], headings: Sequence[str]) -> None:
    """Refuse latitudes and longitudes that are swapped throughout, or that a geocoder failed on."""
    for row in np.flatnonzero(np.abs(points[:, 0]) > 90):
        raise UsageError(
            f"{where(int(row))} has a latitude beyond 90 degrees. If the columns are swapped, "
            f"give {_naming(latitude=headings[1], longitude=headings[0])}"
        )
    _refuse_failed(points, where)


def refuse_degrees(points: Array, x: str, y: str) -> None:
    """Refuse x and y that look like degrees, whose distances a plane would distort."""
    if _look_like_degrees(points):
        raise UsageError(
            f"{x!r} and {y!r} look like degrees. If they are, give "
            f"{_naming(longitude=x, latitude=y)}, or the other way round. "
            f"If they are on a plane, give {_naming(x=x, y=y)}"
        )


def refuse_far(
    points: Array, on_globe: bool, where: Callable[[int], str], depots: Sequence[int]
) -> None:
    """Refuse a stop whose coordinates look swapped or, on the globe, are in another region."""
    middle = np.median(points, axis=0)

    def away(points: Array) -> Array:
        return _kilometres(points, middle) if on_globe else np.hypot(*(points - middle).T)

    distances, faults = away(points), []
    usual = float(np.median(distances))
    limit = max(FAR * usual, FAR_KM if on_globe else 0)
    for row in np.flatnonzero(distances > limit).tolist() if limit else ():
        length = rounded(distances[row], distances[row]) + " km" * on_globe
        fault = f"{where(row)} is {length} from most stops"
        if away(points[row, ::-1]) < (limit if on_globe else 3 * usual):
            names = "latitude and longitude" if on_globe else "x and y"
            faults.append(f"{fault}, as if its {names} were swapped")
        elif on_globe and row not in depots:
            faults.append(fault)
    if faults:
        raise UsageError(listed(faults, "; ") + ". Correct the coordinates, or give --allow-far.")


def _naming(**roles: str) -> str:
    return shlex.join(["--columns", *(f"{role}={heading}" for role, heading in roles.items())])


def _refuse_failed(points: Array, where: Callable[[int], str]) -> None:
    failed = ~points.any(axis=1)
    if failed.any() and (_kilometres(points[~failed], np.zeros(2)) > FAR_KM).all():
        rows = listed([where(int(row)) for row in np.flatnonzero(failed)])
        raise UsageError(
            f"{rows}: 0, 0 is in the Atlantic, and is what a failed search for an address gives. "
            "Correct the coordinates, or remove the row."
        )


def _look_like_degrees(points: Array) -> bool:
    """A small patch far from the origin, within the range of degrees, and given to decimals."""
    low, high = np.quantile(points, [0.1, 0.9], axis=0, method="nearest")
    reach, span = np.abs(points).max(axis=0), float((high - low).max())
    in_range = reach.min() <= 90 and reach.max() <= 180
    is_fine = np.mean(np.abs(points * 10 - np.rint(points * 10)) > 1e-6) >= 0.5
    return bool(
        in_range and is_fine and 0 < span < np.abs(high + low).max() / 8 and reach.max() > 2
    )


def _kilometres(points: Array, centre: Array) -> Array:
    (latitude, longitude), (north, east) = np.radians(points).T, np.radians(centre)
    across = np.cos(latitude) * np.cos(north) * np.cos(longitude - east)
    cosine = np.clip(np.sin(latitude) * np.sin(north) + across, -1, 1)
    return np.asarray(EARTH_RADIUS_KM * np.arccos(cosine))
