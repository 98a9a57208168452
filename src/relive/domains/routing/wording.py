"""Numbers, times and lists as people read them."""

import math
from collections.abc import Sequence

MAX_LISTED = 20


def rounded(value: float, total: float) -> str:
    """A number with the decimals that give five digits of the total it is part of."""
    decimals = max(2, 4 - math.floor(math.log10(abs(total) or 1)))
    return f"{value:.{decimals}f}".rstrip("0").rstrip(".")


def clock_time(minutes: float) -> str:
    """Minutes after midnight as 08:30. The hours go on past 24."""
    return "{:02}:{:02}".format(*divmod(round(minutes), 60))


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
