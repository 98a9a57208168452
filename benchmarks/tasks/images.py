"""Small camera images. What matters is a few pixels wide, and may lie at the very edge."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary

from .task import Task, clip, floats


def backgrounds(shape, low, high):
    """Noise is drawn once, since drawing it for each frame would cost more than the step."""
    return np.random.default_rng(0).integers(low, high, (64, *shape), np.uint8)


class Picker(gym.Env):
    """Parts slide down a belt towards a bin that moves. Catch the green ones, and not the red."""

    observation_space = Box(0, 255, (24, 24, 3), np.uint8)
    action_space = Discrete(3)  # Left, stay, right.
    BELT = backgrounds((24, 24, 3), 30, 70)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bin, self.parts = int(self.np_random.integers(8)), 0
        self.next_part()
        return self.observe(), {}

    def step(self, action):
        self.bin = min(max(self.bin + int(action) - 1, 0), 7)
        self.row += 1
        reward = 0.0
        if self.row == 7:
            reward = (self.bin == self.lane) * (1.0 if self.good else -1.0)
            self.parts += 1
            self.next_part()
        return self.observe(), reward, False, self.parts == 8, {}

    def next_part(self):
        self.row, self.lane = 0, int(self.np_random.integers(8))
        self.good = self.np_random.random() < 0.6

    def observe(self):
        image = self.BELT[int(64 * self.np_random.random())].copy()
        top, left = 3 * self.row, 3 * self.lane
        image[top : top + 2, left : left + 2, int(self.good)] = 220
        image[22:, 3 * self.bin : 3 * self.bin + 3] = 200
        return image


def read_belt(image):
    """The bin's lane, the part's lane, and whether the part is good."""
    _, lane, channel = np.argwhere(image[:21:3, ::3] > 128)[0]
    return int(np.argmax(image[23, ::3, 0])), int(lane), channel == 1


def catch_everything(image):
    at, lane, _ = read_belt(image)
    return 1 + (lane > at) - (lane < at)


def catch_the_good(image):
    at, lane, good = read_belt(image)
    if good:
        return catch_everything(image)
    return 1 if at != lane else 0 if at else 2


class Seam(gym.Env):
    """A welding torch follows a wavy seam, in a grey image of 40 by 30 with no channel axis.

    The torch is at the middle of row 0. Each step it advances 6 rows, and moves sideways.
    """

    observation_space = Box(0, 255, (30, 40), np.uint8)
    action_space = Box(-8, 8, (1,), np.float32)  # mm, of which each is a pixel
    PLATE = backgrounds((30, 40), 120, 180)
    ADVANCE, STEPS, ROWS = 6, 40, np.arange(30)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        along = np.arange(self.ADVANCE * self.STEPS + 30)[:, None]
        waves = self.np_random.uniform((0.04, 0.12), (0.08, 0.2))
        self.seam = np.sin(along * waves + self.np_random.uniform(0, 2 * np.pi, 2)) @ (6, 3)
        self.torch, self.row = float(self.seam[0]), 0
        return self.observe(), {}

    def step(self, action):
        self.torch += clip(action[0], -8, 8)
        self.row += self.ADVANCE
        error = abs(float(self.seam[self.row]) - self.torch)
        lost = error > 18
        finished = self.row == self.ADVANCE * self.STEPS
        return self.observe(), 10 - min(error, 10), lost, finished, {}

    def observe(self):
        image = self.PLATE[int(64 * self.np_random.random())].copy()
        columns = (self.seam[self.row : self.row + 30] + (20 - self.torch)).astype(int)
        image[self.ROWS, np.minimum(np.maximum(columns, 0), 39)] = 20
        return image


def steer_to_the_seam(image):
    return floats(clip(image[0].argmin() - 19.5, -8, 8))


def steer_ahead(image):
    return floats(clip(image[Seam.ADVANCE].argmin() - 19.5, -8, 8))


class Sprayer(gym.Env):
    """Four nozzles each cover a strip of the image. A dose costs 1, and a weed killed earns 3.

    Each strip may hold a plant of 4 by 4 pixels: a green crop, or a yellower weed.
    """

    observation_space = Box(0, 255, (64, 64, 3), np.uint8)
    action_space = MultiBinary(4)
    SOIL = backgrounds((64, 64, 3), (80, 50, 20), (120, 90, 60))
    CROP, WEED = np.uint8([40, 170, 50]), np.uint8([170, 190, 40])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        reward = sum(3.0 * weed - 1 for weed, on in zip(self.weeds, action, strict=True) if on)
        self.steps += 1
        return self.observe(), float(reward), False, self.steps == 20, {}

    def observe(self):
        image = self.SOIL[int(64 * self.np_random.random())].copy()
        self.weeds = []
        for strip, (plant, y, x) in enumerate(self.np_random.random((4, 3)).tolist()):
            self.weeds.append(plant < 0.3)
            if plant < 0.7:
                top, left = int(61 * y), 16 * strip + int(13 * x)
                image[top : top + 4, left : left + 4] = self.WEED if plant < 0.3 else self.CROP
        return image


def spray_all_plants(image):
    return np.int8(image[..., 1].reshape(64, 4, 16).max((0, 2)) > 150)


def spray_the_weeds(image):
    return np.int8(image[..., 0].reshape(64, 4, 16).max((0, 2)) > 150)


TASKS = [
    Task("picker", "images", Picker, catch_everything, catch_the_good, episodes=100),
    Task("seam", "images", Seam, steer_to_the_seam, steer_ahead, episodes=50),
    Task("sprayer", "images", Sprayer, spray_all_plants, spray_the_weeds, held_out=True),
]
