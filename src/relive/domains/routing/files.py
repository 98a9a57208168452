"""Reading a problem from, and writing routes to, a file of any supported kind."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from relive.base.errors import UsageError, suggest
from relive.base.files import PathLike, atomic_write
from relive.domains.routing import stops, tsplib
from relive.domains.routing.problem import Problem, Solution
from relive.domains.routing.text import read_text, tidy

TSPLIB_SUFFIXES = (".tsp", ".atsp", ".vrp")
PICTURE_SUFFIXES = (".png", ".svg", ".pdf")
OUTPUT_SUFFIXES = (".csv", ".json", ".tour", ".sol", *PICTURE_SUFFIXES)


def read_problem(
    path: PathLike,
    *,
    depot: str | int | None = None,
    start: str | int | None = None,
    capacity: float | None = None,
) -> Problem:
    """Read a CSV list of stops, or a TSPLIB or CVRPLIB file.

    `depot` and `start` are each a stop's name, or its position from 0 as an int. Stops without
    names are called by their number from 1, as text. The arguments override the file.
    """
    path = Path(path)
    try:
        text = read_text(path)
        is_tsplib = path.suffix.lower() in TSPLIB_SUFFIXES or tsplib.looks_like_tsplib(text)
        fields = tsplib.parse_problem(text) if is_tsplib else stops.parse_stops(text)
        for field, stop in (("depot", depot), ("start", start)):
            if stop is not None:
                fields[field] = _position(stop, fields) if isinstance(stop, str) else stop
        if capacity is not None:
            fields["capacity"] = capacity
        return Problem(**fields)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def read_routes(path: PathLike) -> list[list[int]]:
    """Read a TSPLIB .tour or CVRPLIB .sol file, in the form that `Problem.cost` takes."""
    try:
        return tsplib.parse_routes(read_text(Path(path)))
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def check_output(path: PathLike, problem: Problem) -> None:
    """Refuse a file that `write_solution` could not write, before time is spent on solving."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in OUTPUT_SUFFIXES:
        raise UsageError(f"{path}: the name must end in one of {', '.join(OUTPUT_SUFFIXES)}.")
    if not path.parent.is_dir():
        raise UsageError(f"{path}: there is no folder {path.parent}.")
    if suffix == ".tour" and problem.capacity is not None:
        raise UsageError(f"{path}: a .tour file holds one route; use .sol for several vehicles.")
    if suffix == ".sol" and problem.capacity is None:
        raise UsageError(f"{path}: a .sol file is for vehicles with a capacity; use .tour.")
    if suffix in PICTURE_SUFFIXES and problem.points is None:
        raise UsageError(f"{path}: these stops have no coordinates to plot.")


def write_solution(path: PathLike, problem: Problem, solution: Solution) -> None:
    """Write a table (.csv), .json, .tour, .sol or a plot (.png, .svg, .pdf), by the suffix."""
    check_output(path, problem)
    path = Path(path)
    match suffix := path.suffix.lower():
        case ".csv":  # Excel needs the byte-order mark to see that names are UTF-8.
            content = stops.format_visits(problem, solution.routes).encode("utf-8-sig")
        case ".json":
            content = (json.dumps(asdict(solution)) + "\n").encode()
        case ".tour":
            content = tsplib.format_tour(path.name, solution.routes[0], solution.cost).encode()
        case ".sol":
            content = tsplib.format_solution(solution.routes, solution.cost).encode()
        case _:
            from relive.domains.routing.plot import draw

            content = draw(problem, solution, suffix[1:])
    with atomic_write(path) as file:
        file.write(content)


def _position(stop: str, fields: dict[str, Any]) -> int:
    """The stop of that name or, failing that, of that number."""
    size = len(fields["matrix" if "matrix" in fields else "points"])
    names, wanted = fields.get("names") or [], tidy(stop)
    matches = [index for index, name in enumerate(names) if name == wanted] or [
        index for index, name in enumerate(names) if name.casefold() == wanted.casefold()
    ]
    if len(matches) > 1:
        numbers = " and ".join(str(index + 1) for index in matches[:2])
        raise UsageError(f"Stops {numbers} are both called '{stop}'. Give one of those numbers.")
    if matches:
        return matches[0]
    if wanted.isdecimal() and len(wanted) < 10 and 1 <= int(wanted) <= size:
        return int(wanted) - 1
    hint = suggest(wanted, names[:2000]) if names and not wanted.isdecimal() else ""
    numbers = f"Give a stop's name, or its number from 1 to {size}."
    raise UsageError(f"There is no stop '{stop}'. {hint if 0 < len(hint) < 200 else numbers}")
