"""A log from a spreadsheet that has a row for each step."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Discrete

from relive.base.errors import UsageError, suggest
from relive.base.log import Log
from relive.base.nested import Array
from relive.base.spaces import LoggedBox, LoggedDiscrete
from relive.base.text import key, line_reader, read_bytes, warn
from relive.base.wording import counted, listed, quoted
from relive.offline.logs.cells import Column, is_date, read_columns
from relive.offline.logs.episodes import Rows, arrange
from relive.offline.logs.headings import FORM, Columns, find_columns, is_header
from relive.offline.logs.settings import Data
from relive.tables.numbers import is_number
from relive.tables.tables import (
    WORKBOOK_SIGNATURES,
    Header,
    streamed_sheet,
    workbook_sheets,
)

MAX_CATEGORIES = 100
MAX_ACTIONS = 1_000


def read_spreadsheet(data: Data) -> tuple[Log, Data]:
    """The log, and the settings with the columns and categories that were found."""
    header, first_row = _with_first_row(_find_header(Path(data.path), data))
    found = find_columns(header.cells, data.observations)
    columns = _columns_to_read(header.cells, first_row, found, data)
    lines = read_columns(header, columns)
    values = {index: column.pop() for index, column in columns.items()}
    categories = {
        columns[at].heading: _sort_categories(columns[at], values[at], data)
        for at in (*found.observations, *found.actions)
        if columns[at].kind == "text"
    }
    steps = arrange(_rows(found, columns, values, lines))
    if len(steps.incomplete):
        _name_incomplete(steps.incomplete, found, columns, values, lines, data)
    if not len(steps.obs_row):
        raise UsageError("No row has all of an observation, an action and a reward.")

    rows = steps.order[steps.obs_row]
    action, action_space = _actions(found, columns, [values[at][rows] for at in found.actions])
    reward, probability = values[found.roles["reward"]][rows], None
    if (at := found.roles.get("probability")) is not None:
        probability = _probabilities(values[at][rows], lines[rows], action_space)
    names = [columns[at].heading for at in found.observations]
    widths = [len(categories.get(name, [])) for name in names]
    observations = _side_by_side([values.pop(at) for at in found.observations], widths, steps.order)
    log = Log(
        Box(-np.inf, np.inf, observations.shape[1:]),
        action_space,
        observations,
        steps.obs_row,
        steps.next_row,
        action,
        reward,
        steps.terminated,
        steps.lengths,
        probability,
    )
    actions = tuple(columns[at].heading for at in found.actions)
    return log, replace(data, observations=tuple(names), actions=actions, categories=categories)


def _find_header(path: Path, data: Data) -> Header:
    with path.open("rb") as file:
        start = file.read(4)
    if not start:
        raise UsageError("The file is empty.")
    if start.startswith(WORKBOOK_SIGNATURES):
        sheets = workbook_sheets(read_bytes(path), "offline")
    else:
        sheets = [streamed_sheet(line_reader(path, data.encoding, [])[0])]
    if data.sheet is not None:
        names = [sheet.name for sheet in sheets if sheet.name]
        if not (sheets := [sheet for sheet in sheets if key(sheet.name) == key(data.sheet)]):
            hint = suggest(data.sheet, names) if names else "This is not a workbook."
            raise UsageError(f"There is no sheet '{data.sheet}'. {hint}")
    headers = [header for sheet in sheets if (header := sheet.header(is_header))]
    if not headers:
        raise UsageError(f"No row names the columns episode, action, reward and terminated. {FORM}")
    if len(headers) > 1:
        names = [quoted(header.sheet) for header in headers]
        raise UsageError(f"The sheets {listed(names)} each hold a log. Choose one with --sheet.")
    return headers[0]


def _with_first_row(header: Header) -> tuple[Header, dict[int, str]]:
    if (first := next(header.below, None)) is None:
        return header, {}
    return header._replace(below=chain([first], header.below)), dict(enumerate(first[1]))


def _columns_to_read(
    headings: Sequence[str], first_row: Mapping[int, str], found: Columns, data: Data
) -> dict[int, Column]:
    dates = set()
    for role in ("step", "time"):
        cell = first_row.get(at := found.roles.get(role, -1), "")
        if is_date(cell):
            dates.add(at)
        elif role == "time" and not is_number(cell):
            found.roles.pop(role, None)
    columns = {at: Column(headings[at]) for at in found.used}
    for role, at in found.roles.items():
        if role != "action":
            columns[at].kind = "date" if at in dates else "number"
    columns[found.roles["episode"]].kind = "text"
    for at in {*found.observations, *found.actions} - {found.roles["episode"], *dates}:
        if data.actions:  # They are known from the log that an agent was trained on.
            columns[at].kind = "text" if data.labels(headings[at]) else "number"
        if at not in found.roles.values():
            columns[at].dtype = np.float32
    unused = [
        quoted(heading or f"column {at + 1}")
        for at, heading in enumerate(headings)
        if at not in columns and (heading or first_row.get(at))
    ]
    if unused:
        warn(f"These columns are not used: {listed(unused)}. --observations names those to see.")
    return columns


def _natural(label: str) -> tuple[list[str], str]:
    """Sorts `run 9` before `run 10`."""
    return [part.zfill(24) if part.isdigit() else part for part in re.split(r"(\d+)", label)], label


def _renumber(column: Column, codes: Array, labels: Sequence[str]) -> None:
    place = {label: number for number, label in enumerate(labels)}
    known = ~np.isnan(codes)
    codes[known] = np.array([place[label] for label in column.labels])[codes[known].astype(int)]


def _sort_categories(column: Column, codes: Array, data: Data) -> list[str]:
    """Number the categories alphabetically, or as an earlier log had them."""
    if len(column.labels) > MAX_CATEGORIES:
        raise UsageError(
            f"{quoted(column.heading)} holds {len(column.labels):,} different texts, such as "
            f"{quoted(next(iter(column.labels)))}. Give plain numbers, or up to {MAX_CATEGORIES} "
            "categories."
        )
    labels = list(data.labels(column.heading) or sorted(column.labels, key=_natural))
    for label in sorted(column.labels.keys() - labels):
        raise UsageError(
            f"{quoted(column.heading)} holds {quoted(label)}, which training never saw."
        )
    _renumber(column, codes, labels)
    return labels


def _rows(
    found: Columns, columns: Mapping[int, Column], values: Mapping[int, Array], lines: Array
) -> Rows:
    by_role = {role: values[at] for role, at in found.roles.items()}
    for role in ("episode", "step", "time"):
        for row in np.flatnonzero(np.isnan(by_role.get(role, []))):
            raise UsageError(f"Row {lines[row]} has no {role}. Every row needs one.")
    flags = []
    for role in ("terminated", "truncated"):
        flag = np.nan_to_num(by_role.get(role, np.zeros(len(lines))))
        for row in np.flatnonzero((flag != 0) & (flag != 1)):
            raise UsageError(f"Row {lines[row]}: {role} is {flag[row]:g}, and must be 0 or 1.")
        flags.append(flag == 1)
    names, episode = columns[found.roles["episode"]], by_role["episode"].copy()
    if found.roles["episode"] not in found.observations:
        _renumber(names, episode, sorted(names.labels, key=_natural))
    observed = np.logical_and.reduce([~np.isnan(values[at]) for at in found.observations])
    done = np.array([~np.isnan(values[at]) for at in (*found.actions, found.roles["reward"])])
    whole, clocks = observed & done.all(0), (by_role.get("step"), by_role.get("time"))
    return Rows(
        lines, episode, flags[0], flags[1], observed, np.asarray(done.any(0)), whole, *clocks
    )


def _name_incomplete(
    rows: Array,
    found: Columns,
    columns: Mapping[int, Column],
    values: Mapping[int, Array],
    lines: Array,
    data: Data,
) -> None:
    needed = sorted({*found.observations, *found.actions, found.roles["reward"]})
    empty = [quoted(columns[at].heading) for at in needed if np.isnan(values[at][rows[0]])]
    fault = (
        f"Values are missing in {counted(len(rows), 'row')}: row {lines[rows[0]]} has no "
        f"{listed(empty)}."
    )
    if not data.skip_incomplete:
        raise UsageError(f"{fault} Fill them in, or leave such rows out with --skip-incomplete.")
    warn(f"{fault} Such rows are left out, and returns lack their rewards.")


def _actions(
    found: Columns, columns: Mapping[int, Column], parts: list[Array]
) -> tuple[Array, Box | Discrete]:
    if "action" in found.roles and (parts[0] == parts[0].round()).all():
        low, high = int(parts[0].min()), int(parts[0].max())
        if high - low >= MAX_ACTIONS or abs(low) > 2**53:
            raise UsageError(
                f"The action is a whole number from {low:,} to {high:,}, which would be over "
                f"{MAX_ACTIONS:,} choices. Number the choices from 0, or call the column action_0 "
                "if it is a quantity."
            )
        return parts[0].astype(np.int64), LoggedDiscrete(high - low + 1, start=low)
    for at in found.actions:
        if columns[at].kind == "text":
            raise UsageError(
                f"{quoted(columns[at].heading)} holds text. Columns action_* are quantities; put "
                "a choice in one column, called action."
            )
    action = np.stack(parts, 1).astype(np.float32)
    return action, LoggedBox(action.min(0), action.max(0))


def _probabilities(values: Array, lines: Array, space: Box | Discrete) -> Array | None:
    if (missing := np.isnan(values)).any():
        warn(f"Row {lines[missing].min()} has no probability, so that column is not used.")
        return None
    if not isinstance(space, Discrete):
        return None
    for row in np.flatnonzero((values <= 0) | (values > 1 + 1e-6)):
        raise UsageError(
            f"Row {lines[row]}: the probability of an action that was taken is above 0 and at "
            f"most 1, not {values[row]:g}."
        )
    return values


def _side_by_side(columns: list[Array], categories: list[int], order: Array) -> Array:
    """A number takes one place, and text one for each category. `columns` is used up."""
    table = np.empty((len(order), sum(max(count, 1) for count in categories)), np.float32)
    place = 0
    for count in categories:
        column = np.nan_to_num(columns.pop(0)[order, None], copy=False)
        table[:, place : place + max(count, 1)] = column == np.arange(count) if count else column
        place += max(count, 1)
    return table
