"""What the libraries share: a user's module, the environments, and how agents are scored."""

import gymnasium as gym
import numpy as np
from torch import nn

EVAL_EPISODES = 20


class OwnModule(nn.Module):
    """A user's encoder."""

    def __init__(self):
        super().__init__()
        self.first, self.norm, self.second = nn.Linear(4, 64), nn.LayerNorm(64), nn.Linear(64, 64)

    def forward(self, obs):
        hidden = nn.functional.silu(self.norm(self.first(obs)))
        return hidden + nn.functional.silu(self.second(hidden))


class WithMasks(gym.Wrapper):
    """Taxi, with its legal actions where both libraries look for them."""

    def action_masks(self):
        return self.unwrapped.action_mask(self.unwrapped.s).astype(bool)


def without_velocities(env):
    """CartPole with only its two positions."""
    space = gym.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return gym.wrappers.TransformObservation(env, lambda obs: obs[::2], space)


def make_env(env_id, variant):
    wrap = {"masks": WithMasks, "memory": without_velocities}.get(variant, lambda env: env)
    return wrap(gym.make(env_id))


def mean_return(env_id, act, variant="", reset=lambda: None):
    """With masks, `act` gets the legal actions too."""
    env, returns = make_env(env_id, variant), []
    for episode in range(EVAL_EPISODES):
        (obs, _), total, ended = env.reset(seed=10_000 + episode), 0.0, False
        reset()
        while not ended:
            action = act(obs, env.action_masks()) if variant == "masks" else act(obs)
            obs, reward, terminated, truncated, _ = env.step(action)
            total, ended = total + float(reward), terminated or truncated
        returns.append(total)
    return float(np.mean(returns))
