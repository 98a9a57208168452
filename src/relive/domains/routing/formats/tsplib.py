"""TSPLIB, CVRPLIB and VRPLIB files: problems, tours and solutions."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from relive.base.errors import UsageError
from relive.base.files import SIGNATURE
from relive.base.nested import Array
from relive.base.wording import quoted
from relive.domains.routing.problem import MAX_MATRIX_STOPS, MAX_STOPS
from relive.domains.routing.vehicles import MAX_VEHICLES, Vehicle

TYPES = ("TSP", "ATSP", "CVRP", "ACVRP", "VRP", "DCVRP")
# The published results of these later types are for distances that are not rounded.
UNROUNDED_TYPES = ("VRPTW", "CVRPTW", "TSPTW", "HFVRP", "HVRP", "HFVRPTW", "MDVRP", "MDVRPTW")
# As a header each holds for all vehicles, and as a section it has a line for each vehicle.
VEHICLE_KEYWORDS = {
    "VEHICLES_MAX_DURATION": "shift",
    "VEHICLES_MAX_DISTANCE": "max_distance",
    "VEHICLES_FIXED_COST": "fixed_cost",
    "VEHICLES_UNIT_DISTANCE_COST": "distance_cost",
}
HEADERS = {
    "NAME",
    "COMMENT",
    "TYPE",
    "DIMENSION",
    "CAPACITY",
    "EDGE_WEIGHT_TYPE",
    "EDGE_WEIGHT_FORMAT",
    "NODE_COORD_TYPE",
    "DISPLAY_DATA_TYPE",
    "VEHICLES",
    "SERVICE_TIME",
    "DISTANCE",
    *VEHICLE_KEYWORDS,
}
SECTIONS = {
    "NODE_COORD_SECTION",
    "EDGE_WEIGHT_SECTION",
    "DISPLAY_DATA_SECTION",
    "DEMAND_SECTION",
    "DEPOT_SECTION",
    "TOUR_SECTION",
    "TIME_WINDOW_SECTION",
    "SERVICE_TIME_SECTION",
    "CAPACITY_SECTION",
    "VEHICLES_DEPOT_SECTION",
    *(f"{keyword}_SECTION" for keyword in VEHICLE_KEYWORDS),
}
COORDINATE_RULES = {name: name for name in ("EUC_2D", "CEIL_2D", "ATT", "GEO")} | {
    "EXACT_2D": "euclidean"
}
# Whether a format's numbers fill the upper triangle row by row, and whether they include the
# diagonal. A triangle by columns is the other triangle by rows.
TRIANGLES = {
    "UPPER_ROW": (True, False),
    "LOWER_COL": (True, False),
    "UPPER_DIAG_ROW": (True, True),
    "LOWER_DIAG_COL": (True, True),
    "LOWER_ROW": (False, False),
    "UPPER_COL": (False, False),
    "LOWER_DIAG_ROW": (False, True),
    "UPPER_DIAG_COL": (False, True),
}
KEYWORD_LINE = re.compile(r"([A-Za-z_]\w*)[\s:]*(.*)")


def looks_like_tsplib(text: str) -> bool:
    """Whether the text has a keyword that only TSPLIB's format uses."""
    pattern = r"^[ \t]*(DIMENSION[ \t]*:|(NODE_COORD|EDGE_WEIGHT)_SECTION)"
    return re.search(pattern, text, re.IGNORECASE | re.MULTILINE) is not None


def parse_problem(text: str, notes: list[str]) -> dict[str, Any]:
    """The fields of the `Problem` that a .tsp, .atsp or .vrp file describes."""
    _refuse_oversize(text[:10_000])
    file = _File(text)
    kind = file.word("TYPE") if "TYPE" in file.headers else "TSP"
    if kind not in (types := TYPES + UNROUNDED_TYPES):
        raise UsageError(f"TYPE {kind} is not supported; these are: {', '.join(types)}.")
    rule = file.word("EDGE_WEIGHT_TYPE")
    fields: dict[str, Any] = {}
    if rule == "EXPLICIT":
        fields["matrix"] = _matrix(file)
        for section in ("NODE_COORD_SECTION", "DISPLAY_DATA_SECTION"):
            if section in file.sections:
                fields["points"] = file.table(section, "x", "y")
    elif rule in COORDINATE_RULES:
        if "EDGE_WEIGHT_SECTION" in file.sections:
            raise UsageError(f"An EDGE_WEIGHT_SECTION needs the type EXPLICIT, not {rule}.")
        fields["points"] = file.table("NODE_COORD_SECTION", "x", "y")
        fields["rule"] = COORDINATE_RULES[rule]
        if rule == "EUC_2D" and kind in UNROUNDED_TYPES:
            fields["rule"] = "euclidean"
            notes.append(f"Distances are not rounded, as is usual for the type {kind}.")
    else:
        known = ", ".join([*COORDINATE_RULES, "EXPLICIT"])
        raise UsageError(f"EDGE_WEIGHT_TYPE {rule} is not supported; these are: {known}.")

    if kind.endswith("VRP") or "DEMAND_SECTION" in file.sections:
        loads = file.table("DEMAND_SECTION", *file.measures("DEMAND_SECTION", "demand"))
        fields |= dict(zip(("demands", "volumes"), loads.T, strict=False))
    depots = [0]
    if "DEPOT_SECTION" in file.sections:
        if not (depots := file.nodes("DEPOT_SECTION", file.size(MAX_STOPS))):
            raise UsageError("DEPOT_SECTION names no depot.")
        fields |= {"depot": depots[0], "other_depots": depots[1:]}
    if kind.endswith("TW") or "TIME_WINDOW_SECTION" in file.sections:
        fields["windows"] = file.table("TIME_WINDOW_SECTION", "opening", "closing")
    if "SERVICE_TIME_SECTION" in file.sections:
        fields["service"] = file.table("SERVICE_TIME_SECTION", "service time")[:, 0]
    elif "SERVICE_TIME" in file.headers:
        fields["service"] = np.full(file.size(MAX_STOPS), file.number("SERVICE_TIME"))
        fields["service"][depots] = 0
    return fields | _fleet(file, has_service="service" in fields)


