"""Pickling an `EnvFactory`, in memory, for a process that has not run the user's script."""

import contextlib
import copy
import io
import pickle
import sys
import types
import warnings
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from relive.base.errors import UsageError
from relive.collect.environments import EnvFactory


class PickledEnvFactory(NamedTuple):
    """Pickled piece by piece, so that an actor imports only what its environment needs."""

    path: list[str]
    specs: list[bytes]
    env_factory: bytes


def pack(env_factory: EnvFactory) -> PickledEnvFactory:
    """The factory, with the registered ids and the import path that it may need."""
    specs = []
    for spec in gym.registry.values():
        with contextlib.suppress(Exception):  # An id that cannot travel matters only if it is used.
            specs.append(_dumps(_deferred(spec)))
    plain = EnvFactory(**env_factory.own_fields())
    try:
        return PickledEnvFactory(list(sys.path), specs, _dumps(plain))
    except Exception as error:
        raise UsageError(
            f"The function that makes the environment cannot be sent to an actor ({error}). "
            "Open files, locks and connections inside the function, not around it."
        ) from error


def unpack(pickled: PickledEnvFactory) -> EnvFactory:
    """The inverse of `pack`, which changes this process's import path and registry."""
    sys.path[:] = pickled.path
    for content in pickled.specs:
        with contextlib.suppress(Exception):
            spec = pickle.loads(content)
            gym.registry[spec.id] = spec
    # A module that registers these ids on import is not overriding anything.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    env_factory: EnvFactory = pickle.loads(pickled.env_factory)
    return env_factory


def _deferred(spec: EnvSpec) -> EnvSpec:
    spec = copy.copy(spec)
    for name in ("entry_point", "vector_entry_point"):
        creator = getattr(spec, name)
        if isinstance(creator, str) and _only_here(creator.partition(":")[0]):
            creator = load_env_creator(creator)
        if callable(creator):
            setattr(spec, name, _Deferred(_dumps(creator)))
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
