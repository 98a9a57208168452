"""Figures across seeds, after Agarwal et al. (2021), "Deep RL at the edge of the statistical
precipice": the interquartile mean, with a percentile bootstrap interval.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from relive.base.nested import Array

RESAMPLES = 2_000
CONFIDENCE = 0.95
MOST_POINTS = 150


class Estimate(NamedTuple):
    """A figure and the ends of its confidence interval."""

    value: Array
    low: Array
    high: Array


class Curve(NamedTuple):
    """Points in the order of `x`."""

    x: Array
    y: Array


def interquartile_mean(values: Array) -> Estimate:
    """Over the first axis of `[seeds, ...]`: the mean without the lowest and the highest quarter.

    A quarter is rounded down, so below four seeds this is the plain mean.
    """
    ranked = np.sort(values, axis=0)
    resampled = np.tensordot(_resampled_weights(len(ranked)), ranked, 1)
    low, high = np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
    return Estimate(ranked[_middle(len(ranked))].mean(0), low, high)


def _middle(count: int) -> slice:
    return slice(count // 4, count - count // 4)


@functools.cache
def _resampled_weights(count: int) -> Array:
    """`[RESAMPLES, count]`: how much each rank counts in the interquartile mean of a resample.

    Drawing ranks in place of values makes every resample of every point one matrix product.
    """
    ranks = np.sort(np.random.default_rng(0).integers(count, size=(RESAMPLES, count)))
    kept = ranks[:, _middle(count)]
    counts: Array = np.stack([np.bincount(row, minlength=count) for row in kept])
    return counts / len(kept[0])


def thinned(curve: Curve, weights: Array) -> Curve:
    """At most `MOST_POINTS` points, each the weighted mean of a stretch of neighbours."""
    if len(curve.x) <= MOST_POINTS:
        return curve
    starts = np.arange(MOST_POINTS) * len(curve.x) // MOST_POINTS
    totals = np.add.reduceat(weights, starts)
    return Curve(*(np.add.reduceat(axis * weights, starts) / totals for axis in curve))


def across_seeds(curves: Sequence[Curve]) -> tuple[Array, Estimate] | None:
    """The estimate along the stretch that every curve covers, if there is one."""
    start, end = max(curve.x[0] for curve in curves), min(curve.x[-1] for curve in curves)
    if start > end:
        return None
    x = np.unique(np.concatenate([curve.x for curve in curves]).clip(start, end))
    if len(x) > MOST_POINTS:
        x = np.linspace(start, end, MOST_POINTS)
    return x, interquartile_mean(np.stack([np.interp(x, *curve) for curve in curves]))
