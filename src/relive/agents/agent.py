"""A trained policy, as a program uses it."""

import functools
import logging
import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Discrete
from torch import nn

from relive.actions.spaces import to_env
from relive.agents import estimates, known_masks
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.masks import MASK, WRAPPED, as_given, join_mask
from relive.base.nested import Array, Nested
from relive.base.spaces import HashedText, PaddedSequence, leaf_spaces
from relive.collect.masks import as_mask
from relive.collect.observations import ObservationReader
from relive.games.groups import AgentGroups, with_identity
from relive.games.policies import by_group, own_observation
from relive.policies.policy import Policy, Spaces, to_arrays, to_tensors
from relive.runs.weights import Traits, Weights

logger = logging.getLogger("relive")


class Agent:
    """Picks actions. `policy` is its torch module."""

    def __init__(self, policy: Policy, spaces: Spaces, traits: Traits | None = None) -> None:
        self.policy, self.spaces, self.traits = policy, spaces, traits or Traits()
        self.observation_space: Space[Any] = as_given(spaces.observation)
        self.action_space = spaces.action
        self._leaves = leaf_spaces(self.observation_space)
        self._reader = ObservationReader(self.observation_space)
        self._wrapped = self.observation_space is not spaces.observation
        self._expects_mask = self._wrapped and self.traits.known_masks is None
        self._memory: torch.Tensor | None = None

    def act(
        self,
        observation: Nested,
        mask: Nested = None,
        deterministic: bool = True,
        *,
        agent: Any = None,
    ) -> Nested:
        """An action that is valid for `env.step`, or a batch of them for a batch of observations.

        `mask` says which actions are legal, in place of `observation["action_mask"]`. A recurrent
        agent remembers its calls until `reset`. In a game, `agent` names the one whose turn it is.
        """
        if (seat := self.seat(agent)) is not self:
            return seat.act(observation, mask, deterministic)
        obs, memory, single = self._inputs(observation, mask)
        with torch.no_grad():
            action, self._memory = self.policy.decide(obs, memory, deterministic=deterministic)
        action = to_env(self.action_space, to_arrays(action))
        if single and isinstance(self.action_space, Discrete):
            return int(action[0])
        return nested.take(action, 0) if single else action

    def probabilities(
        self, observation: Nested, mask: Nested = None, *, agent: Any = None
    ) -> Nested:
        """The chance that `act(deterministic=False)` takes each discrete action; 0 where masked.

        A structured action gives an array for each independent discrete part, and None for its
        other parts. Neither this nor `values` moves a memory on, so call them before `act`.
        """
        if (seat := self.seat(agent)) is not self:
            return seat.probabilities(observation, mask)
        obs, memory, single = self._inputs(observation, mask)
        with torch.no_grad():
            found = estimates.probabilities(self.policy, self.spaces, obs, memory)
        return nested.apply(
            lambda part: None if part is None else to_arrays(part[0] if single else part), found
        )

    def values(self, observation: Nested, *, agent: Any = None) -> Array:
        """Discounted returns as the agent expects them: one for each action of a Q-network,
        masked or not, and otherwise the one of the observation."""
        if (seat := self.seat(agent)) is not self:
            return seat.values(observation)
        obs, memory, single = self._inputs(observation, None, needs_mask=False)
        with torch.no_grad():
            scaled = estimates.values(self.policy, obs, memory, self.traits.gap_scale)
            found = scaled * self.traits.reward_scale
        values: Array = to_arrays(found)[0 if single else ...]
        return values

    def reset(self, which: Any = None) -> None:
        """Forget the episode, or in a batch the episodes that the indices or flags pick."""
        if which is None:
            self._memory = None
        elif self._memory is not None:
            self._memory[torch.as_tensor(which)] = 0

    def seat(self, agent: Any) -> "Agent":
        """The agent that plays one seat of a game, with that seat's spaces and its own memory."""
        if agent is not None:
            raise UsageError("agent names one of a game's agents, and this run had no game.")
        return self

    def _inputs(
        self, observation: Nested, mask: Nested, *, needs_mask: bool = True
    ) -> tuple[Nested, torch.Tensor, bool]:
        """A batch of tensors, its memory, and whether it was made from a single observation."""
        if mask is None and needs_mask and self._expects_mask:
            self._expects_mask = False
            given = "info['action_mask']" if self.traits.info_mask else "env.action_masks()"
            logger.warning(f"This agent was trained with masks. Pass mask={given}.")
        obs, size = self._as_batch(observation, None if mask is None else as_mask(mask))
        count, memory = size or 1, self._memory
        if memory is None or not self.policy.memory_size:
            memory = torch.zeros(count, self.policy.memory_size, device=self.policy.device)
        elif len(memory) != count:
            raise UsageError(
                f"The agent remembers {len(memory)} episodes and got {count} observations. "
                "Call reset() first."
            )
        return to_tensors(obs, memory.device), memory, size is None

    def _as_batch(self, observation: Nested, mask: Nested) -> tuple[Nested, int | None]:
        inside = isinstance(self._leaves, dict) and MASK in self._leaves
        if mask is not None and inside and isinstance(observation, Mapping):
            observation = {**observation, MASK: mask}
        if (size := self._batch_size(observation)) is None:
            obs = self._reader.stack([observation])
            mask = None if mask is None else nested.take(mask, None)
        else:
            obs = self._reader.copy(observation, size)
        if mask is None and (table := self.traits.known_masks) is not None:
            mask = known_masks.look_up(table, obs - self._leaves.start)

        if mask is None or inside:
            return {WRAPPED: obs} if self._wrapped else obs, size
        if isinstance(obs, dict) and not self._wrapped:
            return {**obs, MASK: mask}, size
        return join_mask(obs, mask), size

    def _batch_size(self, observation: Nested) -> int | None:
        """None for one observation, or for sequences alone. A misfit is left for the reader."""
        for path, space in nested.items(self._leaves):
            if isinstance(space, PaddedSequence):
                continue
            try:
                shape = np.shape(functools.reduce(operator.getitem, path, observation))
            except (LookupError, TypeError, ValueError):
                return None
            axes = 0 if isinstance(space, HashedText) else len(space.shape)
            return int(shape[0]) if len(shape) > axes else None
        return None


