"""The Python values that a function can read, which a recording of it takes for constants.

From the function, follow every attribute, global and closed-over variable whose name occurs in the
code reached so far. That finds a few too many, which is safe. Once the function has run, only the
code that ran need be counted.
"""

import collections
import dataclasses
import functools
import operator
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import Tensor, nn

from relive.base.rng_lock import GLOBAL_GENERATORS

_LIBRARIES = {"torch", "numpy", "numba", "gymnasium", *sys.stdlib_module_names}
"""Their code keeps no state that a network depends on. Torch's layers are the exception."""
_CODE = (types.FunctionType, types.BuiltinFunctionType, types.ModuleType, type)
_PLAIN = (int, float, str, bytes, type(None), np.generic)
_CONTAINERS = (dict, list, set, collections.deque)
_MODULE_PARTS = {"_modules", "_parameters", "_buffers", "_forward_hooks", "_forward_pre_hooks"}
_LONGEST = 4096
"""Of a longer container only the length is watched, and of a longer array a sample."""


@contextmanager
def noting_code() -> Iterator[set[types.CodeType]]:
    """Gives the set of the functions that this thread calls within the block."""
    called: set[types.CodeType] = set()
    previous = sys.gettrace()
    sys.settrace(lambda frame, *_: called.add(frame.f_code))
    try:
        yield called
    finally:
        sys.settrace(previous)


class PythonState:
    """A snapshot of what `function` can reach, by the code in `called` if that is given.

    With `gradients`, it also holds which parameters have one, and where it lies.
    """

    def __init__(
        self, function: Any, called: set[types.CodeType] | None = None, *, gradients: bool = False
    ) -> None:
        found = _Search(function, called)
        tensors = found.of_kind(Tensor)
        parameters = found.of_kind(nn.Parameter) if gradients else {}
        containers = found.of_kind(_CONTAINERS)
        empty = {name: each for name, each in containers.items() if not each}
        long = {name: each for name, each in containers.items() if len(each) > _LONGEST}
        short = {
            name: containers[name] for name in containers if 0 < len(containers[name]) <= _LONGEST
        }
        arrays = found.of_kind(np.ndarray)
        if called is None:  # The function may well write to a gradient, and that to its array.
            arrays = {
                name: each for name, each in arrays.items() if not isinstance(each.base, Tensor)
            }
        self._attributes = _Attributes(found)
        self._groups = [
            self._attributes,
            _Containers(short),
            _Empty(empty, len),
            _Readings(long, len),
            _Readings(found.of_kind(types.CellType), operator.attrgetter("cell_contents")),
            _Readings(arrays, _sample),
            _Readings(tensors, Tensor.data_ptr),
            _Readings(parameters, operator.attrgetter("requires_grad", "grad")),
        ]
        self._groups = [group for group in self._groups if group.names]
        generators = found.of_kind((np.random.Generator, np.random.RandomState, random.Random))
        shared = {"random's generator": random, "np.random's generator": np.random}
        self._generators = _Readings(generators | shared, _generator_state)

    def change(self) -> str | None:
        """The name of something that has changed since, if anything has. This is quick."""
        for group in self._groups:
            if (name := group.change()) is not None:
                return name
        return None

    def change_by_a_call(self) -> str | None:
        """The same, counting new attributes and draws from Python's and NumPy's generators."""
        return self.change() or self._attributes.addition() or self._generators.change()


class _Readings:
    """Named objects, and what `read` gave for each."""

    def __init__(self, objects: Mapping[str, Any], read: Callable[[Any], Any]) -> None:
        self.names, self._objects, self._read = list(objects), list(objects.values()), read
        self._saved = self._now()

    def _now(self) -> list[Any]:
        return list(map(self._read, self._objects))

    def change(self) -> str | None:
        if _equal(now := self._now(), self._saved):
            return None
        triples = zip(self.names, now, self._saved, strict=True)
        return next(name for name, new, old in triples if not _equal([new], [old]))


class _Empty(_Readings):
    """Most of a module's tables are, and this is the quickest way to tell that they still are."""

    def change(self) -> str | None:
        return super().change() if any(self._objects) else None


class _Containers(_Readings):
    def __init__(self, containers: Mapping[str, Any]) -> None:
        self.names, self._objects = list(containers), list(containers.values())
        self._saved = [
            dict(each) if isinstance(each, dict) else each.copy() for each in self._objects
        ]

    def _now(self) -> list[Any]:
        return self._objects


class _Attributes(_Readings):
    def __init__(self, found: "_Search") -> None:
        self.names = [f"{owner}.{key}" for owner, _, key in found.attributes]
        self._namespaces = [namespace for _, namespace, _ in found.attributes]
        self._keys = [key for _, _, key in found.attributes]
        self._saved = self._now()
        self._owners = [(owner, each, set(each)) for owner, each, _ in found.namespaces]

    def _now(self) -> list[Any]:
        try:
            return list(map(operator.getitem, self._namespaces, self._keys))
        except KeyError:
            return [each.get(key, self) for each, key in zip(self._namespaces, self._keys)]  # noqa: B905

    def addition(self) -> str | None:
        for owner, namespace, keys in self._owners:
            for key in namespace.keys() - keys:
                if not key.startswith("__"):
                    return f"{owner}.{key}"
        return None


