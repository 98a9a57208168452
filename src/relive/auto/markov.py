"""Whether a task is partially observed, and whether it is noisy, judged from random play.

In a Markov process, the present observation and action leave nothing about the next observation or
the reward for earlier steps to explain. So a network is fitted to the present, and a second one to
its residuals, with and without the history. They are compared on held-out steps.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from relive.auto.probe import Play
from relive.base import nested
from relive.base.experience import Waiting
from relive.base.goals import has_goals
from relive.base.masks import MASK, as_given, mask_of
from relive.base.nested import Array
from relive.base.peers import Peers
from relive.base.spaces import HashedText, PaddedSequence, leaf_spaces
from relive.capture import Capture
from relive.optim import Adam
from relive.policies.encoders import mlp
from relive.policies.history import HistoryFilter
from relive.policies.inputs import is_image
from relive.policies.memory import EpisodeMemories
from relive.policies.policy import Spaces
from relive.policies.seeding import one_thread, private_torch

_USUAL, _LONGEST = 8, 32
_MOST_CHANNELS, _MOST_NUMBERS = 128, 500_000
"""Of a step, and of all the steps that are used."""
_HELD_OUT, _BLOCKS = 0.25, 20
_EPOCHS, _BATCH, _LEARNING_RATE = 8, 128, 0.003
_FEWEST_UPDATES, _MOST_UPDATES = 200, 800
_SIGNIFICANT = 3.0
"""Student's t, over blocks of consecutive steps."""
_WORTHWHILE = 0.035
"""The least gain, which is the logarithm of the ratio of two mean squared errors."""
_UNEXPLAINED, _LEAST_GAINS = (0.02, 0.2, 0.45), (2.3, 1.7, _WORTHWHILE)
"""The least gain for an observation's change, by the share of its variance that the present leaves.
Feedback makes up for a small error, such as that from a parameter which varies by episode."""
_FEW_CHANNELS = 16
"""With more, the least gain for an observation's change grows as their square. Among many numbers
one is bound to be fitted badly, and a history of them all is slow to learn from."""
_OVER_MORE_DATA = 2.0
"""A weak fit of a Markov process gains from history too, but as much from a better fit. So the gain
must be this many times what four times the steps, and a larger network, gain without history."""
_EXACT = 0.001
"""A reward with less than this share of its variance unexplained is a function of the present."""
_LONGER_IF = 0.25
"""What a longer history must gain over a shorter one, since it is slower to learn from."""
_NOISY = 0.03
"""The median squared residual, in units of a target's variance. Rare surprises, such as a contact
or a crash, raise the mean alone."""
_STILL_FALLING = 1.5
"""A residual that a better fit cuts by this factor is the fit's weakness, and not chance."""


class Verdict(NamedTuple):
    """The value for the setting `history`, and why."""

    history: int
    reason: str
    noisy: bool = False
    """Whether the present leaves much of a typical step's outcome unexplained."""


def _can_judge(spaces: Spaces) -> bool:
    """Whether the filter keeps all of an observation, in few enough numbers for a quick fit."""
    observation = as_given(spaces.observation)
    leaves = [leaf for path, leaf in nested.items(leaf_spaces(observation)) if path[:1] != (MASK,)]
    summed_up = (is_image(one) or isinstance(one, PaddedSequence | HashedText) for one in leaves)
    if not leaves or any(summed_up) or has_goals(spaces.observation):
        return False
    return HistoryFilter(spaces, 1).channels <= _MOST_CHANNELS


