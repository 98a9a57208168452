"""Recurrent memory: the layer, an encoder that has one, and its state in each environment."""

from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from relive.base.experience import Waiting
from relive.base.nested import Array, Nested
from relive.base.state import State
from relive.policies.augmentation import Shifts
from relive.policies.encoders import Encoder

HISTORY = "history"
"""The key under which a `History` stands in for a batch of observations, beside their masks."""


class Memory(nn.Module):
    """A GRU whose state is appended to the features, so that it need not carry the present."""

    def __init__(self, features: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.cell = nn.GRUCell(features, size)

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        state = self.cell(features, state)
        return torch.cat([features, state], 1), state

    def unroll(self, features: Tensor, memory: Tensor, opens: Tensor) -> Tensor:
        """Run over rows that are `[time, columns]` like `opens`, with sequences end to end.

        A row that opens a sequence starts from its own row of `memory`.
        """
        inputs, stored = features.unflatten(0, opens.shape), memory.unflatten(0, opens.shape)
        state, states = stored[0], []
        for step, start, opening in zip(inputs, stored, opens[:, :, None], strict=True):
            states.append(state := self.cell(step, torch.where(opening, start, state)))
        return torch.cat([features, torch.cat(states)], 1)


class History(NamedTuple):
    """Stored sequences, and the steps in them whose features are wanted."""

    obs: Nested
    """`[sequences * time, ...]`, a sequence after another."""
    memory: Any
    """`[sequences, size]`, as it was when each sequence was played."""
    opens: Any
    """`[sequences]`: whether it starts its episode, so that its memory cannot be out of date."""
    rows: Any
    """The wanted steps, as indices into `obs`."""


class RecurrentEncoder(Encoder):
    """An encoder and a memory. No gradient reaches the first `burn_in` steps of a sequence."""

    def __init__(
        self,
        space: Space[Any],
        module: nn.Module | None,
        *,
        size: int,
        burn_in: int,
        **options: Any,
    ) -> None:
        super().__init__(space, module, **options)
        self.memory, self.burn_in = Memory(self.size, size), burn_in
        self.size, self.memory_size = self.size + size, size

    def perceive(self, obs: Nested, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self.memory.forward(super().forward(obs), memory)

    def forward(self, obs: Nested, shifts: Shifts | None = None) -> Tensor:
        history: History = obs[HISTORY]
        features = super().forward(history.obs, shifts)
        state, states = history.memory, []
        for time, step in enumerate(features.unflatten(0, (len(state), -1)).unbind(1)):
            if time == self.burn_in:
                state = torch.where(history.opens[:, None], state, state.detach())
            states.append(state := self.memory.cell(step, state))
        remembered = torch.cat([features, torch.stack(states, 1).flatten(0, 1)], 1)
        return remembered.index_select(0, history.rows)


class EpisodeMemories:
    """The memory of each environment, which is blank at the start of an episode."""

    def __init__(self, num_envs: int, size: int) -> None:
        self.size = size
        self._memories = np.zeros((num_envs, size), np.float32)

    def of(self, waiting: Waiting) -> Array:
        """The memory before this step."""
        if not self.size:
            return np.empty((len(waiting.env_ids), 0), np.float32)
        memory: Array = self._memories[waiting.env_ids] * ~waiting.first[:, None]
        return memory

    def keep(self, waiting: Waiting, memory: Array) -> None:
        """Note the memory after this step."""
        if self.size:
            self._memories[waiting.env_ids] = memory

    def state_dict(self) -> State:
        """All memories."""
        return {"memory": self._memories} if self.size else {}

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        if self.size:
            self._memories = state["memory"].copy()
