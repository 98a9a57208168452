"""Which column of a table of steps holds what."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from relive.base.errors import UsageError, suggest
from relive.base.text import key, words
from relive.base.wording import listed, quoted
from relive.offline.logs.settings import Data
from relive.tables.table import Table

_ROLES = {
    "episode": r"episodes?(_?(id|index|idx|number|no))?",
    "action": r"actions?",
    "reward": r"rewards?",
    "terminated": r"terminated|terminals?|terminations?",
    "truncated": r"truncated|truncations?|timeouts?",
    "probability": r"(action_)?(probability|prob|propensity)",
    "step": r"(time_?)?step(_(id|index|number|no))?|t",
    "date": r"date",
    "time": r"time|time_?stamp|date_?time",
}
_ACTION_PART = re.compile(r"actions?(_.+|\d+)")
_OBSERVATION = re.compile(r"(obs|observations?)(_.+|\d+)?")
_NUMBERED = re.compile(r"(?:obs|observations?|actions?)_?(\d+)")
_NEXT = re.compile(r"next_(.+)|(obs|observations?)_next((?:_\d+)?)")
FORM = (
    "A log has a row for each step, under a header such as: episode, obs_0, obs_1, action, "
    "reward, terminated. For other headings, give --columns ROLE=HEADING."
)


class Columns(NamedTuple):
    """Positions in the header."""

    roles: dict[str, int]
    actions: list[int]
    observations: list[int]
    following: dict[int, int]
    """For an observation's column, that of its next value."""
    categories: set[int]
    """Those that the user says hold categories."""
    others: list[int]
    """Those that have no role and are not ignored."""

    @property
    def used(self) -> list[int]:
        """All that have a role."""
        roles = self.roles.values()
        return sorted({*roles, *self.actions, *self.observations, *self.following.values()})


def is_header(cells: list[str], data: Data) -> bool:
    """Whether a row names at least two of the columns that every log has."""
    present = set(map(key, cells))
    roles = {role for role, heading in _named_roles(data) if key(heading) in present}
    return len({"episode", "action", "reward", "terminated"} & {*roles, *map(_role, cells)}) >= 2


def find_columns(table: Table, data: Data) -> Columns:
    """By the user's word, then by the names that a run was trained on, then by the headings."""
    named: dict[str, list[int]] = {}
    for role, heading in [*_named_roles(data), *(("ignore", name) for name in data.ignore)]:
        # What was said of an earlier log need not apply to a newer one.
        with suppress(*[UsageError] * bool(data.actions)):
            named.setdefault(role, []).append(table.find(heading))
    categories = set(named.pop("category", ()))
    taken = {at for found in named.values() for at in found}
    free = {at: name for at, name in enumerate(table.header) if at not in taken}
    ignored, actions = named.pop("ignore", []), named.pop("action", [])
    roles = {role: found[-1] for role, found in named.items() if found}
    for at, heading in free.items():
        role = _role(heading) or ""
        if not role or named.get(role) or (role == "action" and actions):
            continue
        if roles.setdefault(role, at) != at and role != "time":
            raise UsageError(
                f"Both {quoted(free[roles[role]])} and {quoted(free[at])} could hold the {role}. "
                "Leave one out with --ignore."
            )
    if data.observations:
        seen = list(dict.fromkeys(map(table.find, data.observations)))
        seen = seen if data.actions else _in_order(table, seen)
    else:
        seen = [at for at in _matching(free, _OBSERVATION) if not _NEXT.fullmatch(_slug(free[at]))]
        seen = _in_order(table, seen)
    if len(data.actions) > 1:
        actions = list(map(table.find, data.actions))
    elif len(actions) == 1 or "action" in roles:
        actions = [roles.setdefault("action", actions[0] if actions else 0)]
    elif not actions:
        parts = [at for at in _matching(free, _ACTION_PART) if at not in (*roles.values(), *seen)]
        actions = _in_order(table, parts)
    if roles.get("time") in seen:  # An observed time of day gives no order.
        del roles["time"]
    reads_next = data.next_observations or data.checksum is None
    following = _following(table, seen, free) if reads_next else {}
    found = Columns(roles, actions, seen, following, categories, [])
    found.others.extend(sorted(free.keys() - {*found.used, *ignored}))
    _require_whole(table, found)
    return found


def _named_roles(data: Data) -> list[tuple[str, str]]:
    pairs, known = [pair.partition("=") for pair in data.columns], [*_ROLES, "category"]
    for role, equals, heading in pairs:
        if not equals or key(role) not in known:
            hint = suggest(role, known)
            raise UsageError(f"--columns takes ROLE=HEADING, not '{role}{equals}{heading}'. {hint}")
    return [(key(role), heading) for role, _, heading in pairs]


def _require_whole(table: Table, columns: Columns) -> None:
    header, roles = table.header, columns.roles
    for at in columns.others if "terminated" not in roles else ():
        if _plain(header[at]) in ("done", "dones"):
            raise UsageError(
                f"The column {header[at]} does not tell an episode's true end from a cut-off. If "
                f"nothing could have followed, give --columns terminated={shlex.quote(header[at])}."
                " Mark cut-offs in a column truncated."
            )
    lacking = [role for role in ("reward", "terminated") if role not in roles]
    if lacking := lacking + ["action"] * (not columns.actions):
        raise UsageError(f"There is no column {' or '.join(lacking)}. {FORM}")
    if not columns.observations:
        others = [quoted(header[at]) for at in columns.others if header[at]]
        raise UsageError(
            "No heading starts with obs_. Name the columns that the agent sees, with "
            f"--observations. The other columns are: {listed(others) or 'none'}."
        )
    outcomes = {
        *columns.actions,
        *(roles.get(role, -1) for role in ("reward", "terminated", "truncated")),
    }
    for at in outcomes.intersection(columns.observations):
        raise UsageError(f"{quoted(header[at])} is not known before acting: do not observe it.")
    names = [key(header[at]) for at in columns.used]
    if len(set(names)) < len(names):
        name = max(names, key=names.count)
        raise UsageError(f"There are {names.count(name)} columns called {quoted(name)}.")


def _following(table: Table, seen: list[int], free: dict[int, str]) -> dict[int, int]:
    present = {_slug(table.header[at]): at for at in seen}
    found = {}
    for at, heading in free.items():
        if at not in seen and (match := _NEXT.fullmatch(_slug(heading))):
            name = match[1] or match[2] + match[3]
            if (own := present.get(name, present.get(f"obs_{name}"))) is not None:
                found[own] = at
    return found


def _in_order(table: Table, columns: Sequence[int]) -> list[int]:
    """As in the file, unless they are numbered: an export may sort obs_10 before obs_2."""
    found = {at: _NUMBERED.fullmatch(_slug(table.header[at])) for at in columns}
    numbers = {at: int(match[1]) for at, match in found.items() if match}
    return sorted(columns, key=numbers.__getitem__ if len(numbers) == len(found) else None)


def _matching(headings: dict[int, str], pattern: re.Pattern[str]) -> list[int]:
    return [at for at, name in headings.items() if pattern.fullmatch(_slug(name))]


def _role(heading: str) -> str | None:
    if _ACTION_PART.fullmatch(_slug(heading)) and re.search(r"[(\[]\d+[)\]]", heading):
        return None  # action[0]
    plain = _plain(heading)
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, plain)), None)


def _slug(heading: str) -> str:
    return "_".join(words(heading))


def _plain(heading: str) -> str:
    """Without a remark in brackets, such as a unit."""
    return _slug(re.split(r"[(\[]", heading)[0])
