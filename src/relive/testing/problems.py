"""Made-up problems, and a few updates of a learner on one."""

import hashlib
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from relive.base import nested
from relive.base.experience import Transitions, Waiting
from relive.base.goals import GoalFunctions, has_goals
from relive.base.log import Log
from relive.base.masks import MASK, STATE, WRAPPED, mask_of
from relive.base.nested import Array, Nested
from relive.base.state import decode, encode
from relive.capture import Capture
from relive.collect.global_random import GlobalRandom, seeded_globals
from relive.learners.history import learner_for, policy_for
from relive.learners.learner import Algorithm, Context, Learner, Part, restore, snapshot
from relive.policies.policy import Policy, Spaces
from relive.policies.seeding import private_torch

NUM_ENVS, ROUNDS = 2, 24
_EPISODE_LENGTHS = 5, 7
"""The first environment's episodes terminate, and the second's are truncated."""


@dataclass(frozen=True)
class Problem:
    """Random observations and large random rewards. Discrete actions have random masks."""

    observation: Space[Any]
    action: Space[Any]
    masked: bool
    data: Literal["none", "beside", "alone"] = "none"
    """Whether there is a log, and an environment too."""
    state: bool = False

    @cached_property
    def spaces(self) -> Spaces:
        """As a policy sees them."""
        beside: dict[str, Space[Any]] = {STATE: Box(-1, 1, (2,))} if self.state else {}
        if self.masked and isinstance(self.action, Discrete):
            beside[MASK] = MultiBinary(int(self.action.n))
        seen = Dict({WRAPPED: self.observation, **beside}) if beside else self.observation
        return Spaces(seen, self.action)

    @cached_property
    def log(self) -> Log:
        """Episodes of random legal actions. A run sees its observations and rewards too."""
        rng, count = np.random.default_rng(0), NUM_ENVS * (ROUNDS + 1)
        observation, action = deepcopy(self.spaces)
        observation.seed(0)
        action.seed(0)
        obs = nested.stack([observation.sample() for _ in range(count + 1)])
        actions = nested.stack([action.sample() for _ in range(count)])
        rows = np.arange(count)
        if isinstance(action, Discrete) and (masks := mask_of(obs)) is not None:
            masks[rows, actions - action.start] = masks[count, 0] = 1
        reward, ends = rng.normal(2, 5, count).astype(np.float32), rows % 5 == 4
        lengths = np.full(count // 5, 5)
        return Log(observation, action, obs, rows, rows + 1, actions, reward, ends, lengths)

    def context(self) -> Context:
        """Autograd is quicker than recording, for so few updates."""
        goals = GoalFunctions(_goal_reward) if has_goals(self.observation) else None
        return Context(
            *(self.spaces, NUM_ENVS, 0),
            capture=Capture(enabled=False),
            goals=goals,
            log=None if self.data == "none" else self.log,
            offline=self.data == "alone",
        )

    def altered(self, changes: Mapping[str, Any]) -> "Problem":
        """Another problem, or this one with what it has cached."""
        return replace(self, **changes) if changes else self


def _goal_reward(achieved: Array, desired: Array, info: Any) -> Any:
    return -np.abs(achieved - desired).sum(-1)


class Trial:
    """A short run of an algorithm on a problem, which may be checkpointed and built anew."""

    def __init__(self, algorithm: Algorithm, problem: Problem, resume_at: int | None = None):
        self._algorithm, self._problem = algorithm, problem
        self._digest = hashlib.blake2b()
        self.forbidden = self.updates = 0
        algorithm.check()
        with private_torch(0), seeded_globals(0):
            torch.set_num_threads(1)
            policy, learner = self._build()
            for time in range(ROUNDS):
                if time == resume_at:
                    policy, learner = self._resumed(policy, learner)
                self.updates += bool(learner.learn(self._step(learner, time), time / ROUNDS))
        self._note(snapshot({"policy": policy}))

    @property
    def outcome(self) -> bytes:
        """A digest of all the actions, and of the last weights."""
        return self._digest.digest()

    def _note(self, arrays: Nested) -> None:
        for array in nested.leaves(arrays):
            self._digest.update(array.tobytes())

    def _build(self) -> tuple[Policy, Learner]:
        algorithm = deepcopy(self._algorithm)  # An encoder is trained in place.
        policy = policy_for(algorithm, self._problem.spaces).eval()
        return policy, learner_for(algorithm, policy, self._problem.context())

    def _resumed(self, policy: Policy, learner: Learner) -> tuple[Policy, Learner]:
        def parts(policy: Policy, learner: Learner) -> dict[str, Part]:
            return {"policy": policy, "learner": learner, "random": GlobalRandom()}

        stored, generator = encode(snapshot(parts(policy, learner)), np.copy), torch.get_rng_state()
        torch.default_generator.manual_seed(0)
        GlobalRandom().seed(0)
        fresh = self._build()
        restore(parts(*fresh), decode(stored, np.copy))
        torch.set_rng_state(generator)
        return fresh

    def _step(self, learner: Learner, time: int) -> Transitions:
        log, env_ids = self._problem.log, np.arange(NUM_ENVS)
        rows, lengths = time * NUM_ENVS + env_ids, np.array(_EPISODE_LENGTHS)
        obs, action, extras = log.obs(rows), nested.take(log.action, rows), None
        if self._problem.data != "alone":
            action, extras = learner.act(Waiting(obs, env_ids, time % lengths == 0))
            self._note(action)
        if isinstance(space := log.action_space, Discrete) and (masks := mask_of(obs)) is not None:
            self.forbidden += int((masks[env_ids, action - space.start] == 0).sum())
        ended, terminates = (time + 1) % lengths == 0, env_ids == 0
        outcome = (
            log.reward[rows],
            log.obs(rows + NUM_ENVS),
            ended & terminates,
            ended & ~terminates,
        )
        return Transitions(obs, action, *outcome, env_ids, extras)
