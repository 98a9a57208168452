"""Traffic signals: compare, train, meta-train, adapt, watch."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tyro
from rich import box
from rich.table import Table

from relive.base.errors import UsageError
from relive.base.files import require_replaceable, write_output
from relive.domains.traffic.signals import ControlFlags
from relive.terminal.flags import Flag, Json, given, parse, pick_verb
from relive.terminal.output import console, emit
from relive.terminal.progress import progress_bar, report_run

if TYPE_CHECKING:
    from relive.domains.traffic.comparison import Comparison


@dataclass(frozen=True, kw_only=True)
class Common:
    """The flags that the traffic verbs share."""

    flow: Path | None = None
    """Other demand than the scenario's own: a SUMO route file or a CityFlow flow."""
    end: float | None = None
    """The second of the simulation at which to stop, in place of the scenario's own."""
    json: Json = False
    control: ControlFlags


@dataclass(frozen=True, kw_only=True)
class Compare(Common):
    """Run the existing plan, three baselines and the learned controller on the same traffic."""

    scenario: tyro.conf.Positional[str]
    """A .sumocfg, .net.xml or CityFlow network, its folder, demo, generated:SEED, grid:4x4:SEED."""
    run: Path | None = None
    """The run whose controller to use; by default the shipped one."""
    seeds: int = 5
    """Episodes for each controller."""
    plot: Path | None = None
    """Where to draw the result, as .png, .svg or .pdf."""
    webster: Path | None = None
    """Where to write Webster's plan as a SUMO additional file, ending in .xml."""
    sheet: Path | None = None
    """Where to write Webster's plan as a timing sheet, ending in .csv."""
    overwrite: Flag = False
    """Replace those files if they exist. An earlier plot is always replaced."""


@dataclass(frozen=True, kw_only=True)
class Watch(Common):
    """Film a junction under its existing plan, beside the learned controller."""

    scenario: tyro.conf.Positional[str]
    """As for compare."""
    out: Path
    """The file to write, ending in .gif or .mp4."""
    run: Path | None = None
    """The run whose controller to use; by default the shipped one."""
    junction: str | None = None
    """The id of the signal to show; by default the one with most lanes."""
    seconds: int = 600
    """Of traffic to show."""
    seed: int = 0
    """Decides the traffic."""
    overwrite: Flag = False
    """Replace the file if it exists."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """The flags of the verbs that train."""

    steps: int | None = None
    """A budget in decisions over all signals, in place of episodes."""
    minutes: float | None = None
    """A budget by the clock, in place of episodes."""
    seed: int = 0
    """Decides the traffic and the learning."""
    out: Path | None = None
    """The run folder; by default a new one under runs/."""
    overwrite: Flag = False
    """Replace the run that is in that folder."""
    config: Path | None = None
    """A TOML file of further settings."""
    checkpoint_every: int | None = None
    """Steps between checkpoints; by default there is one every two minutes."""
    overlap: Flag = False
    """Simulate the next step while learning from the last. Faster with a core to spare."""
    actors: int = 0
    """Processes that each simulate the scenarios, with traffic of their own."""


@dataclass(frozen=True, kw_only=True)
class Train(Common):
    """Train one controller for all signals of the scenarios, with DQN."""

    scenarios: tyro.conf.Positional[tuple[str, ...]] = ("towns:32",)
    """As for compare, or N signals generated for each episode: towns:N, jams:N or cities:N."""
    episodes: int | None = None
    """The budget in runs through the scenarios; by default 40."""
    init_from: Path | None = None
    """A run folder or weights file to take the first weights from."""
    options: Options


@dataclass(frozen=True, kw_only=True)
class MetaTrain(Train):
    """Learn weights that adapt quickly, with MetaLight. Each signal is a task."""

    scenarios: tyro.conf.Positional[tuple[str, ...]] = ("towns:8",)
    """As for compare, or N signals generated for each episode: towns:N, jams:N or cities:N."""
    episodes: int | None = None
    """The budget in runs through the scenarios; by default 10, or 100 if published."""
    published: Flag = False
    """Use the paper's network, observation, reward and settings."""
    draw: int | None = None
    """Run only this many of the scenarios in each round, drawn at random. The paper draws 2."""


