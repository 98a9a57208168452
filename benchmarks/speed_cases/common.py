"""What the libraries share: a user's module, and how agents are scored."""

import gymnasium as gym
import numpy as np
from torch import nn

EVAL_EPISODES = 20


class OwnModule(nn.Module):
    """A user's encoder, which relive can only differentiate through autograd."""

    def __init__(self):
        super().__init__()
        self.first, self.norm, self.second = nn.Linear(4, 64), nn.LayerNorm(64), nn.Linear(64, 64)

    def forward(self, obs):
        hidden = nn.functional.silu(self.norm(self.first(obs)))
        return hidden + nn.functional.silu(self.second(hidden))


def mean_return(env_id, act):
    env, returns = gym.make(env_id), []
    for episode in range(EVAL_EPISODES):
        (obs, _), total, ended = env.reset(seed=10_000 + episode), 0.0, False
        while not ended:
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total, ended = total + float(reward), terminated or truncated
        returns.append(total)
    return float(np.mean(returns))
