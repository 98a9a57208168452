"""The MetaLight study: which start does best after one hour of learning somewhere new?

Every start trains from random weights on the Hangzhou flows of Zang et al., for the same rounds of
two junctions. Results are kept under --out, and whatever is there is not run again.

    python benchmarks/traffic_metalight.py published      the paper's size: hours
    python benchmarks/traffic_metalight.py published --rounds 16 --seconds 1200 --rate-scale 10
"""

import os
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any, Literal

import numpy as np
import tyro
from traffic import kept

import relive
from relive.base.statistics import paired_difference
from relive.domains.traffic.env import Signals
from relive.domains.traffic.learned import compare
from relive.domains.traffic.presets import PRESETS
from relive.learners.meta import MetaLight

# Scenarios are named by their number of vehicles and their plan.
TRAINING = "1448 4a", "2021 4a", "1504 4b", "1798 6a", "1247 6c", "1289 6e", "2159 8"
TESTS = {
    "New demand": ("1554 4a", "1373 8"),
    "New city": ("1350 4a", "2172 4a"),
    "New city and plan": ("1691 4c", "1790 6d"),
}
NAMED = PRESETS["metalight"]
TASKS = {
    "published": NAMED["published"]["env_args"] | {"max_red": 3600},  # The paper has no limit.
    "own": {"interval": 5},
}
_OWN = NAMED["meta-train"]["metalight"] | {"gamma": 0.9, "n_step": 2, "train_every": 2}
TRAIN = {"published": NAMED["published"]["metalight"], "own": _OWN}
ADAPT = {
    "published": NAMED["published-adapt"]["metalight"],
    "own": _OWN
    | {"individual_updates": 0, "learning_starts": 0, "learning_rate": 3e-4}
    | {"initial_epsilon": 0.02, "final_epsilon": 0.02, "task_per_episode": False},
}
FROM_RANDOM = {"published": {}, "own": {"learning_rate": 2e-3, "initial_epsilon": 0.5}}


_TEXTBOOK = {"global_step": "textbook"}
STARTS: dict[str, dict[str, Any]] = {
    "MetaLight": {"global_step": "published"},
    "MetaLight, textbook step": _TEXTBOOK,
    "Pretrained": _TEXTBOOK | {"individual_updates": 0},
    "MAML": _TEXTBOOK | {"individual_updates": 10**6, "second_order": False},
}


@dataclass(frozen=True)
class Arguments:
    network: tyro.conf.Positional[Literal["published", "own"]]
    data: Path = Path(os.environ.get("RELIVE_DATA", "data"))
    """The folder that holds traffic/cityflow."""
    out: Path = Path("runs/metalight-study")
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    rounds: int = 100
    seconds: int = 3600
    """Of each episode in training. The warm-up shrinks with it."""
    rate_scale: float = 1
    """Multiplies the learning rates of every start's training, to make up for fewer updates."""
    starts: tuple[str, ...] = ("Random", *STARTS)


def roadnet(data: Path, name: str) -> Path:
    vehicles, plan = name.split()
    (path,) = data.glob(f"traffic/cityflow/*{vehicles}/roadnet_p{plan}_lt.json")
    return path


def learn(env_args: dict[str, Any], algorithm: MetaLight, rounds: int, **options: Any) -> Any:
    """Train, and return the delay of each episode in which that happened."""
    with closing(Signals(**env_args, scored=True)) as env:
        steps = rounds * env.episode_steps * env.num_envs
        relive.train(env, algorithm, steps=steps, overwrite=True, threads=1, **options)
        return [score.delay for score in env.scores]


def adapted(scenario: Path, network: str, start: Path | None, **options: Any) -> dict[str, float]:
    settings = ADAPT[network] | ({} if start else FROM_RANDOM[network])
    task = {"scenarios": scenario} | TASKS[network]
    (during,) = learn(task, MetaLight(**settings), 1, init_from=start, **options)
    scored = compare(
        scenario, run=options["out"], seeds=1, controllers=["learned"], **TASKS[network]
    )
    return {"during": during, "after": scored.scores["learned"][0].delay}


def trainer(arguments: Arguments, name: str) -> MetaLight:
    full, scale = MetaLight(**TRAIN[arguments.network] | STARTS[name]), arguments.rate_scale
    return replace(
        full,
        learning_starts=full.learning_starts * arguments.seconds // 3600,
        learning_rate=full.learning_rate * scale,
        individual_learning_rate=full.individual_learning_rate * scale,
    )


def one_start(arguments: Arguments, name: str, seed: int) -> dict[str, dict[str, float]]:
    network, start = arguments.network, None
    size = f"{arguments.rounds}-{arguments.seconds}-{arguments.rate_scale:g}"
    out = arguments.out / f"{network}-{size}" / f"{name} {seed}"
    if name in STARTS:
        task = {"scenarios": [roadnet(arguments.data, each) for each in TRAINING], "draw": 2}
        task |= TASKS[network] | {"end": arguments.seconds}
        job, start = (learn, task, trainer(arguments, name), arguments.rounds), out / "start"
        kept(out / "start.json", *job, out=start, seed=seed)
    return {
        test: kept(
            out / f"{test}.json",
            adapted,
            roadnet(arguments.data, test),
            network,
            start,
            out=out / test,
            seed=seed,
        )
        for tests in TESTS.values()
        for test in tests
    }


def main(arguments: Arguments) -> None:
    results = {
        (name, seed): one_start(arguments, name, seed)
        for seed in arguments.seeds
        for name in arguments.starts
    }
    for stage in "during", "after":
        print(f"\nSeconds of delay {stage} the hour: mean (lowest to highest seed)\n")
        print("| Start |", " | ".join(TESTS), "|\n" + "|---" * (len(TESTS) + 1) + "|")
        for name in arguments.starts:
            cells = []
            for tests in TESTS.values():
                means = [
                    geometric_mean(results[name, seed][test][stage] for test in tests)
                    for seed in arguments.seeds
                ]
                cells.append(f"{fmean(means):.0f} ({min(means):.0f} to {max(means):.0f})")
            print(f"| {name} |", " | ".join(cells), "|")
        logs = {
            name: [
                np.log([test[stage] for test in results[name, seed].values()]).mean()
                for seed in arguments.seeds
            ]
            for name in arguments.starts
        }
        for name in [name for name in logs if name != "MetaLight" and "MetaLight" in logs]:
            ratio = np.exp(paired_difference(logs["MetaLight"], logs[name])[:3])
            print("MetaLight to {}: {:.2f} (95% interval {:.2f} to {:.2f})".format(name, *ratio))


if __name__ == "__main__":
    main(tyro.cli(Arguments, description=__doc__))
