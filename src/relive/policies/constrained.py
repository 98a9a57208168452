"""A Q-network that holds an action's rarity in the log against it."""

from collections.abc import Sequence

import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from relive.base.nested import Nested
from relive.policies.encoders import Encoder, mlp
from relive.policies.heads import LARGEST_VALUE
from relive.policies.q_network import QPolicy

RAREST = 0.005
"""An action whose chance is below this share of the likeliest one's is never preferred."""


class ConstrainedQNetwork(QPolicy):
    """Twin dueling critics, and a model of the policy that made the log."""

    penalty: Tensor
    """What an action loses, times one over its chance in the log."""

    def __init__(self, encoder: Encoder, action_space: Discrete, hidden: Sequence[int]) -> None:
        super().__init__(action_space)

        def network(outputs: int) -> nn.Module:
            layers = mlp(encoder.size, hidden, "relu", layer_norm=True)
            return layers.append(nn.Linear((encoder.size, *hidden)[-1], outputs))

        self.encoder = encoder
        self.twins = nn.ModuleList(network(self.action_count + 1) for _ in range(2))
        self.behaviour = network(self.action_count)
        self.register_buffer("penalty", torch.zeros(()))

    def estimates(self, obs: Nested) -> tuple[Tensor, Tensor]:
        """The twins' `[batch, 2, actions]` values, and the log-probability of each in the log."""
        features = self.encoder(obs)
        heads = torch.stack([twin(features) for twin in self.twins], 1)
        advantages, value = heads[..., :-1], heads[..., -1:]
        values = value + advantages - advantages.mean(2, keepdim=True)
        return values, self.behaviour(features).log_softmax(1)

    def cautious(self, values: Tensor, log_probs: Tensor) -> Tensor:
        """`[batch, actions]` values, less what each may be overrated by beside the likeliest."""
        probs = log_probs.exp().clamp(min=1e-8)
        likeliest = probs.amax(1, keepdim=True)
        doubt = self.penalty * (1 / probs - 1 / likeliest)
        lost = torch.where(probs < RAREST * likeliest, 2 * LARGEST_VALUE, doubt)
        return values.mean(1) - lost

    def forward(self, obs: Nested) -> Tensor:
        return self.cautious(*self.estimates(obs))
