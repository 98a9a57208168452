"""Counts, lists and pieces of a file, as messages show them."""

from collections.abc import Sequence

MAX_LISTED = 20


def counted(count: int, noun: str) -> str:
    """Such as `1 stop` or `1,200 stops`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: Sequence[str], separator: str = ", ") -> str:
    """The first items, and the number of the rest."""
    rest = [f"and {len(items) - MAX_LISTED:,} more"] if len(items) > MAX_LISTED else []
    return separator.join([*items[:MAX_LISTED], *rest])


def quoted(text: str) -> str:
    """A piece of the user's file, short enough for a message."""
    return repr(text if len(text) <= 40 else text[:40] + "...")
