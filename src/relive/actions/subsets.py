"""Distributions over k distinct items of n, each with an optional sub-action.

Item logits `z` are [B, n], minus infinity where illegal, and at least `k` items are legal.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from relive.actions.distributions import Distribution, gumbel_like, softmax_entropy
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.nested import Nested

_NEGLIGIBLE_GAP = -60.0  # A weight of 1e-26: lost in any sum, and not yet a slow denormal.


class _Sums(NamedTuple):
    order: Tensor  # [B, n]: the items by falling logit
    best: Tensor  # [B]: the sum of the k largest logits
    gaps: Tensor  # [B, k, n - k + 1]: the logit of rank j + m less that of rank j
    ratios: Tensor  # exp(gaps)
    totals: list[Tensor]  # k of [B, n - k + 1]: the weight of picks 0..j within ranks 0..j + m


class Unordered:
    """Conditional Poisson sampling (Chen, Dempster and Liu, 1994): P(S) is proportional to
    `exp(sum of z over S)`, the law of "draw k, and draw again until they differ".

    The normaliser is the elementary symmetric polynomial `e_k(exp z)`. With the items sorted, the
    pick `j` has a rank from `j` to `j + n - k`. Measuring its weight against rank `j` keeps every
    factor at most 1 and every sum between 1 and C(n, k), so the recursion is `k` plain cumulative
    sums, whatever the size of the logits.
    """

    def __init__(self, logits: Tensor, k: int) -> None:
        self._logits, self._k = logits, k

    @cached_property
    def _sums(self) -> _Sums:
        n, k = self._logits.shape[1], self._k
        subsets = math.comb(n, k)
        if subsets > 1e300:
            raise UsageError(f"{k} of {n} has over 1e300 subsets. Use MultiBinary, or choose less.")
        logits = self._logits.double() if subsets > 1e25 else self._logits
        ranked, order = logits.sort(descending=True)
        gaps = (ranked.unfold(1, n - k + 1, 1) - ranked[:, :k, None]).clamp(min=_NEGLIGIBLE_GAP)
        ratios = gaps.exp()
        totals: list[Tensor] = []
        for ratio in ratios.unbind(1):
            totals.append((ratio * totals[-1] if totals else ratio).cumsum(1))
        return _Sums(order, ranked[:, :k].sum(1), gaps, ratios, totals)

    def sample(self) -> Tensor:
        """From the last pick to the first, each by inverting its cumulative weights."""
        order, totals = self._sums.order, self._sums.totals
        offset = torch.full_like(order[:, :1], totals[0].shape[1] - 1)
        ranks = []
        for pick, total in reversed(list(enumerate(totals))):
            reach = total.gather(1, offset)
            offset = (total < torch.rand_like(reach) * reach).sum(1, keepdim=True)
            ranks.append(offset + pick)
        return order.gather(1, torch.cat(ranks, 1)).sort().values

    def mode(self, bonus: Tensor | float = 0.0) -> Tensor:
        """The set that maximises its log-probability plus the `bonus` [B, n] of its items."""
        return (self._logits + bonus).topk(self._k).indices.sort().values

    def log_prob(self, action: Tensor) -> Tensor:
        chosen = self._logits.gather(1, action.long()).sum(1)
        return (chosen - self._sums.best - self._sums.totals[-1][:, -1].log()).to(chosen.dtype)

    def entropy(self, action: Nested = None, bonus: Tensor | None = None) -> Tensor:
        """`log e_k - E[sum of z]`, plus the expected `bonus` [B, n] of the chosen items."""
        order, _, gaps, ratios, totals = self._sums
        costs = -gaps
        if bonus is not None:
            costs = costs + bonus.gather(1, order).unfold(1, gaps.shape[2], 1)
        # Like `totals`, with each weight multiplied by the cost of its picks.
        weighted = (ratios[:, 0] * costs[:, 0]).cumsum(1)
        for pick, total in enumerate(totals[:-1], 1):
            weighted = (ratios[:, pick] * (weighted + costs[:, pick] * total)).cumsum(1)
        normaliser = totals[-1][:, -1]
        return (normaliser.log() + weighted[:, -1] / normaliser).to(self._logits.dtype)


class Ordered:
    """Plackett-Luce: each pick is a softmax over the items that are left."""

    def __init__(self, logits: Tensor, k: int) -> None:
        self._logits, self._k = logits, k

    def sample(self) -> Tensor:
        return (self._logits + gumbel_like(self._logits)).topk(self._k).indices

    def mode(self, bonus: Tensor | float = 0.0) -> Tensor:
        """The likeliest items in turn. `bonus` is ignored: with it, no top-k is the best order."""
        return self._logits.topk(self._k).indices

    def log_prob(self, action: Tensor) -> Tensor:
        return self._steps(action).gather(2, action.long().unsqueeze(2)).sum((1, 2))

    def entropy(self, action: Nested = None, bonus: Tensor | None = None) -> Tensor:
        """An estimate along one path, without bias; its gradient is biased."""
        log_probs = self._steps(self.sample() if action is None else action)
        entropy = softmax_entropy(log_probs).sum(1)
        return entropy if bonus is None else entropy + (log_probs.exp().sum(1) * bonus).sum(1)

    def _steps(self, action: Tensor) -> Tensor:
        """[B, k, n]: the log-probabilities of each pick, given those before it."""
        picks = torch.arange(self._k, device=action.device)
        turn = torch.full_like(self._logits, self._k, dtype=torch.long)
        turn = turn.scatter(1, action.long(), picks.expand(action.shape))
        taken = turn.unsqueeze(1) < picks.unsqueeze(1)
        return self._logits.unsqueeze(1).masked_fill(taken, -math.inf).log_softmax(2)


class WithSubActions:
    """Chosen items, then a sub-action for each.

    `sub_action(items)` is the distribution for `items` [B, m], or for all n items if that is None,
    with both axes flattened into its batch.
    """

    def __init__(
        self,
        items: Unordered | Ordered,
        n: int,
        sub_action: Callable[[Tensor | None], Distribution],
    ) -> None:
        self._items, self._n, self._sub_action = items, n, sub_action

    def sample(self) -> Nested:
        items = self._items.sample()
        return self._pack(items, self._sub_action(items).sample())

    def mode(self) -> Nested:
        every = self._sub_action(None)
        items = self._items.mode(every.log_prob(every.mode()).reshape(-1, self._n))
        return self._pack(items, self._sub_action(items).mode())

    def log_prob(self, action: Nested) -> Tensor:
        items = action["items"].long()
        values = nested.apply(lambda leaf: leaf.flatten(0, 1), action["sub_actions"])
        each = self._sub_action(items).log_prob(values)
        return self._items.log_prob(items) + each.reshape(items.shape).sum(1)

    def entropy(self, action: Nested = None) -> Tensor:
        each = self._sub_action(None).entropy().reshape(-1, self._n)
        return self._items.entropy(None if action is None else action["items"], each)

    @staticmethod
    def _pack(items: Tensor, values: Nested) -> Nested:
        by_item = nested.apply(lambda leaf: leaf.reshape(*items.shape, *leaf.shape[1:]), values)
        return {"items": items, "sub_actions": by_item}
