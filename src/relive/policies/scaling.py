"""From actions around zero, where networks work well, to the range of a Box."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor, nn

from relive.base import nested
from relive.base.nested import Array, Nested
from relive.base.spaces import leaf_spaces

_HUGE = 1e30
"""Bounds beyond this, such as the largest float32, stand for infinity."""
_HUGE_UNLESS_STORED = 1e9
"""The same for weights that hold no map."""


def _center_and_radius(space: Box, huge: float) -> Array:
    low, high = space.low.astype(float), space.high.astype(float)
    if space.low.dtype.kind != "f":  # An unbounded Box of integers has the limits of their type.
        huge = min(huge, 2**31 - 1)
    bounded = (low > -huge) & (high < huge)
    low, high = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
    return np.array([(high + low) / 2, (high - low) / 2], np.float32)


class BoxScale(nn.Module):
    """Maps -1 and 1 to a Box's bounds, in tensors or arrays. Unbounded entries stay as they are.

    The map is saved with the weights only where their absence would mean another.
    """

    center: Tensor
    radius: Tensor

    def __init__(self, space: Box) -> None:
        super().__init__()
        self._implied = _center_and_radius(space, _HUGE_UNLESS_STORED)
        self._map = _center_and_radius(space, _HUGE)
        self.arrays = self._map[0, ...], self._map[1, ...]
        self.register_buffer("center", torch.tensor(self.arrays[0]), persistent=False)
        self.register_buffer("radius", torch.tensor(self.arrays[1]), persistent=False)

    def set(self, center: Any, radius: Any) -> None:
        """Map 0 to `center` from now on, and 1 to `center + radius`."""
        self._map[0], self._map[1] = center, radius
        for array, buffer, value in zip(self.arrays, self.buffers(), self._map, strict=True):
            array[...] = value
            buffer.copy_(torch.as_tensor(value))

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if not np.array_equal(self._map, self._implied):
            state[f"{prefix}map"] = torch.tensor(self._map)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        stored = state.get(f"{prefix}map")
        self.set(*self._implied if stored is None else stored.numpy(force=True))

    def forward(self, unit: Any) -> Any:
        center, radius = (self.center, self.radius) if isinstance(unit, Tensor) else self.arrays
        return center + radius * unit.reshape(-1, *center.shape)

    def inverse(self, action: Any) -> Any:
        """A batch of the space's actions, around zero."""
        if isinstance(action, Tensor):
            return (action - self.center) / self.radius.clamp(min=1e-30)
        center, radius = self.arrays
        unit: Array = (action - center) / np.maximum(radius, 1e-30)
        return unit.astype(np.float32, copy=False)


class ActionScale(nn.Module):
    """A `BoxScale` for each Box in a nested action space."""

    def __init__(self, space: Space[Any]) -> None:
        super().__init__()
        self._spaces = leaf_spaces(space)
        boxes = [leaf for leaf in nested.leaves(self._spaces) if isinstance(leaf, Box)]
        self.boxes = nn.ModuleList(map(BoxScale, boxes))

    def forward(self, action: Nested) -> Nested:
        return self._on_boxes(BoxScale.forward, action)

    def inverse(self, action: Nested) -> Nested:
        """A batch of the space's actions, with their Box parts around zero."""
        return self._on_boxes(BoxScale.inverse, action)

    def _on_boxes(self, function: Callable[[BoxScale, Any], Any], action: Nested) -> Nested:
        boxes = iter(self._scales())
        return nested.apply(
            lambda space, part: function(next(boxes), part) if isinstance(space, Box) else part,
            self._spaces,
            action,
        )

    @property
    def is_identity(self) -> bool:
        """Whether every action stays as it is."""
        return all(not box.center.any() and (box.radius == 1).all() for box in self._scales())

    def make_identity(self) -> None:
        """For weights that learned their actions in the space's own units."""
        for box in self._scales():
            box.set(0, 1)

    def _scales(self) -> list[BoxScale]:
        return [box for box in self.boxes if isinstance(box, BoxScale)]

    @classmethod
    def if_needed(cls, space: Space[Any]) -> "ActionScale | None":
        """The scale of a space that has a Box in it."""
        scale = cls(space)
        return scale if len(scale.boxes) else None
