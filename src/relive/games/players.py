"""Whoever can play one of a game's agents: a policy, random play, or the user's rule."""

from functools import partial
from typing import Any, Protocol

import numpy as np

from relive.agents.acting import Actor, in_few_sizes, remembering
from relive.agents.matching import require_meaning
from relive.agents.random_play import random_acting
from relive.agents.rules import Rule, rule_acting
from relive.base.experience import Act
from relive.base.masks import as_given, mask_of
from relive.base.nested import Array, Nested
from relive.capture import Capture
from relive.games.batch import GameBatch
from relive.games.groups import AgentGroups, with_identity
from relive.games.policies import by_group, own_observation
from relive.policies.policy import Policy, Spaces
from relive.policies.q_network import QPolicy


class Player(Protocol):
    """It may play several agents at once, and they share no state."""

    def acting(self, games: GameBatch, agent: int, rng: np.random.Generator) -> Act:
        """A function that plays this agent in any of the games."""


def is_deterministic(policy: Policy, groups: AgentGroups) -> bool:
    """A policy samples where the game needs a mixed strategy. A Q-network's draws only explore."""
    return not groups.mixed or isinstance(policy, QPolicy)


class PolicyPlayer:
    """A run's policies."""

    def __init__(
        self,
        policy: Policy,
        spaces: Spaces,
        groups: AgentGroups,
        capture: Capture | None = None,
        *,
        samples: bool = False,
    ) -> None:
        self._groups, self._policies = groups, by_group(policy, spaces)
        self._actors = [
            Actor(own, capture, deterministic=not samples and is_deterministic(own, groups))
            for own, _ in self._policies
        ]

    def acting(self, games: GameBatch, agent: int, rng: np.random.Generator) -> Act:
        self._groups.require_agents(games.spec)
        group, identity = self._groups.groups[agent], self._groups.identity(agent)
        policy, spaces = self._policies[group]
        expected = Spaces(own_observation(spaces.observation), spaces.action)
        observation, action = games.spaces_of(agent)
        # A policy obeys masks that it never trained with.
        if mask_of(expected.observation) is None:
            observation = as_given(observation)
        require_meaning(Spaces(observation, action), expected)

        def decide(obs: Nested, memory: Array) -> Any:
            return self._actors[group].decide(with_identity(obs, identity), memory)

        return partial(in_few_sizes, remembering(decide, games.count, policy.memory_size))


class RandomPlayer:
    """Takes any legal action, each as likely as another."""

    def acting(self, games: GameBatch, agent: int, rng: np.random.Generator) -> Act:
        return random_acting(games.spaces_of(agent)[1], rng)


class RulePlayer:
    """The user's rule. One that has state is copied for each agent and game."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule

    def acting(self, games: GameBatch, agent: int, rng: np.random.Generator) -> Act:
        return rule_acting(self._rule, games.spaces_of(agent)[1], agent=games.spec.agents[agent])
