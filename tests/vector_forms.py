"""Two copies of an environment, in each of the ways that they can be put together."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper


def vector(make, mode):
    return VectorWrapper(SyncVectorEnv([make] * 2, autoreset_mode=mode))


def sb3(make):
    return pytest.importorskip("stable_baselines3.common.vec_env").DummyVecEnv([make] * 2)


FORMS = {
    "list": lambda make: [make(), make()],
    **{mode.name: partial(vector, mode=mode) for mode in AutoresetMode},
    "list info": lambda make: gym.wrappers.vector.DictInfoToList(
        vector(make, AutoresetMode.SAME_STEP)
    ),
    "sb3": sb3,
}


def walk(collector, steps):
    shape = collector.action_space.shape
    return [collector.step(np.zeros((len(collector.obs), *shape), int)) for _ in range(steps)]
