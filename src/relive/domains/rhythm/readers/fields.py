"""Checks of single values that every format needs, and errors that name their place."""

import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from relive.base.errors import UsageError
from relive.domains.rhythm.chart import MAX_SECONDS

_LONGEST_NAME = 100


@contextmanager
def blame(place: str) -> Iterator[None]:
    """Put `place` before the message of a mistake that is found in the block."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{printable(place)}: {error}") from None


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a terminal does not obey them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def as_name(text: str) -> str:
    """A chart's name as it is shown and typed: one short line."""
    return printable(" ".join(text.split())[:_LONGEST_NAME].rstrip())


def parsed(text: str) -> float | str:
    """A number, or else the text for `number` to complain about."""
    try:
        return float(text)
    except ValueError:
        return text.strip()


def number(value: Any, name: str) -> float:
    """A finite number. None stands for a field that is missing."""
    if value is None:
        raise UsageError(f"'{name}' is missing.")
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e15:
        raise UsageError(f"'{name}' must be a number, not {reprlib.repr(value)}.")
    return float(value)


def positive(value: Any, name: str) -> float:
    """A number above 0."""
    if (checked := number(value, name)) <= 0:
        raise UsageError(f"'{name}' must be above 0, not {checked:g}.")
    return checked


def whole(value: Any, name: str, low: int, high: int) -> int:
    """A whole number from `low` to `high`."""
    checked = number(value, name)
    if not checked.is_integer() or not low <= checked <= high:
        raise UsageError(f"'{name}' must be a whole number from {low} to {high}, not {checked:g}.")
    return int(checked)


def seconds(time: float) -> float:
    """A time at which a note may lie."""
    if not -60 <= time <= MAX_SECONDS:
        raise UsageError(f"It lies at {time:g} s; a chart runs from 0 to {MAX_SECONDS} s.")
    return time
