"""What the sampler does to learning, with all else at its default.

    python benchmarks/samplers.py --out DIR [--tasks chain LunarLander ...]

A score is the mean return of training episodes, over the whole run, so it counts how soon an agent
learns. At equal time, every run is cut off where the quickest sampler's run ended. Runs that are
already in `--out` are used again.
"""

import functools
import json
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import tyro

import relive
from relive.base.statistics import interquartile_mean

LINES = 40
SAMPLERS = {name: {"sampler": name} for name in ("uniform", "shuffled", "proportional", "rank")}
SAMPLERS["greedy"] = {"sampler": "greedy", "priority_aging": 0}
SAMPLERS["greedy, aging"] = {"sampler": "greedy"}


class Chain(gym.Env):
    """Only one of two actions leads on from each state, and only the last step pays.

    The other action ends the episode, with a reward of mean 0 and deviation `noise`.
    """

    def __init__(self, length=8, noise=0.0):
        self.observation_space = gym.spaces.Discrete(length + 1)
        self.action_space = gym.spaces.Discrete(2)
        self._onward, self._noise = np.random.default_rng(0).integers(2, size=length), noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._place = 0
        return 0, {}

    def step(self, action):
        if action != self._onward[self._place]:
            return self._place, self._noise * self.np_random.normal(), True, False, {}
        self._place += 1
        arrived = self._place == len(self._onward)
        return self._place, float(arrived), arrived, False, {}


class Task(NamedTuple):
    env: Any
    algorithm: Any
    steps: int
    seeds: int
    run_settings: Any = ()


# Random steps find the reward a few times. What counts is how soon the updates make use of them.
_CHAIN_DQN = functools.partial(
    relive.DQN,
    hidden=(64,),
    learning_starts=4_000,
    exploration_fraction=0,
    n_step=1,
    batch_size=32,
    train_every=8,
    target_every=20,
)
TASKS = {
    "chain": Task(Chain, _CHAIN_DQN, 12_000, 10, {"num_envs": 16}),
    "noisy-chain": Task(
        functools.partial(Chain, noise=0.1), _CHAIN_DQN, 12_000, 10, {"num_envs": 16}
    ),
    "LunarLander": Task("LunarLander-v3", relive.DQN, 60_000, 5),
    "Pendulum": Task("Pendulum-v1", relive.SAC, 6_000, 5),
    "Breakout": Task("ALE/Breakout-v5", relive.DQN, 51_200, 2),
    "Qbert": Task("ALE/Qbert-v5", relive.DQN, 51_200, 2),
}


def learning_curve(task, settings, seed):
    """Rows of processor seconds and mean return, at even distances in steps."""
    rows = []

    def note(line):
        rows.append((time.process_time(), line.get("return", np.nan)))

    with tempfile.TemporaryDirectory() as out:
        periods = {"log_every": task.steps // LINES, "eval_episodes": 0, **dict(task.run_settings)}
        algorithm = task.algorithm(**settings)
        relive.train(
            task.env, algorithm, steps=task.steps, seed=seed, out=out, callback=note, **periods
        )
    return (np.array(rows) - [rows[0][0], 0]).tolist()


def curves_of(name, sampler, out):
    """`[seeds, LINES, 2]`"""
    paths = [out / f"{name}-{sampler}-{seed}.json" for seed in range(TASKS[name].seeds)]
    for seed, path in enumerate(paths):
        if not path.exists():
            path.write_text(json.dumps(learning_curve(TASKS[name], SAMPLERS[sampler], seed)))
    return np.array([json.loads(path.read_text()) for path in paths])


def with_interval(scores):
    return "{:.3g} ({:.3g} to {:.3g})".format(*interquartile_mean(scores))


def main(out: Path, tasks: tuple[str, ...] = tuple(TASKS), samplers: tuple[str, ...] = ()):
    """Print interquartile means over seeds, with 95% intervals."""
    out.mkdir(parents=True, exist_ok=True)
    print("| Task | Sampler | Equal steps | Equal time | Last fifth | Seconds |")
    print("|---|---|--:|--:|--:|--:|")
    for name in tasks:
        curves = {sampler: curves_of(name, sampler, out) for sampler in samplers or SAMPLERS}
        taken = {sampler: np.median(curve[:, -1, 0]) for sampler, curve in curves.items()}
        for sampler, curve in curves.items():
            returns = curve[..., 1]
            in_time = round(LINES * min(taken.values()) / taken[sampler])
            spans = returns, returns[:, :in_time], returns[:, -LINES // 5 :]
            cells = " | ".join(with_interval(np.nanmean(span, 1)) for span in spans)
            print(f"| {name} | {sampler} | {cells} | {taken[sampler]:.1f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
