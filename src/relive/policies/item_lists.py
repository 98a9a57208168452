"""Finding the list in an observation whose items the actions refer to, and reading its rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from torch import Tensor, nn

from relive.actions import Choose
from relive.actions.parts import Parts, parameter_count
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.masks import MASK, as_given, mask_of
from relive.base.nested import Array, KeyPath, Nested
from relive.base.peers import Peers
from relive.base.spaces import HashedText, PaddedSequence, leaf_spaces
from relive.policies.inputs import Normalizing, Numbers, Standardized, is_image, is_picture
from relive.policies.policy import Spaces

_FEWEST_ROWS = 3
_MOST_EXTRA_ACTIONS = 2
"""Such as "wait" and "reject", beside an action for each row."""
_FEW_ACTIONS = 4
"""So few may well mean "accept" and "reject", and not places in a sequence."""


class Link(NamedTuple):
    """Row `i` gives the action parameters from `start + i * width` on, for so many `rows`."""

    start: int
    rows: int
    width: int = 1


class ItemList(NamedTuple):
    """Which arrays of an observation hold the list, and which parameters its rows give."""

    paths: tuple[KeyPath, ...]
    rows: int
    links: tuple[Link, ...]
    """Where it is not known whether extra actions come first or last, each way has a link."""
    parameters: int
    """Of the whole action, as `relive.actions.build.distribution` takes them."""

    @property
    def name(self) -> str:
        """For messages."""
        return " and ".join(nested.describe("obs", path) for path in self.paths)


def find_list(spaces: Spaces) -> ItemList | None:
    """The list whose length fits the actions best, if any fits.

    A list is a `Sequence`, or all arrays that have one row, or one number, for each item.
    """
    found = [
        ItemList(paths, rows, links, parameter_count(spaces.action))
        for paths, rows, is_sequence in _candidates(spaces)
        if (links := tuple(_links(spaces.action, rows, is_sequence)))
    ]
    return min(found, key=lambda one: len(one.links), default=None)


def require_list(spaces: Spaces) -> ItemList:
    """The list that `item_scores` needs."""
    if (found := find_list(spaces)) is None:
        raise UsageError(
            "item_scores needs a list whose items the actions refer to: a Sequence, or an array "
            f"with a row for each action, or for all but {_MOST_EXTRA_ACTIONS} of them. The "
            f"observation has none that fits {spaces.action}."
        )
    return found


def most_choices(action: Space[Any]) -> int:
    """The length of the longest sequence that some part of the action could refer to."""
    return max(_places(part.space) for part in Parts(action, by_entry=True).split())


def _places(part: Space[Any]) -> int:
    if isinstance(part, MultiBinary):
        return part.shape[0]
    return int(part.n) if isinstance(part, Discrete | Choose) else 0


def _candidates(spaces: Spaces) -> Iterator[tuple[tuple[KeyPath, ...], int, bool]]:
    """Each possible list's arrays, its rows, and whether it is a sequence."""
    by_length: dict[int, dict[KeyPath, Any]] = {}
    for path, leaf in nested.items(leaf_spaces(as_given(spaces.observation))):
        if isinstance(leaf, PaddedSequence):
            # Rows that no action can name are left to the summary, which is much cheaper.
            places = most_choices(spaces.action)
            sure = places > _FEW_ACTIONS and mask_of(spaces.observation) is not None
            yield (path,), min(leaf.shape[0], places) if sure else leaf.shape[0], True
        elif path[:1] != (MASK,) and _is_table(leaf):
            by_length.setdefault(leaf.shape[0], {})[path] = leaf
    for rows, arrays in by_length.items():
        # A vector alone is most often a state, with another quantity in each place.
        if len(arrays) > 1 or any(len(leaf.shape) == 2 for leaf in arrays.values()):
            yield tuple(arrays), rows, False


def _is_table(space: Space[Any]) -> bool:
    if not isinstance(space, Box | MultiBinary) or isinstance(space, HashedText):
        return False
    if len(space.shape) not in (1, 2) or space.shape[0] < _FEWEST_ROWS or is_image(space):
        return False
    # Features from 0 to 1 pass for shades, but an oblong picture's rows seldom fit the actions.
    return not (is_picture(space) and space.shape[0] == space.shape[1])


