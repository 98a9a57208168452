"""The encoder of the fast preset."""

from typing import Any

from gymnasium import Space

from relive.base.errors import UsageError
from relive.policies.encoders import CNN
from relive.policies.inputs import is_image


def small(observation_space: Space[Any], action_space: Space[Any]) -> CNN:
    """For 42 by 42 frames. It does a tenth of the Nature CNN's work."""
    if not is_image(observation_space) or observation_space.shape is None:
        raise UsageError(f"atari-small reads an image, not {observation_space}.")
    return CNN(observation_space.shape, ((16, 4, 2), (32, 4, 2), (32, 3, 2)), 256, layer_norm=True)
