"""A log from a table that has a row for each step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Discrete

from relive.base.errors import UsageError
from relive.base.log import UNKNOWN, Log
from relive.base.nested import Array
from relive.base.spaces import LoggedBox, LoggedDiscrete
from relive.base.text import warn
from relive.base.wording import counted, listed, quoted
from relive.offline.logs.arrays import array_sheet
from relive.offline.logs.episodes import (
    Rows,
    Steps,
    arrange,
    refuse_other_orders,
    refuse_reused_names,
)
from relive.offline.logs.features import (
    Feature,
    feature_like,
    feature_of,
    holds_categories,
    numbers_in,
    quantities_of,
)
from relive.offline.logs.headings import FORM, Columns, find_columns, is_header
from relive.offline.logs.settings import Data
from relive.tables.columns import Column
from relive.tables.files import Frame, Sheet, chosen_sheets, read_sheets
from relive.tables.table import Table

MAX_BYTES, MAX_CELLS = 4 * 2**30, 500_000_000
MAX_ONE_HOT = 200_000_000
MAX_ACTIONS = 1_000
_ROWS_AT_ONCE = 2**16


def read_spreadsheet(data: Data, frame: Frame = None, *, has_env: bool = False) -> tuple[Log, Data]:
    """The log in a file or a DataFrame, and the settings with all that reading found."""
    sheet, header = _find_header(data, frame)
    if sheet.height * len(header.header) > MAX_CELLS:
        raise UsageError(f"A log holds up to {MAX_CELLS:,} cells.")
    found = find_columns(header, data)
    table, categorical = _read_table(sheet, header, found, data)
    if data.checksum is None:
        _account_for_others(table, found, data, is_settled=has_env or bool(data.observations))
    seen, acted = _features(table, found, categorical, data)
    if not (data.precise or data.checksum) and any(one.needs_float64 for one in seen):
        data = replace(data, precise=True)
        table, _ = _read_table(sheet, header, found, data)
        seen, acted = _features(table, found, categorical, data)
    following = {
        place: feature_like(table[found.following[at]], seen[place])
        for place, at in enumerate(found.observations)
        if at in found.following
    }
    reward = quantities_of(table[found.roles["reward"]], data)
    if reward.width > 1:
        raise UsageError(f"{quoted(reward.heading)} must hold one number for each step.")
    steps = _steps(table, found, seen, [*acted, reward], following, data)
    propensities = table[found.roles["probability"]] if "probability" in found.roles else None
    table.columns.clear()  # Each column's memory is free as soon as its values have been placed.
    settings = replace(
        data,
        observations=tuple(one.heading for one in seen),
        actions=tuple(one.heading for one in acted),
        categories={one.heading: one.labels for one in (*seen, *acted) if one.labels},
        units={one.heading: one.unit for one in (*seen, *acted, reward) if one.unit},
        next_observations=bool(following),
    )
    headings = tuple(
        tuple(one.heading for one in part for _ in range(one.width)) for part in (seen, acted)
    )
    observations = _observations(
        seen, following, steps, np.float64 if settings.precise else np.float32
    )
    rows = steps.order[steps.obs_row]
    action, action_space = _actions(acted, rows, single="action" in found.roles)
    rewards = reward.values[rows].ravel().astype(np.float64, copy=False)
    probability = _probabilities(propensities, rows) if propensities and action.ndim == 1 else None
    del acted, reward, rows
    log = Log(
        Box(-np.inf, np.inf, observations.shape[1:], observations.dtype.type),
        action_space,
        observations,
        steps.obs_row.astype(np.int64),
        steps.next_row.astype(np.int64),
        action,
        rewards,
        steps.terminated,
        steps.lengths,
        probability,
        steps.missing if steps.missing.any() else None,
        headings,
    )
    return log, settings


def _find_header(data: Data, frame: Frame) -> tuple[Sheet, Table]:
    path, notes = Path(data.path), list[str]()
    if frame is None and not 0 < path.stat().st_size <= MAX_BYTES:
        limit = f"larger than the limit of {MAX_BYTES >> 30} GB"
        raise UsageError(f"The file is {limit if path.stat().st_size else 'empty'}.")
    if frame is None and (arrays := array_sheet(path, data, MAX_CELLS)):
        sheets = [arrays]
    else:
        sheets = read_sheets(path if frame is None else frame, data, "offline", notes)
    for note in notes:
        warn(note)
    sheets = chosen_sheets(sheets, data.sheet)
    headers = [sheet.header(lambda cells, _: is_header(cells, data)) for sheet in sheets]
    logs = [(sheet, head) for sheet, head in zip(sheets, headers, strict=True) if head is not None]
    if not logs:
        raise UsageError(f"No row names the columns episode, action, reward and terminated. {FORM}")
    sheet, header = logs[0]
    for other in sheets if data.checksum is None else ():
        # A sheet as wide as the log may be its second half, without a header.
        is_log = any(other is one for one, _ in logs)
        if other is not sheet and (is_log or other.width == sheet.width):
            names = [quoted(sheet.name), quoted(other.name)]
            raise UsageError(
                f"The sheets {listed(names)} may each hold a log. Choose with --sheet."
            )
        if other is not sheet:
            warn(f"The sheet {quoted(other.name)} holds no log, and is not read.")
    return sheet, header


def _read_table(sheet: Sheet, header: Table, found: Columns, data: Data) -> tuple[Table, set[int]]:
    """The columns that matter, and which of them hold categories."""
    packing: dict[int, type | None] = dict.fromkeys(found.used, np.float64)
    packing |= dict.fromkeys([] if data.checksum else found.others, np.float32)
    if not data.precise:
        rough = {*found.observations, *found.following.values()} - {*found.roles.values()}
        packing |= dict.fromkeys(rough, np.float32)
    table = sheet.fill(header, packing, sheet.height)
    if not len(table):
        raise UsageError("There are no rows below the header.")
    features = {*found.observations, *found.actions} - found.categories
    categorical = found.categories | {at for at in features if holds_categories(table[at], data)}
    names = categorical | {found.following[at] for at in categorical & found.following.keys()}
    if (at := found.roles.get("episode")) is not None and not table[at].is_counting:
        names.add(at)
    # Packing forgets how a number was spelled, which in a name such as 007 matters.
    if again := [at for at in names & packing.keys() if table[at].packed]:
        spelled = sheet.fill(header, dict.fromkeys(again), sheet.height)
        table.columns |= spelled.columns
    return table, categorical


def _features(
    table: Table, found: Columns, categorical: set[int], data: Data
) -> Iterator[list[Feature]]:
    """Those of the observation, and those of the action."""
    for indices in (found.observations, found.actions):
        yield [feature_of(table[at], data, categorical=at in categorical) for at in indices]


def _account_for_others(table: Table, found: Columns, data: Data, *, is_settled: bool) -> None:
    """Stop at a column that might change what the log means, if it had its role.

    Where the user or an environment has settled what the agent sees, only the order is in doubt.
    """
    others = [at for at in found.others if table[at].kind != "empty"]
    # Where no column is called episode, any column of names may be the one.
    named = "episode" in found.roles
    unexplained = [at for at in others if (table[at].is_telling if named else table.header[at])]
    if unexplained and not (data.actions or (named and is_settled)):
        names = listed([quoted(table.heading(at)) for at in unexplained])
        raise UsageError(
            f"These columns have no role: {names}. Add those that the agent sees to --observations,"
            f" name a role with --columns {'ROLE' if named else 'episode'}=HEADING, or leave them "
            f"out: {table.ignore_line(unexplained, data.ignore)}"
        )
    if named and not (found.roles.keys() & {"step", "date", "time"} or found.following):
        refuse_other_orders(table, found.roles["episode"], others, data.ignore)
        ends = np.logical_or(*_end_flags(table, found))
        refuse_reused_names(table, found.roles["episode"], ends, others, data.ignore)
    if others and not data.actions:
        warn(f"These columns are not used: {listed([quoted(table.heading(at)) for at in others])}.")


def _end_flags(table: Table, found: Columns) -> list[Array]:
    return [
        table[found.roles[role]].flags() if role in found.roles else np.zeros(len(table), bool)
        for role in ("terminated", "truncated")
    ]


def _steps(
    table: Table,
    found: Columns,
    seen: Sequence[Feature],
    outcomes: Sequence[Feature],
    following: Mapping[int, Feature],
    data: Data,
) -> Steps:
    flags = _end_flags(table, found)
    observed = np.logical_and.reduce([one.known for one in seen])
    done = np.array([one.known for one in outcomes])
    acted, whole = np.asarray(done.any(0)), observed & done.all(0)
    rows = Rows(np.asarray(table.lines), flags[0], flags[1], observed, acted, whole)
    leads = partial(_leads, seen, following) if following else None
    steps = arrange(table, found.roles, rows, leads, checked=data.checksum is not None)
    for row in steps.incomplete[:1]:
        empty = listed([quoted(one.heading) for one in (*seen, *outcomes) if not one.known[row]])
        count = counted(len(steps.incomplete), "row")
        fault = f"Values are missing in {count}: row {table.lines[row]} has no {empty}."
        if not data.skip_incomplete:
            raise UsageError(
                f"{fault} Fill them in, or leave such rows out with --skip-incomplete."
            )
        warn(f"{fault} Such rows are left out.")
    if not len(steps.obs_row):
        raise UsageError("No row has all of an observation, an action and a reward.")
    return steps


def _leads(
    seen: Sequence[Feature], following: Mapping[int, Feature], rows: Array, successors: Array
) -> Array:
    differs = np.zeros(len(rows), bool)
    for place, stated in following.items():
        values = seen[place].values
        # The two columns may have been rounded differently.
        spread = 0 if stated.labels else np.fmax.reduce(values) - np.fmin.reduce(values)
        tolerance = np.minimum(1e-3 * spread, 0.5) + 1e-9
        apart = np.abs(stated.values[rows] - values[successors]) > tolerance
        differs |= apart.any(1) if apart.ndim > 1 else apart
    return ~differs


def _observations(
    seen: list[Feature], following: Mapping[int, Feature], steps: Steps, dtype: type
) -> Array:
    """The rows' observations, then the next ones that no row holds. `seen` is used up."""
    width = sum(one.width for one in seen)
    if len(steps.order) * sum(len(one.labels) for one in seen) > MAX_ONE_HOT:
        raise UsageError(
            f"With a number for each category, an observation has {width:,}, which over "
            f"{len(steps.order):,} rows is past the limit of {MAX_ONE_HOT:,}. See fewer columns "
            "with --observations, or merge rare categories."
        )
    further = np.zeros(0, int)
    if len(following) == len(seen):
        loose = np.flatnonzero(steps.next_row == UNKNOWN)
        rows = steps.order[steps.obs_row[loose]]
        stated = np.logical_and.reduce([one.known[rows] for one in following.values()])
        # A logger that resets at once notes the next episode's first observation.
        stated &= ~_leads(seen, following, rows, (rows + 1) % len(steps.order))
        further = rows[stated]
        steps.next_row[loose[stated]] = len(steps.order) + np.arange(len(further))
    table: Array = np.empty((len(steps.order) + len(further), width), dtype)
    stop = 0
    for place in range(len(seen)):
        feature = seen.pop(0)
        part = table[:, stop : (stop := stop + feature.width)]
        for start in range(0, len(steps.order), _ROWS_AT_ONCE):
            rows = steps.order[start : start + _ROWS_AT_ONCE]
            part[start : start + len(rows)] = feature.numbers(rows)
        if len(further):
            part[len(steps.order) :] = following[place].numbers(further)
    return table


