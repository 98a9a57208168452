"""Whether the rewards of random play give a learner anything to climb."""

from collections import Counter

import numpy as np

from relive.base import nested
from relive.base.experience import Transitions
from relive.base.goals import has_goals
from relive.base.nested import Array
from relive.base.spaces import leaf_spaces
from relive.policies.inputs import is_grid, is_image
from relive.policies.policy import Spaces
from relive.policies.small_images import CODES

_NEARLY_ALL = 0.8
_FEW_VALUES = 4
_MOST_CHOICES = 64
"""A part of an action with more values than this is taken for a quantity."""
_NEW_MAPS = 0.15
"""A Good-Turing estimate of the chance of an unseen opening. Partial views of new maps repeat."""


def why_explore(steps: Transitions, spaces: Spaces) -> str | None:
    """In words, why the exploration bonus should be on, if it should."""
    leaves = nested.leaves(leaf_spaces(spaces.observation))
    pictures = any(map(is_image, leaves)) and not _maps(steps, spaces)
    # Hindsight does more for goals. Counts of pixels are crude, so only a last resort.
    if has_goals(spaces.observation) or (pictures and steps.reward.max() > 0):
        return None
    return why_sparse(steps)


def has_changing_maps(steps: Transitions, spaces: Spaces) -> bool:
    """Whether episodes keep opening with a grid that no other has. Random starts soon run out."""
    for values in _maps(steps, spaces):
        counts = Counter(row.tobytes() for row in values[steps.extras])
        singletons = sum(count == 1 for count in counts.values())
        if singletons > max(_NEW_MAPS * counts.total(), 2):
            return True
    return False


def _maps(steps: Transitions, spaces: Spaces) -> list[Array]:
    leaves = nested.leaves(leaf_spaces(spaces.observation))
    parts = zip(leaves, nested.leaves(steps.obs), strict=True)
    return [values for space, values in parts if is_grid(space) and values.max() < CODES]


def why_sparse(steps: Transitions) -> str | None:
    """In words, the evidence that these random steps' rewards say little of the state, if any."""
    values, counts = np.unique(steps.reward, return_counts=True)
    share, usual = counts.max() / counts.sum(), values[counts.argmax()]
    if share >= _NEARLY_ALL:
        if usual > 0 and (steps.terminated.any() or values[0] < usual):
            return None  # An income that mistakes cut short says how well each episode went.
        return f"{np.floor(100 * share):.0f}% of random steps earn {usual + 0:g}"
    if _follows_from_action(steps):
        return "the rewards of random steps follow from their actions alone"
    if len(values) <= _FEW_VALUES and values[-1] <= 0:
        return "random steps meet fixed costs and no reward"
    if len(values) <= _FEW_VALUES and usual <= 0 and _comes_in_runs(steps, values[-1]):
        return "random steps earn nothing, but for a fixed rate in some states"
    return None


def _comes_in_runs(steps: Transitions, reward: float) -> bool:
    """Whether this reward usually follows itself, as it does for a place and not for an answer."""
    paid = steps.reward[np.argsort(steps.env_ids, kind="stable")] == reward
    return bool(paid[1:][paid[:-1]].sum() > _NEARLY_ALL * paid.sum())


def _follows_from_action(steps: Transitions) -> bool:
    """Whether a price on the action explains the reward, apart from rare prizes and crashes."""
    reward = steps.reward.astype(float)
    low, high = np.quantile(reward, [0.05, 0.95])
    usual = (low <= reward) & (reward <= high)
    actions = np.column_stack([leaf.reshape(len(leaf), -1) for leaf in nested.leaves(steps.action)])
    terms = np.column_stack([np.ones(len(reward)), *map(_terms, actions.T)])
    surprise = reward - terms @ np.linalg.lstsq(terms[usual], reward[usual], rcond=None)[0]
    if high > 0 and surprise.min() < 0.1 * (low - high):
        return False  # Again an income that mistakes cut short.
    return bool(surprise[usual].std() < 0.1 * reward[usual].std())


def _terms(part: Array) -> Array:
    """What the price of one part of an action may be linear in."""
    values = np.unique(part)
    if len(values) <= _MOST_CHOICES:
        return np.asarray(part[:, None] == values, float)
    return np.column_stack([part, np.abs(part), part**2])
