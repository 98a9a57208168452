"""From a spreadsheet's rows, in any order and perhaps with gaps, to episodes."""

from typing import NamedTuple

import numpy as np

from relive.base.errors import UsageError
from relive.base.log import UNKNOWN
from relive.base.nested import Array
from relive.base.text import warn
from relive.base.wording import counted

_ORDER = "If the rows are out of order, number them in a column step."


class Rows(NamedTuple):
    """What says where each row belongs."""

    line: Array
    episode: Array
    """Numbers in the order that the episodes are to have."""
    terminated: Array
    truncated: Array
    observed: Array
    """Whether the row has a whole observation."""
    acted: Array
    """Whether it has an action or a reward. The last row of an episode may have neither."""
    whole: Array
    """Whether it has all that a step needs."""
    step: Array | None = None
    time: Array | None = None


class Steps(NamedTuple):
    """Rows of the file, in the order of a `Log`."""

    order: Array
    """All rows. The next two are places in this."""
    obs_row: Array
    next_row: Array
    terminated: Array
    lengths: Array
    incomplete: Array
    """The rows of the file that were left out."""


def arrange(rows: Rows) -> Steps:
    """Put the rows in order. A step leads on to the next row only if no gap lies between."""
    order = _order(rows)
    rows = Rows(*(None if column is None else column[order] for column in rows))  # type: ignore[arg-type]
    goes_on = np.r_[rows.episode[1:] == rows.episode[:-1], False]
    closing = ~goes_on & ~rows.acted & rows.observed & np.roll(goes_on, 1)
    before_closing = np.roll(closing, -1)
    ended = (rows.terminated | rows.truncated) & goes_on & ~before_closing
    for row in np.flatnonzero(ended):
        raise UsageError(
            f"Row {rows.line[row]} ends its episode, but row {rows.line[row + 1]} comes later in "
            f"the same one. Give each episode its own name. {_ORDER * (rows.step is None)}"
        )
    adjacent = goes_on & ~_gaps(rows, goes_on)
    terminated = rows.terminated | (adjacent & np.roll(closing & rows.terminated, -1))
    places = np.arange(len(order))
    following = np.where(adjacent & np.roll(rows.observed, -1), places + 1, UNKNOWN)
    following = np.where(terminated, places, following)  # Nothing that follows an end counts.
    kept = np.flatnonzero(rows.whole)
    lengths = np.unique_counts(rows.episode[kept]).counts
    incomplete = np.sort(order[~rows.whole & ~closing])
    return Steps(order, kept, following[kept], terminated[kept], lengths, incomplete)


def _order(rows: Rows) -> Array:
    as_filed = np.argsort(rows.episode, kind="stable")
    if (clock := rows.time if rows.step is None else rows.step) is None:
        return as_filed
    order = np.lexsort((clock, rows.episode))
    if rows.step is None and (order != as_filed).any():
        warn("The rows of an episode were put in order of their time. A column step overrides it.")
    return order


def _gaps(rows: Rows, goes_on: Array) -> Array:
    """The rows after which the numbers of the steps skip some."""
    if rows.step is None or not goes_on.any():
        return np.zeros_like(goes_on)
    strides = np.r_[np.diff(rows.step), 0]
    for row in np.flatnonzero(goes_on & (strides == 0)):
        raise UsageError(
            f"Rows {rows.line[row]} and {rows.line[row + 1]} are both step {rows.step[row]:.15g} "
            "of one episode. Remove one, or give each episode its own name."
        )
    gaps: Array = goes_on & (strides > 1.5 * np.quantile(strides[goes_on], 0.1, method="lower"))
    if gaps.any():
        warn(
            f"Steps are missing in {counted(int(gaps.sum()), 'place')}, the first after row "
            f"{rows.line[gaps].min()}. No step leads across a gap, and returns lack its rewards."
        )
    return gaps
