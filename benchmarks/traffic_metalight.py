"""The MetaLight study: does meta-training on Hangzhou help after one episode somewhere new?

Meta-training and pooled DQN start from random weights and see the same number of episodes. Every
adaptation is the same DQN for one simulated hour. Results are kept under --out, and whatever is
there already is not run again.
"""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import tyro
from traffic import kept

import relive
from relive.domains.traffic.env import Signals
from relive.domains.traffic.presets import PRESETS
from relive.domains.traffic.training import compare
from relive.learners.meta import MetaLight

# Scenarios are named by their number of vehicles and their plan.
TRAINING = "1448 4a", "2021 4a", "1504 4b", "1798 6a", "1247 6c", "1289 6e", "2159 8"
TESTS = {
    "new demand": ("1554 4a", "1373 8"),
    "new city": ("1350 4a", "2172 4a"),
    "new city and plan": ("1691 4c", "1790 6d"),
}
# A decision every 5 s, with the discount and the window that cover the usual seconds.
INTERVAL, RETURNS = 5, {"gamma": 0.9, "n_step": 2}
SETTINGS = {name: preset[kind] for kind, named in PRESETS.items() for name, preset in named.items()}


@dataclass(frozen=True)
class Arguments:
    data: Path = Path(os.environ.get("RELIVE_DATA", "data"))
    """The folder that holds traffic/cityflow."""
    out: Path = Path("runs/metalight-study")
    seeds: int = 3
    episodes: int = 3
    """Hours of each training scenario."""
    tests: int = 1
    """Scenarios of each kind, 1 or 2."""


def roadnet(data: Path, name: str) -> Path:
    vehicles, plan = name.split()
    (path,) = data.glob(f"traffic/cityflow/*{vehicles}/roadnet_p{plan}_lt.json")
    return path


def learn(scenarios: list[Path], algorithm: Any, episodes: int, out: Path, **options: Any) -> float:
    """Train, and return the mean delay of the episodes in which that happened."""
    with closing(Signals(scenarios, scored=True, interval=INTERVAL)) as env:
        steps = episodes * env.episode_steps * env.num_envs
        relive.train(env, algorithm, steps=steps, out=out, overwrite=True, **options)
        return fmean(score.delay for score in env.scores)


def delay(scenario: Path, run: Path) -> float:
    result = compare(scenario, run=run, seeds=1, controllers=["learned"], interval=INTERVAL)
    return result.scores["learned"][0].delay


def adapted(scenario: Path, start: Path | None, out: Path, seed: int) -> dict[str, float]:
    settings = SETTINGS["adapt"] | RETURNS | {"batch_size": 64, "learning_rate": 3e-4}
    if start is None:
        settings |= {"learning_rate": 2e-3, "initial_epsilon": 0.5, "target_every": 25}
    during = learn(
        [scenario], relive.DQN(**settings, train_every=2), 1, out, seed=seed, init_from=start
    )
    return {"during": during, "after": delay(scenario, out)}


def one_seed(arguments: Arguments, seed: int) -> dict[tuple[str, str], dict[str, float]]:
    out, training = arguments.out / f"seed-{seed}", [roadnet(arguments.data, n) for n in TRAINING]
    algorithms = {
        "MetaLight": MetaLight(**SETTINGS["meta-train"] | RETURNS),
        "pooled": relive.DQN(**SETTINGS["train"] | RETURNS | {"target_every": 25}, train_every=14),
    }
    for name, algorithm in algorithms.items():
        kept(
            out / f"{name}.json",
            learn,
            training,
            algorithm,
            arguments.episodes,
            out / name,
            seed=seed,
        )
    results = {}
    for test in (test for tests in TESTS.values() for test in tests[: arguments.tests]):
        scenario = roadnet(arguments.data, test)
        for name in (*algorithms, "scratch"):
            start, run = (out / name if name in algorithms else None), out / test / name
            found = kept(run.with_suffix(".json"), adapted, scenario, start, run, seed)
            if start:
                found["before"] = kept(run.with_suffix(".before.json"), delay, scenario, start)
            results[test, name] = found
    return results


def main(arguments: Arguments) -> None:
    by_seed = [one_seed(arguments, seed) for seed in range(arguments.seeds)]
    print("Seconds of delay a vehicle: mean (lowest to highest seed)\n")
    print("| Test | Start | Not adapted | While adapting | Adapted |\n|---|---|---|---|---|")
    for group, known in TESTS.items():
        tests = known[: arguments.tests]
        for name in "MetaLight", "pooled", "scratch":
            cells = []
            for stage in "before", "during", "after":
                if stage in by_seed[0][tests[0], name]:
                    means = [fmean(seed[test, name][stage] for test in tests) for seed in by_seed]
                    cells.append(f"{fmean(means):.1f} ({min(means):.1f} to {max(means):.1f})")
                else:
                    cells.append("")
            print(f"| {group} | {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main(tyro.cli(Arguments, description=__doc__))
