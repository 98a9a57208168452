"""What each default of DQN and SAC is worth: the score with that one turned off, at equal steps."""

import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from typing import Literal

import tyro

import relive

EPISODES = 30
SHARED = [{}, {"n_step": 1}, {"layer_norm": False}, {"normalize_rewards": False}]
STUDIES = {
    "dqn": ("LunarLander-v3", 100_000, [*SHARED, {"advantage_learning": 0}]),
    "sac": ("HalfCheetah-v5", 40_000, [*SHARED, {"bins": 0}, {"normalize_observations": False}]),
}


def score(algorithm, change, seed):
    env, steps, _ = STUDIES[algorithm]
    settings = getattr(relive, algorithm.upper())(**change)
    with tempfile.TemporaryDirectory() as out:
        relive.train(env, settings, steps=steps, seed=seed, preset=None, out=out)
        return statistics.fmean(relive.evaluate(out, episodes=EPISODES))


def main(algorithm: Literal["dqn", "sac"], /, seeds: int = 3, default_seeds: int = 5):
    """Print each seed's score on fresh episodes, as a Markdown table.

    Args:
        algorithm: Whose defaults to turn off.
        seeds: How many for each change, from 0.
        default_seeds: How many for the defaults themselves.
    """

    def seeds_for(change):
        return range(seeds if change else default_seeds)

    env, steps, changes = STUDIES[algorithm]
    print(f"| {env}, {steps:,} steps | Median | Seeds |\n|---|--:|---|")
    with ProcessPoolExecutor() as pool:
        runs = [
            [pool.submit(score, algorithm, change, seed) for seed in seeds_for(change)]
            for change in changes
        ]
        for change, own in zip(changes, runs, strict=True):
            scores = [run.result() for run in own]
            name = ", ".join(f"`{key}={value}`" for key, value in change.items()) or "defaults"
            listed = ", ".join(f"{one:.0f}" for one in scores)
            print(f"| {name} | {statistics.median(scores):.0f} | {listed} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
