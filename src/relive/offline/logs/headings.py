"""Which column of a spreadsheet of steps holds what."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from relive.base.errors import UsageError, suggest
from relive.base.text import key, words
from relive.base.wording import listed, quoted

_ROLES = {
    "episode": r"episodes?(_(id|index|number|no))?",
    "action": r"actions?",
    "reward": r"rewards?",
    "terminated": r"terminated|terminals?|terminations?",
    "truncated": r"truncated|truncations?|timeouts?",
    "probability": r"(action_)?(probability|prob|propensity)",
    "step": r"(time_?)?step(_(id|index|number|no))?|t",
    "time": r"time|time_?stamp|date|date_?time",
}
_ACTION_PART = re.compile(r"actions?(_.+|\d+)")
_OBSERVATION = re.compile(r"(obs|observations?)(_.+|\d+)?")
_OUTCOMES = "reward", "terminated", "truncated"
FORM = (
    "A log has a row for each step, under a header such as: episode, obs_0, obs_1, action, "
    "reward, terminated."
)


class Columns(NamedTuple):
    """Positions in the header."""

    roles: dict[str, int]
    actions: list[int]
    observations: list[int]

    @property
    def used(self) -> list[int]:
        """All that are read."""
        return sorted({*self.roles.values(), *self.actions, *self.observations})


def is_header(cells: list[str], _below: list[list[str]]) -> bool:
    """Whether a row names at least two of the columns that every log has."""
    return len({"episode", "action", "reward", "terminated"} & set(map(_role, cells))) >= 2


def find_columns(header: Sequence[str], observations: Sequence[str]) -> Columns:
    """The observation is in the columns named, or else in those that start with obs_."""
    roles: dict[str, int] = {}
    for index, role in enumerate(map(_role, header)):
        if role and roles.setdefault(role, index) != index and role != "time":
            raise UsageError(
                f"Both {quoted(header[roles[role]])} and {quoted(header[index])} could hold the "
                f"{role}. Rename one."
            )
    seen = _named(header, observations) if observations else _matching(header, _OBSERVATION)
    parts = [at for at in _matching(header, _ACTION_PART) if at not in (*roles.values(), *seen)]
    actions = [roles["action"]] if "action" in roles else parts
    if "step" in roles or roles.get("time") in seen:  # An observed time of day gives no order.
        roles.pop("time", None)
    columns = Columns(roles, actions, seen)
    _require_whole(header, columns)
    return columns


def _require_whole(header: Sequence[str], columns: Columns) -> None:
    roles = columns.roles
    if "terminated" not in roles and {"done", "dones"} & set(map(_plain, header)):
        raise UsageError(
            "The column done does not tell an episode's true end from a cut-off. Call it "
            "terminated if nothing could have followed; mark cut-offs in a column truncated."
        )
    lacking = [role for role in ("episode", "reward", "terminated") if role not in roles]
    if lacking := lacking + ["action"] * (not columns.actions):
        raise UsageError(f"There is no column {' or '.join(lacking)}. {FORM}")
    if not columns.observations:
        others = [quoted(name) for at, name in enumerate(header) if name and at not in columns.used]
        raise UsageError(
            "No heading starts with obs_. Name the columns that the agent sees, with "
            f"--observations. The other columns are: {listed(others) or 'none'}."
        )
    for index in {*columns.actions, *map(roles.get, _OUTCOMES)} & {*columns.observations}:
        assert index is not None
        raise UsageError(f"{quoted(header[index])} is not known before acting: do not observe it.")
    for name, count in Counter(key(header[at]) for at in columns.used).items():
        if count > 1:
            raise UsageError(f"There are {count} columns called {quoted(name)}.")


def _named(header: Sequence[str], names: Sequence[str]) -> list[int]:
    found = set()
    for name in names:
        exact = [at for at, heading in enumerate(header) if key(heading) == key(name)]
        alike = [at for at, heading in enumerate(header) if words(heading) == words(name)]
        if not exact and len(alike) != 1:
            raise UsageError(f"There is no column '{name}'. {suggest(name, filter(None, header))}")
        found.update(exact or alike)
    return sorted(found)


def _matching(header: Sequence[str], pattern: re.Pattern[str]) -> list[int]:
    return [at for at, name in enumerate(header) if pattern.fullmatch("_".join(words(name)))]


def _role(heading: str) -> str | None:
    if _ACTION_PART.fullmatch("_".join(words(heading))) and re.search(r"[(\[]\d+[)\]]", heading):
        return None  # action[0]
    plain = _plain(heading)
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, plain)), None)


def _plain(heading: str) -> str:
    """Without a remark in brackets, such as a unit."""
    return "_".join(words(re.split(r"[(\[]", heading)[0]))
