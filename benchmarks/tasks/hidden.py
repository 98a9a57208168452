"""Hidden state: no function of the latest observation comes near the expert."""

from collections import deque
from functools import cache

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from .task import Task, clip, floats, meters


class Bearing(gym.Env):
    """A noisy sensor. A worn bearing spoils output, and vibrates a little more. Run or service."""

    observation_space = Box(0, 20, (1,), np.float32)  # mm/s
    action_space = Discrete(2)
    WEAR, OUTPUT, SPOILT, SERVICE = 0.03, 100.0, 60.0, 200.0
    QUIET, LOUD, NOISE = 6.0, 7.2, 1.2

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.worn, self.shifts = False, 0
        return self.next_shift(), {}

    def step(self, action):
        reward = -self.SERVICE if action else self.OUTPUT - self.SPOILT * self.worn
        self.worn = self.worn and not action
        self.shifts += 1
        return self.next_shift(), reward, False, self.shifts == 150, {}

    def next_shift(self):
        self.worn = self.np_random.random() < self.WEAR or self.worn
        reading = self.np_random.normal(self.LOUD if self.worn else self.QUIET, self.NOISE)
        return floats(clip(reading, 0, 20))


def vibration_alarm(observation):
    return int(observation[0] > 8.6)


class BearingFilter:
    """Bayes' filter, with the threshold that value iteration over beliefs gives."""

    def reset(self):
        self.belief = 0.0

    def act(self, observation):
        self.belief, _ = self.update(self.belief, float(observation[0]))
        service = self.belief >= self.threshold()
        self.belief *= not service
        return int(service)

    @staticmethod
    def update(belief, reading):
        """The next belief that the bearing is worn, and the reading's unnormalised density."""
        prior = belief + (1 - belief) * Bearing.WEAR
        worn = prior * np.exp(-0.5 * ((reading - Bearing.LOUD) / Bearing.NOISE) ** 2)
        sound = (1 - prior) * np.exp(-0.5 * ((reading - Bearing.QUIET) / Bearing.NOISE) ** 2)
        return worn / (worn + sound), worn + sound

    @classmethod
    @cache
    def threshold(cls):
        beliefs, values = np.linspace(0, 1, 201), np.zeros(201)
        after, density = cls.update(beliefs[:, None], np.linspace(1, 12, 56))
        for _ in range(300):
            ahead = np.average(np.interp(after, beliefs, values), 1, density)
            run = Bearing.OUTPUT - Bearing.SPOILT * beliefs + ahead
            service = ahead[0] - Bearing.SERVICE
            values = np.maximum(run, service)
        return beliefs[np.argmax(service > run)]


class Sorter(gym.Env):
    """A cue. A parcel's label is scanned once, 12 to 18 steps before it must take one of 4 chutes.

    The label reads 0 away from the scanner. Heavy parcels tend to go to the later chutes.
    """

    observation_space = Dict(label=Discrete(5), metres_left=meters(1), kilograms=meters(1))
    action_space = Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.chute = int(self.np_random.integers(4))
        self.kilograms = self.np_random.normal(12 + self.chute, 3)
        self.scanner = int(self.np_random.integers(12, 19))
        self.left = self.scanner + int(self.np_random.integers(3))
        return self.observe(), {}

    def step(self, action):
        if self.left == 0:
            return self.observe(), 2.0 if action == self.chute else -5.0, True, False, {}
        self.left -= 1
        return self.observe(), 0.0, False, False, {}

    def observe(self):
        return {
            "label": self.chute + 1 if self.left == self.scanner else 0,
            "metres_left": floats(2.5 * self.left),
            "kilograms": floats(self.kilograms),
        }


def sort_by_weight(observation):
    return round(clip(observation["kilograms"][0] - 12, 0, 3))


class LabelMemory:
    def reset(self):
        self.label = 1

    def act(self, observation):
        self.label = int(observation["label"]) or self.label
        return self.label - 1


class Canal(gym.Env):
    """A late action. Water from the gate reaches the pool five steps later. Hold the level."""

    observation_space = meters(3)  # The level and its target in cm, and the offtake in L/s.
    action_space = Box(0, 600, (1,), np.float32)  # L/s
    DELAY, FLOW, PERSISTENCE, CM_PER_FLOW = 5, 300.0, 0.5, 0.05

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(130, 170)
        self.level = self.target + self.np_random.uniform(-15, 15)
        self.offtake, self.steps = self.FLOW, 0
        self.on_its_way = deque([self.FLOW] * self.DELAY)
        return floats(self.level, self.target, self.offtake), {}

    def step(self, action):
        self.on_its_way.append(clip(action[0], 0, 600))
        self.level += self.CM_PER_FLOW * (self.on_its_way.popleft() - self.offtake)
        reward = -abs(self.level - self.target)
        self.offtake = self.np_random.normal(
            self.FLOW + self.PERSISTENCE * (self.offtake - self.FLOW), 10
        )
        if self.np_random.random() < 0.04:
            self.target = self.np_random.uniform(130, 170)
        self.steps += 1
        return floats(self.level, self.target, self.offtake), reward, False, self.steps == 100, {}


