"""RLtools takes continuous actions only. It needs a C++ compiler, and OpenBLAS to be fast."""

import os
import time
from functools import partial

import gymnasium as gym
import numpy as np

from speed_cases.common import mean_return


def train(case, variant, job):
    os.environ["RL_TOOLS_DISABLE_MKL"] = "1"  # It cannot load MKL beside torch.
    import rltools

    def make():
        env = gym.wrappers.RescaleAction(gym.make(case.env), -1, 1)
        env.reset(seed=job.seed)
        return env

    module = rltools.SAC(
        make,
        enable_evaluation=False,
        STEP_LIMIT=job.steps,
        N_WARMUP_STEPS=case.batch_size,
        ALPHA=1.0,
        interface_name=f"width_{case.width}",
        ACTOR_BATCH_SIZE=case.batch_size,
        CRITIC_BATCH_SIZE=case.batch_size,
        ACTOR_HIDDEN_DIM=case.width,
        CRITIC_HIDDEN_DIM=case.width,
    )
    state, started = module.State(job.seed), time.perf_counter()
    job.observe(0.0, None)
    while not state.step():
        pass
    seconds, high = time.perf_counter() - started, gym.make(case.env).action_space.high

    def act(obs):
        return high * np.array(state.action(obs), np.float32)

    return job.steps, seconds, partial(mean_return, case.env, act)