def parse_routes(text: str) -> list[list[int]]:
    """The routes in a .tour or .sol file, as positions from 0."""
    routes = re.findall(r"^[ \t]*Route[ \t#]*\d+[ \t]*:(.*)", text, re.IGNORECASE | re.MULTILINE)
    if not routes:
        return [_File(text).nodes("TOUR_SECTION", MAX_STOPS)]
    for stop in " ".join(routes).split():
        if not re.fullmatch(r"[0-9]{1,9}", stop):
            raise UsageError(f"A route holds {quoted(stop)}, which is not a customer's number.")
    return [[int(stop) for stop in route.split()] for route in routes]


def format_tour(name: str, tour: Sequence[int], cost: float) -> str:
    """The text of a `.tour` file, which numbers stops from 1."""
    comment = f"COMMENT : Length {cost:.15g}. {SIGNATURE}"
    header = [f"NAME : {' '.join(name.split())}", comment, "TYPE : TOUR"]
    nodes = [str(stop + 1) for stop in tour]
    return "\n".join([*header, f"DIMENSION : {len(tour)}", "TOUR_SECTION", *nodes, "-1", "EOF\n"])


def format_solution(routes: Sequence[Sequence[int]], cost: float) -> str:
    """CVRPLIB's form: stops by their position from 0, without the depot."""
    lines = [
        f"Route #{number}: " + " ".join(map(str, route)) for number, route in enumerate(routes, 1)
    ]
    return "\n".join([*lines, f"Cost {cost:.15g}\n"])


def _refuse_oversize(start: str) -> None:
    """From the headers alone, before a large file's numbers are read."""
    most = MAX_MATRIX_STOPS if "EXPLICIT" in start.upper() else MAX_STOPS
    size = re.search(r"^\s*DIMENSION[\s:]*([0-9]{1,18})", start, re.IGNORECASE | re.MULTILINE)
    if size and int(size[1]) > most:
        raise UsageError(f"DIMENSION must be from 1 to {most:,}, not {size[1]}.")


def _fleet(file: "_File", has_service: bool) -> dict[str, Any]:
    """The fields that describe the vehicles."""
    fields: dict[str, Any] = {}
    if "CAPACITY" in file.headers:
        fields["capacity"] = file.number("CAPACITY")
    # CVRPLIB's DISTANCE counts the time of service as well.
    headers = VEHICLE_KEYWORDS | {"DISTANCE": "shift" if has_service else "max_distance"}
    shared: dict[str, Any] = {
        name: file.number(header) for header, name in headers.items() if header in file.headers
    }
    sections = {f"{keyword}_SECTION": (name,) for keyword, name in VEHICLE_KEYWORDS.items()}
    each: dict[str, list[Any]] = {}
    for section in file.sections.keys() & {*sections, "CAPACITY_SECTION", "VEHICLES_DEPOT_SECTION"}:
        names: Sequence[str] = sections.get(section, ("depot",))
        if section == "CAPACITY_SECTION":
            names = ("capacity", "volume_capacity")[: len(file.measures(section, "capacity"))]
        each |= dict(
            zip(names, file.table(section, *names, count="VEHICLES").T.tolist(), strict=True)
        )
    if "depot" in each:
        each["depot"] = [int(node) - 1 if node.is_integer() else -1 for node in each["depot"]]
    if each:
        rows = (dict(zip(each, row, strict=True)) for row in zip(*each.values(), strict=True))
        fleet = [Vehicle(name=str(number), **shared | row) for number, row in enumerate(rows, 1)]
        return fields | {"fleet": fleet}
    if "VEHICLES" in file.headers:
        fields["vehicles"] = file.size(MAX_VEHICLES, "VEHICLES")
    return fields | ({"fleet": [Vehicle(count=None, **shared)]} if shared else {})


