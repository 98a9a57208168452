"""Environments that are hard to restore, or that fail. Actors import this, so it has no torch."""

import ctypes
import os
import random
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from relive.collect.environments import actor_index


class Walk(gym.Env):
    """A noisy walk that ends at a wall, or after 23 steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def __init__(self, continuous=False, drift=0.0):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self.drift = drift

    def noise(self):
        return self.np_random.normal()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.noise(), 0
        return self.observe(), {}

    def step(self, action):
        self.place += float(np.sum(action)) - 0.5 + self.drift + 0.3 * self.noise()
        self.time += 1
        return self.observe(), -abs(self.place), abs(self.place) > 4, self.time == 23, {}

    def observe(self):
        return np.float32([self.place, self.time])


class GlobalWalk(Walk):
    def noise(self):
        return np.random.normal() + random.gauss(0, 1)


class UnseededWalk(Walk):
    def noise(self):
        return np.random.default_rng().normal()


class SavedWalk(Walk):
    """Its noise runs on from episode to episode, so that no replay could restore it."""

    draws = 0

    def noise(self):
        self.draws += 1
        return np.sin(self.draws**2) + np.random.normal()

    def state_dict(self):
        return {"walk": (self.draws, self.place, self.time)}

    def load_state_dict(self, state):
        self.draws, self.place, self.time = state["walk"]


class FilmedWalk(Walk):
    observation_space = spaces.Box(0, 255, (12, 12), np.uint8)

    def observe(self):
        image = np.zeros((12, 12), np.uint8)
        image[int(self.place + 6) % 12, self.time % 12] = 255
        return image


def stacked_film():
    return gym.wrappers.FrameStackObservation(FilmedWalk(), 3)


def ragged_vector(drift=0.0):
    """Spends a step on each reset, and has one environment more in each actor."""
    walks = gym.vector.SyncVectorEnv([lambda: Walk(drift=drift)] * (2 + (actor_index() or 0)))
    return gym.vector.VectorWrapper(walks)


class Alone(Walk):
    """Like some simulators, it allows one instance in a process."""

    exists = False

    def __init__(self):
        assert not Alone.exists
        Alone.exists = True
        super().__init__()


class Faulty(Walk):
    """In actor 0, its tenth step goes wrong: always, or only until the file `mark` exists."""

    def __init__(self, fault, mark=None):
        super().__init__()
        self.fault, self.mark, self.steps = fault, mark and Path(mark), 0

    def step(self, action):
        self.steps += 1
        if actor_index() == 0 and self.steps == 10 and not (self.mark and self.mark.exists()):
            if self.mark:
                self.mark.touch()
            getattr(self, self.fault)()
        return super().step(action)

    def die(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def hang(self):
        ctypes.PyDLL(None).sleep(600)  # In native code, holding the GIL.

    def stumble(self):
        raise KeyError("a wheel came off")


class Gated(Walk):
    """In actor 0, no step ends until the file `gate` exists."""

    def __init__(self, gate):
        super().__init__()
        self.gate = Path(gate)

    def step(self, action):
        while actor_index() == 0 and not self.gate.exists():
            time.sleep(0.01)
        return super().step(action)
