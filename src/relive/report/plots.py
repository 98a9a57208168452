"""Which charts the groups of one environment have."""

import math
from collections import defaultdict
from statistics import fmean
from typing import NamedTuple, Self

from relive.base.comparison import PREFIX
from relive.report import tables
from relive.report.charts import Level, Plot, Series
from relive.report.estimates import Curve
from relive.report.groups import RETURNS, Group
from relive.report.history import RANDOM_PLAY, History, is_outcome, is_share

_FIRST_DETAILS = {
    "steps_per_second": "Steps per second",
    "length": "Episode length",
    "explained_variance": "Explained variance (1 is best)",
}
_NOT_DRAWN = {"step", "seconds", "progress", "episodes", *RETURNS}
_OF_BASELINES = "baseline_", "random_", PREFIX
_LINEAR = {"entropy", *RETURNS}
_OF_TRAINING_ALONE = {"train_wrappers", "eval_env"}
"""With these, a baseline's scores are not those of training's environments."""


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
        metrics = {name for name in metrics if not name.startswith(_OF_BASELINES)}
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
    covers = [0.0, 1.0] if is_share(metric) or metric == "explained_variance" else []
    levels = _levels(groups, metric)
    # Random play may be so far below that it would flatten the curves.
    covers += [level.value for level in levels if not level.name.startswith(RANDOM_PLAY)]
    return Plot(name, title, axis.label, series, metric not in _LINEAR, covers, levels)


def _levels(groups: list[Group], metric: str) -> list[Level]:
    """Each limit, and each baseline's mean over the runs that had it in the same conditions."""
    plain, limits = metric.removeprefix("eval_"), set()
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    hosts: dict[str, str] = {}
    for group in groups:
        conditions = repr([item for item in group.settings.items() if _is_condition(item[0])])
        host = hosts.setdefault(conditions, group.name)
        is_comparable = plain != metric or not group.settings.keys() & _OF_TRAINING_ALONE
        for run in group.runs:
            limits |= {run.limits[plain]} if plain in run.limits else set()
            is_telling = plain in RETURNS or (run.baseline != RANDOM_PLAY and is_outcome(metric))
            if is_comparable and is_telling and (value := run.baseline_score(metric)) is not None:
                scores[run.baseline][host].append(value)
    return [
        *(Level("limit", limit) for limit in sorted(limits)),
        *(
            Level(name if len(by_host) == 1 else f"{name}, in {host}", fmean(values))
            for name, by_host in scores.items()
            for host, values in by_host.items()
        ),
    ]


def _is_condition(setting: str) -> bool:
    return setting.startswith("env_args.") or setting in ("wrappers", "eval_env")
