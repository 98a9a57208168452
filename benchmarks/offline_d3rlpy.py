"""d3rlpy's side of `offline_datasets.py`, which runs this in an environment of its own.

IQL has the settings of the paper's locomotion tasks, and discrete CQL the package's own.
"""

import json
import sys
import time

import d3rlpy
import gymnasium as gym
import numpy as np
import torch
from d3rlpy.preprocessing import ReturnBasedRewardScaler, StandardObservationScaler


def main(env_id, file, seconds, seed, episodes, evaluation_seed):
    torch.set_num_threads(1)
    d3rlpy.seed(int(seed))
    env = gym.make(env_id)
    obs, action, reward, terminated, truncated = np.load(file).values()
    dataset = d3rlpy.dataset.MDPDataset(obs, action, reward.astype("f4"), terminated, truncated)
    scaled = {"observation_scaler": StandardObservationScaler()}
    if isinstance(env.action_space, gym.spaces.Discrete):
        config = d3rlpy.algos.DiscreteCQLConfig(**scaled)
    else:
        rewards = ReturnBasedRewardScaler(multiplier=1_000)
        config = d3rlpy.algos.IQLConfig(**scaled, reward_scaler=rewards)
    learner, updates = config.create(), 0
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    started = None  # Its start-up is free.
    for _ in learner.fitter(dataset, 10**8, n_steps_per_epoch=100, **quiet):
        updates, started = updates + 100, started or time.process_time()
        if (spent := time.process_time() - started) >= float(seconds):
            break
    total = 0.0
    for episode in range(int(episodes)):
        obs, _ = env.reset(seed=int(evaluation_seed) + episode)
        ended = False
        while not ended:
            obs, reward, terminated, truncated, _ = env.step(learner.predict(obs[None])[0])
            total, ended = total + float(reward), terminated or truncated
    print(json.dumps({"return": total / int(episodes), "seconds": spent, "updates": updates}))


if __name__ == "__main__":
    main(*sys.argv[1:])
