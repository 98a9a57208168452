"""Catching an environment that breaks Gymnasium's interface or gives what is not a number."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.collect.source import SourceFailedError

_FIVE_VALUES = (
    "The environment's step() must return (observation, reward, terminated, truncated, info), "
    "as Gymnasium defines it."
)
_SEQUENCES = tuple, np.ndarray


class BadValueError(UsageError, SourceFailedError):
    """An observation, a reward or a flag that must not reach a network."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row
        """Which of a batch it was, if that is known."""


def has_length(value: Any) -> bool:
    """Unlike `isinstance(value, Sized)`, this is false for an array without axes."""
    return hasattr(value, "__len__") and np.iterable(value)


def step_result(result: Any) -> tuple[Any, ...]:
    """What `step` returned, once it is known to be five values."""
    if not (isinstance(result, tuple) and len(result) == 5):
        raise BadValueError(_FIVE_VALUES)
    return result


def step_results(results: Sequence[Any]) -> tuple[Any, ...]:
    """What some calls of `step` returned, as five columns."""
    try:
        obs, reward, terminated, truncated, info = zip(*results, strict=True)
    except (TypeError, ValueError):
        raise BadValueError(_FIVE_VALUES) from None
    return obs, reward, terminated, truncated, info


def reset_result(result: Any) -> tuple[Any, Any]:
    """What `reset` returned, once it is known to be an observation and an info."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise BadValueError(
            "The environment's reset() must return (observation, info), as Gymnasium defines it."
        )
    return result


def rewards(values: Any, count: int) -> Array:
    """One finite float for each of `count` environments."""
    array = _column(values, count, "reward")
    if array.dtype.char != "d":
        array = array.astype(float)
    if not math.isfinite(sum(array.tolist())) and not (finite := np.isfinite(array)).all():
        raise BadValueError(
            "The environment returned a reward that is NaN or infinite. Correct its step().",
            int(finite.argmin()),
        )
    return array


def all_false(values: tuple[Any, ...]) -> bool:
    """A quick test for the usual step, which ends no episode. If in doubt, it says no."""
    try:
        return values.count(False) == len(values)
    except (ValueError, RuntimeError):  # One is an array or a tensor of several values.
        return False


def flags(values: Any, count: int, name: str) -> Array:
    """One boolean for each of `count` environments."""
    array = _column(values, count, name)
    if array.dtype.char == "?":
        return array
    if array.dtype.kind == "f" and (missing := np.isnan(array)).any():
        raise BadValueError(f"The environment's {name} is NaN.", int(missing.argmax()))
    return array.astype(bool)


def _column(values: Any, count: int, name: str) -> Array:
    """A new array of numbers. Each may have come as a tensor, or in an array of one entry."""
    try:
        array = np.array(values) if isinstance(values, _SEQUENCES) else None
    except (TypeError, ValueError, RuntimeError):  # They differ in shape, or need gradients.
        array = None
    if array is not None and array.shape == (count,) and array.dtype.kind in "biuf":
        return array
    rows = list(values) if np.iterable(values) else [values]
    if len(rows) != count:
        raise BadValueError(
            f"The vector environment's {name} must have {count} entries, not {len(rows)}."
        )
    return np.array([_number(value, name, row) for row, value in enumerate(rows)])


def _number(value: Any, name: str, row: int) -> float:
    try:
        number = np.asarray(value.tolist() if hasattr(value, "tolist") else value, object).item()
    except ValueError:
        raise BadValueError(
            f"The environment's {name} must be a single value, not {value!r}.", row
        ) from None
    if isinstance(number, complex) or not hasattr(number, "__float__"):
        raise BadValueError(f"The environment's {name} must be a number, not {value!r}.", row)
    return float(number)
