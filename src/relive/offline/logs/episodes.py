"""From a table's rows, in any order and perhaps with gaps, to episodes."""

import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from relive.base.errors import UsageError
from relive.base.log import UNKNOWN
from relive.base.nested import Array
from relive.base.text import warn
from relive.base.wording import counted, quoted
from relive.offline.logs.features import natural, numbers_in
from relive.tables.columns import Column
from relive.tables.reading import DateOrder
from relive.tables.table import Table

_ORDER = "If the rows are out of order, number them in a column step."
_DAY = 86_400
_LONG_STRETCH = 3
"""Rows. Shorter stretches of one episode come from environments that are logged in turn."""

Leads = Callable[[Array, Array], Array]
"""For some rows and their successors, whether the file's next observations allow that."""


class Rows(NamedTuple):
    """What says where each row belongs."""

    line: Array
    terminated: Array
    truncated: Array
    observed: Array
    """Whether the row has a whole observation."""
    acted: Array
    """Whether it has an action or a reward. The last row of an episode may have neither."""
    whole: Array
    """Whether it has all that a step needs."""


class Steps(NamedTuple):
    """Rows of the file, in the order of a `Log`."""

    order: Array
    """All rows. The next two are places in this."""
    obs_row: Array
    next_row: Array
    terminated: Array
    lengths: Array
    missing: Array
    incomplete: Array
    """The rows of the file that were left out."""


def arrange(
    table: Table, roles: dict[str, int], rows: Rows, leads: Leads | None, *, checked: bool
) -> Steps:
    """Put the rows in order. A step leads on to the next row only if no gap lies between.

    If the result will be `checked` against a checksum, times that settle nothing are passed over.
    """
    step = _clock(table[roles["step"]]) if "step" in roles else None
    if "episode" in roles:
        episode = _named_episodes(table[roles["episode"]])
    else:
        episode = _marked_episodes(rows, step, leads, "truncated" in roles)
    if step is None:
        order = _sorting(episode)
        with suppress(*[UsageError] * checked):
            times = [roles[role] for role in ("date", "time") if role in roles]
            order = _in_time(table, times, episode, order, checked=checked)
    else:
        order = _sorting(episode, step)
    if (order[1:] < order[:-1]).any():  # Copies of a long log's columns would raise the peak.
        rows, episode = Rows(*(column[order] for column in rows)), episode[order]
        step = None if step is None else step[order]
    goes_on = np.r_[episode[1:] == episode[:-1], False]
    closing = ~goes_on & ~rows.acted & rows.observed & np.roll(goes_on, 1)
    for row in np.flatnonzero((rows.terminated | rows.truncated) & goes_on & ~np.roll(closing, -1)):
        raise UsageError(
            f"Row {rows.line[row]} ends its episode, but row {rows.line[row + 1]} comes later in "
            f"the same one. Give each episode its own name. {_ORDER * (step is None)}"
        )
    lost = np.zeros(len(order), np.int32) if step is None else _gaps(step, rows, goes_on)
    adjacent = goes_on & (lost == 0)
    if leads:
        for row in np.flatnonzero(adjacent & ~rows.terminated & ~leads(order, np.roll(order, -1))):
            raise UsageError(
                f"Row {rows.line[row + 1]} follows row {rows.line[row]} in its episode, but is not "
                f"that row's next observation. {_ORDER} Or --ignore next_* columns."
            )
    terminated = rows.terminated | (adjacent & np.roll(closing & rows.terminated, -1))
    kept, incomplete = np.arange(len(order), dtype=np.int32)[rows.whole], ~rows.whole & ~closing
    following = kept + ~terminated[kept]  # Nothing that follows an end counts.
    following[~(terminated | (adjacent & np.roll(rows.observed, -1)))[kept]] = UNKNOWN
    starts = np.flatnonzero(~np.roll(goes_on, 1))
    lengths = np.add.reduceat(rows.whole, starts, dtype=np.int32).astype(np.int64)
    missing = np.add.reduceat(lost + incomplete, starts, dtype=np.int32)[lengths > 0]
    left_out = np.sort(order[incomplete])
    return Steps(order, kept, following, terminated[kept], lengths[lengths > 0], missing, left_out)


