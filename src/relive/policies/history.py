"""A fixed filter over an episode's observations and actions, and a policy that reads it.

The filter has no weights, so its output is a part of the observation like any other, and a learner
needs no backpropagation through time. Its code runs on arrays in training, and on tensors in
`decide`, where it can be exported.
"""

import functools
import math
import operator
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from torch import Tensor, nn

from relive.actions import Choose
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.masks import MASK, WRAPPED, as_given
from relive.base.nested import Array, Nested
from relive.base.spaces import HashedText, PaddedSequence, leaf_spaces
from relive.policies.inputs import is_image
from relive.policies.policy import Policy, Spaces
from relive.policies.scaling import BoxScale

PAST, PRESENT = "relive.past", "relive.present"
"""The keys of the filter's output, and of an observation beside it that is not a dict."""

RATES = 1 / 4, 1 / 16, 1 / 64
"""Of the exponential moving averages."""
_CLOCKS = 4.0, 64.0
"""The steps after which each of the clock's features is halfway from 0 to 1."""
_GRID = 4
"""An image is remembered as the means of this many by this many cells."""


def with_past(obs: Nested, past: Nested) -> Nested:
    """An observation with the filter's output as one more part. Its mask stays where it is."""
    if isinstance(obs, dict) and WRAPPED in obs:
        return {**obs, WRAPPED: with_past(obs[WRAPPED], past)}
    return {**obs, PAST: past} if isinstance(obs, dict) else {PRESENT: obs, PAST: past}


def without_past(obs: Nested) -> Nested:
    """The inverse of `with_past`, for values and for `leaf_spaces`. Others stay as they are."""
    if not isinstance(obs, dict):
        return obs
    if WRAPPED in obs:
        return {**obs, WRAPPED: without_past(obs[WRAPPED])}
    return obs[PRESENT] if PRESENT in obs else {key: obs[key] for key in obs if key != PAST}


def has_past(space: Space[Any]) -> bool:
    """Whether observations of this space hold the filter's output."""
    given = as_given(space)
    return isinstance(given, Dict) and PAST in given.spaces


def _space_with_past(space: Space[Any], past: Box) -> Dict:
    parts = dict(space.spaces) if isinstance(space, Dict) else {PRESENT: space}
    more = {WRAPPED: _space_with_past(parts[WRAPPED], past)} if WRAPPED in parts else {PAST: past}
    return Dict(list((parts | more).items()))  # Gymnasium would sort the keys of a dict.


class _Constant(nn.Module):
    """An array that is also a tensor on the network's device."""

    tensor: Tensor

    def __init__(self, values: Any, dtype: Any = np.float32) -> None:
        super().__init__()
        self.array = np.array(values, dtype)
        self.register_buffer("tensor", torch.tensor(self.array), persistent=False)

    def like(self, other: Any) -> Any:
        return self.tensor if isinstance(other, Tensor) else self.array


def _library(values: Any) -> Any:
    return torch if isinstance(values, Tensor) else np


def _floats(values: Any) -> Any:
    return values.float() if isinstance(values, Tensor) else values.astype(np.float32, copy=False)


class _Part(nn.Module):
    """Turns one part of an observation or action, as `[batch, -1]`, into `size` channels."""

    def __init__(self, size: int, *, continuous: bool) -> None:
        super().__init__()
        self.size, self.continuous = size, continuous

    def forward(self, values: Any) -> Any:
        return _floats(values)


class _Categories(_Part):
    """One-hot."""

    def __init__(self, counts: Any, starts: Any) -> None:
        counts, starts = np.ravel(counts).astype(int), np.ravel(starts).astype(int)
        super().__init__(int(counts.sum()), continuous=False)
        choices = np.concatenate(list(map(np.arange, starts, starts + counts)))
        self.positions = _Constant(np.repeat(np.arange(len(counts)), counts), np.int64)
        self.choices = _Constant(choices, np.int64)

    def forward(self, values: Any) -> Any:
        return _floats(values[:, self.positions.like(values)] == self.choices.like(values))


class _Means(_Part):
    """The mean of the entries that each row of `groups` names."""

    def __init__(self, groups: Array) -> None:
        super().__init__(len(groups), continuous=True)
        self.groups = _Constant(groups, np.int64)

    def forward(self, values: Any) -> Any:
        return _floats(values)[:, self.groups.like(values)].mean(2)


