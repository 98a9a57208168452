"""Pickling a value, in memory, for a process that has not run the user's script."""

import contextlib
import copy
import importlib
import io
import pickle
import sys
import types
import warnings
from typing import Any, NamedTuple

import cloudpickle
from gymnasium.envs.registration import load_env_creator

_REGISTRIES = {"gymnasium": ["registry"], "pettingzoo": ["aec_registry", "parallel_registry"]}


class Packed(NamedTuple):
    """Pickled piece by piece, so that the other process imports only what the value needs."""

    path: list[str]
    specs: list[tuple[str, str, bytes]]
    """The library, its registry, and an id with its spec."""
    value: bytes


def pack(value: Any) -> Packed:
    """The value, with the registered environment ids and the import path that it may need."""
    specs = []
    for library, names in _REGISTRIES.items():
        for name in names:
            for env_id, spec in getattr(sys.modules.get(library), name, {}).items():
                # An id that cannot travel matters only if it is used.
                with contextlib.suppress(Exception):
                    specs.append((library, name, _dumps((env_id, _deferred(spec)))))
    return Packed(list(sys.path), specs, _dumps(value))


def unpack(packed: Packed) -> Any:
    """The inverse of `pack`, which changes this process's import path and registries."""
    sys.path[:] = packed.path
    for library, name, content in packed.specs:
        with contextlib.suppress(Exception):
            env_id, spec = pickle.loads(content)
            getattr(importlib.import_module(library), name)[env_id] = spec
    # A module that registers these ids on import is not overriding anything.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    return pickle.loads(packed.value)


def _deferred(spec: Any) -> Any:
    spec = copy.copy(spec)
    for name in ("entry_point", "vector_entry_point"):
        creator = getattr(spec, name, None)
        if isinstance(creator, str) and _only_here(creator.partition(":")[0]):
            creator = load_env_creator(creator)
        if callable(creator):
            object.__setattr__(spec, name, _Deferred(_dumps(creator)))
    return spec


class _Deferred(NamedTuple):
    """A function that stays pickled until it is called."""

    content: bytes

    def __call__(self, **arguments: Any) -> Any:
        return pickle.loads(self.content)(**arguments)


def _only_here(module: str) -> bool:
    """Whether this process has a module that a new one could not import, such as the script."""
    top = module.partition(".")[0]
    return module in sys.modules and (
        top == "__main__" or not any(finder.find_spec(top, None) for finder in sys.meta_path)
    )


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType) and _only_here(value.__module__ or ""):
            module = sys.modules[value.__module__]
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                try:
                    return super().reducer_override(value)
                finally:
                    cloudpickle.unregister_pickle_by_value(module)
        return super().reducer_override(value)


def _dumps(value: Any) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()