def _links(action: Space[Any], rows: int, is_sequence: bool) -> Iterator[Link]:
    start = 0
    for whole in Parts(action).split():
        parts = [part.space for part in Parts(whole.space, by_entry=True).split()]
        sizes = list(map(parameter_count, parts))
        if isinstance(whole.space, MultiDiscrete) and sizes == sizes[:1] * rows:
            yield Link(start, rows, sizes[0])  # A choice for each item.
        else:
            for index, part in enumerate(parts):
                yield from _links_of(part, start + sum(sizes[:index]), rows, is_sequence)
        start += sum(sizes)


def _links_of(part: Space[Any], start: int, rows: int, is_sequence: bool) -> Iterator[Link]:
    places = _places(part)
    if isinstance(part, Discrete):
        extra = _MOST_EXTRA_ACTIONS if is_sequence else places - rows
        if 0 <= extra <= _MOST_EXTRA_ACTIONS:
            for before in range(min(extra + 1, places - 1)):
                yield Link(start + before, min(rows, places - before))
    elif places == rows or (places and is_sequence):
        yield Link(start, min(rows, places), parameter_count(part) // places)
    elif isinstance(part, Box) and part.shape[:1] == (rows,):
        yield Link(start, rows, parameter_count(part) // rows)


class ItemRows(Normalizing):
    """A list as features: `rows` rows of `columns` numbers, then `ordered` further numbers.

    A row is 1, the item's values by statistics that all items share, and the item's flag in the
    action mask if it has one. A row of zeros is padding. The further numbers are the whole list as
    a plain network would read it, so that nothing is lost if its rows are not alike after all.
    """

    def __init__(self, space: Space[Any], found: ItemList, *, normalize: bool) -> None:
        super().__init__()
        self.found = found
        leaves = self._arrays(leaf_spaces(as_given(space)))
        self.is_sequence = isinstance(leaves[0], PaddedSequence)
        mask = mask_of(space)
        self.masked = isinstance(mask, Box | MultiBinary) and mask.shape == (found.rows,)
        widths = [int(np.prod(leaf.shape[1:])) for leaf in leaves]
        self.readers = nn.ModuleList(
            Standardized((width,)) if normalize and isinstance(leaf, Box) else Numbers(leaf)
            for leaf, width in zip(leaves, widths, strict=True)
            if not self.is_sequence
        )
        self.columns = sum(widths) + (not self.is_sequence) + self.masked
        self.ordered = sum(widths) * leaves[0].shape[0]
        self.size = found.rows * self.columns + self.ordered

    def _arrays(self, obs: Nested) -> list[Any]:
        by_path = dict(nested.items(obs))
        return [by_path[path] for path in self.found.paths]

    def _tables(self, obs: Nested) -> list[Any]:
        """Each `[batch, rows, values]`."""
        return [one if one.ndim == 3 else one[:, :, None] for one in self._arrays(as_given(obs))]

    def forward(self, obs: Nested, inputs: Nested) -> Tensor:
        """`inputs` is `obs` as `Inputs` gives it."""
        plain = self._tables(inputs)
        if self.is_sequence:
            rows = plain[0][:, : self.found.rows]
        else:
            tables = self._tables(obs)
            filled = _joined([table != 0 for table in tables]).any(2, keepdim=True).float()
            values = [read(table) for read, table in zip(self.readers, tables, strict=True)]
            rows = torch.cat([filled, _joined(values) * filled], 2)
            plain = [table * filled for table in plain]
        if self.masked:
            allowed: Any = mask_of(obs)
            rows = torch.cat([rows, (allowed != 0).float()[:, :, None]], 2)
        return torch.cat([rows.flatten(1), _joined(plain).flatten(1)], 1)

    def update(self, obs: Nested, peers: Peers) -> None:
        """Merge the items of every peer's batch into the statistics."""
        if self.is_sequence:
            return
        tables = self._tables(obs)
        real = self._real(np.concatenate(tables, 2), mask_of(obs))
        if peers.sum(np.array([real.sum()], float))[0]:
            for reader, table in zip(self.readers, tables, strict=True):
                if isinstance(reader, Standardized):
                    reader.update(table[real], peers)

    def _real(self, rows: Array, mask: Any) -> Array:
        """Padding is zeros, or whatever the last row holds where that and its like are masked."""
        real: Array = np.asarray(rows.any(2))
        if self.masked:
            real &= (mask != 0) | (mask[:, -1:] != 0) | (rows != rows[:, -1:]).any(2)
        return real


def reads_mask(network: nn.Module) -> bool:
    """Whether the action mask is one of its inputs."""
    return any(isinstance(one, ItemRows) and one.masked for one in network.modules())


def _joined(tables: list[Tensor]) -> Tensor:
    return torch.cat(tables, 2) if len(tables) > 1 else tables[0]
