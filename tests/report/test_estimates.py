import itertools

import numpy as np
import pytest

from relive.report.estimates import (
    MOST_POINTS,
    Curve,
    across_seeds,
    interquartile_mean,
    thinned,
)


@pytest.mark.parametrize(
    ("values", "wanted"),
    [([7], 7), ([1, 2, 9], 4), ([100, 1, 4, 2], 3), ([-99, 0, 1, 2, 3, 6, 50, 900], 3)],
)
def test_the_interquartile_mean_drops_the_outer_quarters(values, wanted):
    assert interquartile_mean(np.array(values, float)).value == wanted


def test_the_interval_is_that_of_all_possible_resamples():
    values = np.array([3.0, 0, 10, 4, 25, 7])
    means = np.sort(list(itertools.product(values, repeat=6)))[:, 1:5].mean(1)
    _, low, high = interquartile_mean(values)
    assert np.quantile(means, 0.015) <= low <= np.quantile(means, 0.035)
    assert np.quantile(means, 0.965) <= high <= np.quantile(means, 0.985)


def test_the_interval_covers_the_truth_about_as_often_as_it_says():
    _, low, high = interquartile_mean(np.random.default_rng(0).normal(size=(20, 500)))
    assert 0.91 < ((low < 0) & (high > 0)).mean() < 0.98


def test_seeds_are_compared_only_where_all_have_been():
    early = Curve(np.array([0.0, 4]), np.array([0.0, 40]))
    late = Curve(np.array([2.0, 10]), np.array([0.0, 8]))
    x, estimate = across_seeds([early, late])
    assert (x.tolist(), estimate.value.tolist()) == ([2, 4], [10, 21])
    assert across_seeds([early, Curve(np.array([5.0]), np.array([1.0]))]) is None


def test_thinning_weighs_each_line_by_its_episodes():
    curve = Curve(np.arange(2.0 * MOST_POINTS), np.tile([0.0, 8], MOST_POINTS))
    assert thinned(curve, np.tile([3, 1], MOST_POINTS)).y.tolist() == [2] * MOST_POINTS
