"""An environment to vary, and short runs on it."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import relive

TINY = relive.PPO(rollout_steps=4, epochs=1, hidden=(8,))


class Cue(gym.Env):
    """Pays 1 for each action that repeats the cue. `show(cue, steps so far)` is the observation."""

    action_space = spaces.Discrete(2)

    def __init__(self, space=None, show=None, length=4, info=None):
        self.observation_space = spaces.Box(0, 1, (1,)) if space is None else space
        self.show = show or (lambda cue, _: np.float32([cue]))
        self.length, self.info, self.total = length, info or (lambda _: {}), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), self.info(self)

    def step(self, action):
        reward = float(np.ravel(action)[0] == self.cue)
        self.time, self.total = self.time + 1, self.total + 1
        return self._observe(), reward, self.time == self.length, False, self.info(self)

    def _observe(self):
        self.cue = int(self.np_random.integers(2))
        return self.show(self.cue, self.total)


def tiny(env, out, algorithm=TINY, **options):
    return relive.train(env, algorithm, out=out, **{"steps": 64, "eval_every": 64} | options)