def _actions(parts: list[Feature], rows: Array, *, single: bool) -> tuple[Array, Box | Discrete]:
    first = parts[0].values[rows]
    if single and parts[0].values[0].size == 1 and (first == first.round()).all():
        low, high = int(first.min()), int(first.max())
        if high - low >= MAX_ACTIONS or abs(low) > 2**53:
            raise UsageError(
                f"The action is a whole number from {low:,} to {high:,}, which would be over "
                f"{MAX_ACTIONS:,} choices. Number the choices from 0, or call the column action_0 "
                "if it is a quantity."
            )
        return first.ravel().astype(np.int64), LoggedDiscrete(high - low + 1, start=low)
    for part in parts:
        if part.labels:
            raise UsageError(
                f"{quoted(part.heading)} holds text. Columns action_* are continuous actions; put "
                "a discrete one in one column, called action."
            )
    action = np.concatenate([part.numbers(rows) for part in parts], 1, dtype=np.float32)
    return action, LoggedBox(action.min(0), action.max(0))


def _probabilities(column: Column, rows: Array) -> Array | None:
    values = numbers_in(column)[rows].astype(np.float64)
    for row in rows[np.isnan(values)][:1].tolist():
        warn(f"{column.place(row)} is empty, so that column is not used.")
        return None
    for at in np.flatnonzero((values <= 0) | (values > 1 + 1e-6)):
        raise UsageError(
            f"{column.place(rows[at])} is {values[at]:g}, but the probability of an action that "
            "was taken is above 0 and at most 1."
        )
    return values
