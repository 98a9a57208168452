"""What describes a task, and small helpers for writing one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np


class Optimum(NamedTuple):
    """The highest mean return within a task's limits."""

    value: float
    deterministic: float
    """The same among deterministic policies."""


@dataclass(frozen=True)
class Task:
    name: str
    kind: str
    make: Callable[[], gym.Env]
    rule: Any
    """A function of the observation, or a class with `act` and `reset`."""
    expert: Any
    """Likewise, or None where none is known and the aim is to beat the rule."""
    held_out: bool = False
    """No default may be chosen by its results."""
    from_rule: bool = False
    """Whether it measures training that starts from the rule."""
    episodes: int = 200
    """Enough to measure the gap between the rule and the expert."""
    limits: Mapping[str, float] = field(default_factory=dict)
    """On the mean over episodes of the sum of each of these keys of `info`."""
    optimum: Callable[[], Optimum] | None = None


def meters(*shape):
    """An unbounded space of readings."""
    return gym.spaces.Box(-np.inf, np.inf, shape, np.float32)


def floats(*values):
    return np.array(values, np.float32)


def clip(value, low, high):
    """For one number, this is many times faster than NumPy's."""
    return min(max(float(value), low), high)
