"""Encoders for 42 by 42 frames. They do a tenth of the Nature CNN's work."""

from typing import Any

from gymnasium import Space

from relive.base.errors import UsageError
from relive.base.masks import as_given
from relive.policies.encoders import CNN
from relive.policies.inputs import is_image

_CONVOLUTIONS = (16, 4, 2), (32, 4, 2), (32, 3, 2)


def small(observation_space: Space[Any], action_space: Space[Any]) -> CNN:
    """Only its last layer is normalised."""
    return CNN(_shape_of(observation_space), _CONVOLUTIONS, 256, layer_norm=True)


def normalized(observation_space: Space[Any], action_space: Space[Any]) -> CNN:
    """Every layer is normalised (Gallici et al., 2025), which allows a larger learning rate."""
    return CNN(_shape_of(observation_space), _CONVOLUTIONS, 256, layer_norm=True, channel_norm=True)


def _shape_of(space: Space[Any]) -> tuple[int, ...]:
    space = as_given(space)
    if not is_image(space) or space.shape is None:
        raise UsageError(f"An Atari network reads an image, not {space}.")
    return tuple(space.shape)
