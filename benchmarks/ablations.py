"""What each default of DQN and SAC is worth: the score with that one turned off, at equal steps."""

import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Literal

import tyro

import relive

EPISODES = 30
SHARED = [{}, {"n_step": 1}, {"layer_norm": False}, {"normalize_rewards": False}]
FOR_ANT = {"n_step": 1, "train_every": 2, "learning_starts": 5_000}
FOR_A_BODY = {"sampler": "proportional", "damp_spikes": True, "action_gain": 3.0}
PLAIN = {"sampler": "uniform", "damp_spikes": False, "action_gain": 1.0}
STUDIES = {
    "dqn": (relive.DQN, "LunarLander-v3", 100_000, [*SHARED, {"advantage_learning": 0}]),
    "sac": (
        relive.SAC,
        "HalfCheetah-v5",
        40_000,
        [*SHARED, {"bins": 0}, {"normalize_observations": False}],
    ),
    "joints": (
        partial(relive.SAC, **FOR_ANT, **FOR_A_BODY),
        "Ant-v5",
        160_000,
        [{}, {"damp_spikes": False}, {"action_gain": 1.0}, PLAIN],
    ),
}


def score(study, change, seed):
    make, env, steps, _ = STUDIES[study]
    settings, num_envs = make(**change), 8 if study == "joints" else None
    with tempfile.TemporaryDirectory() as out:
        relive.train(env, settings, steps=steps, seed=seed, num_envs=num_envs, preset=None, out=out)
        return statistics.fmean(relive.evaluate(out, episodes=EPISODES))


def main(study: Literal["dqn", "sac", "joints"], /, seeds: int = 3, default_seeds: int = 5):
    """Print each seed's score on fresh episodes, as a Markdown table.

    Args:
        study: Whose defaults to turn off.
        seeds: How many for each change, from 0.
        default_seeds: How many for the defaults themselves.
    """

    def seeds_for(change):
        return range(seeds if change else default_seeds)

    _, env, steps, changes = STUDIES[study]
    print(f"| {env}, {steps:,} steps | Median | Seeds |\n|---|--:|---|")
    with ProcessPoolExecutor() as pool:
        runs = [
            [pool.submit(score, study, change, seed) for seed in seeds_for(change)]
            for change in changes
        ]
        for change, own in zip(changes, runs, strict=True):
            scores = [run.result() for run in own]
            name = ", ".join(f"`{key}={value}`" for key, value in change.items()) or "defaults"
            listed = ", ".join(f"{one:.0f}" for one in scores)
            print(f"| {name} | {statistics.median(scores):.0f} | {listed} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
