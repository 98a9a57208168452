"""Copies of a PettingZoo game in play, which share no state with it and cannot foresee its dice.

`deepcopy` will not do. It rebuilds an `EzPickle` from its constructor's arguments, which empties
the board, and it copies the generator from which the real game will draw.
"""

import io
import pickle
import random
import sys
from functools import partial
from operator import is_
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.utils import EzPickle

from relive.collect.global_random import GlobalRandom
from relive.games.pettingzoo import Game

_CONSTANT = Space, type, ModuleType, FunctionType
_IMMUTABLE = *_CONSTANT, int, float, str, tuple, frozenset, type(None)


class Chance:
    """What copies draw from: a generator of each kind that a game may hold."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.generators = self.rng, np.random.RandomState(0), random.Random(0)

    def seed(self, seed: int) -> None:
        """Also seeds the process's generators, so call it within `seeded_globals`."""
        self.rng.bit_generator.state = np.random.PCG64(seed).state
        for generator in *self.generators[1:], GlobalRandom():
            generator.seed(int(self.rng.integers(2**32)))


class Snapshot:
    """A game as it stood. These bytes never leave the process."""

    def __init__(self, game: Game, chance: Chance) -> None:
        self._shared: list[Any] = list(chance.generators)
        _Pickler(file := io.BytesIO(), self._shared).dump(game)
        self._data = file.getvalue()

    def restored(self) -> Game:
        """A new copy."""
        return _Unpickler(io.BytesIO(self._data), self._shared).load()

    def matches(self, other: "Snapshot") -> bool:
        """True only for equal games, though not for all of them."""
        return self._data == other._data and all(map(is_, self._shared, other._shared))


def _shared(index: int) -> None:
    """Stands in the bytes for a look-up among the objects that copies share."""


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, shared: list[Any]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._shared, self._games = shared, (EzPickle, sys.modules["pettingzoo"].AECEnv)

    def reducer_override(self, obj: Any) -> Any:
        if obj is _shared:
            return NotImplemented
        if _is_constant(obj):
            self._shared.append(obj)
            return _shared, (len(self._shared) - 1,)
        if isinstance(obj, self._games):
            return object.__new__, (type(obj),), vars(obj), None, None, _fill
        for index, kind in enumerate((np.random.Generator, np.random.RandomState, random.Random)):
            if isinstance(obj, kind):
                return _shared, (index,)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, shared: list[Any]) -> None:
        super().__init__(file)
        self._shared = shared

    def find_class(self, module: str, name: str) -> Any:
        """Every other class and function is itself shared."""
        return self._shared.__getitem__


def _is_constant(obj: Any) -> bool:
    if isinstance(obj, FunctionType) and obj.__closure__:
        for cell in obj.__closure__:
            if not isinstance(held := cell.cell_contents, _IMMUTABLE):
                raise TypeError(f"{obj.__qualname__} is a closure over a {type(held).__name__}")
    if isinstance(obj, BuiltinFunctionType):  # It may be a method of something that changes.
        return isinstance(obj.__self__, ModuleType | type | None)
    return isinstance(obj, _CONSTANT) or type(obj).__module__.startswith("pygame")


def _fill(game: Game, attributes: dict[str, Any]) -> None:
    if "render_mode" in attributes:
        attributes["render_mode"] = None  # Or each simulated move might be drawn on the screen.
    game.__dict__.update(attributes)
    for name in "observation_space", "action_space":
        # PettingZoo's tutorial gives these an `lru_cache`, which would keep every copy for ever.
        if hasattr(method := getattr(type(game), name), "cache_info"):
            game.__dict__.setdefault(name, partial(method.__wrapped__, game))
