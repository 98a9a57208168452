"""Numbers and times as people read them."""

import math


def rounded(value: float, total: float) -> str:
    """A number with the decimals that give five digits of the total it is part of."""
    decimals = max(2, 4 - math.floor(math.log10(abs(total) or 1)))
    return f"{value:.{decimals}f}".rstrip("0").rstrip(".")


def clock_time(minutes: float) -> str:
    """Minutes after midnight as 08:30. The hours go on past 24."""
    return "{:02}:{:02}".format(*divmod(round(minutes), 60))
