"""How many steps a log saves online. `--out` is that of `offline_datasets.py`, which runs first."""

import statistics
import tempfile
from pathlib import Path

import tyro

import relive

WANTED = {"LunarLander-v3": 200, "Hopper-v5": 1_500, "Walker2d-v5": 1_500}
BUDGET, EVERY = 100_000, 2_500


def evaluations(env, seed, **start):
    """The mean return of ten episodes by step, up to the first that is as high as wanted."""
    scores = {}

    def note(line):
        if "eval_return" in line:
            scores[line["step"]] = line["eval_return"]
        return line.get("eval_return", 0) < WANTED[env]

    with tempfile.TemporaryDirectory() as out:
        periods = {"steps": BUDGET, "eval_every": EVERY, "eval_episodes": 10}
        relive.train(env, seed=seed, out=out, callback=note, **periods, **start)
    return scores


def main(env: str, /, out: Path, seeds: int = 3, only: str | None = None):
    """Print the steps that each start needs, and its lowest evaluation on the way."""
    name = f"{env}-mixed-v0"
    starts = {
        "init_from": lambda seed: {"init_from": out / "runs" / name / f"seed-{seed}" / "relive"},
        "data": lambda seed: {"data": out / "data" / name},
        "scratch": lambda seed: {},
    }
    for start in [only] if only else starts:
        runs = [evaluations(env, seed, **starts[start](seed)) for seed in range(seeds)]
        steps = [max(scores) for scores in runs]
        lowest = [round(min(scores.values())) for scores in runs]
        print(f"{env}, {start}: {statistics.median(steps):,} {steps}; lowest {lowest}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
