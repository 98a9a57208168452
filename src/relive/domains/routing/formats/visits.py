"""The routes as a table with a row for each visit."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from relive.base.nested import Array
from relive.base.text import as_cell, key
from relive.domains.routing.checker import timetable
from relive.domains.routing.problem import Problem, Solution


class RouteSheet(NamedTuple):
    """One route: where it calls, and the cells of each visit by heading."""

    stops: Array
    length: float
    columns: dict[str, Sequence[Any]]


def vehicle_names(problem: Problem, solution: Solution) -> list[str]:
    """What each route's vehicle is called: its name, numbered if it has several, or a number."""
    names, used = [], Counter[str]()
    listed = Counter(vehicle.name for vehicle in problem.kinds)
    for number, (_, kind) in enumerate(solution.driven(), 1):
        vehicle = problem.kinds[kind]
        used[vehicle.name] += 1
        is_unique = vehicle.count == 1 and listed[vehicle.name] == 1
        numbered = vehicle.name if is_unique else f"{vehicle.name} {used[vehicle.name]}"
        names.append(numbered if vehicle.name else str(number))
    return names


def route_sheets(problem: Problem, solution: Solution) -> Iterator[RouteSheet]:
    """Each route, with the distance so far and, where they are known, its loads and times."""
    unit = f" ({problem.unit})" if problem.unit else ""
    named = zip(solution.driven(), vehicle_names(problem, solution), strict=True)
    for number, ((route, kind), vehicle) in enumerate(named, 1):
        stops, legs = problem.visits(route, kind), np.append(0, problem.legs(route, kind))
        columns: dict[str, Sequence[Any]] = {
            "route": [number] * len(stops),
            "order": range(len(stops)),
            "stop": [problem.name(stop) for stop in stops],
            f"leg{unit}": _clean(legs),
            f"distance{unit}": _clean(legs.cumsum()),
        }
        if problem.demands is not None:
            columns["demand"] = _clean(problem.demands[stops])
            columns["delivered"] = _clean(problem.demands[stops].cumsum())
        if problem.has_fleet:
            columns["vehicle"] = [vehicle] * len(stops)
        if problem.is_timed:
            arrival, wait, departure = np.array(timetable(problem, route, kind)).T
            columns["arrival"] = _moments(problem, arrival)
            columns["wait"] = _clean(wait.round(1 if problem.clock else 6))
            columns["departure"] = _moments(problem, departure)
        for heading, loads in (("load", problem.demands), ("volume load", problem.volumes)):
            if loads is not None:  # what is on board on leaving
                columns[heading] = _clean(np.append(loads[stops[:0:-1]].cumsum()[::-1], 0))
        yield RouteSheet(stops, float(legs.sum()), columns)


def full_sheets(problem: Problem, solution: Solution) -> Iterator[RouteSheet]:
    """The same with the user's own columns. A heading that is one of ours gains `(input)`."""
    own = {name: cells for name, cells in problem.columns.items() if not _repeats(problem, name)}
    for sheet in route_sheets(problem, solution):
        ours = set(map(key, sheet.columns))
        for heading, cells in own.items():
            while key(heading) in ours or heading in sheet.columns:
                heading += " (input)"
            sheet.columns[heading] = [cells[stop] for stop in sheet.stops]
        yield sheet


def format_visits(problem: Problem, solution: Solution) -> str:
    """A CSV file with a row for each visit."""
    text = io.StringIO()
    writer = csv.writer(text)
    for number, (_, _, columns) in enumerate(full_sheets(problem, solution)):
        if number == 0:
            writer.writerow(map(_cell, columns))
        writer.writerows(map(_cell, row) for row in zip(*columns.values(), strict=True))
    return text.getvalue() or "route,order,stop\r\n"


def _repeats(problem: Problem, heading: str) -> bool:
    """Whether the user's column of this heading says just what ours does."""
    cells = problem.columns[heading]
    if heading == "stop":
        return cells == problem.names
    if heading != "demand" or problem.demands is None:
        return False
    return all(
        (cell or "0") == f"{demand:.12g}"
        for cell, demand in zip(cells, problem.demands, strict=True)
    )


def _cell(value: Any) -> str:
    text = f"{value:.12g}" if isinstance(value, float) else str(value)
    return as_cell(text) if isinstance(value, str) else text


def _clean(values: Array) -> list[float]:
    """Without the last digits, which hold the errors of floating point."""
    return [float(f"{value:.12g}") for value in values]


def _moments(problem: Problem, minutes: Array) -> Sequence[Any]:
    return [problem.time(moment) for moment in minutes] if problem.clock else _clean(minutes)
