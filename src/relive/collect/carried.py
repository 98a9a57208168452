"""What an environment carries from one episode to the next, such as a curriculum's level.

Replaying an episode does not bring that back, so the plain attributes of the user's classes are
saved. Only those are restored that start out the same in the new process, which leaves alone
changed arguments and whatever belongs to a process.
"""

import copy
import dataclasses
import re
from collections import deque
from collections.abc import Iterator, Sequence
from enum import Enum
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

from relive.base.state import State, Stateful

Values = dict[str, Any]
"""By the attribute's path, such as `0.curriculum.level`."""

_LIBRARIES = "gymnasium", "relive", "ale_py", "pettingzoo", "mpe2", "stable_baselines3"
_SCALARS = bool, int, float, str, np.number, np.bool_
_MOST_ITEMS, _DEEPEST = 1_024, 2
_HANDLE = re.compile(r"(^|_)(pid|port|fd|handle|client)(_?id)?$")


class Carried:
    """The attributes of an environment's layers, as they were at the opening of its episode."""

    def __init__(self, layers: Sequence[Any]) -> None:
        self._layers = [
            layer
            for layer in layers
            if not isinstance(layer, Stateful) and _package(layer) not in _LIBRARIES
        ]
        self._first: Values | None = None
        self._opening: Values | None = None
        self._containers: dict[str, Any] = {}
        self._rebound: set[str] = set()
        """Any other container may be shared with outsiders, so it is refilled in place."""

    def before_reset(self) -> None:
        """Before the very first, nothing is noted: an environment may not have started yet."""
        if self._first is not None:
            self._opening = self.now()

    def after_reset(self) -> None:
        """The first one shows how the environment starts out."""
        if self._first is None:
            self._first = self.now()

    def now(self) -> Values:
        """Copies of the attributes that may be worth saving."""
        values: Values = {}
        for prefix, holder in self._holders():
            for name, value in vars(holder).items():
                if isinstance(value, _SCALARS):
                    values[prefix + name] = value
                elif type(value) in (list, deque, dict, np.ndarray) and _size(value) <= _MOST_ITEMS:
                    values[prefix + name] = list(value) if type(value) is deque else value.copy()
                    if self._containers.setdefault(prefix + name, value) is not value:
                        self._rebound.add(prefix + name)
                elif type(value) is np.random.Generator and name != "_np_random":
                    values[prefix + name] = (value.bit_generator.state,)
        return values

    def _holders(self) -> Iterator[tuple[str, Any]]:
        for index, layer in enumerate(self._layers):
            yield from _with_helpers(f"{index}.", layer, _package(layer), _DEEPEST)

    def state_dict(self) -> State:
        first = _plain(self._first or {})

        def changes(values: Values) -> Values:
            return {k: v for k, v in _plain(values).items() if not _equal(first.get(k), v)}

        opening = None if self._opening is None else changes(self._opening)
        latest = changes(self.now())
        return {
            "first": {path: first.get(path) for path in latest | (opening or {})},
            "opening": opening,
            "latest": latest,
            "rebound": sorted(self._rebound),
        }

    def restore(self, state: State, moment: str) -> bool:
        """Go back to the `opening` or the `latest` step. Returns whether there was any to go to."""
        if state[moment] is None or not self._layers:
            return False
        own = _plain(self._first or {})
        self._rebound.update(state["rebound"])
        alike = {path for path, value in state["first"].items() if _equal(value, own.get(path))}
        kept = {path: own[path] for path in own.keys() - (state["first"].keys() - alike)}
        self.put(kept | {path: value for path, value in state[moment].items() if path in alike})
        return True

    def put(self, values: Values) -> None:
        """Set the attributes that have other values."""
        present, holders = self.now(), dict(self._holders())
        for path, value in values.items():
            prefix, _, name = path.rpartition(".")
            holder = holders.get(f"{prefix}.")
            if holder is None or _HANDLE.search(name) or _equal(present.get(path), value):
                continue
            old: Any = vars(holder).get(name)
            if isinstance(old, np.random.Generator):
                old.bit_generator.state = value[0]
            elif isinstance(old, list | deque | dict) and isinstance(value, list | dict):
                vars(holder)[name] = new = copy.copy(old) if path in self._rebound else old
                new.clear()
                new.update(value) if isinstance(new, dict) else new.extend(value)
            elif path not in self._rebound and _fits(value, old):
                old[...] = value
            elif not isinstance(value, tuple):
                vars(holder)[name] = copy.copy(value)


def _with_helpers(prefix: str, holder: Any, package: str, depth: int) -> Iterator[tuple[str, Any]]:
    """An object, and the objects of the user's own classes that it holds."""
    yield prefix, holder
    for name, value in vars(holder).items() if depth else ():
        if isinstance(value, _SCALARS) or not hasattr(value, "__dict__"):
            continue
        is_record = dataclasses.is_dataclass(type(value)) or type(value) is SimpleNamespace
        is_own = _package(value) == package or (is_record and _package(value) not in _LIBRARIES)
        if is_own and not isinstance(value, gym.Env | gym.Space | Enum):
            yield from _with_helpers(f"{prefix}{name}.", value, package, depth - 1)


def _fits(value: Any, old: Any) -> bool:
    """Whether one array can be written into the other."""
    arrays = isinstance(value, np.ndarray) and isinstance(old, np.ndarray)
    return arrays and old.flags.writeable and (old.shape, old.dtype) == (value.shape, value.dtype)


def _package(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _size(value: Any) -> int:
    return int(value.size) if isinstance(value, np.ndarray) else len(value)


def _plain(values: Values) -> Values:
    """Those that a checkpoint can hold."""
    return {path: value for path, value in values.items() if _is_plain(value)}


def _is_plain(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf"
    if isinstance(value, dict | list):
        items = [*value, *value.values()] if isinstance(value, dict) else value
        return all(map(_is_plain_scalar, items))
    return isinstance(value, tuple) or _is_plain_scalar(value)


def _is_plain_scalar(value: Any) -> bool:
    return type(value) in (bool, int, float, str) or isinstance(value, np.number | np.bool_)


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return type(first) is type(second) and np.array_equal(first, second)
    return repr(first) == repr(second)  # Unlike ==, it takes NaN, and any content.
