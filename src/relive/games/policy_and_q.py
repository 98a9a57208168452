"""What KLENT and MMD share: one network for a policy and its Q-values, and how Q is learned."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from relive.actions.distributions import Categorical
from relive.actions.masks import flags, require_legal
from relive.base import nested
from relive.base.compiled import kernel
from relive.base.errors import UsageError
from relive.base.experience import Transitions
from relive.base.masks import MASK, mask_of
from relive.base.nested import Array, Nested
from relive.base.peers import Peers
from relive.games.boards import BoardEncoder
from relive.learners.rollout import link, padded
from relive.optim.orthogonal import OrthogonalAdam
from relive.policies.actor_critic import ActorCriticPolicy
from relive.policies.encoders import Encoder, initialize_orthogonally, mlp
from relive.policies.policy import legal_actions
from relive.policies.seeding import one_thread

_ILLEGAL = -1e9
"""A logit. Unlike minus infinity, it may be multiplied by a probability of 0."""


def require_discrete(algorithm: str, action: Space[Any]) -> Discrete[Any]:
    """The action space, unless the algorithm cannot take it."""
    if not isinstance(action, Discrete):
        raise UsageError(f"{algorithm} needs Discrete actions, not {action}. PPO takes any.")
    return action


class PolicyAndQ(ActorCriticPolicy):
    """Its features are `[batch, 2, actions]`: the logits, and Q as a value plus an advantage."""

    def __init__(
        self, encoder: Encoder | BoardEncoder, action: Discrete[Any], hidden: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.encoder, self.start, self._actions = encoder, int(action.start), int(action.n)
        self.layers = mlp(encoder.size, hidden, "relu")
        self.head = nn.Linear((encoder.size, *hidden)[-1], 2 * self._actions + 1)
        initialize_orthogonally(self.layers)
        initialize_orthogonally(self.head, gain=0.01)

    def encode(self, obs: Nested) -> Tensor:
        encoded = self.encoder(obs)
        features, local = encoded if isinstance(encoded, tuple) else (encoded, None)
        outputs = self.head(self.layers(features))
        own = outputs[:, 1:].unflatten(1, (2, self._actions))
        own = own if local is None else own + local
        return torch.stack([own[:, 0], own[:, 1] + outputs[:, :1]], 1)

    def legal_logits(self, logits: Tensor, mask: Nested | None) -> Tensor:
        """`[batch, actions]`. A row without a legal action stays finite."""
        return logits if mask is None else logits.where(flags(MASK, mask, self._actions), _ILLEGAL)

    def log_policy_and_q(self, obs: Nested) -> tuple[Tensor, Tensor]:
        """Both are `[batch, actions]`."""
        logits, q = self.encode(obs).unbind(1)
        return self.legal_logits(logits, mask_of(obs)).log_softmax(1), q

    def distribution(self, features: Tensor, mask: Nested | None) -> Categorical:
        if mask is not None:
            require_legal(MASK, flags(MASK, mask, self._actions))
        return Categorical(self.legal_logits(features[:, 0], mask), self.start)

    def assess(self, features: Tensor, obs: Nested) -> Tensor:
        """The mean of Q under the policy."""
        policy = self.legal_logits(features[:, 0], mask_of(obs)).softmax(1)
        return (policy * features[:, 1]).sum(1)


def explore(
    policy: Array, obs: Nested, epsilon: Array | float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draws from a policy that is mixed with uniform legal play, and their probabilities."""
    mask = mask_of(obs)
    legal = np.ones_like(policy) if mask is None else legal_actions(mask, policy.shape[1]) != 0
    behaviour = (1 - epsilon) * policy + epsilon * legal / legal.sum(1, keepdims=True)
    action = (behaviour / rng.exponential(size=policy.shape)).argmax(1)
    return action, behaviour[np.arange(len(action)), action]


def next_values(
    steps: Transitions, value: Array, first: Array, num_envs: int, value_of: Callable[[Any], Array]
) -> tuple[Array, Array]:
    """The value after each step of a rollout, and the row of its episode's next step or else -1.

    `value_of` gives those of the observations at which the rollout cuts an episode.
    """
    following = link(steps.env_ids, first, steps.terminated | steps.truncated, num_envs)
    after = np.where(following >= 0, value[following], 0)
    if len(cut := np.flatnonzero((following < 0) & ~steps.terminated)):
        after[cut] = value_of(nested.take(steps.next_obs, padded(cut)))[: len(cut)]
    return after, following


@kernel
def retrace(
    reward: Array, discount: Array, next_value: Array, q: Array, trace: Array, following: Array
) -> Array:
    """The targets of Retrace (Munos et al., 2016): `G = r + discount (V' + trace' (G' - Q'))`.

    Each array has a row for each step. `following` is the row of the primed step, or else -1.
    """
    targets: Array = reward + discount * next_value
    for row in range(len(reward) - 1, -1, -1):
        later = following[row]
        if later >= 0:
            targets[row] += discount[row] * trace[later] * (targets[later] - q[later])
    return targets


class Muon(OrthogonalAdam):
    """All but the output layers are orthogonalised, convolutions too."""

    typical_step = 0.8

    def __init__(self, policy: PolicyAndQ, peers: Peers, weight_decay: float) -> None:
        super().__init__(policy.parameters(), peers, max_norm=1.0)
        self._weight_decay = weight_decay
        own = [policy.layers, *[policy.encoder] * isinstance(policy.encoder, BoardEncoder)]
        weights = (each for part in own for each in part.parameters() if each.ndim > 1)
        self._hidden = [each for each in weights if len(each) > 2]

    def step(self, learning_rate: float) -> None:
        """Steps of a fixed size would let the weights grow without end, hence their decay."""
        with one_thread():  # Torch's idle threads would spin on the kernels' cores.
            super().step(learning_rate)
        for matrix in self.matrices():
            matrix.mul_(1 - self._weight_decay * learning_rate)

    def matrices(self) -> list[Tensor]:
        trained = (each.data for each in self._hidden if each.requires_grad)
        return [each.movedim(1, -1).view(len(each), -1) for each in trained]
