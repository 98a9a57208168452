"""Policies that give a distribution over actions and a value, with or without memory."""

from collections.abc import Sequence
from typing import Any

from gymnasium import Space
from torch import Tensor, nn

from relive.actions.build import Distribution
from relive.base.masks import mask_of
from relive.base.nested import Nested
from relive.policies.action_head import ActionHead
from relive.policies.encoders import Activation, Encoder, initialize_orthogonally, mlp
from relive.policies.item_scores import ItemScores, ListSummary
from relive.policies.memory import Memory
from relive.policies.policy import Policy, require_numbers
from relive.policies.scaling import ActionScale


class ActorCriticPolicy(Policy):
    """The three methods that an application's own network implements to be trained on-policy."""

    def __init__(self) -> None:
        super().__init__()
        self.memory: Memory | None = None
        self.scale: ActionScale | None = None
        """If set, it lies between the distribution and the environment."""

    def encode(self, obs: Nested) -> Tensor:
        raise NotImplementedError

    def distribution(self, features: Tensor, mask: Nested | None) -> Distribution:
        raise NotImplementedError

    def value(self, features: Tensor) -> Tensor:
        """`[batch]`."""
        raise NotImplementedError

    def assess(self, features: Tensor, obs: Nested) -> Tensor:
        """The value. A critic that knows more than the actor finds the rest in `obs`."""
        return self.value(features)

    def perceive(self, obs: Nested, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The features of one step, and the next memory."""
        features = self.encode(obs)
        return (features, memory) if self.memory is None else self.memory(features, memory)

    def next_values(self, obs: Nested, memory: Tensor, next_obs: Nested) -> Tensor:
        """The value after each step, given the memory before it."""
        if self.memory_size:
            _, memory = self.perceive(obs, memory)
        return self.assess(self.perceive(next_obs, memory)[0], next_obs)

    def decide(self, obs: Nested, memory: Tensor, *, deterministic: bool) -> tuple[Nested, Tensor]:
        features, memory = self.perceive(obs, memory)
        require_numbers(features)
        distribution = self.distribution(features, mask_of(obs))
        action = distribution.mode() if deterministic else distribution.sample()
        return action if self.scale is None else self.scale(action), memory


class ActorCritic(ActorCriticPolicy):
    """A shared encoder and optional memory, then one MLP for the actor and one for the critic."""

    def __init__(
        self,
        encoder: Encoder,
        action_space: Space[Any],
        hidden: Sequence[int],
        activation: Activation,
        *,
        memory: int,
        autoregressive: bool,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.memory_size = memory
        self.memory = Memory(encoder.size, memory) if memory else None
        features = encoder.size + memory
        if (items := encoder.items) is None:
            last = (features, *hidden)[-1]
            self.actor: nn.Module = mlp(features, hidden, activation)
            self.head = ActionHead(action_space, last, autoregressive=autoregressive)
            self.critic = mlp(features, hidden, activation).append(nn.Linear(last, 1))
            initialize_orthogonally(self.actor)
            initialize_orthogonally(self.critic[:-1])
        else:
            own, critics = (ListSummary(items, features, hidden, activation) for _ in range(2))
            self.actor = scores = ItemScores(own, items.found, items.found.parameters)
            self.head = ActionHead(action_space, scores.size, autoregressive=autoregressive)
            self.head.linear = scores.output_layer()
            self.critic = nn.Sequential(critics, nn.Linear(critics.size, 1))
        initialize_orthogonally(self.critic[-1], gain=1.0)

    def encode(self, obs: Nested) -> Tensor:
        return self.encoder.forward(obs)

    def distribution(self, features: Tensor, mask: Nested | None) -> Distribution:
        return self.head.forward(self.actor(features), mask)

    def value(self, features: Tensor) -> Tensor:
        values: Tensor = self.critic(features)
        return values.squeeze(1)
