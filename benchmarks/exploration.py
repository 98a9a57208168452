"""Hard exploration and memory with no settings: Deep Sea, MiniGrid and POPGym."""

import statistics
import tempfile
import time
from functools import partial

import gymnasium as gym
import numpy as np
import tyro

import relive


class DeepSea(gym.Env):
    """As in bsuite (Osband et al., 2020). One sequence of actions in 2 ** size earns 0.99."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, size):
        self.size = size
        self.observation_space = gym.spaces.Box(0, 1, (size, size), np.float32)
        self.rightwards = np.random.default_rng(42).integers(2, size=(size, size))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = self.column = 0
        return self.observe(), {}

    def step(self, action):
        right, last = action == self.rightwards[self.row, self.column], self.size - 1
        reward = right * ((self.column == last) - 0.01 / self.size)
        self.row, self.column = self.row + 1, min(max(self.column + (1 if right else -1), 0), last)
        return self.observe(), float(reward), self.row == self.size, False, {}

    def observe(self):
        plane = np.zeros((self.size, self.size), np.float32)
        plane[self.row : self.row + 1, self.column] = 1
        return plane


TASKS = {
    "deep-sea": (partial(DeepSea, 20), 5),
    "key-corridor": (partial(gym.make, "minigrid:MiniGrid-KeyCorridorS3R2-v0"), 10),
    "four-rooms": (partial(gym.make, "minigrid:MiniGrid-MultiRoom-N4-S5-v1"), 10),
    "six-rooms": (partial(gym.make, "minigrid:MiniGrid-MultiRoom-N4-S5-v0"), 10),
    "repeat-previous": (partial(gym.make, "popgym:popgym-RepeatPreviousEasy-v0"), 5),
    "noisy-pole": (partial(gym.make, "popgym:popgym-NoisyPositionOnlyCartPoleEasy-v0"), 5),
}
"""With their budgets in minutes. Version 0 of MultiRoom has six rooms, despite its name."""


def main(tasks: tuple[str, ...] = tuple(TASKS), seeds: int = 3, cpu_seconds: float | None = None):
    """Print the mean of 100 fresh episodes for each seed from 0.

    Args:
        tasks: Which to run.
        seeds: How many runs of each.
        cpu_seconds: A budget in CPU time, for a busy machine, in place of each task's own.
    """
    if cpu_seconds:
        time.perf_counter = time.process_time
    for name in tasks:
        env, minutes = TASKS[name]
        minutes = cpu_seconds / 60 if cpu_seconds else minutes
        for seed in range(seeds):
            with tempfile.TemporaryDirectory() as out:
                run = relive.train(env, minutes=minutes, seed=seed, out=out)
                score = statistics.fmean(relive.evaluate(run.agent, env, episodes=100))
            print(f"{name}, seed {seed}: {score:.3f} after {run.steps:,} steps", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
