"""The contract: whether a call was pure, and the guards under which it stays the same call.

The user's code that ran may write only to its locals, to tensors and to objects that it made. All
that it reads must be of a kind that can be guarded, or a function that is known to be pure.
Whatever is not listed here is an obstacle.
"""

import builtins
import dataclasses
import enum
import functools
import inspect
import sys
import types
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from relive.capture import known, structure
from relive.capture.bytecode import Path, accesses
from relive.capture.frames import Frames, Runs
from relive.capture.guards import MISSING, Guards
from relive.capture.kinds import (
    CONTAINERS,
    DATA,
    IMMUTABLE,
    inspected_classes,
    is_admitted_class,
    is_object,
    is_python_class,
)

_WRAPPED = {
    types.MethodType: ("__self__", "__func__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_IMPLICIT_READS = {"__call__", "__getattr__", "__getitem__", "__iter__", "forward", "backward"}
_MODULE_TABLES = "_parameters", "_buffers", "_modules"
_HOOKS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
_TENSOR_HOOKS = "_backward_hooks", "_post_accumulate_grad_hooks"
_MODULE_BOOKKEEPING = vars(nn.Module()).keys() - {"training"}
_MOST_ITEMS, _MOST_BYTES = 4096, 2**18
"""Of a container and of an array. Guarding more would cost more than a replay saves."""


class ImpureError(Exception):
    """The message says why the call may not be replayed."""


def guards_of(frames: Frames, held: Iterable[Any], *, gradients: bool) -> Guards:
    """For a call that has just ended. Raises `ImpureError` unless it was pure.

    `held` are the modules and functions of the call that the user can reach, and so change.
    """
    if frames.sets_generator:
        raise ImpureError("it reads or sets the state of torch's generator")
    inspection = _Inspection(frames, gradients=gradients)
    for name in _HOOKS:
        if hooks := getattr(nn.modules.module, f"_global{name}"):
            raise ImpureError("a hook is registered for all modules")
        inspection.guards.length("torch's global hooks", hooks)
    for value in held:
        inspection.admit("the function", value)
    for code, runs in frames.inspected.items():
        inspection.read_code(code, runs)
    inspection.finish()
    return inspection.guards


class _Inspection:
    def __init__(self, frames: Frames, *, gradients: bool) -> None:
        self.guards = Guards()
        self._frames, self._gradients = frames, gradients
        self._admitted: dict[int, Any] = {}
        # Objects that the code passes on or keeps. It may then take any of `_other_reads` of them.
        self._escaped: dict[int, Any] = {}
        self._other_reads, self._reads_by_string = set(_IMPLICIT_READS), False
        self._strings: set[str] = set()
        self._with_guarded_cells: set[types.CodeType] = set()

    def read_code(self, code: types.CodeType, runs: Runs) -> None:
        """Follow each path that a function has read."""
        found = accesses(code, runs.lines)
        self._other_reads |= found.other_reads
        self._reads_by_string |= found.reads_by_string
        self._strings.update(structure.find(code.co_consts, str))
        self._with_guarded_cells |= {c for c in code.co_consts if isinstance(c, types.CodeType)}
        file = PurePath(code.co_filename).name
        for name, line in found.other_writes:
            raise ImpureError(f"it assigns to {name} ({file}, line {line})")
        for path in found.paths:
            try:
                if path.scope == "local" and path.variable in found.rebound:
                    self._follow(path, MISSING)
                for value in self._values_of(path, runs):
                    self._follow(path, value)
            except ImpureError as error:
                raise ImpureError(f"{error} ({file}, line {path.line})") from None

    def _values_of(self, path: Path, runs: Runs) -> list[Any]:
        """What the path's variable held, or MISSING for what is the call's own or guarded apart."""
        name = path.variable
        if path.scope == "import":
            return [sys.modules.get(each, MISSING) for each in (name, name.partition(".")[0])]
        if path.scope == "global":
            value = self.guards.entry(name, runs.globals, runs.globals, name)
            return [getattr(builtins, name) if value is MISSING else value]
        values = {id(value := each.get(name, MISSING)): value for each in runs.variables}
        return [value if self._may_persist(value) else MISSING for value in values.values()]

    def _may_persist(self, value: Any) -> bool:
        if isinstance(value, DATA) or inspect.isroutine(value):
            return False
        return isinstance(value, type | types.ModuleType) or is_object(value)

    def _follow(self, path: Path, value: Any) -> None:
        made = id(value) in self._frames.created or isinstance(
            value, torch.autograd.function.FunctionCtx
        )
        if path.use != "read" and made and len(path.attributes) == 1:
            return
        if path.use == "assign":
            raise ImpureError(f"it assigns to {path}")
        name, attributes = path.variable, list(path.attributes)
        if made:
            self._escape(name, type(value))
            value = MISSING
        while attributes and value is not MISSING and not isinstance(value, DATA):
            self.admit(name, value)
            name, value = f"{name}.{attributes[0]}", self._attribute(value, attributes.pop(0))
        if path.use == "augment" and (attributes or not isinstance(value, Tensor)):
            raise ImpureError(f"it assigns to {path}")
        self._other_reads.update(attributes)
        self._escape(name, value)

    def finish(self) -> None:
        """Guard what may have been read of the objects that escaped."""
        done: set[int] = set()
        while pending := [value for key, value in self._escaped.items() if key not in done]:
            for owner in pending:
                done.add(id(owner))
                names = self._other_reads | self._names_by_string(owner)
                for name in sorted(names):
                    self._escape(f"{_name(owner)}.{name}", self._attribute(owner, name))
        for code in self._frames.inspected.keys() - self._with_guarded_cells:
            if set(code.co_freevars) - {"__class__"}:
                raise ImpureError(f"the variables that {code.co_qualname} closes over are hidden")

    def _names_by_string(self, owner: Any) -> set[str]:
        """Any of the strings that the code has seen, or a name that starts so, as in f"fc{i}"."""
        if not self._reads_by_string:
            return set()
        strings = {each for each in self._strings if each.isidentifier() and each[:2] != "__"}
        if isinstance(owner, type | types.ModuleType):
            return strings
        spaces = [getattr(owner, "__dict__", {}), *map(vars, inspected_classes(type(owner)))]
        names = {name for space in spaces for name in space} - _MODULE_BOOKKEEPING
        return strings | {name for name in names if name.startswith(tuple(strings))}

    def _attribute(self, owner: Any, key: str) -> Any:
        """Guard and give an attribute, without running any code."""
        name = f"{_name(owner)}.{key}"
        if isinstance(owner, torch.Generator) and key != "device" and hasattr(owner, key):
            raise ImpureError(f"it uses {name}")
        if isinstance(owner, types.ModuleType) and not known.is_inspected(owner.__name__):
            return vars(owner).get(key, MISSING)
        if key == "__class__":
            return type(owner)
        if key == "__dict__" and not isinstance(owner, type):
            return vars(owner)
        kind = owner if isinstance(owner, type) else type(owner)
        defined = self._class_attribute(name, owner, kind, key)
        if owner is kind:
            is_field = inspect.ismemberdescriptor(defined) or inspect.isgetsetdescriptor(defined)
            return MISSING if is_field else defined
        if inspect.ismemberdescriptor(defined):
            return self.guards.attribute(name, owner, key)
        if (namespace := getattr(owner, "__dict__", None)) is not None:
            tables = map(namespace.get, _MODULE_TABLES) if isinstance(owner, nn.Module) else ()
            for space in (namespace, *tables):
                if key in space:
                    return self.guards.entry(name, space, space, key)
            self.guards.length(f"the attributes of {_name(owner)}", namespace)
        return defined

    def _class_attribute(self, name: str, owner: Any, kind: type, key: str) -> Any:
        found: list[Any] = []
        for base in kind.__mro__:
            if known.is_inspected(base.__module__):
                value = self.guards.entry(name, base, vars(base), key)
            elif (value := vars(base).get(key, MISSING)) is not MISSING:
                if base.__module__ == "builtins" and not inspect.ismemberdescriptor(value):
                    continue  # What all objects, dicts and tuples have.
                if isinstance(owner, Space) and isinstance(value, property):
                    continue
                if not found and key != "forward" and callable(getattr(value, "__func__", value)):
                    self._escaped[id(owner)] = owner  # A library's method is handed its object.
            if value is not MISSING:
                found.append(value)
        for overridden in found[1:]:  # `super()` may lead there.
            if isinstance(overridden, types.FunctionType):
                self.admit(name, overridden)
        return found[0] if found else MISSING

    def _escape(self, name: str, value: Any) -> None:
        if value is MISSING or id(value) in self._escaped or id(value) in self._frames.created:
            return
        self.admit(name, value)
        if isinstance(value, type | types.ModuleType) or is_object(value):
            self._escaped[id(value)] = value
        if isinstance(value, nn.Module):
            for child in value.children():
                self._escape(type(child).__name__, child)

    def admit(self, name: str, value: Any) -> None:
        """Guard the contents of a value, or raise if it is of no kind that can be guarded."""
        if isinstance(value, str):
            self._strings.add(value)
        if isinstance(value, IMMUTABLE) or value is MISSING or id(value) in self._admitted:
            return
        self._admitted[id(value)] = value
        if isinstance(value, Tensor):
            self._admit_tensor(name, value)
        elif isinstance(value, nn.Module):
            self._admit_module(value)
        elif isinstance(value, CONTAINERS):
            self._admit_container(name, value)
        elif isinstance(value, np.ndarray) and value.dtype != object:
            if value.nbytes > _MOST_BYTES:
                raise ImpureError(f"it reads {name}, a large array, which could be a buffer")
            self.guards.reading(name, value, np.ndarray.tobytes)
        elif type(value) in _WRAPPED:
            for part in _WRAPPED[type(value)]:
                keep = self.admit if part == "__self__" else self._escape
                keep(name, getattr(value, part))
        elif isinstance(value, types.FunctionType):
            self._admit_function(name, value)
        elif isinstance(value, type):
            in_python = all(map(is_python_class, inspected_classes(value)))
            if not (is_admitted_class(value) and (in_python or issubclass(value, enum.Enum))):
                raise ImpureError(f"it uses {name}, which is not known to be pure")
        elif is_object(value):
            self._admit_library_state(value)
        elif not (inspect.ismodule(value) or (callable(value) and known.is_pure(value))):
            verb = "uses" if callable(value) else "reads"
            raise ImpureError(f"it {verb} {name}, which is not known to be pure")

    def _admit_tensor(self, name: str, tensor: Tensor) -> None:
        if tensor.layout == torch.strided:
            self.guards.reading(name, tensor, Tensor.data_ptr)
        if self._gradients and isinstance(tensor, nn.Parameter):
            self.guards.attribute(f"{name}.requires_grad", tensor, "requires_grad")
        if self._gradients and tensor.requires_grad and tensor.is_leaf:
            self.guards.attribute(f"{name}.grad", tensor, "grad")
            for key in _TENSOR_HOOKS:
                if (hooks := self.guards.attribute(f"{name}'s hooks", tensor, key)) is not None:
                    self._require_no_hooks(name, hooks)

    def _admit_module(self, module: nn.Module) -> None:
        name, namespace = type(module).__name__, vars(module)
        if isinstance(module, torch.jit.ScriptModule) or hasattr(module, "_orig_mod"):
            raise ImpureError(f"{name} is compiled")
        if id(module) in self._frames.created:
            return
        for key in _HOOKS if self._gradients else _HOOKS[:2]:
            self._require_no_hooks(name, namespace[key])
        may_grow = hasattr(module, "__len__") or inspected_classes(type(module))
        for table in (namespace[key] for key in _MODULE_TABLES):
            if table or may_grow:
                self.guards.length(name, table)
            for key in table:
                part = self.guards.entry(f"{name}.{key}", table, table, key)
                if isinstance(part, Tensor):
                    self.admit(f"{name}.{key}", part)
        self.guards.entry(f"{name}.training", namespace, namespace, "training")
        forward = self._attribute(module, "forward")
        if inspected_classes(type(module)) or "forward" in namespace:
            self.admit(name, forward)
        self._admit_library_state(module)

    def _require_no_hooks(self, name: str, hooks: dict[int, Any]) -> None:
        if any(getattr(hook, "__code__", None) not in known.DECLARED for hook in hooks.values()):
            raise ImpureError(f"{name} has a hook")
        self._admit_container(f"{name}'s hooks", hooks)

    def _admit_library_state(self, owner: Any) -> None:
        """A library's methods are not inspected, so they may read any attribute of their object."""
        bases = set(type(owner).__mro__) - set(inspected_classes(type(owner)))
        if all(base is nn.Module or base.__module__ in ("builtins", "abc") for base in bases):
            return
        namespace = getattr(owner, "__dict__", {})
        for key in namespace.keys() - _MODULE_BOOKKEEPING:
            name = f"{_name(owner)}.{key}"
            value = self.guards.entry(name, namespace, namespace, key)
            if isinstance(value, (Tensor, types.FunctionType, *_WRAPPED)):
                self.admit(name, value)

    def _admit_container(self, name: str, container: Any) -> None:
        if len(container) > _MOST_ITEMS:
            raise ImpureError(f"it reads {name}, which has over {_MOST_ITEMS:,} items")
        mapping = isinstance(container, dict | types.MappingProxyType)
        if not isinstance(container, tuple | frozenset):
            self.guards.length(name, container)
            items = container if mapping else _Positions(container)
            for key in container if mapping else range(len(container)):
                self.guards.entry(f"{name}[{key!r}]", container, items, key)
        for key, item in container.items() if mapping else enumerate(container):
            self._escape(f"{name}[{key!r}]", item)

    def _admit_function(self, name: str, function: types.FunctionType) -> None:
        code = function.__code__
        if code in self._frames.inspected:
            self._with_guarded_cells.add(code)
            for variable, cell in _cells(function):
                self.admit(variable, self.guards.attribute(variable, cell, "cell_contents"))
                if not is_object(cell.cell_contents) or isinstance(cell.cell_contents, DATA):
                    self._escape(variable, cell.cell_contents)
            self._escape(f"a default of {name}", function.__defaults__)
            self._escape(f"a default of {name}", function.__kwdefaults__)
        elif code in self._frames.library_code:
            if not known.is_pure(function):
                raise ImpureError(f"it uses {name}, which is not known to be pure")
            self.admit(name, getattr(function, "__wrapped__", MISSING))


@dataclasses.dataclass
class _Positions:
    """A list or a set as a mapping from positions. Its length is guarded apart, and first."""

    items: Any

    def get(self, position: int, _: Any) -> Any:
        return (list(self.items) if isinstance(self.items, set) else self.items)[position]


def _cells(function: types.FunctionType) -> Iterator[tuple[str, types.CellType]]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return ((name, cell) for name, cell in cells if cell != types.CellType())


def _name(owner: Any) -> str:
    return (owner if isinstance(owner, type | types.ModuleType) else type(owner)).__name__
