"""95% confidence intervals, and the significance tests that follow from them.

Samples lie along the first axis. Student's t interval assumes normal scores, and covers the mean of
skewed ones too rarely, so it is widened here by an allowance that fades as the sample grows. No
interval can allow for a rare outcome that the sample has missed unless the range of the scores is
known: given as `within`, it makes the interval hold for any distribution.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

CONFIDENCE = 0.95
_TAIL = (1 - CONFIDENCE) / 2
_UNSEEN_SKEW, _MOST_UNSEEN, _SEEN_SKEW = 3.5, 0.75, 2
"""Calibrated by simulation, in tests/base/test_statistics.py."""

Samples = Sequence[float] | NDArray[Any]
Bounds = tuple[float, float]


class Interval(NamedTuple):
    """An estimate and the ends of its 95% interval, which are infinite for a single sample.

    Each is a float, or an array if the samples had further axes. A difference is significant where
    `low > 0` or `high < 0`.
    """

    estimate: Any
    low: Any
    high: Any


def mean(samples: Samples, within: Bounds | None = None) -> Interval:
    """The mean of independent samples. `within` is the least and the most that one can be."""
    values = _checked(samples)
    count, middle = len(values), values.mean(0)
    if within is not None:
        least, most = np.minimum(within[0], values.min(0)), np.maximum(within[1], values.max(0))
        return _interval(middle, _bound(values, least), -_bound(-values, -most))
    if count == 1:
        return _interval(middle, middle - math.inf, middle + math.inf)
    margin = student_quantile(count - 1) * values.std(0, ddof=1) / math.sqrt(count)
    # A long tail is under-represented in most samples, so its side is widened further.
    spread = values.std(0)
    skew = (((values - middle) / np.where(spread > 0, spread, 1)) ** 3).mean(0) / math.sqrt(count)
    below, above = (
        margin * (1 + min(_UNSEEN_SKEW / count, _MOST_UNSEEN) + _SEEN_SKEW * np.maximum(side, 0))
        for side in (-skew, skew)
    )
    return _interval(middle, middle - below, middle + above)


def paired_difference(first: Samples, second: Samples) -> Interval:
    """The mean of `first - second`, where each pair shares a seed or an episode."""
    if len(first) != len(second):
        raise ValueError(f"Pairs need equally many samples, not {len(first)} and {len(second)}.")
    return mean(_checked(first) - _checked(second))


def unpaired_difference(first: Samples, second: Samples, within: Bounds | None = None) -> Interval:
    """The first mean less the second, of independent samples with any sizes and variances.

    The two means' margins add in quadrature (Zou and Donner, 2008), which keeps their asymmetry.
    """
    one, other = mean(first, within), mean(second, within)
    middle = one.estimate - other.estimate
    below = np.hypot(one.estimate - one.low, other.high - other.estimate)
    above = np.hypot(one.high - one.estimate, other.estimate - other.low)
    return _interval(middle, middle - below, middle + above)


def interquartile_mean(samples: Samples, within: Bounds | None = None) -> Interval:
    """The mean without the lowest and highest quarter (Agarwal et al., 2021).

    A quarter is rounded down, so below four samples this is the mean. The interval is Woodruff's
    (1952): the same mean, over ranks that are shifted by the sampling error of a rank. Unlike the
    percentile bootstrap's, it can reach beyond the samples, as it must when they are few.
    """
    ranked = np.sort(_checked(samples), axis=0)
    count, whole = len(ranked), mean(ranked, within)
    if count < 4:
        return whole
    ranks = np.arange(count // 4, count - count // 4)
    shift = math.isqrt(count) + 1  # Two standard deviations of the median's rank.
    padded = np.stack(
        [np.minimum(whole.low, ranked[0]), *ranked, np.maximum(whole.high, ranked[-1])]
    )
    means = (padded[(ranks + by).clip(-1, count) + 1].mean(0) for by in (0, -shift, shift))
    return _interval(*means)


@functools.cache
def student_quantile(freedom: float) -> float:
    """The 97.5th percentile of Student's t with that many degrees of freedom."""
    share = _beta_quantile(freedom / 2, 0.5, 2 * _TAIL)
    return math.sqrt(freedom * (1 - share) / share)


def _checked(samples: Samples) -> NDArray[np.float64]:
    values = np.asarray(samples, float)
    if not len(values):
        raise ValueError("An interval needs at least one sample.")
    return values


def _interval(*figures: Any) -> Interval:
    return Interval(*(figure if np.ndim(figure) else float(figure) for figure in figures))


def _bound(values: NDArray[np.float64], least: Any) -> Any:
    """Gaffke's (2005) lower bound: the Bayesian bootstrap, with one more sample at `least`.

    The bootstrap's distribution is taken to be the beta distribution with its mean and variance,
    which is exact for samples of two values.
    """
    span = values.max(0) - least
    shares = np.concatenate([values - least, np.zeros_like(values[:1])]) / np.where(span, span, 1)

    def quantile(middle: float, variance: float) -> float:
        if not variance > 0:
            return middle
        size = middle * (1 - middle) / variance - 1
        return _beta_quantile(middle * size, (1 - middle) * size, _TAIL)

    return least + span * np.vectorize(quantile)(shares.mean(0), shares.var(0) / (len(shares) + 1))


@functools.lru_cache(maxsize=4096)  # A report asks for each in its summary and in its charts.
def _beta_quantile(a: float, b: float, probability: float) -> float:
    """By integrating the density of the logit, which is smooth and has exponential tails."""
    logits = math.log(a / b) + math.sqrt(1 / a + 1 / b) * np.linspace(-25, 25, 10_001)
    log_density = a * logits - (a + b) * np.logaddexp(0, logits)
    density = np.exp(log_density - log_density.max())
    cumulative = np.cumsum(density) - density / 2
    return 1 / (1 + math.exp(-np.interp(probability * density.sum(), cumulative, logits)))
