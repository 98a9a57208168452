"""Dispatching: choose the next job for one machine, to minimise weighted tardiness.

    python examples/dispatching.py [MINUTES]

Jobs of three families arrive at random, and a change of family costs a setup. The agent is
compared with ATCS (apparent tardiness cost with setups), a strong dispatching rule. Action i takes
the job in row i, so relive scores each job with one shared network: see docs/lists.md.
"""

import sys

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Sequence

import relive

QUEUE, SETUP_MINUTES = 12, 6.0


class JobShop(gym.Env):
    """Each of the first 12 waiting jobs is a row: duration, slack, weight and setup time."""

    action_space = Discrete(QUEUE)

    def __init__(self, padded=False, load=0.8, jobs=60):
        self.padded, self.load, self.jobs = padded, load, jobs
        if padded:
            rows = Box(-np.inf, np.inf, (QUEUE, 4), np.float32)
        else:
            rows = Sequence(Box(-np.inf, np.inf, (4,), np.float32), stack=True)
        self.observation_space = Dict(jobs=rows, action_mask=MultiBinary(QUEUE))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        random, count = self.np_random, self.jobs
        self.duration = random.uniform(2, 18, count)
        self.arrival = np.cumsum(random.exponential(10 / self.load, count))
        self.due = self.arrival + self.duration * random.uniform(1, 6, count)
        self.weight = random.choice([1.0, 2.0, 5.0], count)
        self.family = random.integers(3, size=count)
        self.open = np.ones(count, bool)
        self.now, self.tooling, self.late_jobs = self.arrival[0], 0, 0
        return self.observe(), {}

    def step(self, action):
        job, started = self.queue[action], self.now
        setup = SETUP_MINUTES * (self.family[job] != self.tooling)
        self.now += setup + self.duration[job]
        self.tooling = self.family[job]
        overdue = np.maximum(0, self.now - np.maximum(started, self.due[self.open]))
        tardiness = float(self.weight[self.open] @ overdue)
        self.open[job] = False
        self.late_jobs += int(self.now > self.due[job])
        finished = not self.open.any()
        if not finished:
            self.now = max(self.now, self.arrival[self.open].min())
        info = {"setup": setup, "late_jobs": self.late_jobs}
        return self.observe(), -tardiness, finished, False, info

    def observe(self):
        self.queue = queue = np.flatnonzero(self.open & (self.arrival <= self.now))[:QUEUE]
        count, duration = len(queue), self.duration[queue]
        rows = np.zeros((QUEUE if self.padded else count, 4), np.float32)
        rows[:count, 0] = duration
        rows[:count, 1] = self.due[queue] - self.now - duration
        rows[:count, 2] = self.weight[queue]
        rows[:count, 3] = SETUP_MINUTES * (self.family[queue] != self.tooling)
        return {"jobs": rows, "action_mask": np.int8(np.arange(QUEUE) < count)}


def atcs(observation):
    """Weight per minute of work, discounted for slack and for setup time."""
    duration, slack, weight, setup = observation["jobs"][: observation["action_mask"].sum()].T
    return int(np.argmax(weight / duration * np.exp(-np.maximum(slack, 0) / 20 - setup / 4)))


if __name__ == "__main__":
    run = relive.train(JobShop, minutes=float(sys.argv[1]) if sys.argv[1:] else 2, baseline=atcs)
    for load in 0.7, 0.9:  # It was trained at 0.8.
        found = relive.compare(run.agent, atcs, JobShop, episodes=100, env_args={"load": load})
        print(
            f"At a load of {load}, the agent saves {found.difference:,.0f} weighted minutes "
            f"of tardiness against ATCS (95% interval {found.low:,.0f} to {found.high:,.0f})."
        )
