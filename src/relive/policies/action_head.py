"""The layer that turns features into a distribution over any action space."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from gymnasium.spaces import Discrete, Space
from torch import Tensor, nn

from relive.actions import Choose
from relive.actions.build import Distribution, distribution
from relive.actions.parts import Parts, log_std_count, parameter_count
from relive.base import nested
from relive.base.nested import Nested

_CONTEXT_WIDTH = 64


class ActionHead(nn.Module):
    """One linear layer, and a learned log standard deviation for each Box value.

    If `autoregressive`, the parameters of each part also depend on the parts chosen before it, so
    that the policy can say "left and left, or right and right". Masks can depend on earlier
    choices either way.
    """

    def __init__(self, space: Space[Any], features: int, *, autoregressive: bool = False) -> None:
        super().__init__()
        self.space = space
        self.linear: nn.Module = _output_layer(features, parameter_count(space))
        count = log_std_count(space)
        self.log_std = nn.Parameter(torch.zeros(count)) if count else None
        parts = [part.space for part in Parts(space, by_entry=True).split()]
        self.context = _Context(parts, features) if autoregressive and len(parts) > 1 else None

    def forward(self, features: Tensor, mask: Nested = None) -> Distribution:
        adjust = None if self.context is None else partial(self.context, features)
        parameters = self.linear(features)
        return distribution(self.space, parameters, mask, log_std=self.log_std, adjust=adjust)


class _Context(nn.Module):
    """For each part but the first, a hidden layer over the features and the earlier choices."""

    def __init__(self, parts: Sequence[Space[Any]], features: int) -> None:
        super().__init__()
        self.parts = parts
        self.state = nn.Linear(features, _CONTEXT_WIDTH)
        self.choices = nn.ModuleList(
            nn.Linear(parameter_count(part), _CONTEXT_WIDTH, bias=False) for part in parts[:-1]
        )
        self.outputs = nn.ModuleList(
            _output_layer(_CONTEXT_WIDTH, parameter_count(part)) for part in parts[1:]
        )
        for layer in self.choices.parameters():
            nn.init.normal_(layer)  # As an embedding is: one choice counts as much as the features.

    def forward(self, features: Tensor, values: Sequence[Nested]) -> Tensor:
        hidden = self.state(features)
        for part, layer, value in zip(self.parts, self.choices, values, strict=False):
            hidden = hidden + layer(_encode(part, value).to(features.dtype))
        adjustment: Tensor = self.outputs[len(values) - 1](hidden.tanh())
        return adjustment


def _encode(space: Space[Any], action: Nested) -> Tensor:
    """An action as [B, parameter_count(space)] inputs of a layer."""
    layout = Parts(space, by_entry=True)
    pairs = zip(layout.split(), layout.unpack(action), strict=True)
    return torch.cat([_encode_part(part.space, value) for part, value in pairs], 1)


def _encode_part(space: Space[Any], value: Nested) -> Tensor:
    if isinstance(space, Discrete):
        return _one_hot(value.long() - int(space.start), int(space.n))
    if not isinstance(space, Choose):
        return torch.reshape(value, (value.shape[0], -1)).float()
    items = value if space.sub_action is None else value["items"]
    places = torch.arange(space.k, 0, -1, device=items.device) / space.k
    rows = (places if space.ordered else torch.ones_like(places)).expand(items.shape).unsqueeze(2)
    if space.sub_action is not None:
        each = nested.apply(lambda leaf: leaf.flatten(0, 1), value["sub_actions"])
        rows = torch.cat([rows, _encode(space.sub_action, each).unflatten(0, (-1, space.k))], 2)
    return (_one_hot(items, space.n).transpose(1, 2) @ rows).flatten(1)


def _one_hot(index: Tensor, n: int) -> Tensor:
    return (index.unsqueeze(-1) == torch.arange(n, device=index.device)).float()


def _output_layer(inputs: int, outputs: int) -> nn.Linear:
    """Small weights, so that a new policy is close to uniform."""
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain=0.01)
    nn.init.zeros_(layer.bias)
    return layer