def refuse_other_orders(
    table: Table, episodes: int, others: Sequence[int], ignored: Sequence[str]
) -> None:
    """Where only the file gives the order, stop at an unused column that may give another."""
    episode = _named_episodes(table[episodes])
    filed = _sorting(episode)
    within = np.diff(episode[filed]) == 0

    def disagrees(column: Column) -> bool:
        values = _clock(column)
        strides = np.diff(values[filed])[within]
        if column.kind == "time" or not (strides < 0).any():
            return bool((strides < 0).any())
        spacing = np.unique(np.diff(values[_sorting(episode, values)])[within])
        return len(strides) > 1 and bool((strides < 0).all() or spacing.tolist() == [1])

    for at in others:
        try:
            doubtful = disagrees(table[at])
        except UsageError:
            doubtful = table[at].kind == "time" or table[at].hides_times
        if doubtful:
            raise UsageError(
                f"{quoted(table.heading(at))} may give the order of the rows. If so: --columns "
                f"{shlex.quote('time=' + table.heading(at))}. If they are in order already: "
                + table.ignore_line([at], ignored)
            )


def refuse_reused_names(
    table: Table, episodes: int, ends: Array, others: Sequence[int], ignored: Sequence[str]
) -> None:
    """Where only the file gives the order, stop if one name may stand for several episodes.

    Each store may number its weeks from 1. Had those episodes ended, `arrange` would notice.
    """
    _, episode = np.unique(_named_episodes(table[episodes]), return_inverse=True)
    is_open = np.bincount(episode, ends) == 0
    name, advice = quoted(table.heading(episodes)), "Give each episode its own name or, if it has"
    starts = np.flatnonzero(np.diff(episode, prepend=-1))
    is_split = is_open & (np.bincount(episode[starts]) > 1)
    rows = starts[is_split[episode[starts]]]
    if len(rows) and np.bincount(episode)[is_split].sum() >= _LONG_STRETCH * len(rows):
        first, second = rows[episode[rows] == episode[rows[0]]][:2]
        raise UsageError(
            f"The {name} that starts in row {table.lines[first]} starts again in row "
            f"{table.lines[second]}. {advice}, number the rows in a column step."
        )
    for at in others if is_open.all() else ():
        if _splits_evenly(episode, table[at]):
            raise UsageError(
                f"Each {quoted(table.heading(at))} may have its own {name} of the same name. "
                f"{advice}: {table.ignore_line([at], ignored)}"
            )


def _splits_evenly(episode: Array, column: Column) -> bool:
    """Whether every episode has each of the column's values, equally often and more than once."""
    values = (
        column.numbers(lenient=True) if column.packed == column.kind == "number" else column.raw
    )
    kinds, codes = np.unique(values, return_inverse=True)
    if not 1 < len(kinds) <= len(episode) // (2 * (count := episode.max() + 1)):
        return False
    rows = np.bincount(episode * len(kinds) + codes, minlength=count * len(kinds))
    return not np.ptp(rows.reshape(count, -1), axis=1).any()


def _sorting(*keys: Array) -> Array:
    """A stable sort by the first key, then the next. Most logs need none, which saves memory."""
    tied, falls = np.ones(len(keys[0]) - 1, bool), np.zeros(len(keys[0]) - 1, bool)
    for key in keys:
        tied, falls = tied & (key[1:] == key[:-1]), falls | (tied & (key[1:] < key[:-1]))
    if falls.any():
        return np.lexsort(keys[::-1]).astype(np.int32)
    return np.arange(len(keys[0]), dtype=np.int32)


def _required(column: Column, values: Array) -> Array:
    for row in np.flatnonzero(np.isnan(values)).tolist():
        raise UsageError(f"{column.place(row)} is empty. Every row needs one.")
    return values


def _named_episodes(column: Column) -> Array:
    """Numbers in the order that the episodes are to have."""
    if column.packed:
        return _required(column, numbers_in(column))
    codes, names = column.categories()
    ranks = np.argsort(sorted(range(len(names)), key=lambda code: natural(names[code])))
    return _required(column, np.r_[ranks, np.nan][codes])


def _marked_episodes(rows: Rows, step: Array | None, leads: Leads | None, cuts: bool) -> Array:
    """Without names, as in D4RL: the rows are in order, and flags mark the ends."""
    ends = rows.terminated | rows.truncated
    if step is not None:
        ends[:-1] |= step[1:] <= step[:-1]
    if leads:
        places = np.arange(len(ends))
        breaks = ~leads(places, np.roll(places, -1)) & ~ends
        ends |= breaks if breaks.mean() < 0.25 else False  # More are a sign of shuffled rows.
    if not (cuts or leads or step is not None or ends[-1]):
        raise UsageError(
            "There is no column episode, and none that marks where episodes were cut off. Give "
            "--columns episode=HEADING, or add a column truncated."
        )
    closing = rows.observed & ~rows.acted & np.roll(ends, 1)
    ends = (ends | closing) & ~np.roll(closing, -1)
    return np.asarray(np.cumsum(np.r_[False, ends[:-1]], dtype=np.int32))


