import time
from functools import partial

import gymnasium as gym
import numpy as np
import sb3_contrib
import stable_baselines3 as sb3
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack

from speed_cases.common import OwnModule, make_env, mean_return


class OwnExtractor(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 64)
        self.module = OwnModule()

    def forward(self, obs):
        return self.module(obs)


KINDS = {
    "masks": sb3_contrib.MaskablePPO,
    "memory": sb3_contrib.RecurrentPPO,
    "quantiles": sb3_contrib.QRDQN,
}
NETWORKS = {
    "own": {"features_extractor_class": OwnExtractor, "net_arch": [64]},
    "memory": {"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False},
    "quantiles": {"net_arch": [256, 256], "n_quantiles": 10},
}


def train(case, variant, job, library=sb3):
    """`library` may be another with SB3's interface."""
    num_envs = 8 if case.algorithm == "ppo" else 1
    own = dict(NETWORKS.get(variant, {}))
    if case.env == "ALE/Pong-v5":
        import ale_py

        gym.register_envs(ale_py)
        env = make_atari_env(case.env, num_envs, job.seed, env_kwargs={"frameskip": 1})
        env, policy = VecFrameStack(env, 4), "CnnPolicy"
        settings = {
            "ppo": {
                "n_steps": 128,
                "n_epochs": 4,
                "batch_size": 256,
                "learning_rate": 2.5e-4,
                "clip_range": 0.1,
                "ent_coef": 0.01,
            },
            "dqn": {
                "buffer_size": 10_000,
                "learning_starts": 100,
                "target_update_interval": 1_000,
                "exploration_final_eps": 0.01,
            },
        }
    else:
        env = make_vec_env(partial(make_env, case.env, variant), num_envs, job.seed)
        policy = "MlpLstmPolicy" if variant == "memory" else "MlpPolicy"
        settings = {
            "ppo": {
                "n_steps": 32,
                "batch_size": 256,
                "n_epochs": 20,
                "gamma": 0.98,
                "gae_lambda": 0.8,
                "learning_rate": lambda left: 1e-3 * max(left, 0),
                "clip_range": lambda left: 0.2 * max(left, 0),
                "policy_kwargs": own,
            },
            "dqn": {
                "learning_rate": 2.3e-3,
                "batch_size": 64,
                "buffer_size": 100_000,
                "learning_starts": 1_000,
                "train_freq": 256,
                "gradient_steps": 128,
                "target_update_interval": 10,
                "exploration_fraction": 0.16,
                "exploration_final_eps": 0.04,
                "policy_kwargs": own or {"net_arch": [256, 256]},
            },
            "sac": {"learning_rate": 1e-3, "learning_starts": case.batch_size},
        }
    kind = KINDS.get(variant) or getattr(library, case.algorithm.upper())
    model = kind(policy, env, seed=job.seed, device="cpu", **settings[case.algorithm])
    model.set_logger(configure(job.folder, ["csv"]))
    returns = []

    def watch(local, _):
        returns.extend(info["episode"]["r"] for info in local["infos"] if "episode" in info)
        if model.num_timesteps % 1_000 < num_envs:
            job.observe(time.perf_counter() - started, np.mean(returns) if returns else None)
            returns.clear()
        return True

    started = time.perf_counter()
    model.learn(job.steps, callback=watch)
    seconds = time.perf_counter() - started

    memory = {}

    def act(obs, mask=None):
        masks = {} if mask is None else {"action_masks": mask}
        action, memory["state"] = model.predict(obs, deterministic=True, **memory, **masks)
        return action[()]

    return model.num_timesteps, seconds, partial(mean_return, case.env, act, variant, memory.clear)
