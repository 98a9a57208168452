"""KLENT (Ota et al., 2026): policy iteration, regularised by KL divergence and by entropy.

One network gives a policy and a Q-value for each action. It acts by the policy that improves on
both, and is then fitted to that policy and to lambda-returns.
"""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from relive.actions.distributions import softmax_entropy
from relive.base import nested
from relive.base.experience import Decision, Transitions, Waiting
from relive.base.masks import mask_of
from relive.base.nested import Array, Nested
from relive.base.settings import Count, Fraction, Natural, NonNegative, Positive
from relive.games.boards import BoardEncoder, board_in
from relive.games.policy_and_q import (
    Muon,
    PolicyAndQ,
    explore,
    next_values,
    require_discrete,
    retrace,
)
from relive.learners.checkpointed import Checkpointed
from relive.learners.equations import of_action
from relive.learners.learner import Architecture, AtStart, Context, Metrics, anneal
from relive.learners.rollout import InRollouts, Rollout
from relive.policies.encoders import Encoder
from relive.policies.policy import Spaces

_WEIGHT_DECAY = 0.2
_REPORTED = "policy_loss", "value_loss", "entropy"


@dataclass(frozen=True, kw_only=True)
class KLENT(InRollouts):
    """Policy iteration with KL and entropy regularisation, for games with discrete actions."""

    name: ClassVar[str] = "klent"
    default_envs: ClassVar[int] = 128

    hidden: Annotated[tuple[Count, ...], Architecture()] = (128, 128)
    """The widths of the layers after the encoder: one of 64 after a board's, by default."""
    channels: Annotated[Natural, Architecture()] = 32
    """Of the residual network that reads a board. 0 reads a board as any other observation."""
    blocks: Annotated[Natural, Architecture()] = 2
    """The residual blocks of that network."""
    return_scale: Annotated[Positive, Architecture()] = 1.0
    """The size of a typical return. Q-values and the two coefficients are in this unit."""
    entropy_weight: Positive = 0.1
    """The entropy coefficient, alpha. Higher plays a wider range of moves."""
    final_entropy_scale: Positive = 0.4
    """The share of entropy_weight that is left at the end of the budget."""
    kl_weight: NonNegative = 0.1
    """The coefficient of the KL divergence from the last policy, beta. Higher changes it slower."""
    negamax: Annotated[bool, AtStart()] = False
    """Bootstrap from the next ply, with the sign turned where the other player moves. It is for
    zero-sum games of two players with nothing hidden."""
    epsilon: Fraction = 0.0
    """The probability of a uniformly random move in training."""
    random_opening: NonNegative = 0.0
    """The mean number of random moves with which a game of training begins."""
    gamma: Fraction = 1.0
    """The discount, from one step to the next."""
    td_lambda: Fraction = 0.85
    """The lambda of the returns that Q is fitted to. Lower relies more on later estimates."""
    value_weight: Positive = 4.0
    """The coefficient of the value loss."""
    rollout_steps: Count = 16
    """Steps of each agent between updates."""
    epochs: Count = 1
    """Passes over each rollout."""
    batch_size: Count = 256
    """Steps in one gradient step."""
    learning_rate: Positive = 2e-3
    """That of Adam, whose steps are orthogonalised in the hidden layers, as in Muon."""
    final_learning_rate_scale: Fraction = 0.05
    """The share of learning_rate that is left at the end of the budget; it falls linearly."""

    def make_policy(self, spaces: Spaces) -> PolicyAndQ:
        """A residual network for a board, and otherwise the usual encoder."""
        action = require_discrete(self.name, spaces.action)
        custom, board = self.custom_network(spaces), board_in(spaces.observation)
        if custom is None and board and self.channels:
            sizes = int(action.n), self.channels, self.blocks
            return PolicyAndQ(
                BoardEncoder(spaces.observation, board, *sizes, 2), action, self.hidden
            )
        encoder = Encoder(spaces.observation, custom, pad_images=self.pad_images)
        return PolicyAndQ(encoder, action, self.hidden)

    def make_learner(self, policy: PolicyAndQ, context: Context) -> "KLENTLearner":
        """The learner that trains `policy`."""
        return KLENTLearner(self, policy, context)


def improved_logits(logits: Tensor, q: Tensor, alpha: Tensor | float, beta: float) -> Tensor:
    """Those of the policy p that maximises `p.q + alpha H(p) - beta KL(p, softmax(logits))`."""
    return (beta * logits + q) / (alpha + beta)


