"""The experience store. It needs NumPy and numba, and not torch."""

from relive.replay.batch import Batch, Sequences
from relive.replay.hindsight import Hindsight
from relive.replay.replay import Replay
from relive.replay.samplers import Greedy, Proportional, Rank, Sampler, Shuffled, Uniform
from relive.replay.tasks import TaskReplay

__all__ = [
    "Batch",
    "Greedy",
    "Hindsight",
    "Proportional",
    "Rank",
    "Replay",
    "Sampler",
    "Sequences",
    "Shuffled",
    "TaskReplay",
    "Uniform",
]
