"""The runs in `fixtures/`: their environments and settings, and how an agent is questioned.

The stored checkpoints replay their open episodes, so these environments must never change.
"""

from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from torch import nn

from relive.actions import Choose
from relive.domains.routing import Problem, Solver
from relive.policies.policy import to_tensors
from relive.policies.q_network import QPolicy

FIXTURES = Path(__file__).with_name("fixtures")


class Cue(gym.Env):
    """Six steps that pay for the door shown in the first. The action is nested and masked."""

    observation_space = Dict(
        cue=Box(-1, 1, (3,), np.float32), action_mask=Dict(door=MultiBinary(3))
    )
    action_space = Dict(
        door=Discrete(3),
        hand=Dict(push=Box(-1, 1, (2,)), dials=MultiDiscrete([2, 3]), keys=Choose(4, 2)),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.door, self.time = int(self.np_random.integers(2)), 0
        return self._observe(), {}

    def step(self, action):
        self.time += 1
        return self._observe(), float(action["door"] == self.door), self.time == 6, False, {}

    def _observe(self):
        shown = (2 * self.door - 1) * (self.time == 0)
        cue = np.float32([shown, self.time / 6, self.np_random.uniform(-1, 1)])
        return {"cue": cue, "action_mask": {"door": np.int8([1, 1, self.time % 2])}}


class Screen(gym.Env):
    """Stacks of four frames, with a spot in each. Naming the half that holds it pays."""

    observation_space = Box(0, 255, (4, 10, 10), np.uint8)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stack, self.time = np.zeros((4, 10, 10), np.uint8), 0
        return self._observe(), {}

    def step(self, action):
        self.time += 1
        reward = float(action == self.column // 5)
        return self._observe(), reward, False, self.time == 9, {}

    def _observe(self):
        frame, self.column = np.zeros((1, 10, 10), np.uint8), self.np_random.integers(10)
        frame[0, 3:7, self.column] = 255
        self.stack = np.concatenate([self.stack[1:], frame])
        return self.stack


def own_encoder():
    return nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Tanh())


class Case(NamedTuple):
    env: Any
    algorithm: str
    settings: dict[str, Any]
    run: dict[str, Any] = {}  # noqa: RUF012
    make_encoder: Any = lambda: None


_STORE = {"hidden": (16,), "learning_starts": 40, "batch_size": 16, "capacity": 120}
_ROLLOUT = {"hidden": (16,), "rollout_steps": 16, "batch_size": 16, "epochs": 2}
_SIGNALS = {"network": "frap-published", "learning_starts": 8, "batch_size": 4, "capacity": 16}
_TOWN = {"steps": 28, "log_every": 8, "eval_episodes": 0, "env_args": {"scenarios": ["towns:2"]}}

CASES = {
    "dqn-priorities": Case(
        "CartPole-v1", "dqn", _STORE | {"sampler": "proportional", "n_step": 3, "dueling": True}
    ),
    "dqn-quantiles": Case(
        "CartPole-v1", "dqn", _STORE | {"quantiles": 5, "normalize_observations": True}
    ),
    "dqn-own-encoder": Case("CartPole-v1", "dqn", _STORE, make_encoder=own_encoder),
    "ppo": Case("CartPole-v1", "ppo", _ROLLOUT),
    "ppo-continuous": Case("Pendulum-v1", "ppo", _ROLLOUT),
    "ppo-memory-nested": Case(Cue, "ppo", _ROLLOUT | {"memory": 6, "sequence_length": 4}),
    "sac": Case("Pendulum-v1", "sac", _STORE | {"train_every": 2}),
    "reinforce": Case("CartPole-v1", "reinforce", {"hidden": (16,), "rollout_size": 48}),
    "traffic": Case(
        "relive/Traffic-v0",
        "dqn",
        _SIGNALS | {"train_every": 4, "final_learning_rate_scale": 0.5},
        _TOWN | {"preset": "train"},
    ),
    "traffic-meta": Case(
        "relive/Traffic-v0",
        "metalight",
        _SIGNALS | {"batch_size": 2, "individual_updates": 4},
        _TOWN | {"preset": "published"},
    ),
}


def flat(name, tree):
    """The arrays of nested dicts, by paths such as `name/hand/push`."""
    if not isinstance(tree, dict):
        return {name: np.asarray(tree)}
    return {path: leaf for key in tree for path, leaf in flat(f"{name}/{key}", tree[key]).items()}


def unflat(name, arrays):
    """The inverse of `flat`."""
    if name in arrays:
        return arrays[name]
    paths = [path.removeprefix(f"{name}/") for path in arrays if path.startswith(f"{name}/")]
    return {key: unflat(f"{name}/{key}", arrays) for key in (p.split("/")[0] for p in paths)}


def actions_of(agent, observations):
    """Its actions on a batch that it sees three times, which lets a memory tell.

    A barely trained Q network prefers one action everywhere, so its values count too.
    """
    agent.reset()
    answers = {str(turn): agent.act(observations) for turn in range(3)}
    if isinstance(agent.policy, QPolicy):
        answers["values"] = (
            agent.policy(to_tensors(observations, agent.policy.device)).detach().numpy()
        )
    return flat("action", answers)


def draws_from(replay):
    """All that a store holds, and its next batches, between which priorities change."""
    batches = {"held": replay.read()}
    for turn in range(3):
        batches[str(turn)] = batch = replay.sample(8)
        replay.update_priorities(batch.ids, 1 + batch.ids % 5)
    fields = "obs", "action", "reward", "next_obs", "discount", "terminated", "weight", "ids"
    parts = {key: {name: getattr(each, name) for name in fields} for key, each in batches.items()}
    return flat("batch", parts)


def policy_routes(weights):
    """The greedy routes of a routing policy, with -1 after each: a tour, a path and a fleet."""
    points = np.random.default_rng(0).random((60, 2))
    kinds = {"tour": {}, "path": {"start": 7}, "fleet": {"demands": range(60), "capacity": 400}}
    solver = Solver(method="policy", run=weights, seconds=60)
    found = {name: solver.solve(Problem(points, **kind)).routes for name, kind in kinds.items()}
    return {name: np.concatenate([[*route, -1] for route in found[name]]) for name in found}
