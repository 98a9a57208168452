"""Atari games, through ale-py's native vector environment."""

import functools
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, VectorEnv

from relive.base.cores import usable_cores
from relive.base.errors import UsageError, import_extra
from relive.collect.environments import Application
from relive.collect.vector import Vector
from relive.domains.atari.presets import PRESETS
from relive.domains.atari.rendering import WithScreen
from relive.domains.atari.resting import RestingGames

# ale-py's own defaults clip rewards and add moves that the agent did not choose.
_WHOLE_GAME = {"reward_clipping": False, "noop_max": 0, "use_fire_reset": False}
_TRAINING_ONLY = {"episodic_life", "life_loss_info", "max_num_frames_per_episode", "num_threads"}
_OLDEST_ALE = (0, 12)
"""Earlier vector environments crash in `step`."""


def _make(env_id: str, num_envs: int, training: bool, **args: Any) -> Vector:
    """Arguments are `AtariVectorEnv`'s. Those that shorten or ease a game are for training."""
    if args.pop("render_mode", None):
        return WithScreen(functools.partial(_make, env_id, num_envs, training), args)
    if num_envs > 1 and not training:
        return RestingGames([_make(env_id, 1, training, **args) for _ in range(num_envs)])
    ale = import_extra("ale_py", "atari")
    if tuple(map(int, ale.__version__.split(".")[:2])) < _OLDEST_ALE:
        raise UsageError(f"ale-py {ale.__version__} is too old. Run: pip install 'ale-py>=0.12.1'")
    if args.pop("batch_size", 0) not in (0, num_envs) and training:
        raise UsageError("relive steps all games together. Leave batch_size out of env_args.")
    if not training:
        args = {name: args[name] for name in args.keys() - _TRAINING_ONLY - _WHOLE_GAME.keys()}
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    gym.spec(env_id)
    cores = usable_cores() // 2  # The learner needs the other half.
    options = {"num_threads": min(num_envs, max(1, cores)), **_WHOLE_GAME, **args}
    # ale-py writes its mode into the metadata that all vector environments inherit.
    shared, VectorEnv.metadata = VectorEnv.metadata, dict(VectorEnv.metadata)
    try:
        env = gym.make_vec(env_id, num_envs, autoreset_mode=AutoresetMode.SAME_STEP, **options)
        env.metadata = VectorEnv.metadata
    finally:
        VectorEnv.metadata = shared
    return env


APPLICATION = Application(_make, PRESETS)
