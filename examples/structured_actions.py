"""PPO on an action that other libraries reject: two different machines, and a job for each.

Six machines are each dry, dirty or switched off. The crew visits two that are on, and oils or
cleans each. The environment's spaces and its mask are all that relive needs to be told.
"""

import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete

import relive
from relive.actions import Choose

MACHINES, VISITS = 6, 2
DRY, DIRTY, OFF = range(3)  # Job 0 oils and job 1 cleans.


class Workshop(gym.Env):
    action_space = Choose(MACHINES, VISITS, Discrete(2))
    observation_space = Dict(state=MultiDiscrete([3] * MACHINES), action_mask=MultiBinary(MACHINES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.integers(2, size=MACHINES)
        self.state[self.np_random.choice(MACHINES, 2, replace=False)] = OFF
        return self.observe(), {}

    def step(self, action):
        repairs = np.sum(self.state[action["items"]] == action["sub_actions"])
        return self.observe(), float(repairs), True, False, {}

    def observe(self):
        return {"state": self.state.copy(), "action_mask": np.int8(self.state != OFF)}


with tempfile.TemporaryDirectory() as folder:
    run = relive.train(Workshop, relive.PPO(), steps=5_000, seed=0, out=Path(folder, "run"))
    env, repairs = Workshop(), []
    for seed in range(100):
        observation, _ = env.reset(seed=seed)
        action = run.agent.act(observation)
        repairs.append(env.step(action)[1])

print(f"For {observation['state']}: visit {action['items']} and do {action['sub_actions']}.")
print(f"{np.mean(repairs):.2f} repairs in {VISITS} visits; guessing makes 1.")
