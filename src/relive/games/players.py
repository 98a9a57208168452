"""Whoever can take a seat in a game: a policy, chance, or the user's function."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Discrete

from relive.actions.build import distribution
from relive.actions.parts import parameter_count
from relive.agents.matching import require_meaning
from relive.agents.playing import remembering
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Act, Decision, Waiting
from relive.base.masks import as_given, mask_of
from relive.base.nested import Array, Nested
from relive.capture import Capture
from relive.games.batch import GameBatch
from relive.games.groups import AgentGroups, with_identity
from relive.games.policies import by_group, own_observation
from relive.games.self_play import in_few_sizes
from relive.learners.exploration import epsilon_greedy
from relive.policies.policy import Policy, Spaces, to_arrays, to_tensors
from relive.policies.q_network import QPolicy
from relive.policies.seeding import private_torch


class Player(Protocol):
    """It may have several seats at once, and they share nothing."""

    def seated(self, tables: GameBatch, seat: int, rng: np.random.Generator) -> Act:
        """A function that plays this seat at any of the tables."""


class PolicyPlayer:
    """A run's policies. Unless told, it draws its actions only where the lineup says it must."""

    def __init__(
        self,
        policy: Policy,
        spaces: Spaces,
        lineup: AgentGroups,
        capture: Capture | None = None,
        *,
        draws: bool | None = None,
    ) -> None:
        self._lineup, self._groups = lineup, by_group(policy, spaces)
        capture, self._decide = capture or Capture(enabled=False), []
        for own, _ in self._groups:
            mixed = lineup.mixed and not isinstance(own, QPolicy)  # Its draws only explore.
            decide = partial(own.decide, deterministic=not (mixed if draws is None else draws))
            self._decide.append(capture.inference(decide, own))

    def seated(self, tables: GameBatch, seat: int, rng: np.random.Generator) -> Act:
        self._lineup.require_agents(tables.seating)
        group, identity = self._lineup.groups[seat], self._lineup.identity(seat)
        policy, spaces = self._groups[group]
        expected = Spaces(own_observation(spaces.observation), spaces.action)
        require_meaning(Spaces(*tables.spaces_of(seat)), expected)

        def decide(obs: Nested, memory: Array) -> Any:
            return self._decide[group](with_identity(obs, identity), memory)

        return partial(in_few_sizes, remembering(decide, tables.count, policy.memory_size))


class RandomPlayer:
    """Takes any legal action, each as likely as another."""

    def seated(self, tables: GameBatch, seat: int, rng: np.random.Generator) -> Act:
        space = deepcopy(tables.spaces_of(seat)[1])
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


class FunctionPlayer:
    """`function(observation)` gives an action. It gets `mask` and `agent` if it names them."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._keywords = inspect.signature(function).parameters.keys() & {"mask", "agent"}

    def seated(self, tables: GameBatch, seat: int, rng: np.random.Generator) -> Act:
        space, agent = tables.spaces_of(seat)[1], tables.seating.agents[seat]

        def choose(obs: Nested) -> Nested:
            offered = {"mask": mask_of(obs), "agent": agent}
            action = self._function(as_given(obs), **{key: offered[key] for key in self._keywords})
            if not _is_legal(action, space, mask_of(obs)):
                raise UsageError(f"The opponent chose {action!r}, which {agent} may not play here.")
            return action

        def act(waiting: Waiting) -> Decision:
            rows = range(len(waiting.env_ids))
            return Decision(nested.stack([choose(nested.take(waiting.obs, row)) for row in rows]))

        return act


def _is_legal(action: Any, space: Space[Any], mask: Array | None) -> bool:
    if not isinstance(space, Discrete):
        return action is not None and (space.shape is None or np.shape(action) == space.shape)
    return action in space and (mask is None or bool(mask[action - space.start]))
