"""Small environments whose right answers are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counter(gym.Env):
    """Observes 100 * episode + step, in a buffer that it reuses. Pays the step's number."""

    observation_space = spaces.Box(0, np.inf, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length=2, truncates=False):
        self.length, self.truncates = length, truncates
        self.episode, self.buffer = -1, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        self.buffer[0] = 100 * self.episode
        return self.buffer, {}

    def step(self, action):
        self.time += 1
        self.buffer += 1
        ended = self.time == self.length
        return self.buffer, self.time, ended and not self.truncates, ended and self.truncates, {}


class Forever(gym.Env):
    """Pays 1 in a single state, and ends at once by termination or by truncation."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)

    def __init__(self, truncates, action_space=None):
        self.truncates, self.action_space = truncates, action_space or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), 1.0, not self.truncates, self.truncates, {}


class Match(gym.Env):
    """One step: name the cue, shown as a number, in a dict, or as a bright corner of an image.

    Actions start at 5. With masks, one wrong action is illegal, and taking it is an error.
    """

    def __init__(self, shown="number", masks=None):
        self.shown, self.masks = shown, masks
        self.action_space = spaces.Discrete(3, start=5)
        self.observation_space = {
            "number": spaces.Discrete(3, start=-1),
            "vector": spaces.Box(0, 1, (3,), np.float64),
            "image": spaces.Box(0, 255, (10, 10, 3), np.uint8),
            "nested": spaces.Dict(
                cue=spaces.Tuple([spaces.MultiDiscrete([3, 2]), spaces.MultiBinary(2)]),
                noise=spaces.Box(-9, 9, (2,)),
            ),
        }[shown]
        if masks == "key":
            self.observation_space = spaces.Dict(
                action_mask=spaces.MultiBinary(3), observation=self.observation_space
            )
        elif masks == "method":
            self.action_masks = lambda: list(np.arange(3) != self.illegal)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(3))
        self.illegal = (self.cue + self.np_random.integers(1, 3)) % 3
        return self._observe(np.arange(3) != self.illegal), {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert not self.masks or action - 5 != self.illegal
        return self._observe(np.zeros(3)), float(action - 5 == self.cue), True, False, {}

    def _observe(self, mask):
        image = np.zeros((10, 10, 3), np.uint8)
        image[3 * self.cue : 3 * self.cue + 3, :4] = 255
        obs = {
            "number": self.cue - 1,
            "vector": np.eye(3)[self.cue],
            "image": image,
            "nested": {
                "cue": (np.array([self.cue, 1]), np.ones(2, np.int8)),
                "noise": self.np_random.uniform(-1, 1, 2).astype(np.float32),
            },
        }[self.shown]
        return (
            {"action_mask": mask.astype(np.int8), "observation": obs}
            if self.masks == "key"
            else obs
        )


class Aim(gym.Env):
    """One step: act near a target that lies in an off-centre Box and is shown at a large scale."""

    observation_space = spaces.Box(1000, 3000, (2,), np.float32)
    action_space = spaces.Box(np.float32([0, -1]), np.float32([2, 0]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.share = self.np_random.uniform(0.2, 0.8, 2)
        return np.float32(1000 + 2000 * self.share), {}

    def step(self, action):
        assert self.action_space.contains(action)
        low, high = self.action_space.low, self.action_space.high
        miss = np.abs(action - (low + self.share * (high - low))).sum()
        return np.float32([1000, 1000]), -float(miss), True, False, {}


class Recall(gym.Env):
    """A cue shows in the first step only, and must be named in the fourth. Guessing scores 0.5.

    The action is structured, and its `door` is masked.
    """

    observation_space = spaces.Dict(
        cue=spaces.Box(-1, 1, (2,), np.float32),
        action_mask=spaces.Dict(door=spaces.MultiBinary(3)),
    )
    action_space = spaces.Dict(door=spaces.Discrete(3), push=spaces.Box(-1, 1, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert action["door"] != 2
        self.time += 1
        ended = self.time == 4
        return self._observe(), float(ended and action["door"] == self.cue), ended, False, {}

    def _observe(self):
        cue = np.float32([(2 * self.cue - 1) * (self.time == 0), self.time / 4])
        return {"cue": cue, "action_mask": {"door": np.int8([1, 1, 0])}}
