"""The runs in `fixtures/f6ceb6f/`. Their checkpoints replay these environments: keep them so."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from pettingzoo import ParallelEnv
from release.cases import FIXTURES, flat

LATER = FIXTURES / "f6ceb6f"
LOG = LATER / "log.csv"


class Shapes(ParallelEnv):
    """Three rounds of rock, paper, scissors. Each agent sees the round."""

    metadata = {"name": "shapes"}  # noqa: RUF012
    possible_agents = ("left", "right")

    def observation_space(self, agent):
        return Discrete(4)

    def action_space(self, agent):
        return Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.round = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.round += 1
        won = [0.0, 1.0, -1.0][(actions["left"] - actions["right"]) % 3]
        agents, over = self.agents, self.round == 3
        self.agents = [] if over else agents
        ends = dict.fromkeys(agents, over), dict.fromkeys(agents, False)
        infos = {agent: {} for agent in agents}
        return dict.fromkeys(agents, self.round), {"left": won, "right": -won}, *ends, infos


class Bits(gym.Env):
    """Flip one of four bits at a time, towards a goal."""

    observation_space = Dict(
        {key: MultiBinary(4) for key in ("observation", "achieved_goal", "desired_goal")}
    )
    action_space = Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, 4), dtype=np.int8)
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        self.time += 1
        self.bits[action] ^= 1
        reward = float(self.compute_reward(self.bits, self.goal, {}))
        return self._observe(), reward, False, self.time == 6, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1) - 1.0

    def _observe(self):
        bits = self.bits.copy()
        return {"observation": bits, "achieved_goal": bits, "desired_goal": self.goal.copy()}


class Ladder(gym.Env):
    """Climb down, stay or climb up. `info` forbids leaving the ladder."""

    observation_space, action_space = Discrete(5), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rung, self.time = int(self.np_random.integers(5)), 0
        return self.rung, self._info()

    def step(self, action):
        self.rung, self.time = self.rung + int(action) - 1, self.time + 1
        return self.rung, self.rung / 4, False, self.time == 7, self._info()

    def _info(self):
        return {"action_mask": np.int8([self.rung > 0, 1, self.rung < 4])}


class Camera(gym.Env):
    """Noise of a size that the strides of the released CNN do not divide."""

    observation_space, action_space = Box(0, 255, (1, 39, 39), np.uint8), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.integers(256, size=(1, 39, 39), dtype=np.uint8), {}

    def step(self, action):
        return self.reset()[0], float(action), True, False, {}


class Case(NamedTuple):
    env: Any
    """None for a run on the log."""
    algorithm: str
    settings: dict[str, Any]

    @property
    def seats(self):
        return getattr(self.env, "possible_agents", None)


_STORE = {"hidden": (16,), "learning_starts": 40, "batch_size": 16, "capacity": 120}
CASES = {
    "game": Case(Shapes, "ppo", {"hidden": (16,), "rollout_steps": 16, "batch_size": 16}),
    "game-dqn": Case(Shapes, "dqn", _STORE),
    "hindsight": Case(Bits, "dqn", _STORE),
    "masks-memory": Case(Ladder, "dqn", _STORE | {"memory": 6, "bins": 24}),
    "ppo": Case("Pendulum-v1", "ppo", {"hidden": (16,), "rollout_steps": 16, "batch_size": 16}),
    "sac": Case("Pendulum-v1", "sac", _STORE),
    "camera": Case(Camera, "dqn", _STORE),
    "bcq": Case(None, "bcq", {"hidden": (16,), "batch_size": 16}),
    "cloning": Case(None, "cloning", {"hidden": (16,), "batch_size": 16}),
}
WEIGHTS_ONLY = {"camera"}
"""Too large to keep whole."""


def answers_of(agent, observations, seats):
    """What an agent makes of a batch, in each seat of a game."""
    answers = {}
    for seat in seats or [None]:
        who = {"agent": seat} if seat else {}
        agent.reset()
        answers[str(seat)] = {
            "action": agent.act(observations, deterministic=True, **who),
            "values": agent.values(observations, **who),
        }
    return flat("answer", answers)
