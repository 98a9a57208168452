"""Which class a stored algorithm is. Nothing is imported by a name that a file gives."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from relive.base import plugins
from relive.base.errors import UsageError

if TYPE_CHECKING:
    from relive.learners.learner import Algorithm

AlgorithmLike: TypeAlias = Union["Algorithm", type["Algorithm"]]
"""Says which class a run had. Its settings come from the run."""


def class_name(kind: type[Algorithm]) -> str | None:
    """What a run's files call the class, unless it is the one that is installed under its name."""
    if kind.name in plugins.installed("algorithm") and plugins.load("algorithm", kind.name) is kind:
        return None
    return f"{kind.__module__}:{kind.__qualname__}"


def stored_class(name: str, stored: str | None, given: AlgorithmLike | None) -> type[Algorithm]:
    """A stored run's class: the caller's, an installed one, or one that is imported already."""
    if given is not None:
        kind: Any = given if isinstance(given, type) else type(given)
        if not _is_algorithm(kind, name):
            raise UsageError(f"The run was trained with {stored or name}, not with {given!r}.")
    elif stored is None:
        kind = plugins.load("algorithm", name)
    elif not _is_algorithm(kind := _imported(stored), name):
        kind = plugins.load("algorithm", name) if name in plugins.installed("algorithm") else None
        if kind is None or kind.__qualname__ != stored.partition(":")[2]:
            raise UsageError(
                f"The run was trained with {stored}, and relive does not import what a run's files "
                f"name. Pass the class again: algorithm= in Python, or --algorithm {stored}."
            )
    return kind  # type: ignore[no-any-return]


def _imported(stored: str) -> Any:
    module, _, path = stored.partition(":")
    return functools.reduce(
        lambda holder, name: getattr(holder, "__dict__", {}).get(name),
        path.split("."),
        sys.modules.get(module),
    )


def _is_algorithm(kind: Any, name: str) -> bool:
    from relive.learners.learner import Algorithm

    return isinstance(kind, type) and issubclass(kind, Algorithm) and kind.name == name


def stored_settings(algorithm: Algorithm) -> dict[str, Any]:
    """The algorithm's settings as plain values, which the user's own module is not."""
    return {name: value for name, value in algorithm.values().items() if name != "encoder"}
