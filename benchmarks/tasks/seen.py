"""Fully observed tasks, with noisy rewards or actions of several discrete parts."""

import itertools
import math
from functools import cache

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from reactor import Reactor, pid

from .task import Task, clip, floats, meters


class Battery(gym.Env):
    """Trade with a battery of 100 kWh for two days, at prices with a daily cycle and noise."""

    observation_space = meters(4)  # Hours left, hour of the day, kWh stored, and price per MWh.
    action_space = Box(-25, 25, (1,), np.float32)  # Charging, in kW.
    HOURS, PERSISTENCE, NOISE = 48, 0.7, 25.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour, self.stored, self.surprise = 0, 50.0, 0.0
        return self.observe(), {}

    def step(self, action):
        change = clip(action[0], max(-25, -self.stored), min(25, 100 - self.stored))
        reward = self.income(change, self.usual_price(self.hour) + self.surprise)
        self.stored += change
        self.hour += 1
        self.surprise = self.np_random.normal(self.PERSISTENCE * self.surprise, self.NOISE)
        return self.observe(), reward, self.hour == self.HOURS, False, {}

    def observe(self):
        price = self.usual_price(self.hour) + self.surprise
        return floats(self.HOURS - self.hour, self.hour % 24, self.stored, price)

    @staticmethod
    def usual_price(hour):
        return 100 + 30 * math.cos((hour - 17) * math.pi / 12)

    @staticmethod
    def income(change, price):
        return -(change + 0.05 * abs(change)) * price / 1000


def charge_at_night(observation):
    hour = observation[1]
    return floats(25 if 3 <= hour < 7 else -25 if 15 <= hour < 19 else 0)


@cache
def trading_plan():
    """Backward induction: the charging by hour, by 25 kWh stored, and by 5 of surprise."""
    stored, changes = np.arange(5)[:, None], np.arange(-1, 2)
    surprises = np.linspace(-150, 150, 61)
    moves = np.exp(
        -0.5 * ((surprises[:, None] - Battery.PERSISTENCE * surprises) / Battery.NOISE) ** 2
    )
    moves /= moves.sum(0)
    after = np.clip(stored + changes, 0, 4)
    values, plan = np.zeros((5, 61)), {}
    for hour in reversed(range(Battery.HOURS)):
        prices = Battery.usual_price(hour) + surprises
        q = Battery.income(25 * (after - stored)[..., None], prices) + (values @ moves)[after]
        values, plan[hour] = q.max(1), 25 * changes[q.argmax(1)]
    return plan


def trade_by_plan(observation):
    left, _, stored, price = observation.tolist()
    hour = Battery.HOURS - int(left)
    surprise = round(clip((price - Battery.usual_price(hour)) / 5 + 30, 0, 60))
    return floats(trading_plan()[hour][round(stored / 25), surprise])


