"""The page's charts as SVG or PDF files, for a paper."""

import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter

from relive.base.files import SIGNATURE
from relive.base.text import CONTROLS
from relive.report.charts import Plot, Series
from relive.report.estimates import Curve
from relive.report.groups import Group, by_environment
from relive.report.markup import COLOURS, DASHES, tick_label
from relive.report.plots import Plots

# Names are not mathematics, and text stays text that an editor can change.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
}
_LONGEST_STEM = 100


def named_plots(groups: Sequence[Group], suffix: str) -> Iterator[tuple[str, str, Plot]]:
    """Each chart's file name, environment and content."""
    taken: set[str] = set()
    for env, members in by_environment(groups).items():
        for plot in (plot for part in Plots.of(members) for plot in part):
            stem = re.sub(r"[^\w-]+", "-", f"{env[:50]}-{plot.name}")[:_LONGEST_STEM].strip("-")
            while stem.casefold() in taken:
                stem += "_"
            taken.add(stem.casefold())
            yield f"{stem}.{suffix}", env, plot


def is_figure(path: Path) -> bool:
    """Whether `drawn` wrote a file. A PDF has its metadata at the end."""
    return SIGNATURE.encode() in path.read_bytes()


def drawn(plot: Plot, env: str, suffix: str) -> bytes:
    """The content of a chart's file."""
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(5, 3.2))
        axes, scale = figure.add_subplot(), plot.scale
        lines = [_draw(axes, series, scale.ends) for series in plot.series]
        for place, (name, value) in enumerate(plot.visible_levels):
            axes.axhline(value, color="black", linewidth=0.8, linestyle=(0, (3, 3)))
            at, side = axes.get_yaxis_transform(), "right" if place % 2 else "left"
            axes.text(place % 2, value, f" {_printable(name)} ", transform=at, ha=side, va="bottom")
        axes.set(title=_printable(env), xlabel=plot.axis, ylabel=_printable(plot.title))
        axes.set(yscale="log" if scale.logarithmic else "linear", ylim=scale.ends, xlim=(0, None))
        axes.set_yticks(scale.ticks)
        axes.minorticks_off()
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_formatter(FuncFormatter(lambda value, _: tick_label(value)))
        axes.grid(color="#e4e7eb")
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
        names = [_printable(series.name) for series in plot.series]
        axes.legend(lines, names, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        content = io.BytesIO()
        figure.savefig(content, format=suffix, bbox_inches="tight", metadata={"Creator": SIGNATURE})
    return content.getvalue()


def _draw(axes: Axes, series: Series, ends: tuple[float, float]) -> Line2D:
    """Gives the line for the legend."""
    lap, place = divmod(series.place, len(COLOURS))
    colour, dashes, common = COLOURS[place], DASHES[lap % len(DASHES)], series.common
    thick = list(series.curves.values())
    if common:
        for curve in series.curves.values():
            axes.plot(*curve, color=colour, linewidth=0.6, alpha=0.35)
        x, (iqm, low, high) = common
        if series.known:
            axes.fill_between(x, low.clip(*ends), high.clip(*ends), color=colour, alpha=0.14, lw=0)
        thick = [Curve(x, iqm)]
    for x, y in thick:
        (line,) = axes.plot(x, y, marker="o" * (len(x) == 1), color=colour, linestyle=dashes)
    return line


def _printable(text: str) -> str:
    return CONTROLS.sub("\N{REPLACEMENT CHARACTER}", text)
