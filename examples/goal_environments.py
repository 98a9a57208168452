"""Two goal environments that chance never solves. relive learns them from its failures.

python examples/goal_environments.py [MINUTES]
"""

import sys

import gymnasium as gym
import numpy as np

import relive


class BitFlipping(gym.Env):
    """Flip one bit at a time until all are as desired. Each step short of that costs 1."""

    def __init__(self, bits=30):
        row = gym.spaces.MultiBinary(bits)
        self.observation_space = gym.spaces.Dict(achieved_goal=row, desired_goal=row)
        self.action_space = gym.spaces.Discrete(bits)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.action_space.n))
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.bits[action] ^= 1
        self.steps += 1
        reward = self.compute_reward(self.bits, self.goal, {})
        success = bool(self.compute_terminated(self.bits, self.goal, {}))
        out_of_time = self.steps == len(self.bits)
        return self.observe(), reward, success, out_of_time, {"is_success": success}

    def observe(self):
        return {"achieved_goal": self.bits.astype("i1"), "desired_goal": self.goal.astype("i1")}

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0


class Reaching(gym.Env):
    """Push a mass that drifts to within 0.1 of a point in four dimensions, and keep it there."""

    point = gym.spaces.Box(-1, 1, (4,))
    observation_space = gym.spaces.Dict(observation=point, achieved_goal=point, desired_goal=point)
    action_space = gym.spaces.Box(-1, 1, (4,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-0.8, 0.8, (2, 4)).astype(np.float32)
        self.velocity, self.steps = np.zeros(4, np.float32), 0
        return self.observe(), {}

    def step(self, action):
        self.velocity = 0.5 * self.velocity + 0.05 * action
        self.place = np.clip(self.place + self.velocity, -1, 1)
        self.steps += 1
        reward = self.compute_reward(self.place, self.goal, {})
        return self.observe(), reward, False, self.steps == 50, {"is_success": reward == 0}

    def observe(self):
        goals = {"achieved_goal": self.place, "desired_goal": self.goal}
        return {"observation": self.velocity, **goals}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.1) - 1.0


if __name__ == "__main__":
    minutes = float(sys.argv[1]) if sys.argv[1:] else 0.5
    run = relive.train(BitFlipping, env_args={"bits": 12}, minutes=minutes)
    print(relive.evaluate(run.agent, BitFlipping(12), episodes=100))
