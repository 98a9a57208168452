"""A residual network for observations that are boards."""

import math
from typing import Any, NamedTuple

import torch
from gymnasium import Space
from gymnasium.spaces import Box, flatdim
from torch import Tensor, nn

from relive.base import nested
from relive.base.masks import IDENTITY, MASK, as_given, mask_of
from relive.base.nested import KeyPath, Nested
from relive.base.spaces import PaddedSequence, leaf_spaces
from relive.games.pettingzoo import PLAYER
from relive.policies.inputs import Inputs, holds_bytes

_SHORTEST_SIDE, _LONGEST_SIDE = 4, 32
_MOST_PIECES = 16
_UNPOOLED, _UNPOOLED_WITHOUT_PLACES = 1, 8


class Board(NamedTuple):
    """Where an observation has its board, and how that is laid out."""

    path: KeyPath
    height: int
    width: int
    planes: int
    channels_last: bool = False
    lowest_piece: int | None = None
    """Set if the board is one plane of numbered pieces, each of which then gets a plane."""


def board_in(observation: Space[Any]) -> Board | None:
    """The first part of an observation that is a board of 4 to 32 cells a side."""
    leaves = list(nested.items(leaf_spaces(as_given(observation))))
    if any(isinstance(space, PaddedSequence) for _, space in leaves):
        return None
    for path, space in leaves:
        if (board := _as_board(path, space)) is not None:
            sides = board.height, board.width
            if min(sides) >= _SHORTEST_SIDE and max(sides) <= _LONGEST_SIDE:
                return board
    return None


def _as_board(path: KeyPath, space: Any) -> Board | None:
    match space.shape:
        case (first, middle, last):
            is_square = (first == middle) != (middle == last)
            if first == middle if is_square else last < first:
                return Board(path, first, middle, last, channels_last=True)
            return Board(path, middle, last, first)
        case (height, width) if isinstance(space, Box) and not holds_bytes(space):
            low, high = space.low.min().item(), space.high.max().item()
            if isinstance(low, int) and high - low < _MOST_PIECES:
                return Board(path, height, width, high - low + 1, lowest_piece=low)
            return Board(path, height, width, 1)
    return None


class BoardPlanes(nn.Module):
    """A batch of observations as `[batch, height, width, size]`.

    The planes are the board's, the legal moves if there is one for each cell, and the rest of the
    observation, repeated in each cell. Many games show pieces by colour, not as the mover's and
    the other's. So with two players, the board comes once more, with the sign of the player.
    """

    pieces: Tensor

    def __init__(self, space: Space[Any], board: Board, *, moves_are_cells: bool) -> None:
        super().__init__()
        self.inputs, self._board = Inputs(space), board
        sizes = {path: flatdim(part) for path, part in nested.items(self.inputs.spaces)}
        if IDENTITY in getattr(space, "spaces", ()):
            sizes[IDENTITY,] = flatdim(space[IDENTITY])  # type: ignore[index]
        self._further = [path for path in sizes if path != board.path and path[:1] != (MASK,)]
        self._mover = next((key for key in ((PLAYER,), (IDENTITY,)) if sizes.get(key) == 2), None)
        self._shows_moves = moves_are_cells and mask_of(space) is not None
        self.size = board.planes * (2 if self._mover else 1) + self._shows_moves + 1
        self.size += sum(sizes[path] for path in self._further)
        pieces = (board.lowest_piece or 0) + torch.arange(board.planes).float()
        self.register_buffer("pieces", pieces, persistent=False)

    def forward(self, obs: Nested) -> Tensor:
        board, parts = self._board, dict(nested.items(self.inputs(obs)))
        if (IDENTITY,) in self._further:
            parts[IDENTITY,] = obs[IDENTITY].float()
        cells = parts[board.path]
        if cells.ndim == 3:
            cells = cells[..., None]
            cells = cells if board.lowest_piece is None else (cells == self.pieces).float()
        elif not board.channels_last:
            cells = cells.permute(0, 2, 3, 1)
        shape = cells.shape[:3]
        planes = [cells, torch.ones_like(cells[..., :1])]  # The ones mark the edge, by padding.
        if self._mover:
            mover = parts[self._mover]
            planes.append(cells * (mover[:, 0] - mover[:, 1])[:, None, None, None])
        if self._shows_moves:
            planes.append(obs[MASK][:, : board.height * board.width].float().reshape(*shape, 1))
        for path in self._further:
            planes.append(parts[path].reshape(shape[0], 1, 1, -1).expand(*shape, -1))
        return torch.cat(planes, 3)


class BoardEncoder(nn.Module):
    """Residual blocks of 3 by 3 convolutions, without normalisation.

    It gives `size` features of the whole board: the mean of each channel, and a few channels cell
    by cell. Where there is an action for each cell, and perhaps one more to pass, or an action for
    each column, it also gives `outputs` numbers for each action from that place's own features.
    Should actions be numbered otherwise, those are merely of no use.
    """

    def __init__(
        self,
        space: Space[Any],
        board: Board,
        actions: int,
        channels: int,
        blocks: int,
        outputs: int,
    ) -> None:
        super().__init__()
        cells = board.height * board.width
        self._by_cell, self._actions = actions - cells in (0, 1), actions
        has_places = self._by_cell or actions == board.width
        self.planes = BoardPlanes(space, board, moves_are_cells=self._by_cell)
        self.stem = _convolution(self.planes.size, channels)
        self.blocks = nn.ModuleList(_Block(channels) for _ in range(blocks))
        self.summary = nn.Linear(channels, 2 * channels)
        self._unpooled = min(_UNPOOLED if has_places else _UNPOOLED_WITHOUT_PLACES, 2 * channels)
        self.size = 2 * channels + cells * self._unpooled
        self.local = nn.Linear(2 * channels, outputs, bias=False) if has_places else None
        if self.local:
            nn.init.zeros_(self.local.weight)

    def forward(self, obs: Nested) -> tuple[Tensor, Tensor | None]:
        """`[batch, size]`, and `[batch, outputs, actions]` if actions have places."""
        maps = self.stem(self.planes(obs).permute(0, 3, 1, 2))
        for block in self.blocks:
            maps = block(maps)
        maps = self.summary(maps.permute(0, 2, 3, 1)).relu()
        features = torch.cat([maps.mean((1, 2)), maps[..., : self._unpooled].flatten(1)], 1)
        if self.local is None:
            return features, None
        local = self.local(maps.flatten(1, 2) if self._by_cell else maps.sum(1))
        if local.shape[1] < self._actions:
            local = torch.cat([local, torch.zeros_like(local[:, :1])], 1)
        return features, local.transpose(1, 2)


class _Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = _convolution(channels, channels)
        self.second = _convolution(channels, channels, gain=0.5)

    def forward(self, maps: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(maps).relu())
        return maps + change


def _convolution(inputs: int, outputs: int, gain: float = math.sqrt(2)) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 3, padding=1)
    nn.init.normal_(layer.weight, std=gain / math.sqrt(9 * inputs))
    return layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]
