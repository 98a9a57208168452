"""Arrays nested in dicts and tuples, the form that observations and actions take."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Nested: TypeAlias = Any
"""A leaf (an array, a tensor or a scalar), or a dict or tuple of `Nested`."""
KeyPath: TypeAlias = tuple[str | int, ...]


def apply(function: Callable[..., Any], first: Nested, *others: Nested) -> Nested:
    """Call `function` on the corresponding leaves of structures that are nested like `first`."""
    if isinstance(first, dict):
        return {key: apply(function, first[key], *(o[key] for o in others)) for key in first}
    if isinstance(first, tuple):
        return tuple(apply(function, *parts) for parts in zip(first, *others, strict=True))
    return function(first, *others)


def items(nested: Nested, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Every leaf with the keys that lead to it, in the structure's own order."""
    if isinstance(nested, dict | tuple):
        for key, part in nested.items() if isinstance(nested, dict) else enumerate(nested):
            yield from items(part, (*path, key))
    else:
        yield path, nested


def leaves(nested: Nested) -> list[Any]:
    """Every leaf, in the structure's own order."""
    if not isinstance(nested, dict | tuple):
        return [nested]
    parts = nested.values() if isinstance(nested, dict) else nested
    return [leaf for part in parts for leaf in leaves(part)]


def rebuild(template: Nested, values: Iterable[Any]) -> Nested:
    """The inverse of `leaves`: `values`, nested like `template`."""
    remaining = iter(values)
    return apply(lambda _: next(remaining), template)


def describe(root: str, path: KeyPath) -> str:
    """A leaf's name for an error message, such as `obs['lanes'][0]`."""
    return root + "".join(f"[{key!r}]" for key in path)


def take(nested: Nested, index: Any) -> Nested:
    """Index every leaf."""
    return apply(lambda leaf: leaf[index], nested)


def put(nested: Nested, index: Any, values: Nested) -> None:
    """Assign to `index` of every leaf."""
    apply(lambda leaf, value: leaf.__setitem__(index, value), nested, values)


def stack(parts: Sequence[Nested]) -> Nested:
    """Join structures along a new first axis."""
    return apply(lambda *arrays: np.stack(arrays), *parts)


def concatenate(parts: Sequence[Nested]) -> Nested:
    """Join structures along their first axis."""
    return apply(lambda *arrays: np.concatenate(arrays), *parts)
