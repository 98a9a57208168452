"""Rules and wrappers that a command can name, and a task for them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Market(gym.Env):
    """One step, whose reward is mostly luck. Action 1 adds `edge`, and action 2 is illegal."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(3)

    def __init__(self, edge=1.0):
        self.edge = edge

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {"action_mask": np.int8([1, 1, 0])}

    def step(self, action):
        assert action < 2
        luck = self.np_random.normal(0, 100)
        info = {"luck": luck, "why": "=1+1" if action else 'a, "b"\nü'}
        return np.zeros(1, np.float32), luck + self.edge * action, True, False, info


def buy(_):
    return 1


class Hold:
    def act(self, observation):
        return 0


def perfect(observation):
    return int(observation[0])


class Shaped(gym.RewardWrapper):
    def reward(self, reward):
        return reward + 10_000
