"""Reading an environment's `info`."""

import functools
import logging
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from relive.base.masks import MASK
from relive.base.nested import Array
from relive.collect.checks import BadValueError, has_length

logger = logging.getLogger("relive")

MOST_NUMBERS = 1_024
_LARGEST = 1e300
"""Beyond it, a number or its sum over episodes may not fit a float."""
_NOT_OF_THE_TASK = {MASK, "final_obs", "final_info", "terminal_observation", "TimeLimit.truncated"}


def numbers_in(info: Any) -> dict[str, float]:
    """The finite numbers and flags of an `info`. Those of a dict in it are named `outer/inner`."""
    entries = _entries(info, "") if info else ()
    found = {name: float(value) for name, value in entries if _is_usable(value)}
    if len(found) <= MOST_NUMBERS:
        return found
    names = sorted(found, key=lambda name: not name.endswith("success"))
    _say_left_out(names[MOST_NUMBERS])
    return {name: found[name] for name in names[:MOST_NUMBERS]}


def values_in(info: Any) -> dict[str, Any]:
    """Those, and its text."""
    texts = {name: str(value) for name, value in _entries(info, "") if isinstance(value, str)}
    return {**numbers_in(info), **texts}


@functools.cache
def _say_left_out(first: str) -> None:
    logger.warning(
        f"The metrics keep {MOST_NUMBERS:,} numbers of an info. '{first}' and the rest are not."
    )


def _entries(info: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in info.items() if isinstance(info, Mapping) else ():
        if key in _NOT_OF_THE_TASK:
            continue
        if isinstance(value, Mapping) and prefix.count("/") < 2:
            yield from _entries(value, f"{prefix}{key}/")
        is_scalar = getattr(value, "shape", None) in ((), (1,))
        yield f"{prefix}{key}", value.item() if is_scalar else value


def _is_usable(number: Any) -> bool:
    size: Any = abs(number) if isinstance(number, numbers.Real) else _LARGEST
    return bool(size < _LARGEST)


def info_of(infos: Any, index: int) -> dict[Any, Any]:
    """One environment's share of a vector environment's `info`, which is a dict or a list."""
    if not isinstance(infos, Mapping):
        return dict(infos[index] or {})
    own = {}
    for key, values in infos.items():
        present = infos.get(f"_{key}")
        if str(key).startswith("_") or (present is not None and not present[index]):
            continue
        if isinstance(values, Mapping):
            own[key] = info_of(values, index)
        elif has_length(values) and len(values) > index:
            own[key] = values[index]
    return own


def costs_in(infos: Sequence[Any], keys: Sequence[str]) -> Array:
    """A row for each `info`, with NaN for a key that it lacks. A key may be `outer/inner`."""
    return np.array([[_cost(info, key, row) for key in keys] for row, info in enumerate(infos)])


def entries_for(keys: Sequence[str]) -> set[str]:
    """The entries of a vector environment's `info` that may hold these costs, or flag them."""
    return {flag + name for key in keys for name in (key, key.split("/")[0]) for flag in ("", "_")}


def _cost(info: Any, key: str, row: int) -> float:
    if type(info) is dict and type(value := info.get(key)) is float and math.isfinite(value):
        return value
    value = _looked_up(info, key)
    if value is None:
        return math.nan
    if getattr(value, "shape", None) in ((), (1,)):
        value = value.item()
    if not (isinstance(value, numbers.Real) and math.isfinite(value)):
        raise BadValueError(
            f"info['{key}'] has a limit, so it must be one finite number, not {value!r:.60}.", row
        )
    return float(value)


def _looked_up(info: Any, key: str) -> Any:
    if not isinstance(info, dict | Mapping):
        return None
    if key in info or "/" not in key:
        return info.get(key)
    outer, _, inner = key.partition("/")
    return _looked_up(info.get(outer), inner)
