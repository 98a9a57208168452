"""The one protocol through which everything with state saves it, without pickle."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array

State: TypeAlias = dict[str, Any]
"""Dicts, lists and tuples of NumPy arrays, NumPy scalars, numbers, strings and None."""


@runtime_checkable
class Stateful(Protocol):
    """After `b.load_state_dict(a.state_dict())`, a `b` built like `a` goes on exactly as `a` would.

    Stores are large, so neither call has to copy: a state may share memory with its owner until
    the owner's next call, and `load_state_dict` may keep the arrays that it is given.
    """

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...


def encode(value: Any, store_array: Callable[[Array], Any]) -> Any:
    """Turn a state into JSON values. Each array becomes the reference `store_array` returns."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.hasobject:
            raise UsageError("An array of Python objects cannot be saved. Use a numeric dtype.")
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return {kind: store_array(np.asarray(value, order="C"))}
    if isinstance(value, dict):
        return {"dict": [[encode(part, store_array) for part in item] for item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": [encode(part, store_array) for part in value]}
    if isinstance(value, list):
        return [encode(part, store_array) for part in value]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise UsageError(
        f"A {type(value).__name__} cannot be saved. "
        "A state holds dicts, lists and tuples of arrays, numbers, strings and None."
    )


def decode(value: Any, load_array: Callable[[Any], Array]) -> Any:
    """The inverse of `encode`."""
    match value:
        case {"array": reference}:
            return load_array(reference)
        case {"scalar": reference}:
            return load_array(reference)[()]
        case {"dict": pairs}:
            return {decode(key, load_array): decode(part, load_array) for key, part in pairs}
        case {"tuple": parts}:
            return tuple(decode(part, load_array) for part in parts)
        case list():
            return [decode(part, load_array) for part in value]
    return value
