"""A rhythm game after BanG Dream!. Importing this package registers its environments."""

import gymnasium as gym

from relive.domains.rhythm.chart import Chart
from relive.domains.rhythm.generator import generate_chart
from relive.domains.rhythm.readers import read_chart
from relive.domains.rhythm.rules import Rules

__all__ = ["Chart", "Rules", "generate_chart", "read_chart"]

gym.register(
    "relive/Rhythm-v0",
    entry_point=f"{__name__}.env:RhythmEnv",
    vector_entry_point=f"{__name__}.env:RhythmVectorEnv",
)
