"""A compiled parser for the usual rows of a long CSV file: whole ones, with plain numbers.

It gives exactly what `csv` and `float` would, and declines a block that has any other row.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from relive.base.compiled import hot, inlined
from relive.base.nested import Array

_NEWLINE, _RETURN, _SPACE, _QUOTE, _PLUS, _MINUS, _ZERO, _NINE, _A, _E, _N = b'\n\r "+-09aen'
_LOWER_CASE = 32
_WHOLE, _TEXT, _UNREAD = 256, -1, -2  # A column's kind, if that is not its decimal mark
_DECLINED = -1
_MOST_DIGITS, _MOST_POWER = 19, 200  # Within these, no step overflows or underflows.
_POWERS = np.array(
    [
        (float(power), float(power - Fraction(float(power))))
        for power in (Fraction(10) ** n for n in range(-_MOST_POWER, _MOST_POWER + 1))
    ]
)
"""Powers of ten in double-double arithmetic: each is the sum of its row."""


def scan(
    text: str, rows: int, width: int, separator: str, marks: Mapping[int, str | None]
) -> dict[int, Array | Sequence[str]] | None:
    """The columns in `marks` of `rows` lines, or None if they are declined.

    A column is floats if it has a decimal mark ("" allows none), and text if it has None.
    """
    kinds = np.full(width, _UNREAD)
    for index, mark in marks.items():
        kinds[index] = _TEXT if mark is None else ord(mark) if mark else _WHOLE
    data = np.frombuffer((text if text.endswith("\n") else text + "\n").encode(), np.uint8)
    numbers, spans = np.empty((width, rows)), np.empty((width, rows, 2), np.int64)
    joined = np.empty_like(data)
    if (size := _scan(data, ord(separator), kinds, numbers, spans, joined)) == _DECLINED:
        return None
    cells = joined[:size].tobytes().decode().replace('""', '"').split("\n")
    texts = (cells[start : start + rows] for start in range(0, len(cells), rows))
    return {at: next(texts) if marks[at] is None else numbers[at] for at in sorted(marks)}


@hot
def _scan(
    data: Array, separator: int, kinds: Array, numbers: Array, spans: Array, joined: Array
) -> int:
    """Fill `numbers`, and `joined` with a line for each cell of text, column by column.

    Returns the size of `joined`. `data` ends in a newline, at which every loop over it stops.
    """
    (width, rows), at = numbers.shape, 0
    for row in range(rows):
        for column in range(width):
            if at == len(data):
                return _DECLINED
            start, stop, at = _cell(data, at, separator)
            if data[at] != (_NEWLINE if column == width - 1 else separator):
                return _DECLINED
            at += 1
            if kinds[column] >= 0:
                is_plain, numbers[column, row] = _number(data, start, stop, kinds[column])
                if not is_plain:
                    return _DECLINED
            else:
                spans[column, row, 0], spans[column, row, 1] = start, stop
    size = 0
    for column in range(width):
        for row in range(rows if kinds[column] == _TEXT else 0):
            for source in range(spans[column, row, 0], spans[column, row, 1]):
                joined[size] = data[source]
                size += 1
            joined[size] = _NEWLINE
            size += 1
    return size


@inlined
def _byte(data: Array, at: int) -> Any:
    return data[np.uint64(at)]  # Unsigned, so that numba tests no index for being negative.


@inlined
def _cell(data: Array, at: int, separator: int) -> tuple[int, int, int]:
    """Where a cell's content starts and stops, and where a separator or a newline must follow."""
    while _byte(data, at) == _SPACE:
        at += 1
    start = at
    if _byte(data, at) != _QUOTE:
        while not _ends_bare_cell(_byte(data, at), separator):
            at += 1
        return start, at, at
    at += 1
    while _byte(data, at) != _NEWLINE:
        if _byte(data, at) == _QUOTE:
            at += 1
            if _byte(data, at) != _QUOTE:
                return start + 1, at - 1, at
        at += 1
    return start, start, start  # A cell of several lines ends at its own quote, and is declined.


@inlined
def _ends_bare_cell(byte: int, separator: int) -> bool:
    return (byte == separator) | (byte == _NEWLINE) | (byte == _QUOTE) | (byte == _RETURN)


@inlined
def _number(data: Array, at: int, stop: int, mark: int) -> tuple[bool, float]:
    """Whether a cell is a plain number or NaN, and its value."""
    while stop > at and _byte(data, stop - 1) == _SPACE:
        stop -= 1
    if stop - at == 3 and _byte(data, at + 1) | _LOWER_CASE == _A:
        return _byte(data, at) | _LOWER_CASE == _byte(data, at + 2) | _LOWER_CASE == _N, np.nan
    sign, at = _sign(data, at)
    start = at
    digits, significant, at = _digits(data, at, np.uint64(0), np.int64(0))
    count, power = at - start, 0
    if at < stop and _byte(data, at) == mark:
        start = at + 1
        digits, significant, at = _digits(data, start, digits, significant)
        count, power = count + at - start, start - at
    if _byte(data, at) | _LOWER_CASE == _E:
        direction, start = _sign(data, at + 1)
        exponent, length, at = _digits(data, start, np.uint64(0), np.int64(0))
        if at == start or length > 3:
            return False, 0.0
        power += direction * np.int64(exponent)
    if at != stop or not count or significant > _MOST_DIGITS or abs(power) > _MOST_POWER:
        return False, 0.0
    is_sure, value = _rounded(digits, power)
    return is_sure, sign * value


@inlined
def _sign(data: Array, at: int) -> tuple[Any, int]:
    is_negative = _byte(data, at) == _MINUS
    return 1 - 2 * is_negative, at + (is_negative | (_byte(data, at) == _PLUS))


@inlined
def _digits(data: Array, at: int, value: Any, significant: Any) -> tuple[Any, Any, int]:
    """`value` with the next digits appended, how many follow its leading zeros, and their end."""
    while _ZERO <= _byte(data, at) <= _NINE:
        digit = np.uint64(_byte(data, at) - _ZERO)
        significant += (significant > 0) | (digit > np.uint64(0))
        value, at = value * np.uint64(10) + digit, at + 1
    return value, significant, at


@inlined
def _rounded(digits: Any, power: int) -> tuple[bool, float]:
    """The float nearest to `digits * 10**power`, and whether that is sure.

    Dekker's (1971) product has about 104 bits, which settle the rounding of all but a tie.
    """
    high = float(digits)
    low = float(np.int64(digits - np.uint64(high)))
    scale, rest = _POWERS[power + _MOST_POWER, 0], _POWERS[power + _MOST_POWER, 1]
    product, (a, b), (c, d) = high * scale, _halves(high), _halves(scale)
    error = (a * c - product + a * d + b * c + b * d) + (high * rest + low * scale)
    doubt = product * 2.0**-90
    return product + (error - doubt) == product + (error + doubt), product + error


@inlined
def _halves(value: float) -> tuple[float, float]:
    """Veltkamp's split into two floats of 26 bits, whose products are exact."""
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high
