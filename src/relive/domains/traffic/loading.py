"""From what a user names to a scenario that is known to run."""

import math
import re
from dataclasses import replace
from pathlib import Path

from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.domains.traffic.cityflow import read_cityflow
from relive.domains.traffic.generator import generate, generate_grid
from relive.domains.traffic.process import Remote
from relive.domains.traffic.scenario import Scenario, read_network, read_sumocfg
from relive.domains.traffic.signals import Control

DEMO = "generated:1"
MOST_GRID_SIGNALS = 400
_GENERATED = re.compile(r"(?:generated|grid:(\d{1,9})x(\d{1,9})):(\d{1,18})")


def load_scenario(
    name: PathLike, flow: PathLike | None = None, end: float | None = None
) -> Scenario:
    """`name` is a .sumocfg, a .net.xml, a CityFlow road network, a folder with one of them, `demo`,
    `generated:SEED` or `grid:4x4:SEED`. `flow` replaces the demand: a SUMO route file or a
    CityFlow flow. `end` replaces the second at which the scenario ends.
    """
    if end is not None and not 0 < end < math.inf:
        raise UsageError(f"end must be a number of seconds above 0, not {end}.")
    scenario = _read(name, flow)
    if end is None and scenario.options.get("end", "-1").startswith("-"):
        with Remote(scenario, Control(), seed=0, own_plans=True) as simulation:
            end, _ = simulation.call("survey")
    return replace(scenario, options=scenario.options | ({"end": str(end)} if end else {}))


def _read(name: PathLike, flow: PathLike | None) -> Scenario:
    if made_up := _GENERATED.fullmatch(DEMO if name == "demo" else str(name)):
        if flow:
            raise UsageError("A generated scenario brings its own traffic, and takes no flow.")
        rows, columns, seed = (int(number or 0) for number in made_up.groups())
        if made_up[1] is None:
            return generate(seed)
        if not 1 <= rows * columns <= MOST_GRID_SIGNALS:
            raise UsageError(f"A grid has from 1 to {MOST_GRID_SIGNALS} signals, unlike '{name}'.")
        return generate_grid(seed, rows, columns)
    path, flow = Path(name), Path(flow) if flow else None
    if not path.exists():
        raise UsageError(f"The scenario '{path}' does not exist.")
    if flow and not flow.is_file():
        raise UsageError(f"The flow file '{flow}' does not exist.")
    if path.is_dir():
        path = _scenario_in(path)
    if path.suffix.lower() == ".json":
        return read_cityflow(path, flow)
    if path.name.lower().endswith((".sumocfg", ".sumo.cfg")):
        return read_sumocfg(path, flow)
    if path.name.lower().endswith((".net.xml", ".net.xml.gz")):
        return read_network(path, flow)
    raise UsageError(f"'{path}' is no .sumocfg, .net.xml or CityFlow road network (.json).")


def _scenario_in(folder: Path) -> Path:
    pattern = re.compile(r".*\.sumocfg|.*roadnet.*\.json", re.IGNORECASE)
    found = [path for path in sorted(folder.iterdir()) if pattern.fullmatch(path.name)]
    if len(found) != 1:
        names = ", ".join(path.name for path in found) or "none"
        raise UsageError(f"Name one .sumocfg or CityFlow road network. In {folder}: {names}.")
    return found[0]