@dataclass(frozen=True, kw_only=True)
class Adapt(Common):
    """Fit each signal's weighted pressure to one scenario, by default for ten minutes."""

    scenario: tyro.conf.Positional[str]
    """As for compare."""
    run: Path | None = None
    """The run to start from; by default the shipped controller."""
    episodes: int | None = None
    """A budget in runs through the scenario; with --network, 1 by default."""
    network: Flag = False
    """Train the network by DQN instead, as is done for a run with no margin or one above 1."""
    options: Options


COMMANDS: dict[str, type[Common]] = {
    "compare": Compare,
    "train": Train,
    "meta-train": MetaTrain,
    "adapt": Adapt,
    "watch": Watch,
}


def main(argv: list[str]) -> None:
    """Run `relive traffic VERB`."""
    name, words = pick_verb("traffic", COMMANDS, argv)
    command = parse(COMMANDS[name], words, f"relive traffic {name}")
    if isinstance(command, Compare):
        _compare(command, words)
    elif isinstance(command, Adapt) and not _adapts_network(command, words):
        _adapt(command, words)
    elif isinstance(command, Train | Adapt):
        _learn(command, words)
    elif isinstance(command, Watch):
        _watch(command, words)


def _adapts_network(command: Adapt, words: list[str]) -> bool:
    from relive.domains.traffic.learned import control_of

    margin = control_of(command.run, given(command.control, words)).get("margin")
    return command.network or margin is None or margin > 1


def _adapt(command: Adapt, words: list[str]) -> None:
    options = given(command.options, words)
    for name in sorted(options.keys() & {"config", "checkpoint_every", "overlap", "actors"}):
        raise UsageError(f"--{name.replace('_', '-')} is for training the network: add --network.")
    from relive.domains.traffic.adaptation import adapt

    options.update(control=given(command.control, words), episodes=command.episodes)
    options.update(flow=command.flow, end=command.end)
    with progress_bar() as show:
        result = adapt(command.scenario, command.run, show=show, **options).summary()
    spent = f"Learned from {result['episodes']} episodes in {result['seconds']:.0f} s."
    emit(result, spent, result["verdict"], f"The run is in {result['out']}", as_json=command.json)


def _learn(command: Train | Adapt, words: list[str]) -> None:
    from relive.domains.traffic.training import adapt_network, fit

    options = given(command.options, words)
    options.update(control=given(command.control, words), episodes=command.episodes)
    options.update(flow=command.flow, end=command.end)
    with progress_bar() as callback:
        if isinstance(command, Adapt):
            run = adapt_network(command.scenario, command.run, callback=callback, **options)
        else:
            preset = "train"
            if isinstance(command, MetaTrain):
                preset = "published" if command.published else "meta-train"
                options["draw"] = command.draw
            options["init_from"] = command.init_from
            run = fit(preset, command.scenarios, callback=callback, **options)
    report_run(run, as_json=command.json)


def _watch(command: Watch, words: list[str]) -> None:
    _require_free(command.out, command.overwrite)
    from relive.domains.traffic.learned import watch

    names = "flow", "run", "end", "junction", "seconds", "seed"
    options = {name: getattr(command, name) for name in names}
    with console.status("Recording"):
        watch(command.scenario, command.out, **options, **given(command.control, words))
    emit({"out": str(command.out)}, f"The film is in {command.out}", as_json=command.json)


