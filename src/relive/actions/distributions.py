"""Distributions over a batch of actions, and the two ways to combine them.

Actions are tensors with a leading batch axis, nested and numbered as the environment takes them.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from relive.base.nested import Nested

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Distribution(Protocol):
    """What a policy's head gives for a batch of observations."""

    def sample(self) -> Nested:
        """Draw with torch's global generator. Box parts are not clipped."""

    def mode(self) -> Nested:
        """The likeliest action; where later choices depend on earlier ones, each in its turn."""

    def log_prob(self, action: Nested) -> Tensor:
        """[B]: the exact log-probability, or density, of the whole action."""

    def entropy(self, action: Nested = None) -> Tensor:
        """[B]: exact, unless later choices depend on earlier ones.

        Then it is the sum of each choice's entropy along `action`, or along a fresh sample. That
        estimate has no bias, but its gradient has: it does not see that an early choice may lead
        to a wider later one.
        """


def gumbel_like(logits: Tensor) -> Tensor:
    """Finite noise that turns an argmax into a draw from the softmax."""
    uniform = torch.rand_like(logits).clamp_(min=torch.finfo(logits.dtype).tiny)
    return uniform.log_().neg_().log_().neg_()


def softmax_entropy(log_probs: Tensor) -> Tensor:
    """The entropy along the last axis."""
    # The clamp changes no term, but keeps 0 x infinity out of the value and the gradient.
    return -(log_probs.exp() * log_probs.clamp(min=-1e4)).sum(-1)


def _sum_rows(terms: Tensor) -> Tensor:
    return terms if terms.ndim == 1 else terms.flatten(1).sum(1)


class Categorical:
    """Independent choices from logits [B, ..., n], which are minus infinity where illegal."""

    def __init__(self, logits: Tensor, start: Tensor | int = 0) -> None:
        self._logits, self._start = logits, start

    @cached_property
    def _log_probs(self) -> Tensor:
        return self._logits.log_softmax(-1)

    def sample(self) -> Tensor:
        return (self._logits + gumbel_like(self._logits)).argmax(-1) + self._start

    def probabilities(self) -> Tensor:
        """[B, ..., n], and 0 where illegal."""
        return self._log_probs.exp()

    def mode(self) -> Tensor:
        return self._logits.argmax(-1) + self._start

    def log_prob(self, action: Tensor) -> Tensor:
        index = (action.long() - self._start).unsqueeze(-1)
        return _sum_rows(self._log_probs.gather(-1, index).squeeze(-1))

    def entropy(self, action: Nested = None) -> Tensor:
        return _sum_rows(softmax_entropy(self._log_probs))


class Gaussian:
    """Independent normal values with means [B, ...]; `log_std` has no batch axis."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self._mean, self._log_std = mean, log_std

    def sample(self) -> Tensor:
        return (self._mean + torch.randn_like(self._mean) * self._log_std.exp()).detach()

    def mode(self) -> Tensor:
        return self._mean

    def log_prob(self, action: Tensor) -> Tensor:
        deviation = (action - self._mean) * (-self._log_std).exp()
        return _sum_rows(-0.5 * deviation.square() - (self._log_std + _HALF_LOG_TWO_PI))

    def entropy(self, action: Nested = None) -> Tensor:
        return (self._log_std + (0.5 + _HALF_LOG_TWO_PI)).sum().expand(self._mean.shape[0])


class Layout(Protocol):
    """The correspondence between an action and the list of its parts."""

    def pack(self, parts: Sequence[Nested]) -> Nested: ...

    def unpack(self, action: Nested) -> list[Nested]: ...


class Independent:
    """Parts that do not depend on one another."""

    def __init__(self, layout: Layout, parts: Sequence[Distribution]) -> None:
        self._layout, self._parts = layout, parts

    def for_each_part(self, function: Callable[[Distribution], Nested]) -> Nested:
        """What `function` gives for each part, nested like an action."""
        return self._layout.pack(list(map(function, self._parts)))

    def sample(self) -> Nested:
        return self.for_each_part(lambda part: part.sample())

    def mode(self) -> Nested:
        return self.for_each_part(lambda part: part.mode())

    def log_prob(self, action: Nested) -> Tensor:
        pairs = zip(self._parts, self._layout.unpack(action), strict=True)
        return torch.stack([part.log_prob(value) for part, value in pairs]).sum(0)

    def entropy(self, action: Nested = None) -> Tensor:
        values = [None] * len(self._parts) if action is None else self._layout.unpack(action)
        pairs = zip(self._parts, values, strict=True)
        return torch.stack([part.entropy(value) for part, value in pairs]).sum(0)


class Chain:
    """`length` parts, each drawn from `following(values of the parts before it)`."""

    def __init__(
        self, layout: Layout, length: int, following: Callable[[Sequence[Nested]], Distribution]
    ) -> None:
        self._layout, self._length, self._following = layout, length, following

    def sample(self) -> Nested:
        return self._walk(lambda part: part.sample())

    def mode(self) -> Nested:
        return self._walk(lambda part: part.mode())

    def log_prob(self, action: Nested) -> Tensor:
        return self._along(action).log_prob(action)

    def entropy(self, action: Nested = None) -> Tensor:
        """An estimate along one path, without bias; its gradient is biased."""
        action = self.sample() if action is None else action
        return self._along(action).entropy(action)

    def _walk(self, choose: Callable[[Distribution], Nested]) -> Nested:
        values: list[Nested] = []
        for _ in range(self._length):
            values.append(choose(self._following(values)))
        return self._layout.pack(values)

    def _along(self, action: Nested) -> Independent:
        values = self._layout.unpack(action)
        return Independent(self._layout, [self._following(values[:i]) for i in range(self._length)])
