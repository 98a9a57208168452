"""Errors whose message is meant for the user."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class ReliveError(Exception):
    """A failure whose message says all there is to say; the command line prints no traceback."""


class UsageError(ReliveError, ValueError):
    """A mistake in an argument, a setting or a file. The message names the cause."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(f"{error.name} is not installed. Run: {install_command(extra)}") from error


def install_command(extra: str) -> str:
    """The command that adds an extra to this relive, be it from a folder, a wheel or a git URL."""
    return f"pip install 'relive[{extra}]'"


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a wrong one, or else all of them."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name, names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
