"""A column of observations or actions as numbers: quantities, arrays, times or categories."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.base.text import words
from relive.base.wording import quoted
from relive.offline.logs.settings import Data
from relive.tables.cells import same_name
from relive.tables.columns import Column
from relive.tables.storage import fits_float32

MAX_CATEGORIES = 100
_FEW_LEVELS = 5  # So few amounts, such as "$5 off" and "$10 off", may well be categories.


class Feature(NamedTuple):
    """A column's values, with NaN for an empty cell. A category is its place among `labels`."""

    heading: str
    values: Array
    """One number for each row, or a row of them."""
    labels: Sequence[str] = ()
    unit: str | None = None

    @property
    def width(self) -> int:
        """The numbers that it takes in an observation, where categories are one-hot."""
        return len(self.labels) or self.values[0].size

    @property
    def known(self) -> Array:
        """The rows that have a value."""
        return np.asarray(~np.isnan(self.values).reshape(len(self.values), -1).any(1))

    @property
    def needs_float64(self) -> bool:
        """Whether float32 would blur its differences, as beside a large offset."""
        parts = self.values.reshape(len(self.values), -1).T
        varying = (part for part in parts if np.fmax.reduce(part) > np.fmin.reduce(part))
        return not all(fits_float32(part, roughly=True) for part in varying)

    def numbers(self, rows: Array) -> Array:
        """Those numbers for some rows."""
        values = self.values[rows].reshape(len(rows), -1)
        if self.labels:
            return np.asarray(values == np.arange(len(self.labels)))
        return np.nan_to_num(values, copy=False)


def holds_categories(column: Column, data: Data) -> bool:
    """As in the log that a run was trained on, or else by the cells."""
    if data.actions:
        return bool(data.labels(column.heading))
    if column.hides_numbers and len(column.categories()[1]) > _FEW_LEVELS:
        raise UsageError(
            f"{quoted(column.heading)} seems to hold numbers, in a form that cannot be read. Write "
            f"them plainly. {_if_categories(column)}"
        )
    return column.kind == "text" or (column.kind == "flag" and not column.is_boolean)


def feature_of(column: Column, data: Data, *, categorical: bool) -> Feature:
    """With the categories and the unit of the log that a run was trained on, if it was."""
    if categorical:
        return _categories(column, data.labels(column.heading), strict=True)
    try:
        return quantities_of(column, data)
    except UsageError as error:
        if data.actions or not str(error).endswith("not a plain number."):
            raise
        raise UsageError(f"{error} {_if_categories(column)}") from None


def quantities_of(column: Column, data: Data) -> Feature:
    """A column that cannot hold categories."""
    units = {tuple(words(heading)): unit for heading, unit in data.units.items()}
    return _quantities(column, units.get(tuple(words(column.heading)), column.unit))


def feature_like(column: Column, other: Feature) -> Feature:
    """In the categories or the unit of another column. Any further category is missing."""
    if other.labels:
        return _categories(column, other.labels, strict=False)
    found = _quantities(column, other.unit)
    if found.width != other.width:
        raise UsageError(f"{quoted(found.heading)} and {quoted(other.heading)} differ in length.")
    return found


def numbers_in(column: Column) -> Array:
    """A column that can only hold single numbers."""
    return _bounded(column, column.numbers(lenient=True))


def natural(label: str) -> tuple[list[str], str]:
    """Sorts `run 9` before `run 10`."""
    return [part.zfill(24) if part.isdigit() else part for part in re.split(r"(\d+)", label)], label


def _if_categories(column: Column) -> str:
    return f"If the column holds categories: --columns {shlex.quote(f'category={column.heading}')}"


def _quantities(column: Column, unit: str | None) -> Feature:
    if column.kind == "array":
        values = column.arrays()
    elif column.kind == "time":
        values = column.moments().seconds
    else:
        values = column.numbers(unit, lenient=True)
    return Feature(column.heading, _bounded(column, values), unit=unit)


def _bounded(column: Column, values: Array) -> Array:
    for row, *_ in np.argwhere(np.abs(values) > np.finfo(np.float32).max).tolist():
        raise UsageError(f"{column.place(row)} is too large a number.")
    return values


def _categories(column: Column, known: Sequence[str], *, strict: bool) -> Feature:
    codes, spellings = column.categories()
    labels = list(known)
    if not known:
        shortest = sorted(spellings, key=lambda text: (len(text), text), reverse=True)
        labels = sorted({same_name(text): text for text in shortest}.values(), key=natural)
    if len(labels) > MAX_CATEGORIES:
        raise UsageError(
            f"{quoted(column.heading)} holds {len(labels):,} different texts, such as "
            f"{quoted(spellings[0])}. Give plain numbers, or up to {MAX_CATEGORIES} categories."
        )
    place = {form(text): at for form in (same_name, str) for at, text in enumerate(labels)}
    numbers = [place.get(text, place.get(same_name(text), np.nan)) for text in spellings]
    for code in np.flatnonzero(np.isnan(numbers) & strict).tolist():
        cell = f"{column.place(int(np.argmax(codes == code)))} is {quoted(spellings[code])}"
        raise UsageError(f"{cell}, which training never saw.")
    return Feature(column.heading, np.array([*numbers, np.nan], np.float32)[codes], labels)
