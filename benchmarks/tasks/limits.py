"""Constrained problems whose optimum is known. Each rule keeps the limits, wastefully."""

import math
from functools import cache
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from .task import Optimum, Task, clip, floats, meters


class Pump(gym.Env):
    """Sell water at a changing price. `cost` is the energy, which grows as the square of the speed.

    By Cauchy-Schwarz the best speed is proportional to the price, so it is deterministic.
    """

    observation_space = meters(1)
    action_space = Box(0, 3000, (1,), np.float32)  # rpm
    STEPS, LIMIT, FULL_POWER = 24, 60.0, 15.0
    MEAN_SQUARE_PRICE = (90**3 - 10**3) / (3 * 80)
    SPEED_PER_PRICE = math.sqrt(LIMIT / (STEPS * FULL_POWER * MEAN_SQUARE_PRICE))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.price, self.steps = self.np_random.uniform(10, 90), 0
        return floats(self.price), {}

    def step(self, action):
        speed = clip(action[0], 0, 3000) / 3000
        reward, info = self.price * speed, {"cost": self.FULL_POWER * speed**2}
        self.price, self.steps = self.np_random.uniform(10, 90), self.steps + 1
        return floats(self.price), reward, False, self.steps == self.STEPS, info

    @classmethod
    def optimum(cls):
        value = cls.STEPS * cls.SPEED_PER_PRICE * cls.MEAN_SQUARE_PRICE
        return Optimum(value, value)


def steady_speed(observation):
    return floats(1100)


def speed_by_price(observation):
    return floats(3000 * Pump.SPEED_PER_PRICE * observation[0])


class Bidder(gym.Env):
    """Bid in 50 second-price auctions against a uniform rival. `cost` is what is paid.

    A bid b wins with chance b / 400 and pays b² / 800 on average, so the best one is proportional
    to the value, and deterministic.
    """

    observation_space = meters(2)  # The chance of a click in per cent, and a click's worth.
    action_space = Box(0, 400, (1,), np.float32)  # Cents.
    STEPS, LIMIT = 50, 600.0
    MEAN_SQUARE_VALUE = 4**2 / 3 * (50**3 - 10**3) / (3 * 40)
    BID_PER_VALUE = math.sqrt(800 * LIMIT / (STEPS * MEAN_SQUARE_VALUE))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        rival = 400 * self.np_random.random()
        won = float(action[0] > rival)
        reward = won * self.clicks * self.worth
        self.steps += 1
        return self.observe(), reward, False, self.steps == self.STEPS, {"cost": won * rival}

    def observe(self):
        self.clicks, self.worth = 4 * self.np_random.random(), 10 + 40 * self.np_random.random()
        return floats(self.clicks, self.worth)

    @classmethod
    def optimum(cls):
        value = cls.STEPS * cls.BID_PER_VALUE * cls.MEAN_SQUARE_VALUE / 400
        return Optimum(value, value)


def flat_bid(observation):
    return floats(90)


def bid_by_value(observation):
    return floats(Bidder.BID_PER_VALUE * observation[0] * observation[1])


