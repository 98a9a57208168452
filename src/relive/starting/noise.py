"""The size of an actor-critic's exploration, which can change while its greedy actions stay."""

import math

import torch
from torch import nn

from relive.base import nested
from relive.base.masks import mask_of
from relive.base.nested import Array, Nested
from relive.learners.checkpointed import Checkpointed
from relive.learners.noise_size import log_std_for, log_stds
from relive.policies.action_head import ActionHead
from relive.policies.actor_critic import ActorCriticPolicy
from relive.policies.item_scores import ItemScores

FIRST_STD = 0.15
"""The standard deviation of exploration at the start, as a share of the rule's own."""
FIRST_CHANCE = 0.03
"""That a discrete action is not the greedy one, at the start."""
_SLOPE = 1.6
"""Beyond about 2, the level grows with the logarithm of the one that is asked for."""
_CALIBRATED_LEVEL = 3.0
_BISECTIONS, _FIRST_FACTOR = 7, 4.0


class PolicyNoise(Checkpointed):
    """At `level` n, a Box has n times its first standard deviation, and discrete actions have the
    softmax temperature at which they explore about n squared times as often as at first.

    A temperature tries the rule's close calls first, which are the cheapest to get wrong.
    """

    transient = ("_policy", "_stds", "_logit_weights")

    def __init__(self, policy: ActorCriticPolicy) -> None:
        self._policy, self._stds = policy, log_stds(policy)
        self._logit_weights = [] if self._stds else _output_weights(policy)
        self.level = 1.0
        self.exponent = 0.0
        """The temperature is this power of the level."""

    def size_std(self, spread: Nested) -> None:
        """Give Box actions a standard deviation that suits the rule's."""
        for log_std in self._stds:
            log_std.detach().copy_(log_std_for(log_std, spread, FIRST_STD))

    def calibrate_temperature(self, obs: Nested, memory: Array) -> None:
        """Find the temperatures of a high level and of the first, and keep the first."""
        if self._logit_weights:
            with torch.no_grad():
                given = nested.apply(
                    lambda x: torch.as_tensor(x, device=self._policy.device), (obs, memory)
                )
                features, mask = self._policy.perceive(*given)[0], mask_of(given[0])
                self._reach(FIRST_CHANCE * _CALIBRATED_LEVEL**2, features, mask)
                cooling = self._reach(FIRST_CHANCE, features, mask)
            self.exponent = -math.log(cooling, _CALIBRATED_LEVEL)

    def set_level(self, level: float) -> None:
        """Only the change is applied, so whatever the policy has learned of its noise stays."""
        before, self.level = self.level, min(level, 1 + _SLOPE * math.log(max(level, 1)))
        for log_std in self._stds:
            log_std.detach().add_(math.log(self.level / before))
        self._heat((self.level / before) ** self.exponent)

    def _reach(self, chance: float, features: torch.Tensor, mask: Nested) -> float:
        """Bisect for the temperature with this chance. Returns the factor that it changed by."""
        total, size = 1.0, _FIRST_FACTOR
        for _ in range(_BISECTIONS):
            distribution = self._policy.distribution(features, mask)
            greedy = distribution.mode()
            entries = sum(leaf[0].numel() for leaf in nested.leaves(greedy))
            now = 1 - (distribution.log_prob(greedy) / entries).exp().mean()
            factor = size if now < chance else 1 / size
            self._heat(factor)
            total, size = total * factor, math.sqrt(size)
        return total

    def _heat(self, factor: float) -> None:
        for weights in self._logit_weights:
            weights.detach().div_(factor)


def _output_weights(policy: nn.Module) -> list[nn.Parameter]:
    """Those of the layers whose outputs add up to the parameters of the distribution."""
    layers: list[nn.Module] = []
    for module in policy.modules():
        if isinstance(module, ActionHead):
            layers += [module.linear, *(module.context.outputs if module.context else ())]
        elif isinstance(module, ItemScores):
            layers.append(module.scores)
    return [weights for layer in layers for weights in layer.parameters()]
