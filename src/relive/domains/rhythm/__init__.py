"""A rhythm game after BanG Dream!. Importing this package registers its environments."""

from typing import Any

import gymnasium as gym

from relive.collect.environments import Application
from relive.collect.vector import Vector
from relive.domains.rhythm.chart import Chart
from relive.domains.rhythm.generator import generate_chart
from relive.domains.rhythm.presets import PRESETS
from relive.domains.rhythm.readers import read_chart
from relive.domains.rhythm.rules import Rules

__all__ = ["Chart", "Rules", "generate_chart", "read_chart"]

ENV_ID = "relive/Rhythm-v0"

gym.register(
    ENV_ID,
    entry_point=f"{__name__}.env:RhythmEnv",
    vector_entry_point=f"{__name__}.env:RhythmVectorEnv",
)


def _make(env_id: str, num_envs: int, training: bool, **settings: Any) -> Vector:
    return gym.make_vec(env_id, num_envs, **settings)


APPLICATION = Application(_make, PRESETS)
