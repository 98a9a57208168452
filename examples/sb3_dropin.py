"""Give Stable-Baselines3's DQN relive's store. Needs the extras `sb3` and `atari`.

One argument changes. The frames that SB3 would keep eight times over are kept once, compressed.
"""

import gymnasium as gym
import numpy as np
from ale_py import AtariEnv
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from relive.interop.sb3 import ReplayBuffer

STEPS = 2_000


def make_pong() -> gym.Env:
    """Grey 84x84 frames. SB3's `make_atari_env` works as well, if you have OpenCV."""
    rows, columns = np.ix_(np.linspace(0, 209, 84, dtype=int), np.linspace(0, 159, 84, dtype=int))
    space = gym.spaces.Box(0, 255, (84, 84, 1), np.uint8)
    env = AtariEnv("pong", obs_type="grayscale")
    return gym.wrappers.TransformObservation(env, lambda screen: screen[rows, columns, None], space)


env = VecFrameStack(DummyVecEnv([make_pong]), n_stack=4)
model = DQN(
    "CnnPolicy",
    env,
    replay_buffer_class=ReplayBuffer,
    buffer_size=STEPS,
    learning_starts=STEPS - 40,
    seed=0,
)
model.learn(STEPS)

store = model.replay_buffer.replay
print(f"{store.nbytes / len(store):,.0f} bytes a step; SB3's own buffer takes {8 * 84 * 84:,}")