def _compare(command: Compare, words: list[str]) -> None:
    if command.plot and command.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"The plot must be a .png, .svg or .pdf file, not '{command.plot}'.")
    if command.plot:
        from relive.domains.traffic.plot import is_plot

        require_replaceable(command.plot, overwrite=command.overwrite, is_own=is_plot)
    for path, suffix in (command.webster, ".xml"), (command.sheet, ".csv"):
        if path and path.suffix.lower() != suffix:
            raise UsageError(f"The name of '{path}' must end in {suffix}.")
        _require_free(path, command.overwrite)
    from relive.domains.traffic.learned import compare

    options = {name: getattr(command, name) for name in ("flow", "run", "end", "seeds")}
    with console.status("Simulating"):
        comparison = compare(command.scenario, **options, **given(command.control, words))
    summary = comparison.summary()
    for notice in summary["notices"]:
        logging.getLogger("relive").warning(notice)
    controllers = summary["controllers"]
    tables = [table for table in (_overall(controllers), _by_approach(controllers)) if table.rows]
    emit(summary, *tables, _knowledge(controllers), summary["verdict"], as_json=command.json)
    if command.plot:
        from relive.domains.traffic.plot import plot

        plot(summary, command.plot)
        console.print(f"The plot is in {command.plot}", soft_wrap=True)
    _write_webster(comparison, command)


def _write_webster(comparison: "Comparison", command: Compare) -> None:
    from relive.domains.traffic.export import additional_file, timing_sheet

    for path, content in (
        (command.webster, additional_file(comparison.webster, "relive-webster")),
        (command.sheet, timing_sheet(comparison.webster, comparison.signals)),
    ):
        if path and not comparison.webster:
            raise UsageError(f"There is no Webster plan to write to {path}.")
        if path:
            write_output(path, content)
            console.print(f"Webster's plan is in {path}", soft_wrap=True)
    if command.webster and comparison.switched:
        logging.getLogger("relive").warning(
            "The scenario would switch away from that plan, unless you remove the wautJunction of "
            + ", ".join(comparison.switched)
        )


def _require_free(path: Path | None, overwrite: bool) -> None:
    if path and path.exists() and not overwrite:
        raise UsageError(f"{path} exists. Name another file, or replace it with --overwrite.")


def _table(corner: str, controllers: dict[str, Any]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column(corner, overflow="fold")
    for name in controllers:
        table.add_column(name, justify="right", no_wrap=True)
    return table


def _overall(controllers: dict[str, Any]) -> Table:
    rows = {
        "Mean delay (s)": "{mean_delay:.1f}",
        "Worst seed (s)": "{worst_delay:.1f}",
        "Travel time (s)": "{mean_travel_time:.1f}",
        "Mean total queue": "{mean_queue:.1f}",
        "Longest queue": "{max_queue:.0f}",
        "Vehicles due": "{vehicles:.0f}",
        "Unfinished": "{unfinished:.0f}",
        "Removed by SUMO": "{removed:.0f}",
        "Never got in": "{never_inserted:.0f}",
        "Collisions": "{collisions}",
        "Teleports": "{teleports}",
        "Left waiting": "{left_waiting}",
        "Shortest clearance (s)": "{shortest_clearance:g}",
        "Longest red (s)": "{longest_red:.0f}",
        "Violations": "{violations}",
    }
    if any(figures["pedestrians"] for figures in controllers.values()):
        rows["Pedestrians arrived"] = "{pedestrians_arrived:.0f}/{pedestrians:.0f}"
        rows["Pedestrian delay (s)"] = "{pedestrian_delay:.1f}"
    if not any(figures["removed"] for figures in controllers.values()):
        del rows["Removed by SUMO"]
    if any(figures["shortest_clearance"] is None for figures in controllers.values()):
        del rows["Shortest clearance (s)"]
    table = _table("", controllers)
    for label, cell in rows.items():
        table.add_row(label, *(cell.format(**figures) for figures in controllers.values()))
    return table


def _knowledge(controllers: dict[str, Any]) -> Table:
    table = Table("", "Knows", box=box.SIMPLE_HEAD, pad_edge=False)
    before = None
    for name, figures in controllers.items():
        table.add_row(name, "the same" if figures["knows"] == before else figures["knows"])
        before = figures["knows"]
    return table


def _by_approach(controllers: dict[str, Any]) -> Table:
    from relive.domains.traffic.comparison import busiest_approaches

    table = _table("Hours lost on", controllers)
    for road in busiest_approaches(controllers):
        hours = [figures["approaches"][road]["lost_hours"] for figures in controllers.values()]
        table.add_row(road, *(f"{value:.1f}" for value in hours))
    return table
