"""The page's tables."""

import json
from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import Element

from relive.report.groups import Group
from relive.report.history import History, is_match_share
from relive.report.markup import group_style, number, tag
from relive.runs.config_file import HEADER

_RETURNS = {
    "best_return": "Best evaluation (load)",
    "eval_return": "Final evaluation",
    "return": "Final training return",
}
_CUT = " (cut)"
_EFFORT = ["Steps", "Seconds", "Steps/s"]


def results(groups: list[Group]) -> Element:
    """A row for each group, which is also the legend and the switch of its lines."""
    rows = []
    for index, group in enumerate(groups):
        summary = group.summary
        swatch = tag("svg", tag("path", d="M2,6h24", class_="mean"), class_="swatch")
        label = tag(
            "label", tag("input", type="checkbox", checked=""), swatch, tag("span", group.name)
        )
        seeds = str(len(group.runs))
        if summary["finished"] < len(group.runs):
            seeds += f" ({len(group.runs) - summary['finished']} unfinished)"
        if summary["imported"]:
            seeds += " (imported)"
        cells = [
            *(_estimate(summary[name]) for name in _RETURNS),
            summary["algorithm"],
            seeds,
            *_effort(summary["steps"], summary["seconds"]),
        ]
        rows.append(_row(label, cells, class_=group_style(index)))
    return _table(["Group", *_RETURNS.values(), "Algorithm", "Seeds", *_EFFORT], rows)


def outcome_titles(metrics: Iterable[str]) -> dict[str, str]:
    """By metric, in the order of the page: success first, and evaluation before training."""

    def place(metric: str) -> tuple[bool, str, bool]:
        name = metric.removeprefix("eval_")
        return name != "success", name, name == metric

    def title(metric: str) -> str:
        is_info, name, in_training = place(metric)
        if is_match_share(metric):
            outcome, opponent, side = name.split("/", 2)
            return f"Share of {outcome} against {opponent}, as {side}"
        subject = name.removeprefix("info/") if is_info else "Success rate"
        return f"{subject} in {'training' if in_training else 'evaluation'}"

    return {metric: title(metric) for metric in sorted(metrics, key=place)}


def outcomes(groups: list[Group], titles: dict[str, str]) -> Element:
    """Each group's final figures for the metrics that `titles` names."""
    rows = [
        _row(title, [_estimate(group.summary["outcomes"].get(metric)) for group in groups])
        for metric, title in titles.items()
    ]
    return _table(["At the end", *(group.name for group in groups)], rows, "settings")


def _estimate(estimate: dict[str, Any] | None) -> Element:
    cell = tag("span", tag("b", number(estimate["iqm"]) if estimate else number(None)))
    if estimate and estimate["interval"]:
        cell.append(tag("small", f" [{', '.join(map(number, estimate['interval']))}]"))
    if estimate and estimate.get("cut"):
        cell.append(tag("small", _CUT, class_="warning"))
    return cell


def _effort(steps: float, seconds: float) -> list[str]:
    return [
        f"{steps:,.0f}",
        number(seconds or None, 3),
        number(steps / seconds if seconds else None, 3),
    ]


def runs(histories: list[History]) -> Element:
    """A row for each single run."""
    rows = []
    for run in histories:
        cells = [
            str(run.seed),
            _state(run),
            *(number(s) + _CUT * run.is_cut(s) for s in (run.best, run.final("eval_return"))),
            number(run.final("return")),
            *_effort(run.last("step") or 0, run.last("seconds") or 0),
        ]
        rows.append(_row(run.name, cells))
    return _table(["Run", "Seed", "State", *_RETURNS.values(), *_EFFORT], rows)


def comparisons(histories: list[History]) -> Element:
    """A row for each run that ended by playing its baseline on fresh episodes."""
    rows = []
    for run in histories:
        if found := run.comparison:
            gain = {"iqm": found.difference, "interval": found[1:3], "cut": found.cut_episodes}
            returns = number(found.first), number(found.second)
            cells = run.baseline, found.verdict, _estimate(gain), *returns, f"{found.episodes:,}"
            rows.append(_row(run.name, cells))
    heads = "Baseline", "The agent is", "Difference", "Agent's return", "Baseline's", "Episodes"
    return _table(["Run", *heads], rows)


def limits(histories: list[History]) -> Element:
    """A row for each limit, with the cost of the weights that `load` gives."""
    rows = []
    for run in histories:
        for metric, limit in run.limits.items():
            key = metric.removeprefix("info/").removesuffix("_sum")
            cost = tag("span", "no weights are known to keep the limits", class_="warning")
            if key in run.best_costs:
                mean, error = run.best_costs[key]
                interval = (mean - 2 * error, mean + 2 * error) if error else None
                cost = _estimate({"iqm": mean, "interval": interval})
            rows.append(_row(run.name, [key, number(limit), cost]))
    return _table(["Run", "Cost", "Limit", "With the best weights (load)"], rows)


def _state(run: History) -> str:
    if run.finished:
        return "imported" if run.imported else "finished"
    return f"at {min(run.last('progress') or 0, 0.99):.0%}"


def _names(groups: list[Group]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group.settings))


def differing_settings(groups: list[Group]) -> list[str]:
    """That DQN has no `clip` is no news. That one PPO run has no `minutes` is."""

    def differs(name: str) -> bool:
        having = {group.summary["algorithm"] for group in groups if name in group.settings}
        everyone = name.startswith("env_args.") or name in HEADER
        relevant = [group for group in groups if everyone or group.summary["algorithm"] in having]
        return len({as_text(group.settings.get(name)) for group in relevant}) > 1

    return list(filter(differs, _names(groups)))


def settings(groups: list[Group], names: list[str] | None = None) -> Element:
    """These settings, or all. The longer of the two lists runs down the page."""
    names = names or _names(groups)
    grid = [["", *names]]
    grid += [
        [group.name, *(as_text(group.settings.get(name)) for name in names)] for group in groups
    ]
    heads, *rows = grid if len(groups) > len(names) else map(list, zip(*grid, strict=True))
    return _table(heads, [_row(head, cells) for head, *cells in rows], "settings")


def as_text(value: Any) -> str:
    """A setting's value."""
    if value is None:
        return number(None)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _row(head: Element | str, cells: Iterable[Element | str], **attributes: str) -> Element:
    return tag("tr", tag("th", head, scope="row"), *(tag("td", c) for c in cells), **attributes)


def _table(heads: list[str], rows: list[Element], kind: str = "figures") -> Element:
    head = tag("thead", tag("tr", *(tag("th", text, scope="col") for text in heads)))
    return tag("div", tag("table", head, tag("tbody", *rows), class_=kind), class_="scrolls")
