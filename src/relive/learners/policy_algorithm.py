"""What REINFORCE and imitation share, so that either can go on from the other's weights."""

from dataclasses import dataclass
from typing import Annotated, Literal

from gymnasium.spaces import Dict

from relive.base.errors import UsageError
from relive.base.masks import as_given
from relive.base.settings import Count, Fraction, NonNegative, Positive
from relive.learners.learner import Algorithm, Architecture, Context, anneal
from relive.optim import Adam, OrthogonalAdam
from relive.policies.actor_critic import ActorCritic, ActorCriticPolicy
from relive.policies.encoders import Encoder
from relive.policies.policy import Spaces

# Keys of an observation that are meant for the learner. The built-in policy does not read them.
TEACHER, TASK = "teacher", "task"
WARM_UP = 0.005  # the share of the budget over which the learning rate rises


@dataclass(frozen=True, kw_only=True)
class PolicyAlgorithm(Algorithm):
    """The settings of an actor-critic network without memory, and of its optimiser."""

    hidden: Annotated[tuple[Count, ...], Architecture()] = (64, 64)
    """The widths of the actor's layers after the encoder, and of the critic's."""
    optimizer: Literal["adam", "orthogonal"] = "adam"
    """`orthogonal` evens out Adam's steps on hidden layers, which speeds up transformers."""
    learning_rate: Positive = 3e-3
    """The learning rate, after a short warm-up."""
    final_learning_rate_scale: Fraction = 0.01
    """The share of learning_rate that is left at the end of the budget; it falls linearly."""
    max_grad_norm: NonNegative = 1.0
    """Clip the gradient to this norm. 0 turns that off."""

    def make_policy(self, spaces: Spaces) -> ActorCriticPolicy:
        """The named network, or an encoder, an actor and a critic."""
        custom = self.custom_network(spaces)
        if isinstance(custom, ActorCriticPolicy):
            if custom.memory_size:
                raise UsageError(f"{self.name} cannot train a network with memory; PPO can.")
            return custom
        seen = spaces.observation
        if isinstance(given := as_given(seen), Dict):
            seen = Dict({key: part for key, part in given.items() if key not in (TEACHER, TASK)})
        encoder = Encoder(seen, custom, normalize=False, pad_images=self.pad_images)
        return ActorCritic(
            encoder, spaces.action, self.hidden, "tanh", memory=0, autoregressive=False
        )

    def make_optimizer(self, policy: ActorCriticPolicy, context: Context) -> Adam:
        """The chosen optimiser, over all of the policy."""
        kind = OrthogonalAdam if self.optimizer == "orthogonal" else Adam
        return kind(policy.parameters(), context.peers, max_norm=self.max_grad_norm)

    def rate_at(self, progress: float) -> float:
        """The learning rate at this share of the budget."""
        decay = anneal(1, self.final_learning_rate_scale, progress)
        return self.learning_rate * anneal(0, 1, progress / WARM_UP) * decay
