"""Vehicle routing: solve, label, train."""

import dataclasses
import io
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import tyro
from rich.progress import Progress
from rich.table import Table

from relive.base.errors import UsageError
from relive.base.files import require_replaceable
from relive.domains.routing import Problem, Solution, Solver, writing
from relive.domains.routing.formats.options import Options
from relive.domains.routing.formats.visits import format_visits, route_sheets
from relive.domains.routing.instances import Layout
from relive.domains.routing.labels import Labelling
from relive.domains.routing.reading import read_with
from relive.domains.routing.teachers import Teacher
from relive.domains.routing.wording import rounded
from relive.terminal.flags import Flag, Json, NewFolder, OverwriteRun, given, parse, pick_verb
from relive.terminal.output import console, emit
from relive.terminal.progress import outcome, progress_bar

_LONGEST_TABLE = 2000


@dataclass(frozen=True, kw_only=True)
class Solve:
    """Find short routes through the stops in a file."""

    file: tyro.conf.Positional[Path]
    """Stops or a matrix as CSV or a workbook; GeoJSON points; TSPLIB, VRPLIB or Solomon's text."""
    reading: Options
    out: tuple[Path, ...] = ()
    """Files to write: a table (.csv), .json, .geojson, .tour, .sol or a plot (.png, .svg, .pdf)."""
    overwrite: Flag = False
    """Let --out replace a .sol file, or any file that relive did not write."""
    json: Json = False


@dataclass(frozen=True, kw_only=True)
class Label:
    """Write generated maps with a teacher's tours. Repeat the command after an interruption."""

    out: Path
    """The folder for the three .npy files."""
    json: Json = False


@dataclass(frozen=True, kw_only=True)
class Train:
    """Train the policy. For all options: relive train imitation relive/Route-v0 --help."""

    learner: Literal["imitation", "reinforce", "reinforce-critic"] = "imitation"
    """Imitate a teacher, or learn from lengths alone with a multi-start baseline or a critic."""
    stops: int | None = None
    """Uniform tours of this size. By default 30 to 500 mixed for imitation, and otherwise 20."""
    max_stops: int | None = None
    """Vary the size from --stops up to this."""
    layout: Layout | None = None
    """`mixed` adds towns, lattices, streets and strips to uniform points."""
    capacitated: float | None = None
    """The share of maps with loads: 0.25 for imitation on the default maps, and otherwise 0."""
    teacher: Teacher | None = None
    """Who labels the maps as they are generated; by default the search."""
    labels: Path | None = None
    """A folder from `relive route label`, in place of generated maps."""
    init_from: Path | None = None
    """A run folder or weights file to go on from, whichever learner made it."""
    steps: int | None = None
    """The budget in stops visited; by default about ten minutes' worth."""
    minutes: float | None = None
    """The budget by the clock, in place of steps."""
    actors: int | None = None
    """Processes that generate, label and step the maps."""
    seed: int = 0
    """The same seed gives the same weights on the same machine."""
    out: NewFolder = None
    overwrite: OverwriteRun = False
    json: Json = False


def main(argv: list[str]) -> None:
    """Run `relive route VERB`."""
    verb, words = pick_verb("route", {"solve": Solve, "label": Label, "train": Train}, argv)
    {"solve": _solve, "label": _label, "train": _train}[verb](words)


def _parse_with(verb: type, settings: type, argv: list[str]) -> Any:
    """The verb's own arguments, and a settings class's as `.settings`."""
    command = dataclasses.make_dataclass(
        "Command", [("settings", settings)], bases=(verb,), frozen=True, kw_only=True
    )
    return parse(command, argv, f"relive route {verb.__name__.lower()}", verb.__doc__)


