"""Reading a problem from a file of any supported kind."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from relive.base.errors import UsageError, suggest
from relive.base.files import PathLike
from relive.base.text import MAX_BYTES, blaming, decode, key, line_reader, read_bytes
from relive.base.wording import listed
from relive.domains.routing.formats import area, geojson, solomon, times, tsplib
from relive.domains.routing.formats.accounting import refuse_unexplained
from relive.domains.routing.formats.fleet import Fleet
from relive.domains.routing.formats.matrix import matrix_in, matrix_sheets, read_matrix
from relive.domains.routing.formats.options import Options, find_stop
from relive.domains.routing.formats.stops import StopList, Stops
from relive.domains.routing.formats.workbook import Contents, fleet_in, side_table, sort_sheets
from relive.domains.routing.problem import DEFAULT_SPEED, MAX_MATRIX_STOPS, Problem
from relive.tables.files import is_workbook
from relive.tables.table import Table

TELLING_LINES, TELLING_CHARACTERS = 200, 2**16  # at a file's start, which tell its format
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
    `ignore`, `allow_far`, `sheet`, `encoding`, `decimal` and `date_order`. `columns` gives the
    heading for a role. Times are minutes, or text
    such as "8:00". `Problem.notes` says how the file was understood.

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
            fields = _read_fields(path, options, notes)
            _override(fields, options)
            problem = Problem(**fields)
        except UsageError as error:  # A wrong guess at a column may be the cause.
            raise UsageError("\n".join([str(error), *notes])) from None
    return replace(problem, notes=notes + _summary(problem))


def read_routes(path: PathLike) -> list[list[int]]:
    """Read a TSPLIB .tour or CVRPLIB .sol file, in the form that `Problem.cost` takes."""
    with blaming(path):
        return tsplib.parse_routes(decode(read_bytes(Path(path)), None, []))


def _read_fields(path: Path, options: Options, notes: list[str]) -> Fields:
    """What the file and those beside it say."""
    found = _read_file(path, options, notes)
    contents = found if isinstance(found, Contents) else None
    matrices = [(table, None) for table in (contents.matrices if contents else ())]
    sides: list[tuple[Table, bool | None]] = [*matrices, *_side_matrices(options, notes)]
    vehicles = contents.fleet if contents else None
    if options.fleet is not None:
        what = "of vehicles, with headings such as name, count, capacity"
        find = partial(fleet_in, options=options)
        vehicles = side_table(Path(options.fleet), find, what, options, notes)
    tables = [contents and contents.stops, vehicles, *(table for table, _ in sides)]
    _check_ignored([table for table in tables if table], options)
    fleet = None
    if vehicles:
        fleet = Fleet(vehicles, options, contents.stops.header if contents else ())
        notes.append(fleet.describe())
    if isinstance(found, Contents):
        is_geojson = found.stops.noun == "Feature"
        given = dict(geojson.GEOMETRY_COLUMNS) if is_geojson else {}
        stops = StopList(
            found.stops, options, notes, fleet=fleet, given=given, has_matrix=bool(sides)
        ).stops
    else:
        stops = _numbered(found, options, fleet)
    _add_matrices(stops, sides, options, notes)
    if fleet:
        midnight = stops.windows.midnight if stops.windows else None
        stops.fields["fleet"] = fleet.vehicles(partial(_find, stops.fields), stops.units, midnight)
    return stops.fields


def _read_file(path: Path, options: Options, notes: list[str]) -> Contents | Fields:
    """The tables of a spreadsheet, or the problem in a benchmark's file."""
    if not 0 < (size := path.stat().st_size) <= MAX_BYTES:
        fault = f"larger than the limit of {MAX_BYTES >> 20} MB" if size else "empty"
        raise UsageError(f"The file is {fault}.")
    start = ""
    if not is_workbook(path):
        lines, _ = line_reader(path, options.encoding, [])
        start = "".join(itertools.islice(lines(), TELLING_LINES))[:TELLING_CHARACTERS]

    def text() -> str:
        return decode(read_bytes(path), options.encoding, notes)

    if start and geojson.looks_like_json(start, path.suffix):
        return Contents(geojson.parse_points(text(), options))
    if solomon.looks_like_solomon(start):
        notes.append(
            "Read as Solomon's format with time windows; distances are cut to one decimal."
        )
        return solomon.parse_problem(text())
    if start and (path.suffix.lower() in TSPLIB_SUFFIXES or tsplib.looks_like_tsplib(start)):
        return tsplib.parse_problem(text(), notes)
    return sort_sheets(matrix_sheets(path, options, notes), options, notes)


def _side_matrices(options: Options, notes: list[str]) -> list[tuple[Table, bool]]:
    """Each with whether it is of times."""
    what = "that is square, or has the same names along the top and down the side"
    return [
        (side_table(Path(path), matrix_in, what, options, notes), is_time)
        for path, is_time in ((options.distances, False), (options.times, True))
        if path is not None
    ]


def _check_ignored(tables: list[Table], options: Options) -> None:
    known = [table.heading(at) for table in tables for at in range(len(table.header))]
    for heading in options.ignore:
        if key(heading) not in map(key, known):
            raise UsageError(f"There is no column '{heading}'. {suggest(heading, known[:40])}")


def _numbered(fields: Fields, options: Options, fleet: Fleet | None) -> Stops:
    """Apply the options that a list of stops applies for itself to a benchmark's file."""
    if options.sheet or not all(fleet and fleet.takes(*named) for named in options.roles):
        raise UsageError("--columns and --sheet are for spreadsheets.")
    if options.depot:
        first, *others = map(partial(_find, fields), options.depot)
        fields |= {"depot": first, "other_depots": others}
    if fleet is not None:
        fields |= {"capacity": None, "vehicles": None}
    return Stops(fields)


def _add_matrices(
    stops: Stops, tables: list[tuple[Table, bool | None]], options: Options, notes: list[str]
) -> None:
    fields = stops.fields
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
            if matrix.is_time and not matrix.unit and stops.windows and stops.windows.is_unix:
                raise UsageError(
                    "Beside Unix times, these could be seconds or minutes. Write which in the top "
                    "left cell, in a title above the matrix or in the file's name."
                )
            read = {matrix.label_column, *matrix.value_columns, *options.ignored_in(table)}
            advice = "What describes a stop belongs in the list of stops."
            refuse_unexplained(table, sorted(table.columns.keys() - read), options, advice)
            names = fields.get("names") or [str(number + 1) for number in range(size)]
            fields[field] = matrix.between([names, *stops.aliases])
        if not matrix.is_time:
            stops.units["distance"] = matrix.unit
        notes.append(f"{table.sheet}: {matrix.remark}")
    if "durations" in fields and "matrix" not in fields:  # Minutes by road beat straight lines.
        fields["matrix"], stops.units["distance"] = fields["durations"], "min"


def _override(fields: Fields, options: Options) -> None:
    for name in ("capacity", "volume_capacity", "vehicles", "speed"):
        if (value := getattr(options, name)) is not None:
            fields[name] = value
    if options.start is not None:
        fields["start"] = _find(fields, options.start)
    shift, service = options.shift, options.service
    flags = Table([], [], options, separator=",")
    if isinstance(shift, str):
        shift = float(times.read_shifts(flags, flags.gather([shift], lambda _: "--shift"))[0])
    if isinstance(service, str):
        service = float(times.read_spans(flags, flags.gather([service], lambda _: "--service"))[0])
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
