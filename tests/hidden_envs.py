"""Small environments whose observation may or may not be their whole state."""

from collections import deque

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Echo(gym.Env):
    """Name the symbol that was shown `delay` steps ago."""

    observation_space = action_space = Discrete(2)

    def __init__(self, delay=2, length=12):
        self.delay, self.length = delay, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = [int(self.np_random.integers(2))]
        return self.shown[-1], {}

    def step(self, action):
        paid = len(self.shown) > self.delay and action == self.shown[-1 - self.delay]
        self.shown.append(int(self.np_random.integers(2)))
        return self.shown[-1], float(paid), False, len(self.shown) > self.length, {}


class Shifts(gym.Env):
    """Fully observed. The hour starts again after 23, as earlier steps would also tell."""

    observation_space, action_space = Box(-np.inf, np.inf, (4,), np.float32), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        return self.observe(), self.np_random.normal(action), False, self.steps == 48, {}

    def observe(self):
        return np.float32([self.steps % 24, *self.np_random.normal(100, 20, 3)])


class Tank(gym.Env):
    """Hold a level of 150 cm. The inflow may arrive late, and the gauge may be noisy."""

    observation_space = Box(-np.inf, np.inf, (1,), np.float32)
    action_space = Box(0, 600, (1,), np.float32)

    def __init__(self, delay=0, noise=0.0):
        self.delay, self.noise = delay, noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.steps = self.np_random.uniform(130, 170), 0
        self.on_its_way = deque([300.0] * self.delay)
        return self.observe(), {}

    def step(self, action):
        self.on_its_way.append(float(action[0]))
        outflow = 15 * np.sqrt(max(self.level, 0) / 150) + self.np_random.normal()
        self.level += 0.05 * self.on_its_way.popleft() - outflow
        self.steps += 1
        return self.observe(), -abs(self.level - 150), False, self.steps == 50, {}

    def observe(self):
        return np.float32([self.level + self.noise * self.np_random.normal()])
