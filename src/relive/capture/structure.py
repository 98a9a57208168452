"""The leaves of arguments and results, which nest in dicts, lists, tuples and named tuples."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

ARRAYS = (np.ndarray, np.generic, float, Tensor)
"""The arguments that reach a recorded function as tensors."""


def replace(value: Any, kind: Any, function: Callable[[Any], Any]) -> Any:
    """`value`, with each leaf of this kind replaced by what `function` makes of it."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {key: replace(part, kind, function) for key, part in value.items()}
    if isinstance(value, (tuple, list)):
        parts = [replace(part, kind, function) for part in value]
        return getattr(value, "_make", type(value))(parts)
    return value


def find(value: Any, kind: Any) -> list[Any]:
    """The leaves of this kind, in the order in which `replace` meets them."""
    if isinstance(value, kind):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (tuple, list)):
        return [leaf for part in value for leaf in find(part, kind)]
    return []


def leaves(value: Any) -> list[Any]:
    """Those of every kind."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (tuple, list)):
        return [leaf for part in value for leaf in leaves(part)]
    return [value]


def copier(value: Any) -> Callable[[], Any]:
    """A quick way to make `value` again and again, with a copy of each array as it then is."""
    if isinstance(value, np.ndarray):
        return value.copy
    if type(value) is tuple:
        parts = [copier(part) for part in value]
        return lambda: tuple(map(operator.call, parts))
    return lambda: replace(value, np.ndarray, np.ndarray.copy)


def as_array(value: Any) -> np.ndarray[Any, Any]:
    """One of the `ARRAYS` as a C-contiguous array, which may share its memory."""
    if isinstance(value, Tensor):
        value = value.numpy(force=True)
    return np.asarray(value, np.float32 if isinstance(value, float) else None, order="C")


def signature(value: Any) -> Any:
    """A key of all about `value` but the numbers of its `ARRAYS`."""
    if isinstance(value, float):
        return float
    if isinstance(value, ARRAYS):
        array = value if isinstance(value, np.ndarray) else as_array(value)
        return array.shape, array.dtype
    if isinstance(value, (tuple, list)):
        key: list[Any] = [type(value)]
        for part in value:
            is_array = type(part) is np.ndarray  # The usual case, without a call.
            key += (
                (part.shape, part.dtype)
                if is_array
                else [part if part is None else signature(part)]
            )
        return tuple(key)
    if isinstance(value, dict):
        return tuple(value), *map(signature, value.values())
    if value is None or isinstance(value, (int, str)):
        return type(value), value
    raise TypeError(
        "A captured function takes arrays, numbers, strings and None, alone or in tuples, lists "
        f"and dicts, not a {type(value).__name__}."
    )
