"""Reading a problem from a file of any supported kind."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.text import blaming, decode, read_bytes, warn
from relive.base.wording import listed, quoted
from relive.domains.routing.formats import area, geojson, solomon, times, tsplib
from relive.domains.routing.formats.fleet import is_fleet_header, read_fleet
from relive.domains.routing.formats.matrix import is_matrix_header, read_matrix
from relive.domains.routing.formats.options import Options, find_stop
from relive.domains.routing.formats.stops import StopList
from relive.domains.routing.formats.workbook import Contents, side_table, sort_sheets
from relive.domains.routing.problem import DEFAULT_SPEED, MAX_MATRIX_STOPS, Problem
from relive.tables.tables import (
    WORKBOOK_SIGNATURES,
    Table,
    text_sheet,
    workbook_sheets,
)

TSPLIB_SUFFIXES = (".tsp", ".atsp", ".vrp")

Fields = dict[str, Any]  # the arguments of a `Problem`


def read_problem(
    path: PathLike,
    *,
    depot: str | int | Sequence[str | int] | None = None,
    columns: Mapping[str, str] | None = None,
    **options: Any,
) -> Problem:
    """Read a spreadsheet of stops or distances, GeoJSON points, or a TSPLIB or Solomon file.

    The options are the flags of `relive route solve`, and override the file: `start`, `capacity`,
    `volume_capacity`, `vehicles`, `speed`, `shift`, `service`, `fleet`, `distances`, `times`,
    `ignore`, `sheet` and `encoding`. `columns` gives the heading for a role. Times are minutes, or
    text such as "8:00". `Problem.notes` says how the file was understood.

    `depot` and `start` are each a stop's name, or its position from 0 as an int. Stops without
    names are called by their number from 1, as text.
    """
    depots = () if depot is None else tuple(np.array(depot, object, ndmin=1))
    pairs = tuple(f"{role}={heading}" for role, heading in (columns or {}).items())
    if isinstance(options.get("ignore"), str):
        options["ignore"] = (options["ignore"],)
    return read_with(Path(path), Options(depot=depots, columns=pairs, **options))


def read_with(path: Path, options: Options) -> Problem:
    """As `read_problem`, with the options in one object."""
    notes: list[str] = []
    with blaming(path):
        try:
            fields, matrices = _read_file(path, options, notes)
            _add_matrices(fields, matrices, options, notes)
            _override(fields, options)
            problem = Problem(**fields)
        except UsageError as error:  # A wrong guess at a column may be the cause.
            raise UsageError("\n".join([str(error), *notes])) from None
    return replace(problem, notes=notes + _summary(problem))


def read_routes(path: PathLike) -> list[list[int]]:
    """Read a TSPLIB .tour or CVRPLIB .sol file, in the form that `Problem.cost` takes."""
    with blaming(path):
        return tsplib.parse_routes(decode(read_bytes(Path(path)), None, []))


def _read_file(path: Path, options: Options, notes: list[str]) -> tuple[Fields, list[Table]]:
    """What the file says of the stops and the fleet, and any matrices on its other sheets."""
    content, fleet, given = read_bytes(path), None, None
    if not content:
        raise UsageError("The file is empty.")
    if options.fleet is not None:
        what = "of vehicles, with headings such as name, count, capacity"
        fleet = side_table(Path(options.fleet), is_fleet_header, what, options.encoding, notes)
    if content.startswith(WORKBOOK_SIGNATURES):
        contents = sort_sheets(workbook_sheets(content, "routing"), options)
    elif geojson.looks_like_json(text := decode(content, options.encoding, notes), path.suffix):
        contents, given = Contents(geojson.parse_points(text)), dict(geojson.GEOMETRY_COLUMNS)
    elif solomon.looks_like_solomon(text):
        notes.append(
            "Read as Solomon's format with time windows; distances are cut to one decimal."
        )
        return _numbered(solomon.parse_problem(text), options, fleet, notes), []
    elif path.suffix.lower() in TSPLIB_SUFFIXES or tsplib.looks_like_tsplib(text):
        return _numbered(tsplib.parse_problem(text, notes), options, fleet, notes), []
    else:
        contents = sort_sheets([text_sheet(text)], options)
    stops = StopList(contents.stops, options, notes, fleet=fleet or contents.fleet, given=given)
    return stops.fields, contents.matrices


def _numbered(fields: Fields, options: Options, fleet: Table | None, notes: list[str]) -> Fields:
    """Apply the options that a list of stops applies for itself to a benchmark's file."""
    if options.columns or options.ignore or options.sheet:
        raise UsageError("--columns, --ignore and --sheet are for spreadsheets.")
    if options.depot:
        first, *others = map(partial(_find, fields), options.depot)
        fields |= {"depot": first, "other_depots": others}
    if fleet is not None:
        with blaming(fleet.sheet):
            fields["fleet"], note = read_fleet(fleet, partial(_find, fields))
        notes.append(note)
        fields |= {"capacity": None, "vehicles": None}
    return fields


