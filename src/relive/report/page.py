"""What the page says: for each environment its results, curves and settings, then every run."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from importlib import resources
from string import Template
from typing import Any
from xml.etree.ElementTree import Element, tostring

from relive.report.charts import Series, chart
from relive.report.groups import Group, History
from relive.report.markup import number, tag

_RETURNS = {"eval_return": "Evaluation return", "return": "Training return"}
_FIRST_DETAILS = {"steps_per_second": "Steps per second", "length": "Episode length"}
_NOT_DRAWN = {"step", "seconds", "progress", "episodes", *_RETURNS}
_COLOURS, _DASHES = 8, 3
_METHOD = (
    "Runs that differ only in their seed form a group. Its thick line and its figures are the "
    "interquartile mean over seeds, and the band and the brackets its 95% bootstrap interval, "
    "which is too narrow below about five seeds. Thin lines are single seeds. Final evaluation "
    "is a run's last one; final training return is the mean over its last tenth. Time counts "
    "training alone. Untick a group to hide it, or point at its row to single it out."
)


def render(groups: Sequence[Group]) -> str:
    by_env = defaultdict(list)
    for group in groups:
        by_env[group.env or "Your own environment"].append(group)
    sections = [_section(env, members) for env, members in by_env.items()]
    body = tag("main", *sections, tag("footer", _METHOD))
    template = Template(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.substitute(
        title=_html(tag("title", f"{', '.join(by_env)} \N{MIDDLE DOT} relive")),
        switches=_switches(max(map(len, by_env.values()))),
        body=_html(body),
    )


def _html(element: Element) -> str:
    return tostring(element, encoding="unicode", method="html")


def _style(index: int) -> str:
    return f"g{index} colour{index % _COLOURS} dash{index // _COLOURS % _DASHES}"


def _switches(count: int) -> str:
    """The rules by which a group's row hides or singles out its lines, without a script."""
    return "\n".join(
        f"section:has(.g{i} input:not(:checked)) g.g{i} {{ display: none }}\n"
        f"section:has(tr.g{i}:hover input:checked) g:not(.g{i}) {{ opacity: 0.15 }}"
        for i in range(count)
    )


def _section(env: str, groups: list[Group]) -> Element:
    runs = [run for group in groups for run in group.runs]
    axes = _axes(runs)
    returns = [
        _chart(groups, name, title, axis) for name, title in _RETURNS.items() for axis in axes
    ]
    metrics = {name for run in runs for name in run.columns} - _NOT_DRAWN - _FIRST_DETAILS.keys()
    ordered = sorted(metrics, key=lambda name: ("loss" not in name, name))
    titles = _FIRST_DETAILS | {name: name for name in ordered}
    details = [_chart(groups, name, title, axes[0]) for name, title in titles.items()]

    section = tag("section", tag("h1", env), _results(groups))
    if drawn := [figure for figure in returns if figure is not None]:
        section.append(tag("div", *drawn, class_="charts large"))
    else:
        section.append(tag("p", "No episode has ended yet, so there is no learning curve."))
    differing = _differing(groups)
    if differing:
        section.extend([tag("h2", "Settings that differ"), _settings(groups, differing)])
    if drawn := [figure for figure in details if figure is not None]:
        section.extend([tag("h2", "Throughput and losses"), tag("div", *drawn, class_="charts")])
    section.append(tag("details", tag("summary", "Every run"), _runs(runs)))
    section.append(
        tag("details", tag("summary", "All settings"), _settings(groups, _names(groups)))
    )
    return section


def _axes(runs: list[History]) -> list[tuple[str, str, float]]:
    """Each axis as its metric, its label and its unit."""
    longest = max(run.last("seconds") or 0 for run in runs)
    unit = ("hours", 3600) if longest > 10_800 else ("minutes", 60)
    name, seconds = unit if longest > 300 else ("seconds", 1)
    return [("step", "steps", 1), ("seconds", f"{name} of training", seconds)]


def _chart(
    groups: list[Group], metric: str, title: str, axis: tuple[str, str, float]
) -> Element | None:
    along, label, unit = axis
    series = []
    for index, group in enumerate(groups):
        curves = {
            run.name: curve._replace(x=curve.x / unit)
            for run in group.runs
            if (curve := run.curve(metric, along))
        }
        if curves:
            series.append(Series(group.name, _style(index), curves))
    return chart(title, label, series, may_be_log=metric not in _RETURNS) if series else None


def _results(groups: list[Group]) -> Element:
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
        cells = [
            _estimate(summary["eval_return"]),
            _estimate(summary["return"]),
            summary["algorithm"],
            seeds,
            *_effort(summary["steps"], summary["seconds"]),
        ]
        rows.append(_row(label, cells, class_=_style(index)))
    heads = ["Group", "Final evaluation", "Final training return", "Algorithm", "Seeds"]
    return _table([*heads, "Steps", "Seconds", "Steps/s"], rows)


def _estimate(estimate: dict[str, Any] | None) -> Element:
    cell = tag("span", tag("b", number(estimate["iqm"]) if estimate else number(None)))
    if estimate and estimate["interval"]:
        cell.append(tag("small", f" [{', '.join(map(number, estimate['interval']))}]"))
    return cell


def _effort(steps: float, seconds: float) -> list[str]:
    return [f"{steps:,.0f}", number(seconds, 3), number(steps / seconds if seconds else None, 3)]


def _runs(runs: list[History]) -> Element:
    rows = []
    for run in runs:
        cells = [
            str(run.seed),
            "finished" if run.finished else f"at {min(run.last('progress') or 0, 0.99):.0%}",
            number(run.final("eval_return")),
            number(max(run.values("eval_return"), default=None)),
            number(run.final("return")),
            *_effort(run.last("step") or 0, run.last("seconds") or 0),
        ]
        rows.append(_row(run.name, cells))
    heads = ["Run", "Seed", "State", "Final evaluation", "Best evaluation", "Final training return"]
    return _table([*heads, "Steps", "Seconds", "Steps/s"], rows)


def _names(groups: list[Group]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group.settings))


def _differing(groups: list[Group]) -> list[str]:
    """That DQN has no `clip` is no news. That one PPO run has no `minutes` is."""

    def differs(name: str) -> bool:
        having = {group.summary["algorithm"] for group in groups if name in group.settings}
        everyone = name.startswith("env_args.")
        relevant = [group for group in groups if everyone or group.summary["algorithm"] in having]
        return len({_shown(group.settings.get(name)) for group in relevant}) > 1

    return list(filter(differs, _names(groups)))


def _settings(groups: list[Group], names: list[str]) -> Element:
    """The longer of the two lists runs down the page."""
    grid = [["", *names]]
    grid += [
        [group.name, *(_shown(group.settings.get(name)) for name in names)] for group in groups
    ]
    heads, *rows = grid if len(groups) > len(names) else map(list, zip(*grid, strict=True))
    return _table(heads, [_row(head, cells) for head, *cells in rows], "settings")


def _shown(value: Any) -> str:
    if value is None:
        return number(None)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _row(head: Element | str, cells: Iterable[Element | str], **attributes: str) -> Element:
    return tag("tr", tag("th", head, scope="row"), *(tag("td", c) for c in cells), **attributes)


def _table(heads: list[str], rows: list[Element], kind: str = "figures") -> Element:
    head = tag("thead", tag("tr", *(tag("th", text, scope="col") for text in heads)))
    return tag("div", tag("table", head, tag("tbody", *rows), class_=kind), class_="scrolls")
