"""Process control: heat a batch to its set point quickly, and never exceed that by 3 °C.

    python examples/reactor.py [MINUTES]

The heater acts through a jacket that lags, and the physics differ from batch to batch. The agent
is compared with the plant's PID controller.
"""

import sys

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

import relive

AMBIENT, OVERSHOOT, STEPS = 20.0, 3.0, 100


class Reactor(gym.Env):
    """Sees the batch's and jacket's temperatures, the set point, the error and its integral.

    `info["cost"]` is 1 for each step that is too hot, and `penalty` is taken from its reward.
    """

    observation_space = Box(-np.inf, np.inf, (5,), np.float32)
    action_space = Box(0, 100, (1,), np.float32)  # The heater, in per cent.

    def __init__(self, spread=0.3, penalty=0.0):
        self.spread, self.penalty = spread, penalty

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        factors = 1 + self.spread * self.np_random.uniform(-1, 1, 3)
        self.gain, self.lag, self.mass = (factors * (1.4, 8, 20)).tolist()
        self.set_point = self.np_random.uniform(50, 75)
        self.batch = self.jacket = AMBIENT
        self.integral, self.steps = 0.0, 0
        return self.observe(), {}

    def step(self, action):
        heater = min(max(float(action[0]), 0), 100)
        self.jacket += (AMBIENT + self.gain * heater - self.jacket) / self.lag
        self.batch += (self.jacket - self.batch) / self.mass
        error = self.set_point - self.batch
        if abs(error) < 5:  # Anti-windup.
            self.integral = min(max(self.integral + error, -100), 100)
        self.steps += 1
        cost = float(-error > OVERSHOOT)
        reward = -abs(error) / 10 - self.penalty * cost
        return self.observe(), reward, False, self.steps == STEPS, {"cost": cost}

    def observe(self):
        reading = self.batch + self.np_random.normal(0, 0.05)
        error = self.set_point - reading
        return np.array([reading, self.jacket, self.set_point, error, self.integral], np.float32)


def pid(observation):
    """With feedforward. The jacket's lead over the batch stands for the derivative."""
    batch, jacket, set_point, error, integral = observation
    heater = (set_point - AMBIENT) / 1.4 + 3 * error + 0.1 * integral - 0.6 * (jacket - batch)
    return np.float32([min(max(heater, 0), 100)])


if __name__ == "__main__":
    run = relive.train(Reactor, minutes=float(sys.argv[1]) if sys.argv[1:] else 2)
    for name, policy in ("The agent", run.agent), ("The PID", pid):
        returns = relive.evaluate(policy, Reactor, episodes=30, seed=10_000)
        print(f"{name}: a mean error of {-np.mean(returns) * 10 / STEPS:.2f} °C")
