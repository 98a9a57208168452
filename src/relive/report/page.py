"""The page: an index, then for each environment its scores, remarks, curves and settings."""

from collections import defaultdict
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from string import Template
from xml.etree.ElementTree import Element, tostring

from relive.report import tables
from relive.report.charts import Plot, chart
from relive.report.groups import Group, by_environment
from relive.report.history import is_match_share
from relive.report.markup import COLOURS, tag
from relive.report.plots import Plots
from relive.report.work import unequal_work

_TITLE_END = " \N{MIDDLE DOT} relive"
_METHOD = (
    "Runs that differ only in their seed form a group. Its thick line and its figures are the "
    "interquartile mean over seeds, and the band and the brackets its 95% interval, which is wide "
    "with few seeds and cannot allow for an outcome unlike any of theirs. Thin lines are single "
    "seeds. The best evaluation is that of the weights which load, eval, watch and export take; "
    "being the highest of many, it is a little lucky. Final evaluation is a run's last one; a "
    "final training figure is the mean over its last tenth. A dashed horizontal line is a "
    "limit, or a baseline's mean in evaluation. Explained variance is drawn no lower "
    "than -1. Time counts training alone. Untick a group to hide it, or point at its row to single "
    "it out."
)


def render(groups: Sequence[Group]) -> str:
    """The whole page, as HTML."""
    by_env = by_environment(groups)
    sections = [_section(env, members) for env, members in by_env.items()]
    notices = unequal_work([group.summary for group in groups])
    top = [tag("p", notice, class_="notice") for notice in notices]
    body = tag("main", *top, _index(sections), *sections, tag("footer", _METHOD))
    return Template(_template()).substitute(
        title=_html(tag("title", ", ".join(by_env) + _TITLE_END)),
        colours="\n".join(f".colour{i} {{ --colour: {c} }}" for i, c in enumerate(COLOURS)),
        switches=_switches(max(map(len, by_env.values()))),
        body=_html(body),
    )


def is_report(path: Path) -> bool:
    """Whether a file begins as `render` begins a page."""
    with path.open(encoding="utf-8", errors="replace") as file:
        head, _, _ = file.read(1 << 20).partition("</title>")
    return head.startswith(_template().partition("$title")[0]) and head.endswith(_TITLE_END)


def _template() -> str:
    return resources.files(__package__).joinpath("page.html").read_text("utf-8")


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
    runs, plots = [run for group in groups for run in group.runs], Plots.of(groups)
    section = tag("section", tag("h1", env), tables.results(groups), *_remarks(groups))

    if any(run.limits for run in runs):
        section.extend([tag("h2", "Limits"), tables.limits(runs)])
    if any(run.comparison for run in runs):
        section.extend([tag("h2", "Against the baseline"), tables.comparisons(runs)])
    section.append(tag("h2", "Learning curves"))
    nothing = tag("p", "No episode has ended yet, so there is no learning curve.")
    if all(run.imported for run in runs):
        nothing.text = "An imported model brings no learning curve. relive eval scores it."
    section.append(_grid(plots.returns, "charts large") if plots.returns else nothing)

    if titles := {plot.name: plot.title for plot in plots.outcomes}:
        heading = "Matches" if all(map(is_match_share, titles)) else "Success and info"
        section.extend([tag("h2", heading), tables.outcomes(groups, titles), _grid(plots.outcomes)])
    if differing := tables.differing_settings(groups):
        section.extend([tag("h2", "Settings that differ"), tables.settings(groups, differing)])
    if plots.details:
        section.extend([tag("h2", "Throughput and losses"), _grid(plots.details)])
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


def _grid(plots: list[Plot], kind: str = "charts") -> Element:
    return tag("div", *map(chart, plots), class_=kind)