def _equal(new: list[Any], old: list[Any]) -> bool:
    """Lists compare their items by identity first, so an array only counts if it is replaced."""
    try:
        return new == old
    except (RuntimeError, ValueError):
        return False


def _sample(array: np.ndarray[Any, Any]) -> bytes:
    return (array if array.size <= _LONGEST else array.flat[:: array.size // 256]).tobytes()


def _generator_state(generator: Any) -> str:
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    with GLOBAL_GENERATORS:
        if hasattr(generator, "getstate"):
            return repr(generator.getstate())
        _, key, *position = generator.get_state()
    return repr((key.tolist(), position))


class _Search:
    """Everything reachable, each with a name for messages."""

    def __init__(self, root: Any, called: set[types.CodeType] | None) -> None:
        self._called = called
        self.attributes: list[tuple[str, Mapping[str, Any], str]] = []
        self.namespaces: list[tuple[str, Mapping[str, Any], bool]] = []
        """Those of objects, classes and modules, and whether their entries can be replaced."""
        self._found: dict[int, tuple[str, Any]] = {}
        self._followed: set[tuple[int, str]] = set()
        self._names = {"forward", "__call__", "__getitem__", "__getattr__", *_MODULE_PARTS}
        pending = [("the function", root)]
        while pending:
            while pending:
                name, value = pending.pop()
                if not isinstance(value, _PLAIN) and id(value) not in self._found:
                    self._found[id(value)] = name, value
                    pending += self._parts(name, value)
            for owner, namespace, mutable in self.namespaces:  # New code may have named more.
                pending += self._follow(owner, namespace, self._names, mutable=mutable)

    def of_kind(self, kind: Any) -> dict[str, Any]:
        """By name. Spaces tell namesakes apart."""
        named: dict[str, Any] = {}
        for name, value in self._found.values():
            if isinstance(value, kind):
                while name in named:
                    name += " "
                named[name] = value
        return named

    def _follow(
        self, owner: str, namespace: Mapping[str, Any], names: set[str], *, mutable: bool
    ) -> Iterator[tuple[str, Any]]:
        for key in sorted(names.intersection(namespace)):
            if (id(namespace), key) not in self._followed:
                self._followed.add((id(namespace), key))
                value = namespace[key]
                is_code = isinstance(value, (*_CODE, property, staticmethod, classmethod))
                if mutable and not is_code and key not in _MODULE_PARTS:
                    self.attributes.append((owner, namespace, key))
                yield f"{owner}.{key}", value

    def _parts(self, name: str, value: Any) -> Iterable[tuple[str, Any]]:
        if isinstance(value, types.FunctionType):
            return list(self._parts_of_function(value))
        if isinstance(value, types.CellType):
            return [(name, value.cell_contents)]
        if isinstance(value, (*_CONTAINERS, tuple)):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            parts = [(f"{name}[{key!r}]", part) for key, part in items if len(value) <= _LONGEST]
            return [*parts, (name, type(value))]
        if isinstance(value, type | types.ModuleType):
            module = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
            if not _is_library(module):
                self.namespaces.append((value.__name__, vars(value), True))
            return [(name, base) for base in getattr(value, "__bases__", ())]
        if isinstance(value, Tensor | np.ndarray):
            return []
        if isinstance(value, _WRAPPERS):
            return [(name, getattr(value, part)) for part in _WRAPPED if hasattr(value, part)]
        if isinstance(namespace := getattr(value, "__dict__", None), dict):
            frozen = dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen  # type: ignore[union-attr]
            self.namespaces.append((type(value).__name__, namespace, not frozen))
        return [(name, type(value))]

    def _parts_of_function(self, function: types.FunctionType) -> Iterator[tuple[str, Any]]:
        code, module = function.__code__, function.__globals__.get("__name__", "")
        if self._called is not None and code not in self._called:
            return
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__" and cell != types.CellType():
                yield name, cell.cell_contents if _is_library(module) else cell
        if _is_library(module):
            return
        names = _names_in(code)
        self._names |= names - {"__init__"}
        yield function.__qualname__, function.__defaults__
        for name, value in self._follow(module, function.__globals__, names, mutable=True):
            yield name, value
            if isinstance(value, type):  # The function may make one.
                yield name, vars(value).get("__init__")


_WRAPPERS = (
    types.MethodType,
    functools.partial,
    functools.cached_property,
    property,
    staticmethod,
    classmethod,
)
_WRAPPED = "__self__", "__func__", "func", "args", "keywords", "fget"


def _names_in(code: types.CodeType) -> set[str]:
    """Those of attributes and globals, and the strings that `getattr` might be given."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names |= _names_in(constant)
        elif isinstance(constant, str) and "getattr" in names:
            names.add(constant)
    return names


def _is_library(module: str) -> bool:
    is_layer = module.startswith("torch.nn.modules.") and module != "torch.nn.modules.module"
    return module.partition(".")[0] in _LIBRARIES and not is_layer