def proportional_gate(observation):
    level, target, _ = observation
    return floats(clip(Canal.FLOW + 2.0 * (target - level), 0, 600))


class SmithPredictor:
    """Releases what puts the expected level on target when it arrives."""

    def reset(self):
        self.on_its_way = deque([Canal.FLOW] * Canal.DELAY, Canal.DELAY)

    def act(self, observation):
        level, target, offtake = observation.tolist()
        steps, persistence = Canal.DELAY + 1, Canal.PERSISTENCE
        excess = (offtake - Canal.FLOW) * (1 - persistence**steps) / (1 - persistence)
        needed = (target - level) / Canal.CM_PER_FLOW + steps * Canal.FLOW + excess
        self.on_its_way.append(clip(needed - sum(self.on_its_way), 0, 600))
        return floats(self.on_its_way[-1])


class Hoist(gym.Env):
    """Hidden velocity and load. Bring a load of unknown weight smoothly to a height."""

    observation_space = meters(2)  # The height and its target, in metres.
    action_space = Box(0, 2400, (1,), np.float32)  # N
    SECONDS, INERTIA, DRAG, JOLT = 0.1, 200.0, 0.3, 0.05
    WEIGHT, SPREAD, NOISE = 1200.0, 150.0, 0.01

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.weight = self.np_random.normal(self.WEIGHT, self.SPREAD)
        self.height = self.np_random.uniform(4, 8)
        self.target = self.height + self.np_random.uniform(-1, 1)
        self.speed, self.steps = 0.0, 0
        return self.observe(), {}

    def step(self, action):
        lift = (clip(action[0], 0, 2400) - self.weight) / self.INERTIA
        self.height += self.SECONDS * self.speed
        self.speed += self.SECONDS * (lift - self.DRAG * self.speed)
        self.steps += 1
        reward = -((self.height - self.target) ** 2) - self.JOLT * lift**2
        return self.observe(), reward, False, self.steps == 60, {}

    def observe(self):
        return floats(self.np_random.normal(self.height, self.NOISE), self.target)


class HoistPID:
    def reset(self):
        self.integral, self.previous = 0.0, None

    def act(self, observation):
        error = float(observation[1] - observation[0])
        change = 0.0 if self.previous is None else error - self.previous
        self.integral, self.previous = self.integral + error, error
        return floats(
            clip(Hoist.WEIGHT + 300 * error + 10 * self.integral + 2500 * change, 0, 2400)
        )


class HoistLQG:
    """A Kalman filter of the error, the speed and the weight, and the LQR on its estimate."""

    PUSH = np.array([0, Hoist.SECONDS / Hoist.INERTIA, 0])
    MOTION = np.array(
        [[1, Hoist.SECONDS, 0], [0, 1 - Hoist.SECONDS * Hoist.DRAG, -PUSH[1]], [0, 0, 1]]
    )

    def reset(self):
        self.mean = np.array([0, 0, Hoist.WEIGHT])
        self.covariance = np.diag([1 / 3, 0, Hoist.SPREAD**2])

    def act(self, observation):
        gain = self.covariance[0] / (self.covariance[0, 0] + Hoist.NOISE**2)
        mean = self.mean + gain * (observation[0] - observation[1] - self.mean[0])
        covariance = self.covariance - np.outer(gain, self.covariance[0])
        force = clip(mean[2] - self.feedback() @ mean[:2], 0, 2400)
        self.mean = self.MOTION @ mean + self.PUSH * force
        self.covariance = self.MOTION @ covariance @ self.MOTION.T
        return floats(force)

    @classmethod
    @cache
    def feedback(cls):
        motion, push, cost = cls.MOTION[:2, :2], cls.PUSH[:2], np.zeros((2, 2))
        for _ in range(200):
            gain = push @ cost @ motion / (Hoist.JOLT / Hoist.INERTIA**2 + push @ cost @ push)
            cost = np.diag([1, 0]) + motion.T @ cost @ (motion - np.outer(push, gain))
        return gain


TASKS = [
    Task("bearing", "hidden", Bearing, vibration_alarm, BearingFilter),
    Task("sorter", "hidden", Sorter, sort_by_weight, LabelMemory, episodes=400),
    Task("canal", "hidden", Canal, proportional_gate, SmithPredictor, episodes=100),
    Task("hoist", "hidden", Hoist, HoistPID, HoistLQG, held_out=True, from_rule=True),
]