class _BoxAction(_Part):
    """As the environment gets it, rounded and clipped. The middle of its range becomes 0."""

    def __init__(self, space: Box, copies: int) -> None:
        super().__init__(copies * space.low.size, continuous=True)
        self.whole = space.low.dtype.kind != "f"
        center, radius = BoxScale(space).arrays
        limits = np.clip(np.array([space.low, space.high], float), -1e38, 1e38)
        rows = *limits, center, np.maximum(radius, 1e-30)
        self.rows = _Constant([np.tile(row.ravel(), copies) for row in rows])

    def forward(self, values: Any) -> Any:
        low, high, center, radius = self.rows.like(values)
        values, xp = _floats(values), _library(values)
        taken = xp.minimum(xp.maximum(values.round() if self.whole else values, low), high)
        return (taken - center) / radius


def _cells(shape: tuple[int, ...]) -> Array:
    """The pixels of each cell of each channel. Cells overlap where the sides do not divide."""
    planes = np.arange(math.prod(shape)).reshape(shape)
    if len(shape) > 2 and shape[-1] < shape[-3]:
        planes = np.moveaxis(planes, -1, 0)
    planes = planes.reshape(-1, *planes.shape[-2:])
    spans = []
    for side in planes.shape[1:]:
        width = -(-side // _GRID)
        spans.append(np.linspace(0, side - width, _GRID).astype(int)[:, None] + np.arange(width))
    cells: Array = planes[:, spans[0][:, None, :, None], spans[1][None, :, None, :]]
    return cells.reshape(len(planes) * _GRID**2, -1)


def _observed(space: Any) -> _Part:
    if isinstance(space, Discrete | MultiDiscrete):
        return _Categories(space.n if isinstance(space, Discrete) else space.nvec, space.start)
    if isinstance(space, PaddedSequence):
        return _Means(np.arange(math.prod(space.shape)).reshape(space.shape).T)
    if is_image(space):
        return _Means(_cells(space.shape))
    return _Part(math.prod(space.shape), continuous=isinstance(space, Box))


def _taken(space: Any, copies: int = 1) -> Nested:
    """The parts of an action, nested like its values. A `Choose` has `k` of each sub-action."""
    if isinstance(space, Dict | Tuple):
        return nested.apply(lambda leaf: _taken(leaf, copies), leaf_spaces(space))
    if isinstance(space, Choose):
        copies *= space.k
        items = _Categories([space.n] * copies, [0] * copies)
        if space.sub_action is None:
            return items
        return {"items": items, "sub_actions": _taken(space.sub_action, copies)}
    if isinstance(space, Discrete | MultiDiscrete):
        counts = space.n if isinstance(space, Discrete) else space.nvec
        return _Categories(*(np.tile(np.ravel(each), copies) for each in (counts, space.start)))
    if isinstance(space, Box):
        return _BoxAction(space, copies)
    return _Part(copies * math.prod(space.shape), continuous=False)


class _Channels(nn.Module):
    """Some parts of a batch of nested values, side by side as `[batch, size]` floats."""

    def __init__(self, parts: dict[nested.KeyPath, _Part]) -> None:
        super().__init__()
        self._parts, self.parts = parts, nn.ModuleList(parts.values())
        self.size = sum(part.size for part in parts.values())
        self.continuous = [part.continuous for part in parts.values() for _ in range(part.size)]

    def forward(self, values: Nested) -> Any:
        columns = []
        for path, part in self._parts.items():
            leaf = functools.reduce(operator.getitem, path, values)
            columns.append(part.forward(leaf.reshape(leaf.shape[0], -1)))
        return _library(columns[0]).concatenate(columns, 1) if len(columns) > 1 else columns[0]


class HistoryFilter(nn.Module):
    """Sums up the steps so far, each of which is a row of observation and action channels.

    Its memory is `[batch, taps * channels + 1]`, and all zeros at the start of an episode. The taps
    are the last `length` rows, a moving average for each of `RATES`, the first row, and each
    channel's latest value that was not zero. The count of steps comes last.
    """

    def __init__(self, spaces: Spaces, length: int) -> None:
        super().__init__()
        remembered = {
            path: _observed(leaf)
            for path, leaf in nested.items(leaf_spaces(as_given(spaces.observation)))
            if path[:1] != (MASK,) and not isinstance(leaf, HashedText)
        }
        if not remembered:
            raise UsageError("history keeps neither masks nor text, and there is nothing else.")
        self.observation = _Channels(remembered)
        self.action = _Channels(dict(nested.items(_taken(spaces.action))))
        self.length, self.channels = length, self.observation.size + self.action.size
        self.taps = length + len(RATES) + 2
        self.memory_size = self.taps * self.channels + 1
        self.size = self.taps * self.channels + len(_CLOCKS)
        past = Box(-np.inf, np.inf, (self.size,), np.float32)
        self.spaces = spaces._replace(observation=_space_with_past(spaces.observation, past))
        """Those of the policy that reads it."""

        self.ages = _Constant(np.arange(length)[:, None])
        self.rates, self.clocks = _Constant(np.array(RATES)[:, None]), _Constant(_CLOCKS)
        self.sources = _Constant(np.arange(self.channels) % self.observation.size, np.int64)
        no_actions = [0] * self.action.size
        self.observed = _Constant([1] * self.observation.size + no_actions)
        self.continuous = _Constant(self.observation.continuous + no_actions)

    def read(self, memory: Any, obs: Nested) -> Any:
        """`[batch, size]` features of the steps before `obs`.

        Recent numbers are given less the present ones, or standardising them would leave a slow
        change too small to see. At the first step, the present stands in for the other taps.
        """
        xp, (taps, steps) = _library(memory), self._unpack(memory)
        present = self.observation.forward(as_given(obs))[:, None, self.sources.like(memory)]
        filled = _floats(steps > self.ages.like(memory))
        recent = taps[:, : self.length] - filled * (present * self.continuous.like(memory))
        others = xp.where(steps > 0, taps[:, self.length :], present * self.observed.like(memory))
        clock = steps[:, 0] / (steps[:, 0] + self.clocks.like(memory))
        return xp.concatenate([_flat(recent), _flat(others), clock], 1)

    def write(self, memory: Any, obs: Nested, action: Nested) -> Any:
        """The memory after `action` was taken on seeing `obs`."""
        xp, (taps, steps) = _library(memory), self._unpack(memory)
        channels = self.observation.forward(as_given(obs)), self.action.forward(action)
        row = xp.concatenate(channels, 1)[:, None]
        means, first, latest = taps[:, self.length : -2], taps[:, -2:-1], taps[:, -1:]
        # A plain mean at first, so that the blank memory does not count as a reading of zero.
        rates = xp.maximum(self.rates.like(memory), 1 / (steps + 1))
        following = [
            xp.concatenate([row, taps], 1)[:, : self.length],
            means + rates * (row - means),
            xp.where(steps > 0, first, row),
            xp.where(row != 0, row, latest),
        ]
        return xp.concatenate([_flat(xp.concatenate(following, 1)), steps[:, 0] + 1], 1)

    def most_steps_in(self, memory: Array) -> int:
        """The length so far of the longest of a batch's episodes."""
        return int(memory[:, self.memory_size - 1].max(initial=0))

    def _unpack(self, memory: Any) -> tuple[Any, Any]:
        """`[batch, taps, channels]`, and the `[batch, 1, 1]` count of steps."""
        return memory[:, :-1].reshape(-1, self.taps, self.channels), abs(memory[:, -1:, None])


def _flat(taps: Any) -> Any:
    return taps.reshape(-1, taps.shape[1] * taps.shape[2])


class HistoryPolicy(Policy):
    """A policy that also sees the filter's output. Its own memory, if any, follows the filter's."""

    def __init__(self, history: HistoryFilter, inner: Policy) -> None:
        super().__init__()
        self.history, self.inner = history, inner
        self.memory_size = history.memory_size + inner.memory_size

    def inner_inputs(self, obs: Nested, memory: Tensor) -> tuple[Nested, Tensor]:
        """The observation and the memory of the policy within."""
        size = self.history.memory_size
        return with_past(obs, self.history.read(memory[:, :size], obs)), memory[:, size:]

    def decide(self, obs: Nested, memory: Tensor, *, deterministic: bool) -> tuple[Nested, Tensor]:
        inputs = self.inner_inputs(obs, memory)
        action, inner_memory = self.inner.decide(*inputs, deterministic=deterministic)
        memory = self.history.write(memory[:, : self.history.memory_size], obs, action)
        return action, torch.cat([memory, inner_memory], 1) if self.inner.memory_size else memory
