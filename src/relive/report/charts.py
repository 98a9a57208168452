"""Line charts as inline SVG. The lines stretch with the window, and the text keeps its size."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self
from xml.etree.ElementTree import Element

import numpy as np

from relive.base.nested import Array
from relive.base.statistics import Interval
from relive.report.estimates import Curve, Range, across_seeds
from relive.report.markup import group_style, number, tag, tick_label

_UNITS = 1000
_MOST_INTERVALS = 6
_LOGARITHMIC_FROM = 300
"""The ratio of the largest value to the smallest from which a chart may turn logarithmic."""
_MOST_THIN_LINES = 24


class Series(NamedTuple):
    """One group's curves, by the name of each run."""

    name: str
    place: int
    """The group's place in its section, which gives its style."""
    curves: dict[str, Curve]
    known: Range | None
    """For a score. Only scores have a band, which would only clutter a loss's chart."""

    @property
    def common(self) -> tuple[Array, Interval] | None:
        """The interquartile mean, if there are several runs with a stretch in common."""
        curves = list(self.curves.values())
        return across_seeds(curves, self.known) if len(curves) > 1 else None


class Level(NamedTuple):
    """A horizontal line: a baseline's score, or a limit."""

    name: str
    value: float


class Plot(NamedTuple):
    """What one chart shows."""

    name: str
    """For its file."""
    title: str
    axis: str
    series: list[Series]
    may_be_log: bool
    covers: Sequence[float]
    """The vertical axis reaches these values, whether or not a curve does."""
    levels: Sequence[Level] = ()

    @property
    def visible_levels(self) -> list[Level]:
        """Those within the vertical axis."""
        low, high = self.scale.ends
        return [level for level in self.levels if low <= level.value <= high]

    @property
    def curves(self) -> list[Curve]:
        """Of every run."""
        return [curve for one in self.series for curve in one.curves.values()]

    @property
    def scale(self) -> "Scale":
        """The vertical axis. It follows the curves, since a band of few seeds can be very wide."""
        values = np.concatenate([self.covers, *(curve.y for curve in self.curves)])
        low, high = values.min(), values.max()
        if self.may_be_log and low > 0 and high > low * _LOGARITHMIC_FROM:
            return Scale.in_decades(low, high)
        return Scale.linear(low, high, margin=0.04)


class Scale(NamedTuple):
    """An axis: its ends, in decades if it is logarithmic, and the values to label."""

    low: float
    high: float
    ticks: list[float]
    logarithmic: bool = False

    @classmethod
    def linear(cls, low: float, high: float, margin: float) -> Self:
        """With round ticks, and a `margin` at both ends as a share of the range."""
        if high - low <= max(1e-6 * abs(high), 1e-30):
            reach = 0.1 * abs(high) if abs(high) > 1e-30 else 1
            low, high = low - reach * bool(margin), high + reach
        low, high = low - margin * (high - low), high + margin * (high - low)
        least = (high - low) / _MOST_INTERVALS
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
        counts = range(math.ceil(low / step), math.floor(high / step) + 1)
        return cls(low, high, [count * step for count in counts])

    @classmethod
    def in_decades(cls, low: float, high: float) -> Self:
        """A logarithmic axis for positive values."""
        low, high = math.log10(low) - 0.1, math.log10(high) + 0.1
        stride = math.ceil((high - low) / _MOST_INTERVALS)
        powers = range(math.ceil(low), math.floor(high) + 1, stride)
        return cls(low, high, [10.0**power for power in powers], logarithmic=True)

    @property
    def ends(self) -> tuple[float, float]:
        """As values."""
        return (10**self.low, 10**self.high) if self.logarithmic else (self.low, self.high)

    def share(self, values: Array | float) -> Array:
        """How far along the axis the values lie, from 0 to 1."""
        placed = np.log10(values) if self.logarithmic else np.asarray(values)
        return (placed - self.low) / (self.high - self.low)


def chart(shown: Plot) -> Element:
    """Thin lines for seeds, a thick one for their interquartile mean, a band for its interval."""
    curves, axis, y = shown.curves, shown.axis, shown.scale
    x = Scale.linear(0, max(curve.x[-1] for curve in curves) * 1.01, margin=0)
    title = shown.title + (" (log scale)" if y.logarithmic else "")

    drawings = [_draw(one, x, y, crowded=len(curves) > _MOST_THIN_LINES) for one in shown.series]
    area = tag("svg", *drawings, viewBox=f"0 0 {_UNITS} {_UNITS}", preserveAspectRatio="none")
    axis_label = tag("text", axis, x="50%", y="100%", dy=34, class_="x")
    parts = [*_grid(x, y), axis_label, area]
    for place, (name, value) in enumerate(shown.visible_levels):
        at, is_high = f"{1 - y.share(value):.2%}", y.share(value) > 0.5
        parts.append(tag("line", y1=at, y2=at, x2="100%", class_="level"))
        label, dy = f"{name}: {number(value)}", 14 if is_high else -5
        side = {"x": "100%", "text_anchor": "end"} if place % 2 else {"dx": "4"}
        parts.append(tag("text", label, y=at, dy=dy, class_="level", **side))
    plot = tag("svg", *parts, role="img", aria_label=f"A line chart by {axis}")
    return tag("figure", tag("figcaption", title), plot)


def _grid(x: Scale, y: Scale) -> list[Element]:
    parts = []
    for tick in x.ticks:
        at = f"{x.share(tick):.2%}"
        parts.append(tag("line", x1=at, x2=at, y2="100%"))
        parts.append(tag("text", tick_label(tick), x=at, y="100%", dy=17, class_="x"))
    for tick in y.ticks:
        at = f"{1 - y.share(tick):.2%}"
        parts.append(tag("line", y1=at, y2=at, x2="100%"))
        parts.append(tag("text", tick_label(tick), y=at, dx=-6, dy=4, class_="y"))
    return parts


def _draw(series: Series, x: Scale, y: Scale, *, crowded: bool) -> Element:
    """A crowded chart shows only those seeds that are far ahead of their group."""

    def path(curve: Curve, kind: str, name: str) -> Element:
        across, down = x.share(curve.x) * _UNITS, (1 - y.share(curve.y)).clip(0, 1) * _UNITS
        points = " ".join(f"{a:.0f},{b:.0f}" for a, b in zip(across, down, strict=True))
        if kind != "band":
            name = f"{name}: {number(curve.y[-1])} at {number(curve.x[-1])}"
        if len(curve.x) == 1:  # A line without length shows its round ends, as a dot.
            points, kind = f"{points}h0", f"{kind} dot"
        return tag("path", tag("title", name), d=f"M{points}", class_=kind)

    drawing = tag("g", class_=group_style(series.place))
    common = series.common
    for name, curve in series.curves.items():
        if common is None:
            drawing.append(path(curve, "mean", name))
        elif not crowded or curve.x[-1] > 1.5 * common[0][-1]:
            drawing.append(path(curve, "seed", name))
    if common:
        along, (mean, low, high) = common
        outline = Curve(np.r_[along, along[::-1]], np.r_[low, high[::-1]].clip(*y.ends))
        if series.known:
            drawing.insert(0, path(outline, "band", series.name))
        drawing.append(path(Curve(along, mean), "mean", series.name))
    return drawing