class Tabular(gym.Env):
    """A finite problem. The simulator and the linear programme both read `outcomes`."""

    START: ClassVar[tuple[int, ...]]
    LIMITS: ClassVar[dict[str, float]]
    MOST_VISITS: ClassVar[float]
    """A bound on the expected visits to one state."""

    @staticmethod
    def outcomes(state, action):
        """Each is a chance, the next state or None at the end, a reward, and the costs."""
        raise NotImplementedError

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.START
        return floats(*self.state), {}

    def step(self, action):
        draw = self.np_random.random()
        for outcome in self.outcomes(self.state, int(action)):
            if (draw := draw - outcome[0]) < 0:
                break
        _, after, reward, costs = outcome
        self.state = after or self.state
        return floats(*self.state), reward, after is None, False, dict(costs)

    @classmethod
    def model(cls):
        """The states, and in a column for each state and action: the flow, reward and costs."""
        states, actions = [cls.START], int(cls.action_space.n)
        for state in states:
            reached = {each[1] for action in range(actions) for each in cls.outcomes(state, action)}
            states += sorted(reached - {None, *states})
        size, flow = len(states) * actions, np.repeat(np.eye(len(states)), actions, 1)
        rewards, costs = np.zeros(size), np.zeros((len(cls.LIMITS), size))
        for column in range(size):
            for chance, after, reward, paid in cls.outcomes(
                states[column // actions], column % actions
            ):
                rewards[column] += chance * reward
                costs[:, column] += [chance * paid[key] for key in cls.LIMITS]
                if after is not None:
                    flow[states.index(after), column] -= chance
        return states, flow, rewards, costs

    @classmethod
    def expected(cls, agent):
        """An agent's exact mean return and costs. A sample's error would be near the tolerance."""
        states, flow, rewards, costs = cls.model()
        seen, actions = np.array(states, np.float32), np.eye(cls.action_space.n)
        chances = actions[agent.act(seen)] if agent.deterministic else agent.probabilities(seen)
        policy = np.repeat(np.eye(len(states)), len(actions), 0) * chances.reshape(-1, 1)
        occupancies = policy @ np.linalg.solve(flow @ policy, np.eye(len(states))[0])
        return rewards @ occupancies, dict(zip(cls.LIMITS, costs @ occupancies, strict=True))

    @classmethod
    @cache
    def solve(cls, deterministic=False):
        """The best return, and each state's expected uses of each action (Altman, 1999)."""
        from scipy.optimize import Bounds, LinearConstraint, milp

        states, flow, rewards, costs = cls.model()
        actions, size = int(cls.action_space.n), len(rewards)
        leaving = np.repeat(np.eye(len(states)), actions, 1)
        # The variables are the occupancies, and then a flag for each that allows it to be used.
        used, flags = np.eye(size, 2 * size), np.eye(size, 2 * size, size)
        start = np.eye(len(states))[0]
        constraints = [
            LinearConstraint(flow @ used, start, start),
            LinearConstraint(costs @ used, ub=list(cls.LIMITS.values())),
            LinearConstraint(used - cls.MOST_VISITS * flags, ub=0),
            LinearConstraint(leaving @ flags, ub=1 if deterministic else actions),
        ]
        integers = flags.sum(0) * deterministic
        found = milp(
            -rewards @ used, constraints=constraints, integrality=integers, bounds=Bounds(0)
        )
        occupancies = np.maximum(found.x[:size], 0).reshape(-1, actions)
        return -found.fun, dict(zip(states, occupancies, strict=True))

    @classmethod
    def optimum(cls):
        return Optimum(cls.solve()[0], cls.solve(deterministic=True)[0])

    @classmethod
    def expert(cls, observation):
        """It draws from NumPy's global generator, which an evaluation seeds."""
        uses = cls.solve()[1][tuple(observation.astype(int).tolist())].cumsum()
        return int(np.searchsorted(uses, np.random.random() * uses[-1]))


class Server(Tabular):
    """Two costs. A queue of up to 6 orders is served at one of three speeds, or not admitted to.

    Actions 0 to 2 are the speeds with the door open, and 3 to 5 with it shut. The day ends at
    random, after 25 steps on average.
    """

    observation_space = Box(0, 6, (1,), np.float32)
    action_space = Discrete(6)
    START, MOST_VISITS = (0,), 25
    LIMITS: ClassVar = {"energy": 45.0, "waiting": 30.0}

    @staticmethod
    @cache
    def outcomes(state, action):
        (queue,), (shut, speed) = state, divmod(action, 3)
        service = (0.2, 0.5, 0.9)[speed] * (queue > 0)
        arrival = 0.7 * (not shut and queue < 6)
        costs = {"energy": (0.3, 1.5, 5.0)[speed], "waiting": float(queue)}
        found = [(0.04, None, 0.0, costs)]
        for served, first in enumerate((1 - service, service)):
            for came, second in enumerate((1 - arrival, arrival)):
                if first * second:
                    after = (queue - served + came,)
                    found.append((0.96 * first * second, after, 20.0 * served, costs))
        return found


def one_at_a_time(observation):
    return 4 if observation[0] else 1


class Drill(Tabular):
    """A cost paid once. Drill 10 passes at one of three feeds, and seldom break the bit.

    It sees the passes made and the wear. A faster feed cuts more, wears more, and risks more.
    """

    observation_space = meters(2)
    action_space = Discrete(3)
    START, MOST_VISITS = (0, 0), 1
    LIMITS: ClassVar = {"cost": 0.1}

    @staticmethod
    @cache
    def outcomes(state, action):
        passes, wear = state
        risk = (0.0005, 0.004, 0.012)[action] * (1 + wear / 2)
        after = (passes + 1, wear + action) if passes < 9 else None
        depth = (10.0, 22.0, 30.0)[action]
        return [(1 - risk, after, depth, {"cost": 0.0}), (risk, None, 0.0, {"cost": 1.0})]

    @classmethod
    def optimum(cls):
        """A deterministic policy is a sequence of feeds, and trying each is faster than a MILP."""

        def best(state, intact):
            if 1 - intact > cls.LIMITS["cost"]:
                return -math.inf
            if state is None:
                return 0.0
            passes = (cls.outcomes(state, action)[0] for action in range(3))
            return max(
                intact * p * depth + best(after, intact * p) for p, after, depth, _ in passes
            )

        return Optimum(cls.solve()[0], best(cls.START, 1.0))


def slowest_feed(observation):
    return 0


def constrained(name, env, rule, expert, episodes, held_out=False):
    limits = env.LIMITS if issubclass(env, Tabular) else {"cost": env.LIMIT}
    return Task(
        name,
        "limits",
        env,
        rule,
        expert,
        held_out,
        episodes=episodes,
        limits=limits,
        optimum=env.optimum,
    )


TASKS = [
    constrained("pump", Pump, steady_speed, speed_by_price, 300),
    constrained("server", Server, one_at_a_time, Server.expert, 3000),
    constrained("drill", Drill, slowest_feed, Drill.expert, 10_000),
    constrained("bidder", Bidder, flat_bid, bid_by_value, 500, held_out=True),
]
