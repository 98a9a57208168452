"""From actions around zero, where networks work well, to the range of a Box."""

from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor, nn

from relive.base import nested
from relive.base.nested import Nested
from relive.policies.inputs import leaf_spaces

_HUGE = 1e9
"""Bounds beyond this stand for infinity."""


class BoxScale(nn.Module):
    """Maps -1 and 1 to a Box's bounds, in tensors or arrays. Unbounded entries stay as they are."""

    center: Tensor
    radius: Tensor

    def __init__(self, space: Box) -> None:
        super().__init__()
        bounded = (space.low > -_HUGE) & (space.high < _HUGE)
        low, high = np.where(bounded, space.low, -1.0), np.where(bounded, space.high, 1.0)
        self.arrays = (
            np.asarray((high + low) / 2, np.float32),
            np.asarray((high - low) / 2, np.float32),
        )
        self.register_buffer("center", torch.tensor(self.arrays[0]), persistent=False)
        self.register_buffer("radius", torch.tensor(self.arrays[1]), persistent=False)

    def forward(self, unit: Any) -> Any:
        center, radius = (self.center, self.radius) if isinstance(unit, Tensor) else self.arrays
        return center + radius * unit.reshape(-1, *center.shape)


class ActionScale(nn.Module):
    """A `BoxScale` for each Box in a nested action space."""

    def __init__(self, space: Space[Any]) -> None:
        super().__init__()
        self._spaces = leaf_spaces(space)
        boxes = [leaf for leaf in nested.leaves(self._spaces) if isinstance(leaf, Box)]
        self.boxes = nn.ModuleList(map(BoxScale, boxes))

    def forward(self, action: Nested) -> Nested:
        boxes = iter(self.boxes)
        return nested.apply(
            lambda space, part: next(boxes).forward(part) if isinstance(space, Box) else part,
            self._spaces,
            action,
        )

    @classmethod
    def if_needed(cls, space: Space[Any]) -> "ActionScale | None":
        scale = cls(space)
        return scale if len(scale.boxes) else None
