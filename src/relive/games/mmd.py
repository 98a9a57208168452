"""Magnetic mirror descent (Sokota et al., 2023), for rivals who must be unpredictable.

Plain self-play circles around a mixed equilibrium. Two regularisers damp that: entropy, and the KL
divergence from a magnet, which is the network with the average of its weights so far. The policy
gradient is summed over all actions with learned Q-values, which the sampled return corrects.
"""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from relive.actions.distributions import softmax_entropy
from relive.base import nested
from relive.base.experience import Decision, Transitions, Waiting
from relive.base.nested import Array, Nested
from relive.base.settings import Count, Fraction, NonNegative, Positive
from relive.games.policy_and_q import (
    Muon,
    PolicyAndQ,
    explore,
    next_values,
    require_discrete,
    retrace,
)
from relive.games.self_play import share_in_average
from relive.learners.checkpointed import Checkpointed
from relive.learners.equations import of_action
from relive.learners.learner import Architecture, Context, Metrics, anneal
from relive.learners.rollout import InRollouts, Rollout
from relive.optim import Target
from relive.policies.encoders import Encoder
from relive.policies.inputs import update_statistics
from relive.policies.policy import Spaces

_WEIGHT_DECAY = 0.5
_MOMENTUM = 0.2
"""The usual 0.9 delays each side's answer to the other, which makes self-play circle."""
_REPORTED = "policy_loss", "value_loss", "entropy"


@dataclass(frozen=True, kw_only=True)
class MMD(InRollouts):
    """Magnetic mirror descent, for games with hidden information and discrete actions."""

    name: ClassVar[str] = "mmd"
    default_envs: ClassVar[int] = 64

    hidden: Annotated[tuple[Count, ...], Architecture()] = (128, 128)
    """The widths of the layers after the encoder."""
    normalize_observations: Annotated[bool, Architecture(False)] = True
    """Standardise numbers by running statistics, and subtract the mean image."""
    return_scale: Annotated[Positive, Architecture()] = 1.0
    """The size of a typical return. Q-values and the two coefficients are in this unit."""
    entropy_weight: NonNegative = 0.07
    """The entropy coefficient. Higher settles sooner, but further from the equilibrium."""
    final_entropy_scale: Fraction = 0.5
    """The share of entropy_weight that is left at the end of the budget."""
    magnet_weight: NonNegative = 0.05
    """The coefficient of the KL divergence from the magnet. Higher is steadier, and slower."""
    epsilon: Fraction = 0.12
    """The probability of a uniformly random move, so that each side learns to answer mistakes."""
    final_epsilon_scale: Fraction = 0.1
    """The share of epsilon that is left at the end of the budget."""
    gamma: Fraction = 1.0
    """The discount, from one of an agent's turns to its next."""
    td_lambda: Fraction = 0.6
    """The lambda of the returns. Lower relies more on later estimates."""
    value_weight: Positive = 0.3
    """The coefficient of the value loss."""
    rollout_steps: Count = 16
    """Steps of each agent between updates. An update is one gradient step on all of them."""
    learning_rate: Positive = 5e-3
    """That of Adam, whose steps are orthogonalised in the hidden layers, as in Muon."""
    final_learning_rate_scale: Fraction = 0.02
    """The share of learning_rate that is left at the end of the budget; it falls linearly."""

    def make_policy(self, spaces: Spaces) -> PolicyAndQ:
        """The usual encoder, and layers that the policy and Q share."""
        action, custom = require_discrete(self.name, spaces.action), self.custom_network(spaces)
        encoder = Encoder(
            spaces.observation,
            custom,
            normalize=self.normalize_observations,
            pad_images=self.pad_images,
        )
        return PolicyAndQ(encoder, action, self.hidden)

    def make_learner(self, policy: PolicyAndQ, context: Context) -> "MMDLearner":
        """The learner that trains `policy`."""
        return MMDLearner(self, policy, context)


def doubly_robust(q: Array, action: Array, returns: Array, behaviour: Array) -> Array:
    """`[steps, actions]`: Q, with the sampled action's error added, over its probability.

    Its mean over the draws is that of the returns, whatever `q` is (Schmid et al., 2019).
    """
    taken, corrected = (np.arange(len(action)), action), q.copy()
    corrected[taken] += (returns - q[taken]) / behaviour
    return corrected