def _add_matrices(fields: Fields, sheets: list[Table], options: Options, notes: list[str]) -> None:
    tables: list[tuple[Table, bool | None]] = [(table, None) for table in sheets]
    for path, is_time in ((options.distances, False), (options.times, True)):
        if path is not None:
            what = "with the same names along the top and down the side"
            table = side_table(Path(path), is_matrix_header, what, options.encoding, notes)
            tables.append((table, is_time))
    for table, told in tables:
        with blaming(table.sheet):
            if (size := _size(fields)) > MAX_MATRIX_STOPS:
                raise UsageError(f"A matrix is for up to {MAX_MATRIX_STOPS:,} stops, not {size:,}.")
            matrix = read_matrix(table, told)
            assert matrix is not None
            if (field := "durations" if matrix.is_time else "matrix") in fields:
                raise UsageError(
                    f"This is a second matrix of {'times' if matrix.is_time else 'distances'}. "
                    "Write km or minutes in the top left cell of each."
                )
            names = fields.get("names") or [str(number + 1) for number in range(size)]
            fields[field] = matrix.between([names, *fields.get("columns", {}).values()])
        notes.append(f"{table.sheet}: {matrix.remark}")
        read = {matrix.label_column, *matrix.value_columns}
        others = [at for at in range(len(table.header)) if at not in read and table.filled(at)]
        if others:
            headings = listed([quoted(table.heading(at)) for at in others])
            warn(f"Beside the matrix in {table.sheet}, these columns are passed over: {headings}.")
    if "durations" in fields:
        fields.setdefault("matrix", fields["durations"])  # Minutes by road beat straight lines.


def _override(fields: Fields, options: Options) -> None:
    for name in ("capacity", "volume_capacity", "vehicles", "speed"):
        if (value := getattr(options, name)) is not None:
            fields[name] = value
    if options.start is not None:
        fields["start"] = _find(fields, options.start)
    shift, service = options.shift, options.service
    if isinstance(shift, str):
        shift = float(times.read_shifts([shift], lambda _: "--shift")[0])
    if isinstance(service, str):
        service = float(times.read_spans([service], lambda _: "--service")[0])
    if shift is not None:
        fields["shift"] = shift
    if service is not None or "service" in fields:
        size, depots = _size(fields), [fields.get("depot", 0), *fields.get("other_depots", ())]
        usual = np.where(np.isin(np.arange(size), depots), 0, service or 0)
        given = fields.get("service", usual)
        fields["service"] = np.where(np.isnan(given), usual, given)
    if "windows" not in fields and any(kind.hours[0] for kind in fields.get("fleet", ())):
        fields["clock"] = True


def _summary(problem: Problem) -> list[str]:
    """What was assumed, and where the stops lie."""
    depots = [problem.name(depot) for depot in problem.depots]
    lines = [area.describe(problem), f"The depots are {listed(depots)}." * (len(depots) > 1)]
    if problem.is_timed and problem.speed is None and problem.durations is None:
        unit = problem.unit or "units of distance"
        lines.append(f"Vehicles cover {DEFAULT_SPEED:g} {unit} an hour; --speed changes that.")
    if problem.shift is not None:
        lines.append(f"A route takes at most {problem.shift:g} minutes.")
    return [line for line in lines if line]


def _size(fields: Fields) -> int:
    return len(next(fields[n] for n in ("names", "points", "matrix") if fields.get(n) is not None))


def _find(fields: Fields, stop: str | int) -> int:
    return find_stop(stop, _size(fields), fields.get("names"), fields.get("columns", {}))
