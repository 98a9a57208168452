"""A centralised critic, for games of several agents (MAPPO)."""

from collections.abc import Sequence
from typing import Any

import torch
from gymnasium import Space
from gymnasium.spaces import Dict
from torch import Tensor, nn

from relive.base.errors import UsageError
from relive.base.masks import STATE
from relive.base.nested import Nested
from relive.base.peers import Peers
from relive.policies.actor_critic import ActorCritic
from relive.policies.encoders import Activation, Encoder, initialize_orthogonally, mlp
from relive.policies.inputs import Inputs


class CentralActorCritic(ActorCritic):
    """Its critic also reads the game's state (Yu et al., 2022). Acting needs no state."""

    def __init__(
        self,
        observation: Space[Any],
        normalize: bool,
        pad_images: bool,
        encoder: Encoder,
        action: Space[Any],
        hidden: Sequence[int],
        activation: Activation,
        **actor: Any,
    ) -> None:
        if not isinstance(observation, Dict) or STATE not in observation.spaces:
            raise UsageError("central_critic is for a PettingZoo environment that has a state().")
        super().__init__(encoder, action, hidden, activation, **actor)
        self.state_encoder = Encoder(observation[STATE], pad_images=pad_images)
        self.state_encoder.inputs = _StateInputs(observation[STATE], normalize=normalize)
        features = encoder.size + self.memory_size + self.state_encoder.size
        self.critic = mlp(features, hidden, activation)
        initialize_orthogonally(nn.ModuleList([self.state_encoder, self.critic]))
        self.critic.append(nn.Linear((features, *hidden)[-1], 1))
        initialize_orthogonally(self.critic[-1], gain=1.0)

    def assess(self, features: Tensor, obs: Nested) -> Tensor:
        if STATE not in obs:
            raise UsageError("This agent's critic reads the game's state, so it gives no values.")
        return self.value(torch.cat([features, self.state_encoder(obs[STATE])], 1))


class _StateInputs(Inputs):
    def update(self, obs: Nested, peers: Peers) -> None:
        super().update(obs[STATE], peers)
