"""Figures and curves across seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from relive.base.nested import Array
from relive.base.statistics import Interval, interquartile_mean

MOST_POINTS = 150


class Curve(NamedTuple):
    """Points in the order of `x`."""

    x: Array
    y: Array


class Range(NamedTuple):
    """What is known of the values that a metric can take."""

    least: float
    most: float
    is_certain: bool = False
    """Otherwise these are only the extremes that have been seen."""


def over_seeds(values: Array, known: Range | None) -> Interval:
    """The interquartile mean of `[seeds, points]`.

    Seeds that tie at a ceiling or a floor have no variance, though the next might end anywhere.
    """
    if known and known.is_certain:
        return interquartile_mean(values, known[:2])
    found = interquartile_mean(values)
    ranked = np.sort(values, axis=0)
    if known and len(values) > 1:
        tied = (ranked[0] == ranked[1]) | (ranked[-1] == ranked[-2])
        if tied.any():
            _, low, high = interquartile_mean(values[:, tied], known[:2])
            found.low[tied] = np.minimum(found.low[tied], low)
            found.high[tied] = np.maximum(found.high[tied], high)
    return found


def thinned(curve: Curve, weights: Array) -> Curve:
    """At most `MOST_POINTS` points, each the weighted mean of a stretch of neighbours."""
    if len(curve.x) <= MOST_POINTS:
        return curve
    starts = np.arange(MOST_POINTS) * len(curve.x) // MOST_POINTS
    totals = np.add.reduceat(weights, starts)
    return Curve(*(np.add.reduceat(axis * weights, starts) / totals for axis in curve))


def across_seeds(
    curves: Sequence[Curve], known: Range | None = None
) -> tuple[Array, Interval] | None:
    """The estimate along the stretch that every curve covers, if there is one."""
    start, end = max(curve.x[0] for curve in curves), min(curve.x[-1] for curve in curves)
    if start > end:
        return None
    x = np.unique(np.concatenate([curve.x for curve in curves]).clip(start, end))
    if len(x) > MOST_POINTS:
        x = np.linspace(start, end, MOST_POINTS)
    return x, over_seeds(np.stack([np.interp(x, *curve) for curve in curves]), known)
