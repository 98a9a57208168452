"""The leaves of arguments and results, which nest in dicts, lists, tuples and named tuples."""

import operator
from collections.abc import Callable
from itertools import repeat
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
    """A dense copy of what `signature` has listed."""
    return np.array(value, np.float32 if isinstance(value, float) else None, order="C")


def signature(value: Any, arrays: list[Any]) -> Any:
    """A key of all about `value` but the numbers of its `ARRAYS`, which join `arrays`."""
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return value.shape, value.dtype
    if isinstance(value, float):
        arrays.append(value)
        return float
    if isinstance(value, (tuple, list)):
        key: list[Any] = [type(value)]
        for part in value:
            if type(part) is np.ndarray:  # The usual case, without a call.
                arrays.append(part)
                key += part.shape, part.dtype
            else:
                key.append(None if part is None else signature(part, arrays))
        return tuple(key)
    if isinstance(value, dict):
        return tuple(value), *map(signature, value.values(), repeat(arrays))
    if value is None or isinstance(value, (int, str)):
        return type(value), value
    if isinstance(value, ARRAYS):
        array = value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
        return signature(array, arrays)
    raise TypeError(
        "A captured function takes arrays, numbers, strings and None, alone or in tuples, lists "
        f"and dicts, not a {type(value).__name__}."
    )
