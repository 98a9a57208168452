"""What the store hands out."""

from typing import NamedTuple

from relive.base.nested import Array, Nested


class Batch(NamedTuple):
    """Steps on the leading axis. A learner's target is `reward + discount * value(next_obs)`."""

    obs: Nested
    action: Nested
    reward: Array
    """float32: the discounted sum over the step's window."""
    next_obs: Nested
    """The observation at the end of the window."""
    discount: Array
    """float32: `gamma ** steps`, or 0 if the episode terminated."""
    terminated: Array
    """bool: whether the episode terminated within the window."""
    steps: Array
    """int32: the length of the window."""
    weight: Array
    """float32: importance weights, divided by the batch's largest."""
    ids: Array
    """int64: the steps' numbers in order of arrival, for `update_priorities`."""
    extras: Nested
    """What was added as `extras`, or an empty dict."""


class Sequences(NamedTuple):
    """Runs of single steps, [batch, time, ...], each from one episode and padded with zeros."""

    obs: Nested
    action: Nested
    reward: Array
    next_obs: Nested
    discount: Array
    """float32: gamma, or 0 where the episode terminated."""
    terminated: Array
    mask: Array
    """bool: true for a step, false for the padding after it."""
    weight: Array
    """float32[batch]: the importance weight of each run's first step."""
    ids: Array
    """int64; -1 in the padding, which `update_priorities` ignores."""
    extras: Nested
