"""The simplest control: any legal action, each as likely as another."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Discrete

from relive.actions.build import distribution
from relive.actions.parts import parameter_count
from relive.agents.playing import MOST_ENVS, Round, SoloRound
from relive.base import nested
from relive.base.experience import Act, Decision, Waiting
from relive.base.masks import mask_of
from relive.collect.source import Source
from relive.learners.exploration import epsilon_greedy
from relive.policies.policy import to_arrays, to_tensors
from relive.policies.seeding import private_torch


def random_acting(action_space: Space[Any], rng: np.random.Generator) -> Act:
    """A function that draws among the legal actions."""
    space = deepcopy(action_space)
    space.seed(int(rng.integers(2**31)))

    def act(waiting: Waiting) -> Decision:
        count, mask = len(waiting.env_ids), mask_of(waiting.obs)
        if isinstance(space, Discrete):
            noise = rng.random((count, int(space.n) + 1))
            return Decision(epsilon_greedy(noise[:, 1:], mask, 1.0, noise) + space.start)
        if mask is None:
            return Decision(nested.stack([space.sample() for _ in range(count)]))
        with private_torch(int(rng.integers(2**31))):
            even = torch.zeros(count, parameter_count(space))
            drawn = distribution(space, even, to_tensors(mask, even.device)).sample()
        return Decision(to_arrays(drawn))

    return act


class RandomPlay:
    """For the runner of episodes."""

    most_envs = MOST_ENVS

    def start(self, source: Source, first: int) -> Round:
        rng = np.random.default_rng(np.random.randint(2**31))  # The runner has seeded NumPy's.
        return SoloRound(source, random_acting(source.action_space, rng))