def _solve(argv: list[str]) -> None:
    arguments = _parse_with(Solve, Solver, argv)
    problem = read_with(arguments.file, arguments.reading)
    for note in problem.notes:
        console.print(note, soft_wrap=True)
    for path in arguments.out:
        writing.check_output(path, problem)
        if path.exists():
            _refuse_to_replace(path, arguments)
    solution = arguments.settings.solve(problem)
    failures = []
    for path in arguments.out:
        try:
            writing.write_solution(path, problem, solution)
        except OSError as error:  # The routes took time, and a seed need not repeat them.
            failures.append(OSError(error.errno, error.strerror, str(path)))
    summary = f"{problem.describe(solution)}, found in {solution.seconds:.2f} s."
    table = [] if arguments.json else [_table(problem, solution, whole=bool(failures))]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A Windows console cannot show every name.
    emit(writing.as_record(problem, solution), *table, summary, as_json=arguments.json)
    if failures:
        raise failures[0]


def _refuse_to_replace(path: Path, arguments: Solve) -> None:
    reading = arguments.reading
    inputs = arguments.file, reading.fleet, reading.distances, reading.times
    if any(path.samefile(source) for source in inputs if source is not None):
        raise UsageError(f"--out {path} would replace the input. Choose another name.")
    require_replaceable(path, overwrite=arguments.overwrite, is_own=writing.holds_routes)


def _table(problem: Problem, solution: Solution, *, whole: bool) -> Table | str:
    """The columns of the CSV file that a driver needs, narrow enough for a terminal."""
    if len(problem) > _LONGEST_TABLE:
        if whole:
            return format_visits(problem, solution)
        return "There are too many stops to list here; --out routes.csv writes them all."
    sheets = list(route_sheets(problem, solution))
    is_named = any(kind.name for kind in problem.kinds)
    hidden = {"route" if is_named else "vehicle", "departure"}
    if problem.is_timed or problem.volumes is not None:
        hidden |= {"demand", "delivered", "leg", f"leg ({problem.unit})"}
    else:
        hidden.add("load")
    table, total = Table(box=None), sum(sheet.length for sheet in sheets)
    for sheet in sheets:
        order = sorted(sheet.columns.keys() - hidden, key=["vehicle", *sheet.columns].index)
        if table.columns:
            table.add_row()
        for heading in order[len(table.columns) :]:
            justify: Any = "left" if heading in ("stop", "vehicle") else "right"
            table.add_column(heading, justify=justify, overflow="fold")
        for row in zip(*(sheet.columns[heading] for heading in order), strict=True):
            table.add_row(*(rounded(x, total) if isinstance(x, float) else str(x) for x in row))
    return table


def _label(argv: list[str]) -> None:
    arguments = _parse_with(Label, Labelling, argv)
    count, out = arguments.settings.count, arguments.out
    with Progress(console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("labelling", total=count)
        length = arguments.settings.write(out, lambda done: bar.update(task, completed=done))
    summary = f"{count:,} labelled maps of mean length {length:.4f} are in {out}"
    emit({"count": count, "mean_length": length, "out": str(out)}, summary, as_json=arguments.json)


def _train(argv: list[str]) -> None:
    arguments = parse(Train, argv, "relive route train")
    from relive.domains.routing.training import train_policy

    options = given(arguments, argv)
    for name in "learner", "json":
        options.pop(name, None)
    names = options.keys() & {"stops", "max_stops", "layout", "capacitated", "teacher", "labels"}
    maps = {name: options.pop(name) for name in sorted(names)}
    with progress_bar() as show:

        def callback(line: dict[str, float]) -> None:
            show(line)
            if "eval_return" in line:
                console.print(
                    f"{line['step']:,} steps: gap to the teacher {-line['eval_return']:.2%}"
                )

        run = train_policy(arguments.learner, maps, callback=callback, **options)
    gap = -outcome(run)[0]["best_return"]
    emit(
        {"steps": run.steps, "seconds": run.seconds, "gap": gap, "out": str(run.folder)},
        f"Trained for {run.steps:,} steps in {run.seconds:.1f} s. "
        f"The best greedy routes were {gap:.2%} longer than the teacher's.",
        f"The run is in {run.folder}",
        as_json=arguments.json,
    )
