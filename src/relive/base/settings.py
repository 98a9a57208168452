"""Frozen dataclasses whose fields check their own types and ranges."""

import dataclasses
import functools
import inspect
import itertools
import math
import numbers
import types
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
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
        if values and isinstance(values[0], str) and values[0].endswith("Policy"):
            raise _UnknownSettingError(
                f"{cls.__name__} takes settings by name, and no policy or environment. Write "
                f"relive.train(env, relive.{cls.__name__}(), steps=...)."
            )
        for name in named.keys() - _parameters(cast(type, cls), named):
            raise _UnknownSettingError(f"{cls.__name__}: {unknown_setting(name, cls.names())}")
        settings = super().__new__(cls)
        positional = [one.name for one in fields(cls) if not one.kw_only][: len(values)]
        vars(settings)["_chosen"] = (*positional, *named)
        return settings

    def __post_init__(self) -> None:
        hints = _hints(cast(type, type(self)))
        for name, value in self.values().items():
            try:
                object.__setattr__(self, name, _conform(value, hints[name]))
            except _MismatchError as expected:
                raise UsageError(f"{name} must be {expected}, not {value!r}.") from None

    @classmethod
    def names(cls) -> list[str]:
        """The names of the settings."""
        return [one.name for one in fields(cls) if not one.name.startswith("_")]

    @classmethod
    def is_choice(cls, name: str) -> bool:
        """Whether a setting is one of some listed words."""
        return get_origin(_hints(cast(type, cls))[name]) is Literal

    @classmethod
    def switches(cls) -> set[str]:
        """The settings that are true or false."""
        hints = _hints(cast(type, cls))
        return {name for name in cls.names() if bool in (hints[name], *get_args(hints[name]))}

    def values(self) -> dict[str, Any]:
        """All settings, by name."""
        return {name: getattr(self, name) for name in self.names()}

    def chosen(self) -> dict[str, Any]:
        """The values that the caller passed. A preset may fill in the others."""
        return {name: getattr(self, name) for name in vars(self)["_chosen"]}

    def unused(self) -> Mapping[str, str]:
        """The settings that have no effect, each with the other setting that keeps it from one."""
        return {}


@dataclass(frozen=True)
class PartialSettings(Settings):
    """Settings that other layers may complete, and whose defaults may depend on one another."""

    # What was not chosen. As a field, it reaches a copy made by `dataclasses.replace`, which
    # passes its changes by name, then this first field, and then all other settings.
    _defaults: Any = field(default=None, kw_only=True, repr=False, compare=False)

    def __post_init__(self) -> None:
        values, copied = vars(self), self._defaults or {}
        changes = set(itertools.takewhile("_defaults".__ne__, values["_chosen"]))
        kept = {name for name in copied.keys() - changes if values[name] is copied[name]}
        values["_chosen"] = [name for name in values["_chosen"] if name not in {*kept, "_defaults"}]
        for one in fields(self):  # What the original's settings implied need not follow here.
            if one.name in kept and one.default is not dataclasses.MISSING:
                values[one.name] = one.default
        super().__post_init__()
        unset = [name for name in self.names() if name not in values["_chosen"]]
        values |= {name: value for name, (value, _) in self.implied().items() if name in unset}
        values["_defaults"] = {name: values[name] for name in unset}

    def implied(self) -> Mapping[str, tuple[Any, str]]:
        """Defaults that follow from other settings, each with its reason.

        They apply only to settings that nobody set.
        """
        return {}

    def check(self) -> None:
        """Refuse settings that do not go together, once no further layer can complete them."""


class ConflictError(UsageError):
    """Settings that do not go together. One that only a preset gave is dropped, in this order."""

    def __init__(self, message: str, *names: str) -> None:
        super().__init__(message)
        self.names = names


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
    elif origin is Mapping:
        try:
            return {
                _conform(key, arguments[0]): _conform(x, arguments[1]) for key, x in value.items()
            }
        except (AttributeError, _MismatchError):
            raise _MismatchError("a dict from names to finite numbers") from None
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
