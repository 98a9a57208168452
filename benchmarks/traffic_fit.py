"""Fits the shipped coefficients of the weighted pressure, on generated cities only.

    python benchmarks/traffic_fit.py pretrain     one set of coefficients for all junctions
    python benchmarks/traffic_fit.py meta         the set from which junctions adapt best

Each city gets two rounds of one simulated hour. Pretraining learns from both. In meta-training, as
in MetaLight, each junction takes an individual step on the first, and the gradient there on the
second is the global one (first-order MAML). The result is the mean over the later half of the
cities. Both start from the coefficients for known routes, and leave those against lock-ups alone.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Literal

import numpy as np
import tyro

from relive.base.nested import Array
from relive.domains.traffic.actor_critic import SHARED_SPREAD, ActorCritic, NewtonSteps
from relive.domains.traffic.coefficients import GENERAL, shipped_file, to_table
from relive.domains.traffic.generator import generate_city
from relive.domains.traffic.rounds import Rounds
from relive.domains.traffic.signals import Control

FIRST_SEED = 10**6
ROLLOUTS, SECONDS = 3, 1200  # One simulated hour.


@dataclass(frozen=True)
class Arguments:
    method: tyro.conf.Positional[Literal["pretrain", "meta"]]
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


def main(arguments: Arguments) -> None:
    start = json.loads(shipped_file(routes=True).read_text())
    shared, history = np.array([start.get(name, 0.0) for name in GENERAL]), []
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
        mean = np.mean(history[len(history) // 2 :], 0).round(3).tolist()
        arguments.out.mkdir(parents=True, exist_ok=True)
        text = json.dumps(dict(zip(GENERAL, mean, strict=True)), indent=2)
        (arguments.out / f"{arguments.method}.json").write_text(text + "\n")
        print(f"City {number + 1} of {arguments.cities}", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Arguments, description=__doc__))
