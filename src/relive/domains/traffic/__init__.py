"""Traffic-signal control on SUMO networks. Importing this package registers its environments."""

import gymnasium as gym

from relive.collect.environments import Application
from relive.domains.traffic.presets import PRESETS

SIGNALS = "relive/Traffic-v0"

gym.register("relive/TrafficSignal-v0", entry_point=f"{__name__}.env:Intersection")
gym.register(SIGNALS, vector_entry_point=f"{__name__}.env:make_signals")

APPLICATION = Application(presets=PRESETS)