def _matrix(file: "_File") -> Array:
    size, layout = file.size(MAX_MATRIX_STOPS), file.word("EDGE_WEIGHT_FORMAT")
    if layout == "FULL_MATRIX":
        filled = np.ones((size, size), np.bool_)
    elif layout in TRIANGLES:
        upper, diagonal = TRIANGLES[layout]
        filled = np.tri(size, k=0 if diagonal else -1, dtype=np.bool_)
        filled = filled.T if upper else filled
    else:
        raise UsageError(f"EDGE_WEIGHT_FORMAT {layout} is not a layout of a matrix.")
    weights = file.numbers("EDGE_WEIGHT_SECTION")
    if len(weights) != filled.sum():
        raise UsageError(
            f"EDGE_WEIGHT_SECTION has {len(weights):,} numbers, "
            f"but {layout} of DIMENSION {size} has {filled.sum():,}."
        )
    matrix = np.zeros((size, size))
    matrix.T[filled] = weights
    matrix[filled] = weights
    return matrix


class _File:
    """A file split into `KEY : value` headers and sections of numbers, in whatever order."""

    def __init__(self, text: str) -> None:
        self.headers: dict[str, str] = {}
        self.sections: dict[str, list[tuple[int, str]]] = {}
        section, ended = None, False
        for number, line in enumerate(map(str.strip, text.split("\n")), 1):
            if not line.strip("\x1a") or line.startswith("#"):
                continue
            if ended:
                raise UsageError(f"Line {number}: {quoted(line)} comes after EOF.")
            if not (keyword := KEYWORD_LINE.match(line)):
                if section is None:
                    raise UsageError(f"Line {number}: {quoted(line)} is outside any section.")
                section.append((number, line))
                continue
            key, value = keyword[1].upper(), keyword[2]
            if key != "COMMENT" and (key in self.headers or key in self.sections):
                raise UsageError(f"Line {number}: {key} appears a second time.")
            if key in SECTIONS:
                section = self.sections[key] = [(number, value)] if value else []
            elif key in HEADERS:
                self.headers[key], section = value, None
            elif not (ended := key == "EOF"):
                raise UsageError(
                    f"Line {number}: {quoted(keyword[1])} is not supported. "
                    "Remove it to solve without it."
                )

    def word(self, key: str) -> str:
        if not self.headers.get(key):
            raise UsageError(f"The header {key} is missing.")
        return self.headers[key].split()[0].upper()[:40]

    def number(self, key: str) -> float:
        self.word(key)
        try:
            return float(self.headers[key])
        except ValueError:
            raise UsageError(f"{key} must be a number, not {quoted(self.headers[key])}.") from None

    def measures(self, section: str, first: str) -> tuple[str, ...]:
        """The columns of a section of loads, which may give a volume as well."""
        lines = self._lines(section)
        return (first, "volume") if lines and len(lines[0][1].split()) == 3 else (first,)

    def size(self, limit: int, key: str = "DIMENSION") -> int:
        size = self.number(key)
        if not (1 <= size <= limit and size.is_integer()):
            raise UsageError(f"{key} must be a whole number from 1 to {limit:,}, not {size:g}.")
        return int(size)

    def numbers(self, section: str) -> Array:
        """All the numbers of a section, however they are spread over lines."""
        return np.concatenate([[], *(_numbers(*line) for line in self._lines(section))])

    def nodes(self, section: str, size: int) -> list[int]:
        """A list of node numbers that may end with -1, as positions from 0."""
        nodes = np.trim_zeros(self.numbers(section) + 1, "b") - 1
        for node in nodes[(nodes < 1) | (nodes > size) | (nodes != np.floor(nodes))]:
            raise UsageError(f"{section} names node {node:g}, which does not exist.")
        return [int(node) - 1 for node in nodes]

    def table(self, section: str, *columns: str, count: str = "DIMENSION") -> Array:
        """A section with a line for each node or vehicle, sorted by the number that begins it."""
        size, noun = self.size(MAX_STOPS, count), "node" if count == "DIMENSION" else "vehicle"
        table, seen = np.zeros((size, len(columns))), np.zeros(size, np.bool_)
        for number, line in self._lines(section):
            node, *values = _numbers(number, line).tolist()
            if len(values) != len(columns):
                expected = " and ".join(columns)
                raise UsageError(f"Line {number}: {quoted(line)} is not a {noun} with {expected}.")
            if not (1 <= node <= size and node.is_integer()):
                raise UsageError(f"Line {number}: {noun} {node:g} is not from 1 to {count} {size}.")
            if seen[int(node) - 1]:
                raise UsageError(f"Line {number}: {noun} {node:g} appears a second time.")
            table[int(node) - 1], seen[int(node) - 1] = values, True
        if not seen.all():
            raise UsageError(f"{section} lacks {noun} {seen.argmin() + 1}; {count} is {size}.")
        return table

    def _lines(self, section: str) -> list[tuple[int, str]]:
        if section not in self.sections:
            raise UsageError(f"The {section} is missing.")
        return self.sections[section]


def _numbers(number: int, line: str) -> Array:
    try:
        return np.array(line.split(), dtype=np.float64)
    except ValueError:
        raise UsageError(
            f"Line {number}: {quoted(line)} is not numbers with spaces between them "
            "and points for decimals."
        ) from None
