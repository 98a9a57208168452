"""Scoring each item of a list with one network, in the context of the rest.

The layers are permutation equivariant (Zaheer et al., 2017), so what is learned of one row holds
for all. Beside them run paths that know each row's position. They start at zero, and let the
network learn what a plain MLP would where the rows are not alike, or are not the actions.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from relive.base.nested import Array
from relive.policies.encoders import Activation, initialize_orthogonally, mlp
from relive.policies.item_lists import ItemList, ItemRows

_FEW_ROWS, _LEAST_ORDER_SCALE = 6, 0.1


def _order_scale(items: ItemRows) -> float:
    """Slows the paths that know positions, which fit noise, where the list is surely one."""
    doubt = 0.0 if items.is_sequence else (_FEW_ROWS / items.found.rows) ** 2
    return min(max(doubt, _LEAST_ORDER_SCALE), 1.0)


def _layer(inputs: int, outputs: int, gain: float = math.sqrt(2), bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.normal_(layer.weight, std=gain / math.sqrt(inputs))
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


class ListSummary(nn.Module):
    """From an encoder's features to `size` of the state: an MLP over pooled items and the rest."""

    ramp: Tensor

    def __init__(
        self,
        items: ItemRows,
        features: int,
        hidden: Sequence[int],
        activation: Activation,
        *,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.width = width = max(hidden[-1] // 2, 4) if hidden else 32
        others = features - items.size
        self._shape = items.found.rows, items.columns
        self._sizes = [math.prod(self._shape), items.ordered, others]
        self.order_scale = _order_scale(items)
        self.item = _layer(items.columns, width)
        self.others = _layer(others, width, 1.0, bias=False) if others else None
        self.places = nn.Parameter(torch.zeros(items.found.rows, width))
        self.slope = nn.Parameter(torch.zeros(width))
        ramp = torch.linspace(-1, 1, items.found.rows)[:, None]
        self.register_buffer("ramp", ramp, persistent=False)
        self.order = _layer(items.ordered, width, 0.0, bias=False)
        self.layers = mlp(2 * width + 1 + others, hidden, activation, layer_norm=layer_norm)
        initialize_orthogonally(self.layers, 1.0)
        self.size = (2 * width + 1 + others, *hidden)[-1]

    def embed(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The items' `[batch, rows, width]` features, and the state's."""
        ends = np.cumsum(self._sizes).tolist()
        rows = features[:, : ends[0]].unflatten(1, self._shape)
        ordered, others = features[:, ends[0] : ends[1]], []
        items = self.item(rows) + (self.ramp * self.slope + self.order_scale * self.places)
        if self.others is not None:
            others = [features[:, ends[1] :]]
            items = items + self.others(others[0])[:, None]
        items, present = items.relu(), (rows[:, :, :1] != 0).float()
        count = present.sum(1)
        pooled = (items * present).sum(1) / (count + 1).sqrt()
        parts = [pooled, self.order_scale * self.order(ordered), (1 + count).log() - 1, *others]
        return items, self.layers(torch.cat(parts, 1))

    def forward(self, features: Tensor) -> Tensor:
        return self.embed(features)[1]


class ItemScores(nn.Module):
    """The state's features, followed by what the items give to each of `outputs * depth` numbers.

    The first outputs are the parameters of the action.
    """

    sources: Tensor

    def __init__(self, summary: ListSummary, found: ItemList, outputs: int, depth: int = 1) -> None:
        super().__init__()
        self.summary, self._depth, self._links = summary, depth, len(found.links)
        self.size = summary.size + outputs * depth
        self.state = _layer(summary.size, summary.width, 0.5, bias=False)
        self.hidden = _layer(summary.width, summary.width)
        columns = sum(link.width for link in found.links)
        self.scores = _layer(summary.width, depth * columns, 0.01)
        sources = _sources(found, outputs)
        self._scored = np.repeat((sources < found.rows * columns).any(0), depth)
        self.register_buffer("sources", torch.tensor(sources.ravel()), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        items, state = self.summary.embed(features)
        hidden = (self.hidden(items) + self.state(state)[:, None]).relu()
        scores = self.scores(hidden).reshape(features.shape[0], -1, self._depth)
        scores = torch.cat([scores, torch.zeros_like(scores[:, :1])], 1)
        by_link = scores.index_select(1, self.sources).flatten(1).unflatten(1, (self._links, -1))
        return torch.cat([state, by_link.sum(1)], 1)

    def output_layer(self) -> nn.Module:
        """The layer that follows this one."""
        scale = torch.where(torch.tensor(self._scored), self.summary.order_scale, 1.0)
        return _PlusScores(self.summary.size, scale)


class _PlusScores(nn.Module):
    """A linear layer on the state's features, plus the items' scores."""

    scale: Tensor

    def __init__(self, state: int, scale: Tensor) -> None:
        super().__init__()
        self.linear = _layer(state, len(scale), 0.01)
        self.register_buffer("scale", scale, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        state, scores = features.split([self.linear.in_features, len(self.scale)], 1)
        outputs: Tensor = self.scale * self.linear(state) + scores
        return outputs


def _sources(found: ItemList, outputs: int) -> Array:
    """For each link and output, its place among the rows' scores, or that of a 0 after them."""
    columns = sum(link.width for link in found.links)
    places = np.arange(found.rows * columns).reshape(found.rows, columns)
    sources, column = np.full((len(found.links), outputs), places.size), 0
    for row, (start, count, width) in zip(sources, found.links, strict=True):
        row[start : start + count * width] = places[:count, column : column + width].ravel()
        column += width
    return sources
