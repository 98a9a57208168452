"""Fits the coefficients of the weighted pressure, by evolution strategies on generated cities.

A round simulates one new city twice. Each of its districts nudges the coefficients at random, one
way and then the other, and the two delays give a slope (Salimans et al., 2017). The result is the
mean of the later half of the rounds. Rounds are kept under --out, and a second call goes on.
"""

import json
import math
import multiprocessing
import os
import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import numpy as np
import tyro

from relive.base.nested import Array
from relive.domains.traffic.generator import generate_city
from relive.domains.traffic.signals import Control
from relive.domains.traffic.simulation import TRIPS, Simulation
from relive.domains.traffic.weighted_pressure import COEFFICIENTS

FIRST_SEED = 10**6
MOST_GAIN = 0.4  # In log delay. One jam by chance must not decide a round.
ROUTE_JUNCTION = re.compile(r"J\d+")


@dataclass(frozen=True)
class Arguments:
    start: Path = COEFFICIENTS
    """The coefficients to start from."""
    out: Path = Path("runs/traffic-fit")
    rounds: int = 50
    signals: int = 60
    seconds: int = 900
    rate: float = 7.0
    """The step size, in nudges for each unit of slope."""


def nudge_size(name: str) -> float:
    """Smaller for a coefficient that moves a whole phase's pressure."""
    whole = name.startswith(("stay", "strands")) or name.endswith(
        ("clearance", "how many", "red for")
    )
    return 0.15 if whole and name != "stay: empty" else 0.4


def districts(folder: Path) -> tuple[dict[str, int], dict[str, int]]:
    """The district of each junction and of each vehicle or person, as routes join them."""
    routes = {
        trip.attrib["id"]: ROUTE_JUNCTION.findall(" ".join(trip[0].attrib.values()))
        for trip in ElementTree.parse(folder / "routes.xml").iterfind("*[@depart]")
    }
    groups: dict[str, frozenset[str]] = {}
    for route in set(map(frozenset, routes.values())):
        joined = route.union(*(groups.get(junction, ()) for junction in route))
        groups |= dict.fromkeys(joined, joined)
    ordered = sorted(set(groups.values()), key=min)
    of_junction = {junction: ordered.index(group) for junction, group in groups.items()}
    return of_junction, {vehicle: of_junction[route[0]] for vehicle, route in routes.items()}


def delays(folder: Path, options: dict[str, str], names: list[str], values: Array) -> Array:
    """The seconds lost in each district, under its own row of coefficients."""
    os.chdir(folder)
    of_junction, of_traveller = districts(folder)
    with TemporaryDirectory() as scratch:
        simulation = Simulation(options, Control(margin=0), FIRST_SEED, Path(scratch), scored=True)
        rows = [of_junction.get(signal.id, 0) for signal in simulation.signals()]
        simulation.observer.weigh(dict(zip(names, values[rows].T, strict=True)))
        seen, over = simulation.observe(), False
        while not over:
            seen, _, over = simulation.step(seen["action_mask"].argmax(1).tolist())
        simulation.finish()
        lost = np.ones(len(values))
        for trip in ElementTree.parse(Path(scratch, TRIPS)).getroot():
            seconds = float(trip.attrib["timeLoss"]) + float(trip.get("departDelay", 0))
            lost[of_traveller[trip.attrib["id"]]] += seconds
    return lost


def improved(coefficients: dict[str, float], seed: int, arguments: Arguments) -> dict[str, float]:
    """The coefficients after one round."""
    names, centre = list(coefficients), np.array(list(coefficients.values()))
    city = generate_city(seed, arguments.signals, arguments.seconds)
    sizes = np.bincount(list(districts(city.folder)[0].values()))
    noise = np.random.default_rng(seed).standard_normal((len(sizes), len(names)))
    nudge = np.array(list(map(nudge_size, names)))
    jobs = [(city.folder, city.options, names, centre + way * nudge * noise) for way in (1, -1)]
    with multiprocessing.Pool(1, maxtasksperchild=1) as pool:  # A fresh SUMO for each.
        up, down = pool.starmap(delays, jobs, chunksize=1)
    rises = np.log(up / down).clip(-MOST_GAIN, MOST_GAIN) / 2
    slope = np.average(rises[:, None] * noise, 0, np.sqrt(sizes))
    print(f"{len(sizes)} districts, whose delays moved by {math.sqrt(np.mean(rises**2)):.1%}")
    return dict(zip(names, (centre - arguments.rate * nudge * slope).tolist(), strict=True))


def main(arguments: Arguments) -> None:
    arguments.out.mkdir(parents=True, exist_ok=True)
    history = [json.loads(arguments.start.read_text())]
    for number in range(arguments.rounds):
        path = arguments.out / f"round-{number}.json"
        if not path.exists():
            path.write_text(json.dumps(improved(history[-1], FIRST_SEED + number, arguments)))
        history.append(json.loads(path.read_text()))
    later = history[len(history) // 2 :]
    mean = {name: round(float(np.mean([kept[name] for kept in later])), 3) for name in later[0]}
    (arguments.out / COEFFICIENTS.name).write_text(json.dumps(mean, indent=2) + "\n")


if __name__ == "__main__":
    main(tyro.cli(Arguments, description=__doc__))
