"""A training loop of your own on relive's collector and store: tabular Q-learning.

The collector hides the autoreset mode, so no reset-only step is stored. The store's `discount` is
0 at termination and not at truncation, so the target is right in both cases.
"""

import gymnasium as gym
import numpy as np

from relive import Collector
from relive.replay import Replay

envs = gym.make_vec("FrozenLake-v1", num_envs=8, is_slippery=False, max_episode_steps=30)
collector = Collector(envs, seed=0)
replay = Replay(20_000, num_envs=8, gamma=0.9, seed=0)
rng = np.random.default_rng(0)
values = np.zeros((16, 4))

for _ in range(2_000):
    step = collector.step(rng.integers(4, size=len(collector.obs)))
    replay.add(**step._asdict())

    batch = replay.sample(64)
    values[batch.obs, batch.action] = batch.reward + batch.discount * values[batch.next_obs].max(1)

print(f"The start is worth {values[0].max():.4f}; the goal is 6 steps away, and 0.9^5 = 0.5905.")
assert np.isclose(values[0].max(), 0.9**5)