class _Samples(NamedTuple):
    obs: Nested
    action: Array
    policy: Array
    q: Array


class KLENTLearner(Checkpointed):
    """Collects a rollout with the improved policy, and fits the network to it."""

    transient = ("_policy",)

    def __init__(self, settings: KLENT, policy: PolicyAndQ, context: Context) -> None:
        self._settings, self._policy, self._context = settings, policy, context
        self._improved = context.capture.inference(self.improved, policy)
        self._gradients = context.capture.gradients(self.loss, policy)
        self.optimizer = Muon(policy, context.peers, _WEIGHT_DECAY)
        self.rng = np.random.default_rng(context.seed)
        self.rollout, self.progress = Rollout(), 0.0
        self.in_opening = np.zeros(context.num_envs, bool)

    def reward_scale(self) -> float:
        """What rewards are divided by."""
        return self._settings.return_scale

    def improved(self, obs: Nested, alpha: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The improved policy's probabilities, Q, and the mean of Q under them."""
        logits, q = self._policy.encode(obs).unbind(1)
        logits = improved_logits(logits, q, alpha, self._settings.kl_weight)
        policy = self._policy.legal_logits(logits, mask_of(obs)).softmax(1)
        return policy, q, (policy * q).sum(1)

    def loss(self, batch: Any) -> tuple[Tensor, Tensor]:
        """The loss, and the means that `_REPORTED` names."""
        log_policy, q = self._policy.log_policy_and_q(batch.obs)
        policy_loss = -(batch.policy * log_policy).sum(1).mean()
        value_loss = (of_action(q, batch.action) - batch.q).square().mean()
        reported = torch.stack([policy_loss, value_loss, softmax_entropy(log_policy).mean()])
        return policy_loss + self._settings.value_weight * value_loss, reported

    def act(self, waiting: Waiting) -> Decision:
        """A draw from the improved policy, mixed with uniform play."""
        policy, q, value = self._improved(waiting.obs, self._alpha())
        share = self._random_share(waiting)[:, None]
        action, behaviour = explore(policy, waiting.obs, share, self.rng)
        taken = np.arange(len(action)), action
        trace = self._settings.td_lambda * np.minimum(policy[taken] / behaviour, 1)
        extras = policy, value, q[taken], trace, waiting.first
        return Decision(action + self._policy.start, extras)

    def learn(self, step: Transitions, progress: float) -> Metrics | None:
        """Update once the rollout is full."""
        settings, self.progress = self._settings, progress
        self.rollout.add(step)
        if self.rollout.size < settings.first_update(self._context.num_envs):
            return None
        samples = self._samples(self.rollout.pop())
        count, reported = len(samples.q), []
        size = min(settings.batch_size, settings.first_update(self._context.num_envs))
        rate = settings.learning_rate * anneal(1, settings.final_learning_rate_scale, progress)
        for _ in range(settings.epochs):
            for rows in np.resize(self.rng.permutation(count), (round(count / size), size)):
                reported.append(self._gradients(_Samples(*nested.take(samples, rows)))[1])
                self.optimizer.step(rate)
        means = dict(zip(_REPORTED, np.mean(reported, 0).tolist(), strict=True))
        return means | {"learning_rate": rate}

    def _alpha(self) -> float:
        settings = self._settings
        return settings.entropy_weight * anneal(1, settings.final_entropy_scale, self.progress)

    def _random_share(self, waiting: Waiting) -> Array:
        """1 during an episode's random opening, whose length is geometric, and then epsilon."""
        ids, mean = waiting.env_ids, self._settings.random_opening
        goes_on = self.rng.random(len(ids)) < mean / (mean + 1)
        self.in_opening[ids] = (self.in_opening[ids] | waiting.first) & goes_on
        return np.where(self.in_opening[ids], 1.0, self._settings.epsilon)

    def _samples(self, steps: Transitions) -> _Samples:
        """Each step with its targets: the improved policy, and the return."""
        settings = self._settings
        sign, extras = steps.extras if settings.negamax else (1, steps.extras)
        policy, value, q, trace, first = extras
        next_value, following = next_values(
            steps,
            value,
            first,
            self._context.num_envs,
            lambda obs: self._improved(obs, self._alpha())[2],
        )
        reward, discount = steps.reward / settings.return_scale, np.full(len(q), settings.gamma)
        returns = retrace(reward, sign * discount, next_value, q, trace, following)
        action = steps.action - self._policy.start
        return _Samples(steps.obs, action, policy, returns.astype(np.float32))
