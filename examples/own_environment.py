"""Your own environment and your own encoder, with an action mask."""

import gymnasium as gym
import numpy as np
from torch import nn

import relive


class Nim(gym.Env):
    """Take 1 to 3 stones in turn with a perfect player. Whoever takes the last one wins."""

    observation_space = gym.spaces.Discrete(12)
    action_space = gym.spaces.Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stones = int(self.np_random.choice([9, 10, 11]))
        return self.stones, {}

    def action_masks(self):
        return np.arange(1, 4) <= self.stones

    def step(self, action):
        self.stones -= action
        if self.stones == 0:
            return 0, 1.0, True, False, {}
        self.stones -= self.stones % 4 or 1
        return self.stones, -float(self.stones == 0), self.stones == 0, False, {}


encoder = nn.Sequential(nn.Linear(12, 32), nn.GELU())  # A Discrete observation arrives one-hot.
run = relive.train(Nim, relive.DQN(encoder=encoder, hidden=(32,)), steps=3_000)

env = Nim()
stones, _ = env.reset(seed=0)
taken = run.agent.act(stones, mask=env.action_masks())
print(f"From {stones} stones the agent takes {taken}, leaving a multiple of 4.")
assert (stones - taken) % 4 == 0
