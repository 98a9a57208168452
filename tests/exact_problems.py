"""Small problems that can be solved exactly, and logs of them."""

import csv
import math
from dataclasses import dataclass

import gymnasium as gym
import numpy as np


@dataclass
class Problem:
    """S states, A actions and K outcomes of chance. A policy is [S, A] probabilities."""

    features: np.ndarray  # [S, features]
    first: np.ndarray  # [S]
    chance: np.ndarray  # [S, A, K]
    following: np.ndarray  # [S, A, K]
    reward: np.ndarray  # [S, A, K]
    final: np.ndarray  # [S]: whether reaching it terminates
    horizon: int
    usual: np.ndarray  # the policy that makes the log

    def _backup(self, values):
        ahead = np.where(self.final, 0, values)[self.following]
        return (self.chance * (self.reward + ahead)).sum(2)

    def value(self, policy=None):
        """An episode's expected return; without a policy, the best that any can reach."""
        values = np.zeros(len(self.first))
        for _ in range(self.horizon):
            q = self._backup(values)
            values = q.max(1) if policy is None else (policy * q).sum(1)
        return float(self.first @ values)

    def policy_of(self, agent):
        return np.eye(self.chance.shape[1])[agent.act(self.features.astype(np.float32))]

    def gap_closed(self, agent):
        usual = self.value(self.usual)
        return (self.value(self.policy_of(agent)) - usual) / (self.value() - usual)

    def rows(self, episodes, seed):
        """A header, and a row for each step of the usual policy."""
        rng = np.random.default_rng(seed)

        def draw(chances):
            return (rng.random((len(chances), 1)) > chances.cumsum(1)[:, :-1]).sum(1)

        alive = np.arange(episodes)
        state, steps = draw(np.tile(self.first, (episodes, 1))), []
        for time in range(self.horizon):
            action = draw(self.usual[state])
            outcome = state, action, draw(self.chance[state, action])
            ended = self.final[self.following[outcome]]
            numbers = action, self.reward[outcome], ended, self.usual[state, action]
            steps.append(np.c_[alive, np.full(len(alive), time), *numbers, self.features[state]])
            alive, state = alive[~ended], self.following[outcome][~ended]
        table = np.concatenate(steps)
        header = ["episode", "step", "action", "reward", "terminated", "probability"]
        header += [f"obs_{number}" for number in range(self.features.shape[1])]
        table = table[np.argsort(table[:, 0], kind="stable")].tolist()
        return [header, *([f"{cell:.6g}" for cell in row] for row in table)]

    def write(self, path, episodes, seed=0):
        return write_rows(path, self.rows(episodes, seed))


def write_rows(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def _poisson(mean, count):
    chances = np.array([mean**k / math.factorial(k) for k in range(count)])
    return chances / chances.sum()


def _mostly(actions, count, epsilon):
    return (1 - epsilon) * np.eye(count)[actions] + epsilon / count


def inventory(epsilon=0.3, room=20, orders=8, horizon=30):
    """Each day an order arrives, and then customers. The log's shop orders late and little."""
    stock, order, demand = np.ogrid[: room + 1, :orders, :12]
    held = np.minimum(stock + order, room)
    sold = np.minimum(held, demand)
    reward = 4.0 * sold - 2 * order - 3 * (order > 0) - 0.2 * (held - sold)
    levels = np.arange(room + 1)
    return Problem(
        levels[:, None],
        (levels < 6) / 6,
        np.broadcast_to(_poisson(4, 12), reward.shape),
        held - sold,
        reward,
        np.zeros(room + 1, bool),
        horizon,
        _mostly(np.where(levels < 3, 3, 0), orders, epsilon),
    )


def queues(epsilon=0.5, room=7, horizon=50):
    """One server, and two queues of which the second is the costlier. The log serves the longer."""
    one, two, serve, event = np.ogrid[: room + 1, : room + 1, :2, :4]
    first = np.clip(one + (event == 0) - ((event >= 2) & (serve == 0)), 0, room)
    second = np.clip(two + (event == 1) - ((event == 2) & (serve == 1)), 0, room)
    lengths = np.indices((room + 1, room + 1)).reshape(2, -1).T
    shape = len(lengths), 2, 4
    return Problem(
        lengths,
        (lengths.max(1) < 3) / 9,
        np.broadcast_to([0.15, 0.2, 0.45, 0.2], shape),
        (first * (room + 1) + second).reshape(shape),
        -(first + 4.0 * second).reshape(shape),
        np.zeros(len(lengths), bool),
        horizon,
        _mostly(lengths.argmax(1), 2, epsilon),
    )


def corridor(epsilon=0.6, length=8, horizon=40):
    """A slippery walk between a small prize and a large one, either of which ends it."""
    place, action, slips = np.ogrid[:length, :2, :2]
    following = np.clip(place + np.where(action != slips, 1, -1), 0, length - 1)
    places = np.arange(length)
    return Problem(
        places[:, None],
        np.isin(places, (2, 3)) / 2,
        np.broadcast_to([0.8, 0.2], following.shape),
        following,
        (following == 0) + 10.0 * (following == length - 1) - 0.1,
        np.isin(places, (0, length - 1)),
        horizon,
        _mostly(np.zeros(length, int), 2, epsilon),
    )


class AsEnv(gym.Env):
    """A problem to play."""

    def __init__(self, problem=None):
        self.problem = problem or inventory()
        self.observation_space = gym.spaces.Box(0, 100, self.problem.features.shape[1:])
        self.action_space = gym.spaces.Discrete(self.problem.chance.shape[1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.choice(len(self.problem.first), p=self.problem.first)
        self.time = 0
        return self.problem.features[self.state].astype(np.float32), {}

    def step(self, action):
        problem, self.time = self.problem, self.time + 1
        chances = problem.chance[self.state, action]
        outcome = self.state, action, self.np_random.choice(len(chances), p=chances)
        self.state = int(problem.following[outcome])
        obs, ended = problem.features[self.state].astype(np.float32), problem.final[self.state]
        return obs, problem.reward[outcome], bool(ended), self.time == problem.horizon, {}
