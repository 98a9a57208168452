"""A trained policy, as a program uses it."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Discrete
from torch import nn

from relive.actions.spaces import to_env
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.masks import MASK, WRAPPED, as_given, join_mask
from relive.base.nested import Nested
from relive.collect.checks import check_observation
from relive.collect.stepper import as_mask
from relive.policies.inputs import leaf_spaces
from relive.policies.policy import Policy, Spaces, to_arrays, to_tensors
from relive.runs.weights import Weights

logger = logging.getLogger("relive")


class Agent:
    """Picks actions. `policy` is its torch module."""

    def __init__(self, policy: Policy, spaces: Spaces) -> None:
        self.policy = policy
        self.observation_space: Space[Any] = as_given(spaces.observation)
        self.action_space = spaces.action
        self._leaves = leaf_spaces(self.observation_space)
        self._wrapped = self.observation_space is not spaces.observation
        self._expects_mask = self._wrapped
        self._memory: torch.Tensor | None = None

    def act(self, observation: Nested, mask: Nested = None, deterministic: bool = True) -> Nested:
        """An action that is valid for `env.step`, or a batch of them for a batch of observations.

        `mask` says which actions are legal, in place of `observation["action_mask"]`. A recurrent
        agent remembers its calls until `reset`.
        """
        obs, single = self._as_batch(observation, mask)
        count = len(nested.leaves(obs)[0])
        memory = self._memory
        if memory is None or not self.policy.memory_size:
            memory = torch.zeros(count, self.policy.memory_size, device=self.policy.device)
        elif len(memory) != count:
            raise UsageError(
                f"The agent remembers {len(memory)} episodes and got {count} observations. "
                "Call reset() first."
            )
        with torch.no_grad():
            tensors = to_tensors(obs, memory.device)
            action, self._memory = self.policy.decide(tensors, memory, deterministic=deterministic)
        action = to_env(self.action_space, to_arrays(action))
        if single and isinstance(self.action_space, Discrete):
            return int(action[0])
        return nested.take(action, 0) if single else action

    def reset(self, which: Any = None) -> None:
        """Forget the episode, or in a batch the episodes that the indices or flags pick."""
        if which is None:
            self._memory = None
        elif self._memory is not None:
            self._memory[torch.as_tensor(which)] = 0

    def _as_batch(self, observation: Nested, mask: Nested) -> tuple[Nested, bool]:
        inside = isinstance(self._leaves, dict) and MASK in self._leaves
        if mask is not None:
            mask = as_mask(mask)
            if inside and isinstance(observation, Mapping):
                observation = {**observation, MASK: mask}
        batch = self._batch_shape(observation)
        check_observation(self.observation_space, observation, batch, bounds=False)
        obs = nested.apply(
            lambda space, part: np.asarray(part, space.dtype), self._leaves, observation
        )

        if mask is None and self._expects_mask:
            self._expects_mask = False
            logger.warning("This agent was trained with masks. Pass mask=env.action_masks().")
        if mask is not None and not inside:
            obs = (
                {**obs, MASK: mask}
                if isinstance(obs, dict) and not self._wrapped
                else join_mask(obs, mask)
            )
        elif self._wrapped:
            obs = {WRAPPED: obs}
        return (obs, False) if batch else (nested.take(obs, None), True)

    def _batch_shape(self, observation: Nested) -> tuple[int, ...]:
        """`()` for one observation, `(count,)` for a batch. A misfit is left for the check."""
        path, space = next(nested.items(self._leaves))
        try:
            for key in path:
                observation = observation[key]
        except (LookupError, TypeError):
            return ()
        shape = np.shape(observation)
        return shape[:1] if len(shape) > len(space.shape) else ()


def load(run: PathLike, *, encoder: nn.Module | None = None, best: bool = True) -> Agent:
    """The agent of a run folder or a weights file, on the CPU.

    Args:
        run: The folder that `train` wrote, or one of its `.safetensors` files.
        encoder: A module like the one that the run was given, if any. It is copied.
        best: The weights that evaluated best, or else the latest.
    """
    weights = Weights.read(run, best=best)
    return Agent(weights.build(weights.algorithm(), encoder), weights.spaces)