class Stockroom(gym.Env):
    """Order 0 to 3 cases of each of three products. Any delivery costs the same fee."""

    observation_space = Box(0, 16, (3,), np.float32)
    action_space = MultiDiscrete([4, 4, 4])
    SHELF, CASE, DELIVERY, HOLDING = 16, 4, 30.0, 0.4
    DEMAND, PRICE, COST = (1.5, 2.5, 4.0), (22.0, 14.0, 9.0), (10.0, 7.0, 4.0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.day = self.np_random.integers(9, size=3).tolist(), 0
        self.demand = self.np_random.poisson(self.DEMAND, (60, 3)).tolist()
        return floats(*self.stock), {}

    def step(self, action):
        cases = np.asarray(action).tolist()
        reward = -self.DELIVERY * any(cases)
        for product, demand in enumerate(self.demand[self.day]):
            bought = self.CASE * cases[product]
            shelved = min(self.stock[product] + bought, self.SHELF)
            sold = min(shelved, demand)
            self.stock[product] = shelved - sold
            reward += self.PRICE[product] * sold - self.COST[product] * bought
            reward -= self.HOLDING * shelved
        self.day += 1
        return floats(*self.stock), reward, False, self.day == 60, {}


def reorder_point(observation):
    return 2 * (observation < Stockroom.DEMAND).astype(np.int64)


@cache
def ordering_plan():
    """Value iteration for the average reward: the order for each stock of the three products."""
    levels = np.arange(Stockroom.SHELF + 1)
    moves, incomes = [], []
    for mean, price in zip(Stockroom.DEMAND, Stockroom.PRICE, strict=True):
        move = np.zeros((len(levels), len(levels)))
        for demand in range(30):
            chance = math.exp(-mean) * mean**demand / math.factorial(demand)
            move[levels, np.maximum(levels - demand, 0)] += chance
        moves.append(move)
        incomes.append(price * (levels - move @ levels) - Stockroom.HOLDING * levels)
    orders = np.array(list(itertools.product(range(4), repeat=3)))
    units = Stockroom.CASE * orders
    bills = units @ Stockroom.COST + Stockroom.DELIVERY * orders.any(1)
    shelved = [np.ix_(*np.minimum(levels + row[:, None], Stockroom.SHELF)) for row in units]
    values = np.zeros((len(levels),) * 3)
    for _ in range(40):
        ahead = np.einsum("ai,bj,ck,ijk->abc", *moves, values, optimize=True)
        ahead = ahead + sum(np.ix_(*incomes))
        q = np.array([ahead[index] - bill for index, bill in zip(shelved, bills, strict=True)])
        values = q.max(0)
    return orders[q.argmax(0)]


def order_by_plan(observation):
    return ordering_plan()[tuple(observation.astype(int))]


class Hotel(gym.Env):
    """Price 15 rooms over 60 enquiries. Guests pay more when a rival's price is high."""

    observation_space = meters(3)  # Enquiries left, rooms left, and the rival's price.
    action_space = Discrete(6)
    ENQUIRIES, ROOMS = 60, 15
    PRICES, RIVALS = (80.0, 110.0, 140.0, 170.0, 200.0, 240.0), (80.0, 110.0, 150.0, 200.0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left, self.rooms = self.ENQUIRIES, self.ROOMS
        return self.observe(), {}

    def step(self, action):
        price = self.PRICES[action]
        booked = self.np_random.random() < self.chance(price, self.rival)
        self.left, self.rooms = self.left - 1, self.rooms - booked
        return self.observe(), price * booked, not (self.left and self.rooms), False, {}

    def observe(self):
        self.rival = self.RIVALS[int(4 * self.np_random.random())]
        return floats(self.left, self.rooms, self.rival)

    @staticmethod
    def chance(price, rival):
        return 0.8 / (1 + (price / rival) ** 6)


def list_price(observation):
    return 2


@cache
def pricing_plan():
    """Backward induction: the price by enquiries left, rooms left less one, and rival's price."""
    prices = np.array(Hotel.PRICES)
    chances = Hotel.chance(prices, np.array(Hotel.RIVALS)[:, None])
    values, plan = np.zeros(Hotel.ROOMS + 1), {}
    for left in range(1, Hotel.ENQUIRIES + 1):
        gains = chances * (prices - np.diff(values)[:, None, None])
        plan[left] = gains.argmax(2)
        values[1:] += gains.max(2).mean(1)
    return plan


def price_by_plan(observation):
    left, rooms, rival = observation.tolist()
    return int(pricing_plan()[int(left)][int(rooms) - 1, Hotel.RIVALS.index(rival)])


class Greenhouse(gym.Env):
    """Heat a greenhouse to a set point that changes, under passing clouds."""

    observation_space = meters(4)  # °C inside, wanted and outside, and the sun in W/m².
    action_space = Box(0, 80, (1,), np.float32)  # kW
    WARMING = 0.06

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.inside, self.wanted = self.np_random.uniform(16, 24, 2).tolist()
        self.outside, self.sun, self.steps = self.np_random.uniform(-8, 6), 200.0, 0
        return floats(self.inside, self.wanted, self.outside, self.sun), {}

    def step(self, action):
        random = self.np_random
        drift = self.drift(self.inside, self.outside, self.sun) + random.normal(0, 0.1)
        self.inside += drift + self.WARMING * clip(action[0], 0, 80)
        reward = -abs(self.inside - self.wanted)
        if random.random() < 0.15:
            self.sun = 500 * random.random()
        if random.random() < 0.04:
            self.wanted = 16 + 8 * random.random()
        self.steps += 1
        observation = floats(self.inside, self.wanted, self.outside, self.sun)
        return observation, reward, False, self.steps == 96, {}

    @staticmethod
    def drift(inside, outside, sun):
        return 0.12 * (outside - inside) + 0.003 * sun


class GreenhousePI:
    """Its integral is its own, and is not in the observation."""

    def reset(self):
        self.integral = 30.0

    def act(self, observation):
        error = float(observation[1] - observation[0])
        self.integral = clip(self.integral + 1.5 * error, 0, 80)
        return floats(clip(6 * error + self.integral, 0, 80))


def deadbeat(observation):
    inside, wanted, outside, sun = observation.tolist()
    needed = wanted - inside - Greenhouse.drift(inside, outside, sun)
    return floats(clip(needed / Greenhouse.WARMING, 0, 80))


TASKS = [
    Task("battery", "seen", Battery, charge_at_night, trade_by_plan, from_rule=True),
    Task("stockroom", "seen", Stockroom, reorder_point, order_by_plan, from_rule=True),
    Task("greenhouse", "seen", Greenhouse, GreenhousePI, deadbeat, from_rule=True, episodes=100),
    Task(
        "hotel",
        "seen",
        Hotel,
        list_price,
        price_by_plan,
        held_out=True,
        from_rule=True,
        episodes=400,
    ),
    Task("reactor", "seen", Reactor, pid, None, from_rule=True, limits={"cost": 0.3}),
]
