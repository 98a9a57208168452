"""A trained policy, as a program uses it."""

import functools
import logging
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete
from torch import nn

from relive.actions.spaces import to_env
from relive.agents import estimates, known_masks
from relive.agents.acting import Actor, DeployedActor, inference, require_no_nan
from relive.agents.playing import Solo
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.masks import MASK, WRAPPED, as_given, join_mask
from relive.base.nested import Array, Nested
from relive.base.spaces import HashedText, PaddedSequence, leaf_spaces
from relive.collect.masks import as_mask
from relive.collect.observations import ObservationReader
from relive.policies.history import HistoryPolicy
from relive.policies.item_lists import reads_mask
from relive.policies.policy import Policy, Spaces, has_many_weights, to_arrays, to_tensors
from relive.runs.algorithms import AlgorithmLike
from relive.runs.weights import Traits, Weights

logger = logging.getLogger("relive")


class Agent:
    """Picks actions as they were picked when it was scored. `policy` is its torch module."""

    deterministic = True
    """Whether evaluation takes its most likely action, or else samples one."""
    capture = True
    """Whether `act` on one observation is recorded and replayed from its 33rd call. That is
    several times faster, after a pause in which kernels are loaded or compiled."""

    def __init__(self, policy: Policy, spaces: Spaces, traits: Traits | None = None) -> None:
        self.policy, self.spaces, self.traits = policy, spaces, traits or Traits()
        self.deterministic = not self.traits.samples
        self.observation_space: Space[Any] = as_given(spaces.observation)
        self.action_space = spaces.action
        self._leaves = leaf_spaces(self.observation_space)
        self._axes = [
            (path, 0 if isinstance(space, HashedText) else len(space.shape))
            for path, space in nested.items(self._leaves)
            if not isinstance(space, PaddedSequence)
        ]
        self._reader = ObservationReader(self.observation_space)
        self._wrapped = self.observation_space is not spaces.observation
        self._memory: Array | None = None
        self._actors: dict[bool, DeployedActor] = {}
        # A program that never calls `reset` would carry one episode's history into the next.
        self._awaits_reset = isinstance(policy, HistoryPolicy)
        self._warns_after = self.traits.most_steps

    def act(
        self,
        observation: Nested,
        mask: Nested = None,
        deterministic: bool | None = None,
        *,
        agent: Any = None,
    ) -> Nested:
        """An action that is valid for `env.step`, or a batch of them for a batch of observations.

        Args:
            observation: As the environment gives it. A recurrent agent remembers it until `reset`.
            mask: The legal actions, in place of `observation["action_mask"]`.
            deterministic: Take the likeliest action, or sample one. By default, as evaluation did.
            agent: In a game, the name of the one whose turn it is.
        """
        if (own := self.for_agent(agent)) is not self:
            own.capture = self.capture
            return own.act(observation, mask, deterministic)
        obs, memory, single = self._inputs(observation, mask)
        deterministic = self.deterministic if deterministic is None else deterministic
        actor = self._actors.get(deterministic)
        if actor is None or actor.policy is not self.policy:
            actor = self._actors[deterministic] = DeployedActor(self.policy, deterministic)
        action, self._memory = actor.decide(obs, memory, replay=self.capture and len(memory) == 1)
        self._notice_missed_reset(self._memory)
        action = to_env(self.action_space, action)
        if single and isinstance(self.action_space, Discrete):
            return int(action[0])
        return nested.take(action, 0) if single else action

    def probabilities(
        self, observation: Nested, mask: Nested = None, *, agent: Any = None
    ) -> Nested:
        """The chance that `act(deterministic=False)` takes each discrete action; 0 where masked.

        A structured action gives an array for each independent discrete part, and None for its
        other parts. Neither this nor `values` advances the RNN state, so call them before `act`.
        """
        if (own := self.for_agent(agent)) is not self:
            return own.probabilities(observation, mask)
        obs, memory, single = self._inputs(observation, mask)
        with inference():
            inputs = to_tensors((obs, memory), self.policy.device)
            found = estimates.probabilities(self.policy, self.spaces, *inputs)
        found = nested.apply(
            lambda part: None if part is None else to_arrays(part[0] if single else part), found
        )
        require_no_nan(found)
        return found

    def values(self, observation: Nested, mask: Nested = None, *, agent: Any = None) -> Array:
        """Discounted returns as the agent expects them: one for each action of a Q-network,
        masked or not, and otherwise the one of the observation. Item scores need the mask."""
        if (own := self.for_agent(agent)) is not self:
            return own.values(observation, mask)
        obs, memory, single = self._inputs(observation, mask, needs_mask=reads_mask(self.policy))
        with inference():
            obs, state = to_tensors((obs, memory), self.policy.device)
            scaled = estimates.values(self.policy, obs, state, self.traits.gap_scale)
        found = to_arrays(scaled * self.traits.reward_scale)
        require_no_nan(found)
        values: Array = found[0 if single else ...]
        return values

    def reset(self, which: Any = None) -> None:
        """Forget the episode, or in a batch the episodes that the indices or flags pick."""
        self._awaits_reset = False
        if which is None:
            self._memory = None
        elif self._memory is not None:
            self._memory[np.asarray(which) if np.size(which) else []] = 0

    def for_agent(self, agent: Any) -> "Agent":
        """One of a game's agents, with its own spaces and RNN state."""
        if agent is not None:
            raise UsageError("agent names one of a game's agents, and this run had no game.")
        return self

    def standalone(self) -> tuple[Policy, Spaces]:
        """A policy that holds all that `act` adds to its inputs, and the spaces of those inputs."""
        policy, table = self._own_policy(), self.traits.known_masks
        if table is None or known_masks.look_up(table, slice(None)) is None:
            return policy, self.spaces
        masked = known_masks.WithKnownMasks(policy, self.spaces, table)
        return masked, masked.spaces

    def _own_policy(self) -> Policy:
        return self.policy

    def _notice_missed_reset(self, memory: Array) -> None:
        """Only a warning, and only once: a task may well go on for longer than in training."""
        if not (self._warns_after and isinstance(self.policy, HistoryPolicy)):
            return
        if (steps := self.policy.history.most_steps_in(memory)) > self._warns_after:
            self._warns_after = None
            logger.warning(
                f"The agent has taken {steps:,} steps since reset(), more than in any episode of "
                "its training, and remembers them as one. Call agent.reset() before every episode."
            )

    def _inputs(
        self, observation: Nested, mask: Nested, *, needs_mask: bool = True
    ) -> tuple[Nested, Array, bool]:
        """A batch, its RNN states, and whether it was made from a single observation."""
        if self._awaits_reset:
            raise UsageError(
                "This agent remembers the steps of its episode. Call agent.reset() at the start "
                "of every episode, the first too. For an agent that does not, train with history=0."
            )
        obs, size = self._as_batch(observation, None if mask is None else as_mask(mask))
        if needs_mask and self._wrapped and MASK not in obs:
            given = "info['action_mask']" if self.traits.info_mask else "env.action_masks()"
            raise UsageError(
                "This agent was trained with action masks, and cannot tell which actions are legal "
                f"here. Pass mask={given}."
            )
        count, memory = size or 1, self._memory
        if memory is None or not self.policy.memory_size:
            memory = np.zeros((count, self.policy.memory_size), np.float32)
        elif len(memory) != count:
            raise UsageError(
                f"The agent remembers {len(memory)} episodes and got {count} observations. "
                "Call reset() first."
            )
        return obs, memory, size is None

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
        for path, axes in self._axes:
            try:
                shape = np.shape(functools.reduce(operator.getitem, path, observation))
            except (LookupError, TypeError, ValueError):
                return None
            return int(shape[0]) if len(shape) > axes else None
        return None


def player_of(agent: Agent) -> Solo:
    """An agent, for the runner of episodes. Its own RNN state is left as it is."""
    actor = Actor(agent.policy, deterministic=agent.deterministic)
    return Solo(actor.for_envs, agent.spaces, is_small=not has_many_weights(agent.policy))


def load(
    run: PathLike,
    *,
    encoder: nn.Module | None = None,
    best: bool = True,
    algorithm: AlgorithmLike | None = None,
) -> Agent:
    """The agent of a run on an environment that has one. `relive.load` also takes a game's."""
    weights = Weights.read(run, best=best, algorithm=algorithm)
    if weights.of_a_game:
        raise UsageError(f"{run} was trained on a game of several agents. This needs a single one.")
    return Agent(weights.build(encoder=encoder), weights.spaces, weights.traits)
