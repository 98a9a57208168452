"""Frozen dataclasses whose fields check their own types and ranges."""

import dataclasses
import functools
import inspect
import math
import numbers
import sys
import types
from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, Self, Union, cast, get_args, get_origin, get_type_hints

from relive.base.errors import UsageError, suggest
from relive.base.sb3_names import advice_on


@dataclass(frozen=True)
class Range:
    """Bounds for a field, as in `Annotated[float, Range(0, 1)]`."""

    low: float
    high: float = math.inf
    exclude_low: bool = False

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high and not (self.exclude_low and value == self.low)

    def __str__(self) -> str:
        lower = f"above {self.low:g}" if self.exclude_low else f"at least {self.low:g}"
        return lower if self.high == math.inf else f"{lower} and at most {self.high:g}"


Count = Annotated[int, Range(1)]
Natural = Annotated[int, Range(0)]
Positive = Annotated[float, Range(0, exclude_low=True)]
NonNegative = Annotated[float, Range(0)]
Fraction = Annotated[float, Range(0, 1)]


@dataclass(frozen=True)
class Settings:
    """One subclass is the Python argument, the TOML section, the flags and the help text."""

    def __new__(cls, *values: Any, **named: Any) -> Self:
        settings = super().__new__(cls)
        if values and isinstance(values[0], str) and values[0].endswith("Policy"):
            raise _UnknownSettingError(
                f"{cls.__name__} takes settings by name, and no policy or environment. Write "
                f"relive.train(env, relive.{cls.__name__}(), steps=...)."
            )
        for name in named.keys() - _parameters(cast(type, cls), named):
            known = [field.name for field in fields(cls)]
            raise _UnknownSettingError(f"{cls.__name__}: {unknown_setting(name, known)}")
        positional = [field.name for field in fields(cls) if not field.kw_only][: len(values)]
        chosen, caller = (*positional, *named), sys._getframe(1)
        if caller.f_globals is vars(dataclasses):  # `replace` names every field, and has no hook.
            chosen = _chosen_in_copy(caller.f_locals[caller.f_code.co_varnames[0]], named)
        vars(settings)["_chosen"] = chosen
        return settings

    def chosen(self) -> dict[str, Any]:
        """The values that the caller passed. A preset may fill in the others."""
        return {name: getattr(self, name) for name in vars(self)["_chosen"]}

    def __post_init__(self) -> None:
        hints = _hints(cast(type, type(self)))
        for field in fields(self):
            value = getattr(self, field.name)
            try:
                object.__setattr__(self, field.name, _conform(value, hints[field.name]))
            except _MismatchError as expected:
                raise UsageError(f"{field.name} must be {expected}, not {value!r}.") from None


def unknown_setting(name: str, known: Collection[str]) -> str:
    """The message for a name that is not among the `known` ones."""
    return f"There is no setting '{name}'. {advice_on(name, known) or suggest(name, known)}"


class _UnknownSettingError(UsageError, TypeError):
    """Also a TypeError, as for any unexpected keyword."""


def _parameters(kind: type, named: Collection[str]) -> Collection[str]:
    """The keywords that a class takes: all of `named`, if it takes any."""
    parameters = inspect.signature(kind.__init__).parameters  # type: ignore[misc]
    takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    return named if takes_any else parameters


def _chosen_in_copy(original: Settings, named: dict[str, Any]) -> tuple[str, ...]:
    """`dataclasses.replace` passes the changes first, and then the other fields in their order."""
    order, changes = [field.name for field in fields(original)], list(named)
    while changes and changes[-1] in order:
        order = order[: order.index(changes.pop())]
    differing = [name for name in named if named[name] is not getattr(original, name, None)]
    return tuple(dict.fromkeys([*original.chosen(), *changes, *differing]))


class _MismatchError(Exception):
    """Its text says what was expected."""


@functools.cache
def _hints(settings: type) -> dict[str, Any]:
    return get_type_hints(settings, include_extras=True)


def _conform(value: Any, hint: Any) -> Any:
    """`value` as the type that `hint` names: 1e5 may be an int, and a list a tuple."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        value = _conform(value, arguments[0])
        for bounds in arguments[1:]:
            if isinstance(bounds, Range) and value not in bounds:
                raise _MismatchError(bounds)
    elif origin in (Union, types.UnionType):
        return _conform_to_any(value, arguments)
    elif origin is Literal and value not in arguments:
        raise _MismatchError("one of " + ", ".join(map(repr, arguments)))
    elif origin is tuple:
        if not isinstance(value, list | tuple):
            raise _MismatchError("a list")
        return tuple(_conform(part, arguments[0]) for part in value)
    elif hint in (int, float):
        return _conform_number(value, hint)
    elif hint in (bool, str, types.NoneType) and not isinstance(value, hint):
        raise _MismatchError({bool: "true or false", str: "text", types.NoneType: "None"}[hint])
    return value


def _conform_to_any(value: Any, hints: tuple[Any, ...]) -> Any:
    expected = []
    for hint in hints:
        try:
            return _conform(value, hint)
        except _MismatchError as mismatch:
            expected.append(str(mismatch))
    raise _MismatchError(" or ".join(expected))


def _conform_number(value: Any, kind: type) -> Any:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise _MismatchError("a whole number" if kind is int else "a finite number")
    if kind is int and value != math.floor(value):
        raise _MismatchError("a whole number")
    return kind(value)