class _Samples(NamedTuple):
    obs: Nested
    action: Array
    returns: Array
    q: Array


class MMDLearner(Checkpointed):
    """Collects a rollout, and takes one gradient step on it."""

    transient = ("_policy",)

    def __init__(self, settings: MMD, policy: PolicyAndQ, context: Context) -> None:
        self._settings, self._policy, self._context = settings, policy, context
        self.optimizer = Muon(policy, context.peers, _WEIGHT_DECAY)
        self.optimizer.beta1 = _MOMENTUM
        self.magnet = Target(policy, self.optimizer)
        self._estimates = context.capture.inference(self.estimates, policy)
        self._gradients = context.capture.gradients(self.loss, policy)
        self.rng = np.random.default_rng(context.seed)
        self.rollout, self.progress, self.updates = Rollout(), 0.0, 0

    def reward_scale(self) -> float:
        """What rewards are divided by."""
        return self._settings.return_scale

    def estimates(self, obs: Nested, alpha: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The probabilities, Q, and the value with the entropy bonus."""
        log_policy, q = self._policy.log_policy_and_q(obs)
        policy = log_policy.exp()
        return policy, q, (policy * q).sum(1) + alpha * softmax_entropy(log_policy)

    def loss(self, batch: Any, alpha: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the means that `_REPORTED` names."""
        settings, (log_policy, q) = self._settings, self._policy.log_policy_and_q(batch.obs)
        with torch.no_grad():
            magnet = self.magnet.network.log_policy_and_q(batch.obs)[0].exp()
        policy_loss = -(log_policy.exp() * batch.q).sum(1).mean()
        entropy, pull = softmax_entropy(log_policy).mean(), -(magnet * log_policy).sum(1).mean()
        value_loss = (of_action(q, batch.action) - batch.returns).square().mean()
        regularised = policy_loss - alpha * entropy + settings.magnet_weight * pull
        reported = torch.stack([policy_loss, value_loss, entropy])
        return regularised + settings.value_weight * value_loss, reported

    def act(self, waiting: Waiting) -> Decision:
        """A draw from the policy, mixed with uniform play."""
        settings, (policy, q, value) = self._settings, self._estimates(waiting.obs, self._alpha())
        epsilon = settings.epsilon * anneal(1, settings.final_epsilon_scale, self.progress)
        action, behaviour = explore(policy, waiting.obs, epsilon, self.rng)
        trace = settings.td_lambda * np.minimum(policy[range(len(action)), action] / behaviour, 1)
        return Decision(action + self._policy.start, (q, value, behaviour, trace, waiting.first))

    def learn(self, step: Transitions, progress: float) -> Metrics | None:
        """Update once the rollout is full."""
        settings, self.progress = self._settings, progress
        self.rollout.add(step)
        if self.rollout.size < (size := settings.first_update(self._context.num_envs)):
            return None
        steps = self.rollout.pop()
        rows = self.rng.permutation(len(steps.reward))[:size]  # One size needs only one recording.
        batch = _Samples(*nested.take(self._samples(steps), rows))
        reported = self._gradients(batch, self._alpha())[1]
        rate = settings.learning_rate * anneal(1, settings.final_learning_rate_scale, progress)
        self.optimizer.step(rate)
        update_statistics(self._policy, steps.obs, self._context.peers)
        self.updates += 1
        self.magnet.follow(share_in_average(self.updates))
        return dict(zip(_REPORTED, reported.tolist(), strict=True)) | {"learning_rate": rate}

    def _alpha(self) -> float:
        settings = self._settings
        return settings.entropy_weight * anneal(1, settings.final_entropy_scale, self.progress)

    def _samples(self, steps: Transitions) -> _Samples:
        """Each step with its return, which counts the agent's later entropy too."""
        settings, (q, value, behaviour, trace, first) = self._settings, steps.extras
        next_value, following = next_values(
            steps,
            value,
            first,
            self._context.num_envs,
            lambda obs: self._estimates(obs, self._alpha())[2],
        )
        action = steps.action - self._policy.start
        reward, discount = steps.reward / settings.return_scale, np.full(len(q), settings.gamma)
        returns = retrace(reward, discount, next_value, q[range(len(q)), action], trace, following)
        corrected = doubly_robust(q, action, returns, behaviour)
        return _Samples(steps.obs, action, returns.astype(np.float32), corrected)
