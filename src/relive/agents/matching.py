"""Whether an environment means by its spaces what an agent's weights take them to mean."""

from typing import Any

from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.masks import as_given
from relive.base.spaces import (
    EitherLayout,
    HashedText,
    LoggedBox,
    LoggedDiscrete,
    PaddedSequence,
    leaf_spaces,
)
from relive.collect.source import Source
from relive.policies.inputs import holds_bytes
from relive.policies.policy import Spaces


def require_spaces(source: Source, spaces: Spaces) -> None:
    """Refuse an environment that the policy cannot serve. Bounds and key order may differ."""
    require_meaning(Spaces.of(source), spaces)


def require_meaning(found: Spaces, expected: Spaces) -> None:
    """As `require_spaces`, for the spaces themselves."""
    served = _meaning(expected.observation), _meaning(expected.observation, turned=True)
    if _meaning(found.observation) not in served or not _takes(found.action, expected.action):
        raise UsageError(f"The agent was made for {expected}, but this environment has {found}.")


def _takes(own: Space[Any], agents: Space[Any]) -> bool:
    """Whether an environment takes an agent's actions. A spreadsheet shows only some of its own."""
    if isinstance(agents, LoggedDiscrete) and isinstance(own, Discrete):
        return bool(own.start <= agents.start and agents.start + agents.n <= own.start + own.n)
    if isinstance(agents, LoggedBox) and isinstance(own, Box):
        return own.shape == agents.shape
    return own == agents


def require_key_order(found: Spaces, expected: Spaces) -> None:
    """A network's inputs and outputs lie in the order of the keys that it was built for."""
    for name, *pair in zip(Spaces._fields, found, expected, strict=True):
        new, old = ([path for path, _ in nested.items(leaf_spaces(as_given(one)))] for one in pair)
        if new != old:
            now, then = (", ".join(nested.describe(name, p) for p in paths) for paths in (new, old))
            raise UsageError(
                f"The weights were trained on {then}, in that order, but this environment has "
                f"{now}. Give its Dict space the same (key, space) pairs, as a list."
            )


def _meaning(space: Space[Any], *, turned: bool = False) -> Any:
    """With `turned`, images that may have either layout count as having the other."""

    def of_leaf(leaf: Space[Any]) -> Any:
        if isinstance(leaf, Discrete):
            return [int(leaf.start), int(leaf.n)]
        if isinstance(leaf, MultiDiscrete):
            return [leaf.start.tolist(), leaf.nvec.tolist()]
        if isinstance(leaf, PaddedSequence):  # An item's values lie in the order of its keys.
            return [leaf.shape, list(nested.items(_meaning(leaf.item)))]
        shape = leaf.other_shape if turned and isinstance(leaf, EitherLayout) else leaf.shape
        return [isinstance(leaf, HashedText), shape, holds_bytes(leaf)]

    return nested.apply(of_leaf, leaf_spaces(space))
