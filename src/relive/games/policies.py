"""The policies of a game: one for each group of agents."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from gymnasium import Space
from gymnasium.spaces import Dict
from torch import Tensor, nn

from relive.base.masks import IDENTITY, MASK, STATE, WRAPPED, as_given, extended, mask_of
from relive.base.nested import Array, Nested
from relive.policies.policy import Policy, Spaces


class GroupPolicies(Policy):
    """The policies of several groups of agents, held as one so that they are saved as one."""

    def __init__(self, policies: Sequence[Policy]) -> None:
        super().__init__()
        self.policies, self.groups = list(policies), nn.ModuleList(policies)


class WithIdentity(Policy):
    """A shared policy that plays one agent and needs no telling, for export."""

    identity: Tensor

    def __init__(self, policy: Policy, identity: Array) -> None:
        super().__init__()
        self.policy, self.memory_size = policy, policy.memory_size
        self.register_buffer("identity", torch.tensor(identity, dtype=torch.float32))

    def decide(self, obs: Nested, memory: Tensor, *, deterministic: bool) -> tuple[Nested, Tensor]:
        told = extended(obs, {IDENTITY: self.identity.expand(memory.shape[0], -1)})
        return self.policy.decide(told, memory, deterministic=deterministic)


def by_group(policy: Policy, spaces: Spaces) -> list[tuple[Policy, Spaces]]:
    """Each group's policy with its spaces, whether there is one group or several."""
    if not isinstance(policy, GroupPolicies):
        return [(policy, spaces)]
    return list(zip(policy.policies, spaces_by_group(spaces), strict=True))


def spaces_by_group(spaces: Spaces) -> list[Spaces]:
    """From the tuples that are the spaces of `GroupPolicies`."""
    observations, actions = (cast(Any, space).spaces for space in spaces)
    return list(map(Spaces, observations, actions))


def own_observation(space: Space[Any]) -> Space[Any]:
    """A policy's observation space, without what `base.masks.extended` added."""
    if not isinstance(space, Dict) or not {IDENTITY, STATE} & space.spaces.keys():
        return space
    given: Space[Any] = as_given(space)
    if mask_of(space) is None or mask_of(given) is not None:
        return given
    return Dict({MASK: space[MASK], WRAPPED: given})