class SeatAgent(Agent):
    """One seat of a game. Its spaces are the seat's, and it tells the policy who it is."""

    def __init__(
        self, policy: Policy, spaces: Spaces, traits: Traits, identity: Array | None
    ) -> None:
        own = Spaces(own_observation(spaces.observation), spaces.action)
        super().__init__(policy, own, traits)
        self.identity = identity

    def _as_batch(self, observation: Nested, mask: Nested) -> tuple[Nested, int | None]:
        obs, size = super()._as_batch(observation, mask)
        return with_identity(obs, self.identity), size


class GameAgent(Agent):
    """Plays any seat of a game. With several groups, its spaces are tuples of theirs."""

    def __init__(self, policy: Policy, spaces: Spaces, traits: Traits, lineup: AgentGroups) -> None:
        super().__init__(policy, spaces, traits)
        self._lineup, self._seats = lineup, dict[int | None, SeatAgent]()

    def seat(self, agent: Any) -> SeatAgent:
        """Without a name, any seat of a game whose agents share one policy."""
        lineup = self._lineup
        index = None if agent is None else lineup.seat_of(agent)
        if index not in self._seats:
            group, identity = lineup.groups[index or 0], lineup.identity(index or 0)
            if index is None:
                self._require_anonymous()
                identity = None if identity is None else np.zeros_like(identity)
            traits = replace(self.traits, reward_scale=self.traits.group_scales[group], lineup=None)
            own = by_group(self.policy, self.spaces)[group]
            self._seats[index] = SeatAgent(*own, traits, identity)
        return self._seats[index]

    def _require_anonymous(self) -> None:
        names = f"agent= (--agent), one of {', '.join(self._lineup.agents)}"
        if any(self._lineup.groups):
            raise UsageError(f"These agents have different policies. Pass {names}.")
        if self._lineup.identity(0) is not None and not self._lineup.anonymous_share:
            raise UsageError(f"This policy was always told whose turn it is. Pass {names}.")
        if self.policy.memory_size:
            logger.warning(f"This policy has a memory. For one to each agent, pass {names}.")

    def reset(self, which: Any = None) -> None:
        """Forget the episode in every seat."""
        for seat in self._seats.values():
            seat.reset(which)


def agent_of(weights: Weights, policy: Policy) -> Agent:
    """The agent of a policy that was built from these weights."""
    traits = weights.traits
    if traits.lineup:
        return GameAgent(policy, weights.spaces, traits, traits.lineup)
    return Agent(policy, weights.spaces, traits)


def load(run: PathLike, *, encoder: nn.Module | None = None, best: bool = True) -> Agent:
    """The agent of a run folder or a weights file, on the CPU.

    Args:
        run: The folder that `train` wrote, or one of its `.safetensors` files.
        encoder: A module like the one that the run was given, if any. It is copied.
        best: The weights that evaluated best, or else the latest.
    """
    weights = Weights.read(run, best=best)
    return agent_of(weights, weights.build(encoder=encoder))
