"""Encoders for 42 by 42 frames. They do a tenth of the Nature CNN's work."""

from typing import Any

from gymnasium import Space

from relive.base.errors import UsageError
from relive.policies.encoders import CNN, initialize_orthogonally
from relive.policies.inputs import is_image

# Each stack covers every pixel: no stride leaves a row over.
_SMALL = (16, 4, 2), (32, 4, 2), (32, 3, 2)
_DEEP = (16, 6, 3), (32, 3, 1), (32, 3, 2), (32, 3, 1)


def small(observation_space: Space[Any], action_space: Space[Any]) -> CNN:
    """Only its last layer is normalised."""
    return CNN(_shape_of(observation_space), _SMALL, 256, layer_norm=True)


def normalized(observation_space: Space[Any], action_space: Space[Any]) -> CNN:
    """Every layer is normalised (Gallici et al., 2025), which allows a larger learning rate."""
    return CNN(_shape_of(observation_space), _SMALL, 256, layer_norm=True, channel_norm=True)


def deep(observation_space: Space[Any], action_space: Space[Any]) -> CNN:
    """As `normalized`, and as fast, but its last convolution sees 30 pixels across, not 18."""
    cnn = CNN(_shape_of(observation_space), _DEEP, 256, layer_norm=True, channel_norm=True)
    # Torch's random biases drown a frame that differs little from the mean. Normalised four times
    # over, the output then hardly depends on the frame, and learning can stall for 100,000 steps.
    initialize_orthogonally(cnn)
    return cnn


def _shape_of(space: Space[Any]) -> tuple[int, ...]:
    if not is_image(space) or space.shape is None:
        raise UsageError(f"An Atari network reads an image, not {space}.")
    return space.shape
