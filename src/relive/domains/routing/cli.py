"""Vehicle routing: solve, label, train."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import tyro
from rich.progress import Progress
from rich.table import Column, Table

from relive.base.errors import UsageError
from relive.terminal.flags import given, parse, pick_verb
from relive.terminal.output import console, emit
from relive.terminal.progress import outcome, progress_bar

if TYPE_CHECKING:
    from relive.domains.routing import Problem, Solution

_LONGEST_TABLE = 2000


@dataclass(frozen=True, kw_only=True)
class Solve:
    """Find short routes through the stops in a file."""

    file: tyro.conf.Positional[Path]
    """A CSV of stops (name, x and y or latitude and longitude, demand), TSPLIB or CVRPLIB."""
    depot: str | None = None
    """Where routes end, by name or by number from 1; else the stop called depot, or the first."""
    start: str | None = None
    """Where the vehicle is now, for a path from there to the depot."""
    capacity: float | None = None
    """What one vehicle carries. As many vehicles are used as is shortest."""
    out: tuple[Path, ...] = ()
    """Files to write: a table (.csv), .json, .tour, .sol or a plot (.png, .svg, .pdf)."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print the result as one JSON object."""


@dataclass(frozen=True, kw_only=True)
class Label:
    """Write generated maps with a teacher's tours. Repeat the command after an interruption."""

    out: Path
    """The folder for the three .npy files."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print the result as one JSON object."""


@dataclass(frozen=True, kw_only=True)
class Train:
    """Train the policy. For all options: relive train imitation relive/Route-v0 --help."""

    learner: Literal["imitation", "reinforce", "reinforce-critic"] = "imitation"
    """Imitate a teacher, or learn from lengths alone with a multi-start baseline or a critic."""
    stops: int | None = None
    """Uniform maps of this size. By default 14 to 400 mixed for imitation, and otherwise 20."""
    max_stops: int | None = None
    """Vary the size from --stops up to this."""
    layout: Literal["uniform", "mixed"] | None = None
    """`mixed` adds towns, lattices, streets and strips to uniform points."""
    teacher: Literal["search", "ortools"] | None = None
    """Who labels the maps as they are generated; by default the search."""
    labels: Path | None = None
    """A folder from `relive route label`, in place of generated maps."""
    init_from: Path | None = None
    """A run folder or weights file to go on from, whichever learner made it."""
    steps: int | None = None
    """The budget in stops visited; by default about a quarter of an hour's worth."""
    minutes: float | None = None
    """The budget by the clock, in place of steps."""
    actors: int | None = None
    """Processes that generate, label and step the maps."""
    seed: int = 0
    """The same seed gives the same weights on the same machine."""
    out: Path | None = None
    """The run folder; by default a new one under runs/."""
    overwrite: tyro.conf.FlagCreatePairsOff[bool] = False
    """Replace the run that is in that folder."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print the result as one JSON object."""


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
    from relive.domains.routing import Solver, read_problem, write_solution
    from relive.domains.routing.files import check_output

    arguments = _parse_with(Solve, Solver, argv)
    problem = read_problem(
        arguments.file, depot=arguments.depot, start=arguments.start, capacity=arguments.capacity
    )
    for path in arguments.out:
        check_output(path, problem)
        if path.exists() and path.samefile(arguments.file):
            raise UsageError(f"--out {path} would replace the stops. Choose another name.")
    solution = arguments.settings.solve(problem)
    summary = f"{problem.describe(solution)}, found in {solution.seconds:.2f} s."
    table = [] if arguments.json else [_table(problem, solution)]
    emit(dataclasses.asdict(solution), *table, summary, as_json=arguments.json)
    for path in arguments.out:
        write_solution(path, problem, solution)


def _table(problem: "Problem", solution: "Solution") -> Table | str:
    from relive.domains.routing.problem import rounded
    from relive.domains.routing.stops import visit_headings, visit_rows

    if len(problem) > _LONGEST_TABLE:
        return "There are too many stops to list here; --out routes.csv writes them all."
    columns = [
        Column(heading, justify="left" if heading == "stop" else "right", overflow="fold")
        for heading in visit_headings(problem)
    ]
    table = Table(*columns, box=None)
    for route, order, name, leg, distance, *loads in visit_rows(problem, solution.routes):
        if route > 1 and order == 0:
            table.add_row()
        lengths = rounded(leg, solution.cost), rounded(distance, solution.cost)
        table.add_row(str(route), str(order), name, *lengths, *(f"{x:.12g}" for x in loads))
    return table


def _label(argv: list[str]) -> None:
    from relive.domains.routing.labels import Labelling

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
    options.pop("learner", None), options.pop("json", None)
    names = options.keys() & {"stops", "max_stops", "layout", "teacher", "labels"}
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