def judge(spaces: Spaces, play: Play | None, capture: Capture) -> Verdict:
    """The shortest history that explains what the present does not, or 0."""
    if not _can_judge(spaces):
        return Verdict(0, "the need for it is not tested with observations of this kind or size")
    if play is None:
        return Verdict(0, "there was too little random play to test the need for it")
    channels = HistoryFilter(spaces, 1).channels
    play = play._replace(calls=play.calls[: _MOST_NUMBERS // (channels * play.num_envs)])
    with private_torch(0), one_thread():
        test = _MarkovTest(spaces, play, capture)
        gains = {_USUAL: test.gains(_USUAL)}
        if channels <= _MOST_CHANNELS * _USUAL // _LONGEST and _ages(play).max() > _USUAL:
            gains[_LONGEST] = test.gains(_LONGEST)
        if _shortest_enough(gains) == _LONGEST:
            gains[_LONGEST // 2] = test.gains(_LONGEST // 2)
    if not (length := _shortest_enough(gains)):
        return Verdict(0, "earlier steps add little to what the present one predicts", test.noisy)
    *observation, reward = gains[length]
    what = "reward" if reward >= max(observation) else "next observation"
    less = -np.expm1(-gains[length].max())
    reason = f"earlier steps predict the {what} with {less:.0%} less squared error"
    return Verdict(length, reason, test.noisy)


def _shortest_enough(gains: dict[int, Array]) -> int:
    totals = {length: each.sum() for length, each in gains.items() if each.any()}
    enough = max(totals.values(), default=0) - _LONGER_IF
    return min((length for length, total in totals.items() if total >= enough), default=0)


class _MarkovTest:
    """Rows are steps, one environment after another. The last of them are held out.

    Columns of targets are the observation's channels, then the reward.
    """

    def __init__(self, spaces: Spaces, play: Play, capture: Capture) -> None:
        self._spaces, self._play, self._capture = spaces, play, capture
        steps, parts = play.steps, HistoryFilter(spaces, 1)
        self._order = np.argsort(steps.env_ids, kind="stable")
        self._held_out = int(_HELD_OUT * len(self._order)) // _BLOCKS * _BLOCKS
        self._rng = np.random.default_rng(0)

        seen, following = (parts.observation(as_given(obs)) for obs in (steps.obs, steps.next_obs))
        masks = [] if (mask := mask_of(steps.obs)) is None else nested.leaves(mask)
        present = [seen, parts.action(steps.action), *(one.reshape(len(one), -1) for one in masks)]
        # Counters wrap and stocks saturate at their extremes, which a smooth fit would miss.
        numbers = seen[:, parts.observation.continuous]
        extremes = np.concatenate([numbers == numbers.min(0), numbers == numbers.max(0)], 1)
        present.append(extremes[:, extremes.sum(0) > 1])
        self._present = _standardized(np.concatenate(present, 1)[self._order])
        change = following - seen * np.array(parts.observation.continuous)
        # An episode's final observation is often a placeholder.
        goes_on = ~(steps.terminated | steps.truncated)[:, None]
        counts = np.column_stack([np.broadcast_to(goes_on, change.shape), np.ones(len(change))])
        self._counts = counts[self._order].astype(np.float32)
        change[:, _clocks(play, seen, change, parts.observation.continuous)] = 0
        targets = _standardized(np.column_stack([change, steps.reward])[self._order], self._counts)

        rows = len(targets) - self._held_out
        rough = self._fit(self._present, targets, np.arange(rows // 4), width=32, effort=2)
        fitted = self._fit(self._present, targets, np.arange(rows), effort=2)
        self._residuals = targets - fitted
        left, before = (np.median((targets - one)[rows:] ** 2, 0) for one in (fitted, rough))
        self.noisy = bool(((left > _NOISY) & (before < _STILL_FALLING * left)).any())
        self._rough_errors = self._errors(targets, rough).mean(0)
        unexplained = self._errors(targets, fitted).mean(0)
        self._open = np.append(unexplained[:-1] > _UNEXPLAINED[0], unexplained[-1] > _EXACT)
        """The targets that history might explain enough of."""
        self._control = self._fit_residuals(self._present)

    def gains(self, length: int) -> Array:
        """What a history of this length gains for each target, or 0 where that is no evidence."""
        if not self._open.any():
            return np.zeros(len(self._open))
        fitted = self._fit_residuals(np.concatenate([self._present, self._past(length)], 1))
        without = self._errors(self._residuals, self._control)
        within = self._errors(self._residuals, self._control, fitted)
        unexplained = without.mean(0)
        gain = np.log(unexplained / within.mean(0))
        least = np.interp(unexplained[:-1], _UNEXPLAINED, _LEAST_GAINS)
        least = np.append(least.clip(_WORTHWHILE * (len(least) / _FEW_CHANNELS) ** 2), _WORTHWHILE)
        least = np.maximum(least, _OVER_MORE_DATA * np.log(self._rough_errors / unexplained))
        better = np.sqrt(without) - np.sqrt(within)
        significant = better.mean(0) > _SIGNIFICANT * better.std(0, ddof=1) / np.sqrt(_BLOCKS)
        return np.where(self._open & significant & (gain > least), gain, 0.0)

    def _past(self, length: int) -> Array:
        history, rows = HistoryFilter(self._spaces, length), []
        memories = EpisodeMemories(self._play.num_envs, history.memory_size)
        for step in self._play.calls:
            waiting = Waiting(step.obs, step.env_ids, step.extras)
            rows.append(history.read(memory := memories.of(waiting), step.obs))
            memories.keep(waiting, history.write(memory, step.obs, step.action))
        return _standardized(np.concatenate(rows)[self._order])

    def _fit_residuals(self, inputs: Array) -> Array:
        """The reward has a network of its own, which sees its rare surprises more often."""
        residuals = _standardized(self._residuals, self._counts)
        rows, fitted = len(inputs) - self._held_out, np.zeros_like(residuals)
        if len(columns := self._open[:-1].nonzero()[0]):
            fitted[:, columns] = self._fit(inputs, residuals, np.arange(rows), columns)
        if self._open[-1]:
            times = 1 + np.rint(np.abs(residuals[:rows, -1]) * 4).astype(int)
            fitted[:, -1:] = self._fit(inputs, residuals, np.arange(rows).repeat(times), [-1])
        return fitted

    def _fit(
        self,
        inputs: Array,
        targets: Array,
        rows: Array,
        columns: Any = slice(None),
        *,
        width: int = 64,
        effort: int = 1,
    ) -> Array:
        """What a network that learns from `rows` predicts for all of them."""
        targets, counts = targets[:, columns], self._counts[:, columns]
        network = _Regression(inputs.shape[1], width, targets.shape[1])
        optimizer = Adam(network.parameters(), Peers(), max_norm=1.0)
        gradients = self._capture.gradients(network.loss, network)
        updates = effort * np.clip(_EPOCHS * rows[-1] // _BATCH, _FEWEST_UPDATES, _MOST_UPDATES)
        for update, batch in enumerate(self._rng.choice(rows, (updates, _BATCH))):
            gradients(inputs[batch], targets[batch], counts[batch])
            optimizer.step(effort * _LEARNING_RATE * (1 - update / updates))
        predicted: Array = network.layers(torch.from_numpy(inputs)).numpy(force=True)
        return predicted * counts

    def _errors(self, targets: Array, *predictions: Array) -> Array:
        """`[blocks, targets]` mean squared errors of the best linear blend of the predictions.

        Blending shrinks an overfitted prediction, which would otherwise hide what it has found.
        """
        errors = targets[-self._held_out :].astype(float)
        for column, values in enumerate(errors.T):
            given = np.column_stack([one[-self._held_out :, column] for one in predictions])
            values -= given @ np.linalg.lstsq(given.astype(float), values)[0]
        squares: Array = np.square(errors).reshape(_BLOCKS, -1, errors.shape[1]).mean(1)
        return squares + 1e-12


def _ages(play: Play) -> Array:
    """How many steps of its episode came before each step."""
    ages, now = [], np.zeros(play.num_envs, int)
    for step in play.calls:
        now[step.env_ids] = np.where(step.extras, 0, now[step.env_ids] + 1)
        ages.append(now[step.env_ids])
    return np.concatenate(ages)


def _clocks(play: Play, seen: Array, change: Array, continuous: list[bool]) -> Array:
    """Which numbers only count time. History foretells their next tick, and nothing is gained.

    They move one way, and at a given step of an episode always alike, but for rounding.
    """
    steps = play.steps
    if not (goes_on := ~(steps.terminated | steps.truncated)).any():
        return np.zeros(len(continuous), bool)
    age, change = _ages(play)[goes_on], change[goes_on]
    _, first, group = np.unique(age, return_index=True, return_inverse=True)
    # With a single episode, each step would be compared with itself.
    usual = change[first[group]] if 2 * len(first) <= len(age) else change[0]
    alike = np.abs(change - usual).max(0) <= 2 * np.spacing(np.abs(seen).max(0))
    clocks: Array = alike & ((change >= 0).all(0) | (change <= 0).all(0)) & continuous
    return clocks


class _Regression(nn.Module):
    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.layers = mlp(inputs, (width, width), "relu").append(nn.Linear(width, outputs))

    def loss(self, inputs: Tensor, targets: Tensor, counts: Tensor) -> Tensor:
        loss: Tensor = ((self.layers(inputs) - targets).square() * counts).mean()
        return loss


def _standardized(values: Array, counts: Array | None = None) -> Array:
    """By column, and clipped. Entries whose count is 0 are left out, and become 0."""
    counts = np.ones((len(values), 1), np.float32) if counts is None else counts
    total = np.maximum(counts.sum(0), 1)
    mean = (values * counts).sum(0, float) / total
    centered: Array = ((values - mean) * counts).astype(np.float32)
    deviation = np.sqrt(np.einsum("ij,ij->j", centered, centered, dtype=float) / total)
    centered /= np.where(deviation > 0, deviation, 1)
    return centered.clip(-10, 10)
