"""Sparse and deceptive rewards. `info["found"]` marks the step that earns the large one."""

import math
from functools import cache

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from .task import Task, clip, floats, meters

FLOOR = (
    "#################",
    "#S....#....#....#",
    "#.....#....#....#",
    "#..d.......#..P.#",
    "#.....#....#....#",
    "#.....#.........#",
    "#.....#....#....#",
    "#################",
)
MOVES = (-1, 0), (1, 0), (0, -1), (0, 1)
CELL_METRES = 2.5


class Warehouse(gym.Env):
    """A decoy. A pallet two rooms away pays 50 and a nearby box 2. Either ends the trip."""

    observation_space = meters(2)
    action_space = Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column = self.np_random.integers(1, 3, 2).tolist()
        self.steps = 0
        return floats(self.row * CELL_METRES, self.column * CELL_METRES), {}

    def step(self, action):
        down, right = MOVES[action]
        if FLOOR[self.row + down][self.column + right] != "#":
            self.row, self.column = self.row + down, self.column + right
        self.steps += 1
        cell = FLOOR[self.row][self.column]
        reward = {"d": 2.0, "P": 50.0}.get(cell, 0.0)
        position = floats(self.row * CELL_METRES, self.column * CELL_METRES)
        return position, reward, reward > 0, self.steps == 80, {"found": cell == "P"}


@cache
def routes(goal):
    """The first move of a shortest path from each cell, by breadth-first search."""
    cells = [(r, line.index(goal)) for r, line in enumerate(FLOOR) if goal in line]
    moves = {}
    for row, column in cells:
        for move, (down, right) in enumerate(MOVES):
            before = row - down, column - right
            if before not in moves and FLOOR[before[0]][before[1]] in ".S":
                moves[before] = move
                cells.append(before)
    return moves


def fetch_box(observation):
    return routes("d")[tuple(round(x / CELL_METRES) for x in observation.tolist())]


def fetch_pallet(observation):
    return routes("P")[tuple(round(x / CELL_METRES) for x in observation.tolist())]


class Bell(gym.Env):
    """A cost on trying. A weak motor must swing a bell up to 100 degrees, and its power costs."""

    observation_space = meters(2)  # Degrees, and degrees a second.
    action_space = Box(-40, 40, (1,), np.float32)  # N m

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angle, self.speed, self.steps = self.np_random.uniform(-0.1, 0.1), 0.0, 0
        return floats(math.degrees(self.angle), 0), {}

    def step(self, action):
        effort = clip(action[0], -40, 40) / 40
        self.speed += 0.2 * (0.7 * effort - 4 * math.sin(self.angle) - 0.05 * self.speed)
        self.angle += 0.2 * self.speed
        self.steps += 1
        rung = abs(self.angle) > math.radians(100)
        observation = floats(math.degrees(self.angle), math.degrees(self.speed))
        return observation, 100 * rung - 0.05 * effort**2, rung, self.steps == 120, {"found": rung}


def motor_off(observation):
    return floats(0)


def pump_energy(observation):
    return floats(math.copysign(40, observation[1]))


class StartUp(gym.Env):
    """A combination lock. A boiler starts in nine stages, each by one of three valves.

    A wrong valve trips it back to cold. Action 3 vents steam for a small, sure income.
    """

    observation_space = Box(np.float32([0, 0]), np.float32([100, 600]))  # bar and °C
    action_space = Discrete(4)
    VALVES, VENT = (1, 0, 2, 2, 0, 1, 2, 0, 1), 3

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stage = self.steps = 0
        return self.observe(), {}

    def step(self, action):
        if action != self.VENT:
            self.stage = self.stage + 1 if action == self.VALVES[self.stage] else 0
        self.steps += 1
        online = self.stage == len(self.VALVES)
        reward = 500.0 * online + 0.5 * (action == self.VENT)
        return self.observe(), float(reward), online, self.steps == 40, {"found": online}

    def observe(self):
        noise = self.np_random.uniform
        return floats(5 + 9 * self.stage + noise(-1, 1), 90 + 45 * self.stage + noise(-8, 8))


def vent(observation):
    return StartUp.VENT


class StartUpProcedure:
    """Vents for as long as that leaves time to start."""

    def reset(self):
        self.steps = 0

    def act(self, observation):
        self.steps += 1
        if self.steps <= 40 - len(StartUp.VALVES):
            return StartUp.VENT
        return StartUp.VALVES[round((float(observation[0]) - 5) / 9)]


TASKS = [
    Task("warehouse", "sparse", Warehouse, fetch_box, fetch_pallet, episodes=50),
    Task("bell", "sparse", Bell, motor_off, pump_energy, episodes=50),
    Task("start_up", "sparse", StartUp, vent, StartUpProcedure, held_out=True, episodes=50),
]
