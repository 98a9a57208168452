"""Which charts the groups of one environment have."""

import math
from typing import NamedTuple, Self

from relive.report import tables
from relive.report.charts import Plot, Series
from relive.report.estimates import Curve
from relive.report.groups import RETURNS, Group
from relive.report.history import History, is_outcome, is_share

_FIRST_DETAILS = {
    "steps_per_second": "Steps per second",
    "length": "Episode length",
    "explained_variance": "Explained variance (1 is best)",
}
_NOT_DRAWN = {"step", "seconds", "progress", "episodes", *RETURNS}
_LINEAR = {"entropy", *RETURNS}


class _Axis(NamedTuple):
    metric: str
    label: str
    unit: float


_STEPS = _Axis("step", "steps", 1)


class Plots(NamedTuple):
    """In the order of the page."""

    returns: list[Plot]
    outcomes: list[Plot]
    details: list[Plot]

    @classmethod
    def of(cls, groups: list[Group]) -> Self:
        """One for each metric that some run has."""

        def plots(titles: dict[str, str], *axes: _Axis) -> list[Plot]:
            found = (_plot(groups, *titled, axis) for titled in titles.items() for axis in axes)
            return [plot for plot in found if plot.series]

        runs = [run for group in groups for run in group.runs]
        metrics = {name for run in runs for name in run.columns} - _NOT_DRAWN - {*_FIRST_DETAILS}
        outcomes = set(filter(is_outcome, metrics))
        others = sorted(metrics - outcomes, key=lambda name: ("loss" not in name, name))
        return cls(
            plots(RETURNS, _STEPS, _time_axis(runs)),
            plots(tables.outcome_titles(outcomes), _STEPS),
            plots(_FIRST_DETAILS | {name: name for name in others}, _STEPS),
        )


def _time_axis(runs: list[History]) -> _Axis:
    longest = max(run.last("seconds") or 0 for run in runs)
    unit = ("hours", 3600) if longest > 10_800 else ("minutes", 60)
    name, seconds = unit if longest > 300 else ("seconds", 1)
    return _Axis("seconds", f"{name} of training", seconds)


def _plot(groups: list[Group], metric: str, title: str, axis: _Axis) -> Plot:
    # An untrained critic can explain -1,000 of the variance, which would flatten all the rest.
    floor = -1 if metric == "explained_variance" else -math.inf
    series = []
    for place, group in enumerate(groups):
        curves = {
            run.name: Curve(curve.x / axis.unit, curve.y.clip(floor))
            for run in group.runs
            if (curve := run.curve(metric, axis.metric))
        }
        if curves:
            series.append(Series(group.name, place, curves, group.range_of(metric)))
    name = metric if axis is _STEPS else f"{metric}-by-time"
    covers = (0, 1) if is_share(metric) or metric == "explained_variance" else ()
    return Plot(name, title, axis.label, series, metric not in _LINEAR, covers)
