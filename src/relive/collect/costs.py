"""Costs: numbers in each step's `info` that are summed over an episode, as rewards are.

A source that reads them gives transitions whose `extras` are `(costs, the decision's extras)`.
`costs` is `[rows, keys]`, with NaN where a step's `info` lacks the key. That counts as 0.
"""

import numpy as np

from relive.base.nested import Array


def sum_name(key: str) -> str:
    """What an episode's `info` calls its sum of a cost."""
    return f"{key}_sum"


def paid(costs: Array) -> Array:
    """`costs` with 0 for the keys that did not come."""
    return np.where(costs == costs, costs, 0.0)  # Several times quicker than nan_to_num.
