"""Choosing from a list, given as a `Sequence` or as padded rows with a mask."""

from functools import cache, partial

import gymnasium as gym
import numpy as np
from dispatching import JobShop, atcs
from gymnasium.spaces import Dict, Discrete, MultiBinary, Sequence

from relive.actions import Choose

from .task import Task, floats, meters


class Freight(gym.Env):
    """A lorry has 60 hours, and takes one of 2 to 10 loads at a time. A late load pays nothing.

    A row is the fee, the hours, and the kilometres to drive empty.
    """

    OFFERS, HOURS, EMPTY_COST = 10, 60, 1.5
    observation_space = Dict(
        loads=Sequence(meters(3), stack=True), hours_left=meters(1), action_mask=MultiBinary(OFFERS)
    )
    action_space = Discrete(OFFERS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.HOURS
        return self.observe(), {}

    def step(self, action):
        fee, hours, empty = self.loads[action].tolist()
        reward = fee - self.EMPTY_COST * empty if hours <= self.left else 0.0
        self.left = max(self.left - int(hours), 0)
        return self.observe(), reward, self.left == 0, False, {}

    def observe(self):
        count = 2 + int(self.np_random.random() * (self.OFFERS - 1))
        self.loads = self.draw(self.np_random, count)
        mask = np.zeros(self.OFFERS, np.int8)
        mask[:count] = 1
        return {"loads": self.loads.copy(), "hours_left": floats(self.left), "action_mask": mask}

    @staticmethod
    def draw(random, count):
        loads = random.random((count, 3), np.float32)
        loads[:, 1] = 2 + np.floor(13 * loads[:, 1])
        loads[:, 0] = 100 + loads[:, 1] * (40 + 60 * loads[:, 0])
        loads[:, 2] *= 120
        return loads


def highest_fee(observation):
    fee, hours, _ = observation["loads"].T
    return int(np.argmax(fee * (hours <= observation["hours_left"])))


def load_values(loads, left, values):
    fee, hours, empty = loads.T
    after = left - hours.astype(int)
    return np.where(after >= 0, fee - Freight.EMPTY_COST * empty + values[np.maximum(after, 0)], 0)


@cache
def value_of_hours():
    """Backward induction, on a sample of lists of each length."""
    loads = Freight.draw(np.random.default_rng(0), 2000 * Freight.OFFERS)
    values = np.zeros(Freight.HOURS + 1)
    for left in range(1, Freight.HOURS + 1):
        lists = load_values(loads, left, values).reshape(Freight.OFFERS, -1)
        values[left] = np.maximum.accumulate(lists)[1:].mean()
    return values


def best_load(observation):
    left = int(observation["hours_left"][0])
    return int(np.argmax(load_values(observation["loads"], left, value_of_hours())))


class Gauges(gym.Env):
    """Trust one of 4 to 9 pressure gauges. Which is best depends on what the others read.

    A row is the reading in bar, and the days since calibration, with which its error grows.
    """

    observation_space = Dict(gauges=meters(9, 2), action_mask=MultiBinary(9))
    action_space = Discrete(9)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        error = abs(float(self.readings[action]) - self.pressure)
        self.steps += 1
        return self.observe(), -error, False, self.steps == 20, {}

    def observe(self):
        random = self.np_random
        self.pressure = random.normal(50, 4)
        days = random.uniform(0, 360, 9)
        self.readings = self.pressure + self.noise(days) * random.standard_normal(9)
        rows, mask = np.empty((9, 2), np.float32), np.ones(9, np.int8)
        rows[:, 0], rows[:, 1] = self.readings, days
        count = 4 + int(6 * random.random())
        rows[count:] = mask[count:] = 0
        return {"gauges": rows, "action_mask": mask}

    @staticmethod
    def noise(days):
        return 2 + days / 180


def freshest_gauge(observation):
    return int(np.argmin(observation["gauges"][: observation["action_mask"].sum(), 1]))


def nearest_the_posterior(observation):
    readings, days = observation["gauges"][: observation["action_mask"].sum()].T
    precision = Gauges.noise(days) ** -2
    mean = (precision @ readings + 50 / 4**2) / (precision.sum() + 1 / 4**2)
    return int(np.argmin(abs(readings - mean)))


class Exchangers(gym.Env):
    """Clean two of ten heat exchangers a day. Two others are in use, and cannot be opened.

    A row is the days since cleaning, and the kW that each such day loses.
    """

    observation_space = Dict(units=meters(10, 2), action_mask=MultiBinary(10))
    action_space = Choose(10, 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.units = np.empty((10, 2), np.float32)
        self.units[:, 0] = self.np_random.integers(1, 6, 10)
        self.units[:, 1] = 2 * 40 ** self.np_random.random(10)
        self.masks = np.int8(self.np_random.random((51, 10)).argsort() >= 2)
        self.day = 0
        return {"units": self.units.copy(), "action_mask": self.masks[0]}, {}

    def step(self, action):
        days, fouling = self.units.T
        days[action] = 0
        loss = float(days @ fouling)
        days += 1
        self.day += 1
        observation = {"units": self.units.copy(), "action_mask": self.masks[self.day]}
        return observation, -loss, False, self.day == 50, {}


def top_two(priority, observation):
    return np.sort(np.argsort(priority * observation["action_mask"])[-2:])


def longest_uncleaned(observation):
    return top_two(observation["units"][:, 0], observation)


def whittle_index(observation):
    days, fouling = observation["units"].T
    return top_two(fouling * days * (days + 1), observation)


TASKS = [
    Task("freight", "lists", Freight, highest_fee, best_load, from_rule=True, episodes=400),
    Task("exchangers", "lists", Exchangers, longest_uncleaned, whittle_index, from_rule=True),
    Task("gauges", "lists", Gauges, freshest_gauge, nearest_the_posterior, held_out=True),
    Task("job_shop", "lists", JobShop, atcs, None, from_rule=True),
    Task("job_shop_padded", "lists", partial(JobShop, padded=True), atcs, None, from_rule=True),
]
