"""GeoJSON: points in, as a table of stops; visits and routes out."""

import json
import re
from typing import Any

from relive.base.errors import UsageError
from relive.base.text import CONTROLS, key, tidy
from relive.base.wording import quoted
from relive.domains.routing.formats import visits
from relive.domains.routing.problem import MAX_STOPS, Problem, Solution
from relive.tables.cells import Number, cell_text, is_number
from relive.tables.reading import Reading
from relive.tables.table import MAX_CELLS, Table

GEOMETRY_COLUMNS = {"longitude": 0, "latitude": 1}
DEGREES = re.compile(r"CRS84|\b(4326|4258|4269)\b", re.IGNORECASE)


def looks_like_json(text: str, suffix: str) -> bool:
    """Whether the file is called so, or begins as an object or a list of objects does."""
    return suffix.lower() == ".geojson" or re.match(r'\s*(\[\s*)?\{\s*["}]', text) is not None


def parse_points(text: str, reading: Reading) -> Table:
    """A row for each point: its longitude, its latitude and its properties."""
    if text.count('"geometry"') > MAX_STOPS:
        raise UsageError(f"GeoJSON may have up to {MAX_STOPS:,} points.")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"This is not valid JSON: {error}.") from None
    features = document
    if isinstance(document, dict):
        features = document.get("features", [document] if "geometry" in document else None)
        if document.get("crs") and not DEGREES.search(json.dumps(document["crs"])):
            raise UsageError("Its crs is not in degrees. Export it as WGS 84 (EPSG:4326).")
    if not isinstance(features, list) or not 1 <= len(features) <= MAX_STOPS:
        raise UsageError(f"GeoJSON must be a FeatureCollection of 1 to {MAX_STOPS:,} points.")
    parsed = [_feature(number, feature) for number, feature in enumerate(features, 1)]
    spellings = {key(name): tidy(name) for _, cells in parsed[::-1] for name in cells}
    names = list(dict.fromkeys(key(name) for _, cells in parsed for name in cells))
    if len(names) * len(parsed) > MAX_CELLS:
        raise UsageError(f"The points have over {MAX_CELLS:,} properties.")
    rows = []
    for place, properties in parsed:
        cells = {key(name): value for name, value in properties.items()}
        rows.append([*map(cell_text, place), *(_cell(cells.get(name)) for name in names)])
    header = [*GEOMETRY_COLUMNS, *(spellings[name] for name in names)]
    return Table.of(header, rows, "Feature", reading)


def format_routes(problem: Problem, solution: Solution, generator: str) -> str:
    """A line for each route and a point for each visit, with the columns of the table."""
    places = problem.on_map
    lines, points = [], []
    for sheet in visits.full_sheets(problem, solution):
        path, columns = places[sheet.stops].tolist(), sheet.columns
        summary = {name: columns[name][0] for name in ("route", "vehicle") if name in columns}
        if len(path) > 1:
            lines.append(_as_feature("LineString", path, summary | {"distance": sheet.length}))
        for at, place in enumerate(path):
            points.append(
                _as_feature("Point", place, {n: cells[at] for n, cells in columns.items()})
            )
    document = {"type": "FeatureCollection", "generator": generator, "features": lines + points}
    return json.dumps(document, ensure_ascii=False) + "\n"


def _as_feature(kind: str, coordinates: Any, properties: dict[str, Any]) -> dict[str, Any]:
    properties = {name: _value(cell) for name, cell in properties.items()}
    geometry = {"type": kind, "coordinates": coordinates}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def _value(cell: Any) -> Any:
    """What came as a number goes as a number."""
    return json.loads(cell) if isinstance(cell, Number) and is_number(cell) else cell


def _feature(number: int, feature: Any) -> tuple[list[Any], dict[str, Any]]:
    match feature:
        case {"geometry": {"type": str(kind), "coordinates": list(place)}}:
            if kind.lower() == "multipoint" and len(place) == 1 and isinstance(place[0], list):
                kind, place = "point", place[0]
            if kind.lower() != "point":
                raise UsageError(f"Feature {number} is a {quoted(kind)}; only points are stops.")
            properties = feature.get("properties") or {}
            if len(place) >= 2 and isinstance(properties, dict):
                return place[:2], ({"id": feature["id"]} if "id" in feature else {}) | properties
    raise UsageError(f"Feature {number} has no point with a longitude and a latitude.")


def _cell(value: Any) -> str:
    match value:
        case [str() | int() | float() as opens, str() | int() | float() as closes]:
            value = f"{opens}-{closes}"  # a window, most likely
        case list() | dict():
            value = json.dumps(value, ensure_ascii=False)
    return cell_text(CONTROLS.sub("", value) if isinstance(value, str) else value)