def _clock(column: Column) -> Array:
    if column.kind == "text":  # Week 9, Week 10
        codes, names = column.categories()
        parts = [re.fullmatch(r"(\D+)([0-9]{1,15})", name) for name in names]
        numbers = [float(part[2]) for part in parts if part]
        if len(numbers) == len(names) and len({part[1] for part in parts if part}) == 1:
            return _required(column, np.r_[numbers, np.nan][codes])
    if column.kind != "time":
        return _required(column, numbers_in(column))
    moments = column.moments()
    return _required(
        column, moments.seconds - moments.offset if moments.offset.any() else moments.seconds
    )


def _in_time(
    table: Table, indices: list[int], episode: Array, filed: Array, *, checked: bool
) -> Array:
    """The rows by episode, and then by a date, a time, or both."""
    if not (columns := [table[at] for at in indices if table[at].kind != "empty"]):
        return filed
    within, given = episode[filed][1:] == episode[filed][:-1], table.reading
    advice = (
        "Give the order in a column step (--columns step=HEADING) or, if the rows are in order: "
        + table.ignore_line(indices)
    )

    def ordered(date_order: DateOrder | None) -> Array:
        table.reading = replace(given, date_order=date_order)
        try:
            clocks = [_clock(column) for column in columns]
        except UsageError as error:
            raise UsageError(f"{error} {advice}") from None
        finally:
            table.reading = given
        order = _sorting(episode, *clocks)
        if (order == filed).all():
            return filed
        is_clock = columns[0].kind == "time" and np.abs(clocks[0]).max() < 2 * _DAY
        strides = np.diff(clocks[0][filed])[within]
        if is_clock and (strides % _DAY < _DAY / 2).all():  # In order, and past midnight
            return filed
        tied = np.logical_and.reduce([within, *(np.diff(clock[order]) == 0 for clock in clocks)])
        restarts = not checked and _may_restart(columns[0], clocks[0][filed][1:][within], strides)
        if tied.any() or restarts or (is_clock and np.abs(strides).max() >= _DAY / 2):
            raise UsageError(f"{quoted(columns[0].heading)} does not settle the order. {advice}")
        return order

    try:
        order = ordered(given.date_order)
    except UsageError as error:
        # Day and month need no telling apart if the rows come in the same order either way.
        if "--date-order" not in str(error) or ((order := ordered("dmy")) != ordered("mdy")).any():
            raise
    if order is not filed:
        warn("The rows of an episode were put in order of their time. A column step overrides it.")
    return order


def _may_restart(column: Column, times: Array, strides: Array) -> bool:
    """Whether a few steps back in a log that is otherwise in order may be the clock's own.

    Weeks, hours and 31032031 start again, 25-03-31 may be year first, and summer time ends.
    """
    back = min(strides < 0, strides > 0, key=np.count_nonzero)
    if not 0 < back.mean() < 0.3:
        return False
    if column.kind != "time":
        return bool(times.min() < 1e9)  # Unix times never do.
    if not (column.packed or re.search("[0-9]{4}", column.cells[0])):
        return True
    return bool((np.isin(times % _DAY // 3600, (1, 2)) & (np.abs(strides) < 3600))[back].all())


def _gaps(step: Array, rows: Rows, goes_on: Array) -> Array:
    """How many steps their numbers skip after each row."""
    lost = np.zeros(len(step), np.int32)
    if not goes_on.any():
        return lost
    strides = np.diff(step, append=step[-1:])
    for row in np.flatnonzero(goes_on & (strides == 0)):
        raise UsageError(
            f"Rows {rows.line[row]} and {rows.line[row + 1]} are both step {step[row]:.15g} "
            "of one episode. Remove one, or give each episode its own name."
        )
    usual = np.quantile(strides[goes_on], 0.1, method="lower", overwrite_input=True)
    if (gaps := goes_on & (strides > 1.5 * usual)).any():
        lost[gaps] = np.minimum(np.round(strides[gaps] / usual) - 1, 1e6)
        warn(
            f"Steps are missing in {counted(int(gaps.sum()), 'place')}, the first after row "
            f"{rows.line[gaps].min()}. No step leads across a gap."
        )
    return lost
