import numpy as np

from relive.report.estimates import MOST_POINTS, Curve, Range, across_seeds, over_seeds, thinned


def test_seeds_that_all_reach_the_ceiling_leave_room_for_one_that_does_not():
    scores = np.where(np.random.default_rng(0).random((3, 200)) < 0.3, 20.0, 500.0)
    _, low, high = over_seeds(scores, Range(20, 500))
    assert np.mean((low <= 0.3 * 20 + 0.7 * 500) & (high >= 0.3 * 20 + 0.7 * 500)) > 0.93


def test_seeds_are_compared_only_where_all_have_been():
    early = Curve(np.array([0.0, 4]), np.array([0.0, 40]))
    late = Curve(np.array([2.0, 10]), np.array([0.0, 8]))
    x, estimate = across_seeds([early, late])
    assert (x.tolist(), estimate.estimate.tolist()) == ([2, 4], [10, 21])
    assert across_seeds([early, Curve(np.array([5.0]), np.array([1.0]))]) is None


def test_thinning_weighs_each_line_by_its_episodes():
    curve = Curve(np.arange(2.0 * MOST_POINTS), np.tile([0.0, 8], MOST_POINTS))
    assert thinned(curve, np.tile([3, 1], MOST_POINTS)).y.tolist() == [2] * MOST_POINTS
