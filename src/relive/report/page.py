"""The page: an index, then for each environment its scores, remarks, curves and settings."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from importlib import resources
from string import Template
from typing import NamedTuple
from xml.etree.ElementTree import Element, tostring

from relive.report import tables
from relive.report.charts import Series, chart
from relive.report.estimates import Curve
from relive.report.groups import Group
from relive.report.history import History, is_match_share, is_outcome
from relive.report.markup import group_style, tag

_RETURNS = {"eval_return": "Evaluation return", "return": "Training return"}
_FIRST_DETAILS = {
    "steps_per_second": "Steps per second",
    "length": "Episode length",
    "explained_variance": "Explained variance (1 is best)",
}
_NOT_DRAWN = {"step", "seconds", "progress", "episodes", *_RETURNS}
_SHARES = {"success", "eval_success", "explained_variance"}
_LINEAR = {"entropy", *_RETURNS}
_METHOD = (
    "Runs that differ only in their seed form a group. Its thick line and its figures are the "
    "interquartile mean over seeds, and the band and the brackets its 95% bootstrap interval, "
    "which is too narrow below about five seeds. Thin lines are single seeds. The best evaluation "
    "is that of the weights which load, eval, watch and export take; being the highest of many, it "
    "is a little lucky. Final evaluation is a run's last one; a final training figure is the mean "
    "over its last tenth. Explained variance is drawn no lower than -1. Time counts training "
    "alone. Untick a group to hide it, or point at its row to single it out."
)


class _Axis(NamedTuple):
    metric: str
    label: str
    unit: float


_STEPS = _Axis("step", "steps", 1)


def render(groups: Sequence[Group]) -> str:
    """The whole page, as HTML."""
    by_env = defaultdict(list)
    for group in groups:
        by_env[group.env or "Your own environment"].append(group)
    sections = [_section(env, members) for env, members in by_env.items()]
    body = tag("main", _index(sections), *sections, tag("footer", _METHOD))
    template = Template(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.substitute(
        title=_html(tag("title", f"{', '.join(by_env)} \N{MIDDLE DOT} relive")),
        switches=_switches(max(map(len, by_env.values()))),
        body=_html(body),
    )


def _html(element: Element) -> str:
    return tostring(element, encoding="unicode", method="html")


def _switches(count: int) -> str:
    """The rules by which a group's row hides or singles out its lines, without a script."""
    return "\n".join(
        f"section:has(.g{i} input:not(:checked)) g.g{i} {{ display: none }}\n"
        f"section:has(tr.g{i}:hover input:checked) g:not(.g{i}) {{ opacity: 0.15 }}"
        for i in range(count)
    )


def _index(sections: list[Element]) -> Element:
    """A line of links for each section. This gives their headings the ids to link to."""
    lines = []
    for number, section in enumerate(sections, 1):
        headings = [part for part in section.iter() if part.tag in ("h1", "h2", "summary")]
        links = []
        for place, heading in enumerate(headings):
            name = f"part-{number}-{place}"
            links.append(tag("a", heading.text or "", href=f"#{name}", **heading.attrib))
            heading.set("id", name)
        lines.append(tag("li", *links))
    return tag("nav", tag("ul", *lines), aria_label="Index")


def _section(env: str, groups: list[Group]) -> Element:
    runs = [run for group in groups for run in group.runs]
    metrics = {name for run in runs for name in run.columns} - _NOT_DRAWN - _FIRST_DETAILS.keys()
    outcomes = set(filter(is_outcome, metrics))
    section = tag("section", tag("h1", env), tables.results(groups), *_remarks(groups))

    section.append(tag("h2", "Learning curves"))
    axes = _STEPS, _time_axis(runs)
    returns = [_chart(groups, *titled, axis) for titled in _RETURNS.items() for axis in axes]
    nothing = tag("p", "No episode has ended yet, so there is no learning curve.")
    if all(run.imported for run in runs):
        nothing.text = "An imported model brings no learning curve. relive eval scores it."
    section.extend(_grid(returns, "charts large") or [nothing])

    if outcomes:
        titles = tables.outcome_titles(outcomes)
        heading = "Matches" if all(map(is_match_share, titles)) else "Success and info"
        section.extend([tag("h2", heading), tables.outcomes(groups, titles)])
        section.extend(_grid(_chart(groups, *titled, _STEPS) for titled in titles.items()))
    if differing := tables.differing_settings(groups):
        section.extend([tag("h2", "Settings that differ"), tables.settings(groups, differing)])
    ordered = sorted(metrics - outcomes, key=lambda name: ("loss" not in name, name))
    titles = _FIRST_DETAILS | {name: name for name in ordered}
    if details := _grid(_chart(groups, *titled, _STEPS) for titled in titles.items()):
        section.extend([tag("h2", "Throughput and losses"), *details])
    section.append(tag("details", tag("summary", "Every run"), tables.runs(runs)))
    section.append(tag("details", tag("summary", "All settings"), tables.settings(groups)))
    return section


def _remarks(groups: list[Group]) -> list[Element]:
    """The first of each kind in each group, with the names of the other runs that have it."""
    items = []
    for group in groups:
        by_kind = defaultdict(list)
        for remark in group.summary["remarks"]:
            by_kind[remark["kind"]].append(remark)
        for first, *others in by_kind.values():
            text = f" in {first['run']}. {first['evidence']} {first['advice']}"
            if others:
                text += f" Likewise in {', '.join(other['run'] for other in others)}."
            items.append(tag("li", tag("b", first["title"]), text))
    if not items:
        return []
    return [tag("h2", "What looks wrong", class_="warning"), tag("ul", *items, class_="remarks")]


def _time_axis(runs: list[History]) -> _Axis:
    longest = max(run.last("seconds") or 0 for run in runs)
    unit = ("hours", 3600) if longest > 10_800 else ("minutes", 60)
    name, seconds = unit if longest > 300 else ("seconds", 1)
    return _Axis("seconds", f"{name} of training", seconds)


def _grid(charts: Iterable[Element | None], kind: str = "charts") -> list[Element]:
    drawn = [figure for figure in charts if figure is not None]
    return [tag("div", *drawn, class_=kind)] if drawn else []


def _chart(groups: list[Group], metric: str, title: str, axis: _Axis) -> Element | None:
    # An untrained critic can explain -1,000 of the variance, which would flatten all the rest.
    floor = -1 if metric == "explained_variance" else -math.inf
    series = []
    for index, group in enumerate(groups):
        curves = {
            run.name: Curve(curve.x / axis.unit, curve.y.clip(floor))
            for run in group.runs
            if (curve := run.curve(metric, axis.metric))
        }
        if curves:
            series.append(Series(group.name, group_style(index), curves))
    if not series:
        return None
    covers = (0, 1) if metric in _SHARES or is_match_share(metric) else ()
    return chart(title, axis.label, series, may_be_log=metric not in _LINEAR, covers=covers)
