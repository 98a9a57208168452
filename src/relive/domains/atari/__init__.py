"""Atari games, through ale-py's native vector environment."""

import functools
import os
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, VectorEnv

from relive.base.errors import import_extra
from relive.collect.environments import Application
from relive.collect.vector import Vector
from relive.domains.atari.presets import PRESETS
from relive.domains.atari.rendering import WithScreen

# ale-py's own defaults clip rewards and add moves that the agent did not choose.
_WHOLE_GAME = {"reward_clipping": False, "noop_max": 0, "use_fire_reset": False}


def _make(env_id: str, num_envs: int, training: bool, **args: Any) -> Vector:
    """Arguments are `AtariVectorEnv`'s. Those that change the game apply to training only."""
    if args.pop("render_mode", None):
        return WithScreen(functools.partial(_make, env_id, num_envs, training), args)
    ale = import_extra("ale_py", "atari")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    gym.spec(env_id)
    cores = (os.cpu_count() or 1) // (2 if training else 1)  # The learner needs the other half.
    options = {"num_threads": min(num_envs, max(1, cores)), **_WHOLE_GAME, **args}
    if not training:
        options |= _WHOLE_GAME | {"episodic_life": False, "life_loss_info": False}
    # ale-py writes its mode into the metadata that all vector environments inherit.
    shared, VectorEnv.metadata = VectorEnv.metadata, dict(VectorEnv.metadata)
    try:
        env = gym.make_vec(env_id, num_envs, autoreset_mode=AutoresetMode.SAME_STEP, **options)
        env.metadata = VectorEnv.metadata
    finally:
        VectorEnv.metadata = shared
    return env


APPLICATION = Application(_make, PRESETS)
