"""Whether the groups that a report compares did equal work."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

_UNEQUAL = 1.25
"""The ratio of the most to the least. Less comes from rounding budgets up to whole rollouts."""
_MOST_NAMED = 6
Summary = dict[str, Any]
_MEASURES: dict[str, Callable[[Summary], float | None]] = {
    "environment steps": lambda group: group["steps"],
    "gradient steps": lambda group: group["updates"],
    "batch size": lambda group: group["batch_size"],
}


def unequal_work(groups: Sequence[Summary]) -> list[str]:
    """From the groups' summaries: a notice for each environment on which they did not."""
    notices = []
    for env in dict.fromkeys(group["env"] for group in groups):
        compared = [group for group in groups if group["env"] == env and not group["imported"]]
        if differences := "; ".join(_differences(compared)):
            where = f" on {env}" if env else ""
            notices.append(f"The runs{where} did unequal work: {differences}.{_presets(compared)}")
    return notices


def _differences(groups: list[Summary]) -> Iterator[str]:
    for label, measure in _MEASURES.items():
        amounts = [(n, group["name"]) for group in groups if (n := measure(group)) is not None]
        amounts.sort(reverse=True)
        if amounts and amounts[0][0] > _UNEQUAL * amounts[-1][0]:
            named = amounts if len(amounts) <= _MOST_NAMED else [amounts[0], amounts[-1]]
            yield f"{label} " + ", ".join(f"{amount:,.0f} for {name}" for amount, name in named)


def _presets(groups: list[Summary]) -> str:
    if not (tuned := [group["name"] for group in groups if group["preset"]]):
        return ""
    names = ", ".join(tuned[:_MOST_NAMED]) + (" and others" if len(tuned) > _MOST_NAMED else "")
    return f" A preset chose settings for {names}. To train without one, give --preset none."
