"""Fits the shipped coefficients of the weighted pressure, on generated cities only.

    python benchmarks/traffic_fit.py pretrain     one set of coefficients for all junctions
    python benchmarks/traffic_fit.py meta         the set from which junctions adapt best
    python benchmarks/traffic_fit.py compare      both results, after an hour in new cities

Each city gets two rounds of one simulated hour. Pretraining learns from both. In meta-training, as
in MetaLight, each junction takes an individual step on the first, and the gradient there on the
second is the global one (first-order MAML). Both start from the coefficients for known routes.
The result is halfway between those and the mean over the later half of the cities, since the whole
way does worse at capacity.
"""

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from random import Random
from typing import Literal

import numpy as np
import tyro

from relive.base.nested import Array
from relive.base.statistics import paired_difference
from relive.domains.traffic.actor_critic import SHARED_SPREAD, ActorCritic, NewtonSteps
from relive.domains.traffic.coefficients import GENERAL, shipped_file, to_table
from relive.domains.traffic.generator import generate_city
from relive.domains.traffic.process import Remote
from relive.domains.traffic.rounds import Rounds
from relive.domains.traffic.signals import Control

FIRST_SEED = 10**6
ROLLOUTS, SECONDS = 3, 1200  # One simulated hour.


@dataclass(frozen=True)
class Arguments:
    method: tyro.conf.Positional[Literal["pretrain", "meta", "compare"]]
    out: Path = Path("runs/traffic-fit")
    cities: int = 20
    signals: int = 12


def city_with_faults(seed: int, signals: int) -> Rounds:
    """Its detectors differ in reach, miss some vehicles, and are dead on one lane in forty."""
    random, city = Random(seed), generate_city(seed, signals, SECONDS, varied=True)
    control = Control(reach=random.choice([100, 150, 150]), missed=random.choice([0, 0, 0.1]))
    lanes = [lane for signal in Rounds(city, control).signals for lane in signal.lanes]
    dead = tuple(lane for lane in lanes if random.random() < 0.025)
    return Rounds(city, replace(control, dead_detectors=dead))


def table_of(city: Rounds, shared: Array) -> Array:
    return to_table(city.signals, dict(zip(GENERAL, shared.tolist(), strict=True)), routes=False)


def after_an_hour(city: Rounds, shared: Array, seed: int) -> Array:
    """The table after one individual step."""
    learner = ActorCritic(table_of(city, shared))
    learner.learn(city.play(learner.table, seed, ROLLOUTS))
    return learner.table


def read(path: Path) -> Array:
    coefficients = json.loads(path.read_text())
    return np.array([coefficients.get(name, 0.0) for name in GENERAL])


def compare(arguments: Arguments) -> None:
    """On the same traffic, with the geometric mean of each city's junctions as one sample."""
    losses: dict[str, list[float]] = defaultdict(list)
    for seed in range(arguments.cities):
        city = city_with_faults(seed, arguments.signals)
        for method in "pretrain", "meta":
            shared = read(arguments.out / f"{method}.json")
            tables = {"before": table_of(city, shared), "after": after_an_hour(city, shared, seed)}
            for stage, table in tables.items():
                with Remote(city.scenario, city.control, FIRST_SEED + seed) as simulation:
                    costs = simulation.call("roll_out", table, 0, 0).states[..., 0].sum(0)
                losses[f"{method} {stage}"].append(np.log1p(costs).mean())
    for pair in combinations(losses, 2):
        figures = np.exp(paired_difference(*map(losses.get, pair))[:3])
        print("{} to {}: {:.3f} ({:.3f} to {:.3f})".format(*pair, *figures))


def fit(arguments: Arguments) -> None:
    start = read(shipped_file(routes=True))
    shared, history = start.copy(), []
    steps = NewtonSteps(SHARED_SPREAD)
    for number in range(arguments.cities):
        seed = FIRST_SEED + number
        city = city_with_faults(seed, arguments.signals)
        if arguments.method == "meta":
            table = after_an_hour(city, shared, 2 * seed)
        else:
            shared += steps.step(city.play(table_of(city, shared), 2 * seed, ROLLOUTS).pooled())[0]
            table = table_of(city, shared)
        shared += steps.step(city.play(table, 2 * seed + 1, ROLLOUTS).pooled())[0]
        history.append(shared.copy())
        mean = ((start + np.mean(history[len(history) // 2 :], 0)) / 2).round(3).tolist()
        arguments.out.mkdir(parents=True, exist_ok=True)
        text = json.dumps(dict(zip(GENERAL, mean, strict=True)), indent=2)
        (arguments.out / f"{arguments.method}.json").write_text(text + "\n")
        print(f"City {number + 1} of {arguments.cities}", flush=True)


if __name__ == "__main__":
    given = tyro.cli(Arguments, description=__doc__)
    (compare if given.method == "compare" else fit)(given)
