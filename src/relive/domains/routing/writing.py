"""Writing routes to a file of any supported kind."""

import codecs
import itertools
import json
import re
from pathlib import Path
from typing import Any

from relive.base.errors import UsageError
from relive.base.files import PathLike, atomic_write, is_signed
from relive.base.text import MAX_BYTES
from relive.domains.routing.formats import geojson, tsplib, visits
from relive.domains.routing.problem import Problem, Solution

PICTURE_SUFFIXES = (".png", ".svg", ".pdf")
OUTPUT_SUFFIXES = (".csv", ".json", ".geojson", ".tour", ".sol", *PICTURE_SUFFIXES)
GENERATOR = "relive route solve"


def check_output(path: PathLike, problem: Problem) -> None:
    """Refuse a file that `write_solution` could not write, before time is spent on solving."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in OUTPUT_SUFFIXES:
        raise UsageError(f"{path}: the name must end in one of {', '.join(OUTPUT_SUFFIXES)}.")
    if not path.parent.is_dir():
        raise UsageError(f"{path}: there is no folder {path.parent}.")
    if path.is_dir():
        raise UsageError(f"{path} is a folder.")
    if suffix == ".tour" and problem.has_fleet:
        raise UsageError(f"{path}: a .tour file holds one route; use .sol for several vehicles.")
    if suffix == ".sol" and not problem.has_fleet:
        raise UsageError(f"{path}: a .sol file is for vehicles with a capacity; use .tour.")
    if suffix in (*PICTURE_SUFFIXES, ".geojson") and problem.points is None:
        raise UsageError(f"{path}: these stops have no coordinates to plot.")
    if suffix == ".geojson" and not problem.on_globe:
        raise UsageError(
            f"{path}: GeoJSON holds degrees, and these stops have x and y. Write a .csv file or, "
            "if they are degrees, give --columns longitude=x latitude=y."
        )


def holds_routes(path: Path) -> bool:
    """Whether `write_solution` wrote this file. Its .sol files look like published ones."""
    suffix = path.suffix.lower()
    if path.stat().st_size > MAX_BYTES or suffix == ".sol":
        return False
    content = path.read_bytes()
    if suffix == ".csv":
        return content.removeprefix(codecs.BOM_UTF8).startswith(b"route,order,stop,leg")
    if suffix == ".json":
        return (
            re.match(rb'\{"routes": \[[][0-9, ]*, "cost": [^,]+, "seconds": ', content) is not None
        )
    return is_signed(path) if suffix == ".tour" else GENERATOR.encode() in content


def as_record(problem: Problem, solution: Solution) -> dict[str, Any]:
    """What `--json` prints. Where vehicles differ, it names each route's vehicle and depot."""
    record = {"routes": solution.routes, "cost": solution.cost, "seconds": solution.seconds}
    if solution.vehicles is None:
        return record
    depots = [problem.kinds[kind].depot for kind in solution.vehicles]
    return record | {"vehicles": visits.vehicle_names(problem, solution), "depots": depots}


def write_solution(path: PathLike, problem: Problem, solution: Solution) -> None:
    """Write a table (.csv), .json, .geojson, .tour, .sol or a plot (.png, .svg, .pdf)."""
    check_output(path, problem)
    path = Path(path)
    match suffix := path.suffix.lower():
        case ".csv":  # Excel needs the byte-order mark to see that names are UTF-8.
            content = visits.format_visits(problem, solution).encode("utf-8-sig")
        case ".json":
            content = (json.dumps(as_record(problem, solution)) + "\n").encode()
        case ".geojson":
            content = geojson.format_routes(problem, solution, GENERATOR).encode()
        case ".tour":
            content = tsplib.format_tour(path.name, solution.routes[0], solution.cost).encode()
        case ".sol":
            content = tsplib.format_solution(_by_vehicle(problem, solution), solution.cost).encode()
        case _:
            from relive.domains.routing.plot import draw

            content = draw(problem, solution, suffix[1:], GENERATOR)
    with atomic_write(path) as file:
        file.write(content)


def _by_vehicle(problem: Problem, solution: Solution) -> list[list[int]]:
    """In a limited fleet of several kinds, route i belongs to vehicle i, and may be empty."""
    if solution.vehicles is None or any(kind.count is None for kind in problem.kinds):
        return solution.routes
    routes: list[list[int]] = []
    for position, vehicle in enumerate(problem.kinds):
        own = (route for route, kind in solution.driven() if kind == position)
        routes += itertools.islice(itertools.chain(own, itertools.repeat([])), vehicle.count)
    return routes
