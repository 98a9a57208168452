"""The conditions under which a recording holds. They are checked before each replay."""

import operator
import zlib
from collections.abc import Callable, Hashable, Sized
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

MISSING = object()
"""Stands for an attribute that does not exist, and so must go on not existing."""
SCALARS = (int, float, complex, str, bytes, type(None), np.generic)


class Guards:
    """Each has a name for messages. They are kept in columns, so that checking stays in C."""

    def __init__(self) -> None:
        self._known: set[Hashable] = set()
        self._names: list[str] = []
        self._getters: list[Callable[[Any, Any], Any]] = []
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._readings: dict[Callable[[Any], Any], tuple[list[str], list[Any], list[Any]]] = {}
        self._empty_names: list[str] = []
        self._empty: list[Sized] = []

    def entry(self, name: str, owner: Any, namespace: Any, key: Any) -> Any:
        """Guard which object the mapping `namespace` of `owner` holds at `key`, and return it."""
        return self._identity(name, (id(owner), key), namespace.get, key)

    def attribute(self, name: str, owner: Any, key: str) -> Any:
        """The same for an attribute that is in no dict, such as a slot."""
        return self._identity(name, (id(owner), key, getattr), partial(getattr, owner), key)

    def reading(self, name: str, owner: Any, read: Callable[[Any], Any]) -> None:
        """Guard the value of `read(owner)`."""
        if self._is_new((id(owner), read)):
            names, owners, values = self._readings.setdefault(read, ([], [], []))
            names.append(name)
            owners.append(owner)
            values.append(read(owner))

    def length(self, name: str, container: Sized) -> None:
        """Guard the length of a container. Most are tables of hooks, and empty."""
        if len(container):
            self.reading(name, container, len)
        elif self._is_new(id(container)):
            self._empty_names.append(name)
            self._empty.append(container)

    def _identity(self, name: str, mark: Hashable, get: Callable[[Any, Any], Any], key: Any) -> Any:
        value = get(key, MISSING)
        if self._is_new(mark):
            self._names.append(name)
            self._getters.append(get)
            self._keys.append(key)
            self._values.append(value)
        return value

    def _is_new(self, mark: Hashable) -> bool:
        new = mark not in self._known
        self._known.add(mark)
        return new

    def broken(self) -> str | None:
        """The name of a guard that no longer holds, if there is one."""
        if any(self._empty):
            return self._empty_names[list(map(bool, self._empty)).index(True)]
        for read, (names, owners, values) in self._readings.items():
            if (found := list(map(read, owners))) != values:
                return names[list(map(operator.ne, found, values)).index(True)]
        if not self._values:
            return None
        found = list(map(operator.call, self._getters, self._keys, repeat(MISSING)))
        if any(map(operator.is_not, found, self._values)):
            for name, new, old in zip(self._names, found, self._values, strict=True):
                if new is not old and not _is_equal_scalar(new, old):
                    return name
            self._values = found
        return None

    def checksum(self) -> int:
        """Of the guarded scalars. It is the same in another process."""
        pairs = zip(self._names, self._values, strict=True)
        scalars = sorted(repr(pair) for pair in pairs if isinstance(pair[1], SCALARS))
        return zlib.crc32("".join(scalars).encode())


def _is_equal_scalar(new: Any, old: Any) -> bool:
    return type(new) is type(old) and isinstance(new, SCALARS) and bool(new == old)
