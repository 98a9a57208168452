"""The mask of each discrete observation, kept for callers of `act` that pass none.

A policy that trains under masks never learns to avoid what they forbid, so it needs them to act.
The table is `[observations, actions]`. A row without a legal action is one whose mask is unknown.
"""

import math

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from relive.base.experience import Act, Transitions
from relive.base.masks import as_given, join_mask, mask_of
from relive.base.nested import Array, Nested
from relive.base.state import State
from relive.collect.source import Source
from relive.policies.policy import Policy, Spaces
from relive.runs.weights import Traits, Weights

_LARGEST_TABLE = 1 << 22


def recording_masks(source: Source, traits: Traits, initial: Weights | None) -> Source:
    """`source`, noting its masks in `traits.known_masks` if they come in `info` and fit a table.

    The table goes on from that of the `initial` weights.
    """
    observation, action = as_given(source.observation_space), source.action_space
    if not (
        traits.info_mask and isinstance(observation, Discrete) and isinstance(action, Discrete)
    ):
        return source
    shape = int(observation.n), int(action.n)
    if math.prod(shape) > _LARGEST_TABLE:
        return source
    known = initial.traits.known_masks if initial else None
    traits.known_masks = np.zeros(shape, bool) if known is None else known
    return MaskRecorder(source, traits.known_masks)


def look_up(table: Array, rows: Array | slice) -> Array | None:
    """The masks of some observations, counted from 0, or None unless all of them are known."""
    legal: Array = table[rows]
    return legal if legal.any(1).all() else None


class WithKnownMasks(Policy):
    """A policy that needs no mask with its observations, for export. All masks must be known."""

    legal: Tensor

    def __init__(self, policy: Policy, spaces: Spaces, table: Array) -> None:
        super().__init__()
        self.policy, self.memory_size = policy, policy.memory_size
        self.spaces = Spaces(as_given(spaces.observation), spaces.action)
        self._first = int(as_given(spaces.observation).start)
        self.register_buffer("legal", torch.tensor(table))

    def decide(self, obs: Nested, memory: Tensor, *, deterministic: bool) -> tuple[Nested, Tensor]:
        masked = join_mask(obs, self.legal[obs.long() - self._first])
        return self.policy.decide(masked, memory, deterministic=deterministic)


class MaskRecorder:
    """A source that notes in `table` the masks that pass through it.

    Once an observation has shown two masks, observations do not decide them, and none is known.
    """

    def __init__(self, source: Source, table: Array) -> None:
        self._source, self._table, self._varies = source, table, False
        self.observation_space, self.action_space = source.observation_space, source.action_space
        self.num_envs = source.num_envs
        self.pop_episodes, self.close = source.pop_episodes, source.close
        self._first = as_given(source.observation_space).start

    def collect(self, act: Act) -> Transitions:
        step = self._source.collect(act)
        if not self._varies:
            self._note(as_given(step.obs) - self._first, mask_of(step.obs))
        return step

    def _note(self, rows: Array, masks: Nested) -> None:
        new = ~self._table[rows].any(1)
        self._table[rows[new]] = masks[new]
        if not np.array_equal(self._table[rows], masks):
            self._table[...], self._varies = False, True

    def state_dict(self) -> State:
        state = {"source": self._source.state_dict(), "table": self._table}
        return state | ({"varies": True} if self._varies else {})

    def load_state_dict(self, state: State) -> None:
        self._source.load_state_dict(state["source"])
        self._table[...], self._varies = state["table"], "varies" in state
