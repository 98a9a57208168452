"""One small network for all lanes, so the same weights play any number of lanes and fingers."""

from typing import Any

import torch
from gymnasium import Space
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from relive.actions import Choose
from relive.actions.build import Distribution, distribution, parameter_count
from relive.base.errors import UsageError
from relive.base.nested import Nested
from relive.domains.rhythm import views
from relive.policies.actor_critic import ActorCriticPolicy
from relive.policies.encoders import initialize_orthogonally, mlp

_WIDTH = 32
_DUE_STEPS = 5
_GESTURE_LIMIT = 4.0


def build(observation_space: Space[Any], action_space: Space[Any]) -> "LaneNetwork":
    """The network named `rhythm`, for the spaces of a rhythm environment."""
    if isinstance(action_space, Choose) and action_space.sub_action == Discrete(3):
        notes = action_space.n, views.FEATURES
        screen = views.empty_screen(action_space.n, 1).shape
        if observation_space.shape in (notes, screen):
            return LaneNetwork(action_space, pixels=observation_space.shape == screen)
    raise UsageError("The network 'rhythm' is for the environment relive/Rhythm-v0.")


class LaneNetwork(ActorCriticPolicy):
    """Each lane bids for a finger, names its gesture and adds its share to the value.

    A lane sees only its own features or its own strip of the screen. The lanes meet in the
    distribution, which gives the fingers to the highest bids.
    """

    background: Tensor

    def __init__(self, action_space: Choose, *, pixels: bool) -> None:
        super().__init__()
        self._space, self._pixels = action_space, pixels
        strip = torch.from_numpy(views.empty_screen(1, 1)).flatten().float()
        self.register_buffer("background", strip, persistent=False)
        inputs, features = (
            (len(strip), 2 * _WIDTH) if self._pixels else (2 * views.FEATURES, _WIDTH)
        )
        self.trunk = mlp(inputs, [features], "relu")
        self.actor, self.critic = (mlp(features, [_WIDTH], "relu") for _ in range(2))
        self.logits = nn.Linear(_WIDTH, parameter_count(action_space) // action_space.n)
        self.shares = nn.Linear(_WIDTH, 1)
        initialize_orthogonally(self)
        initialize_orthogonally(self.logits, gain=0.01)
        initialize_orthogonally(self.shares, gain=0.01)

    def encode(self, obs: Nested) -> Tensor:
        if self._pixels:
            strips = obs.flatten(2).unflatten(2, (self._space.n, -1)).transpose(1, 2).flatten(2)
            inputs = strips.float().sub_(self.background).mul_(1 / 128)
        else:
            # Nearness changes little in a step, so each feature also gets a peak where it is due.
            due = (1 - (obs - 1).abs() * (views.HORIZON / _DUE_STEPS)).relu()
            inputs = torch.cat([obs, 4 * due], 2).float()
        features: Tensor = self.trunk(inputs)
        return features

    def distribution(self, features: Tensor, mask: Nested | None) -> Distribution:
        """Bids have a floor and gestures a bound, so that every move keeps being tried.

        Otherwise "let go after a tap" becomes certain before holding is ever found, and "stay
        down" before the flick at the end of a hold. Neither limit flattens out as a tanh would.
        """
        logits = self.logits(self.actor(features))
        bid, gestures = logits[..., :1], logits[..., 1:]
        bid = bid + (bid.square() + 1).sqrt()
        gestures = gestures - gestures.mean(2, keepdim=True)
        gestures = (
            gestures * (1 + gestures.square().sum(2, keepdim=True) / _GESTURE_LIMIT**2).rsqrt()
        )
        return distribution(self._space, torch.cat([bid, gestures], 2).flatten(1), mask)

    def value(self, features: Tensor) -> Tensor:
        return self.shares.forward(self.critic(features)).sum((1, 2))
