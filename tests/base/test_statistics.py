import math

import numpy as np
import pytest

from relive.base import statistics

TRIALS = 20_000
SCORES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.random(shape),
    "skewed": lambda rng, shape: -rng.exponential(size=shape),
    "long tail": lambda rng, shape: rng.lognormal(size=shape),
    "two peaks": lambda rng, shape: 4 * (rng.random(shape) < 0.5) + rng.normal(size=shape),
}


def coverage(interval, truth):
    return np.mean((interval.low <= truth) & (truth <= interval.high))


@pytest.mark.parametrize("kind", SCORES)
def test_intervals_hold_from_two_samples_up(kind):
    rng, draw = np.random.default_rng(0), SCORES[kind]
    population = np.sort(draw(rng, 200_000))
    mean, iqm = population.mean(), population[50_000:150_000].mean()
    for count in 2, 3, 4, 5, 7, 10, 30:
        scores, shared = draw(rng, (count, TRIALS)), rng.normal(size=(count, TRIALS))
        others = 3 * draw(rng, (count + 3, TRIALS))
        assert coverage(statistics.mean(scores), mean) >= 0.93
        assert coverage(statistics.interquartile_mean(scores), iqm) >= 0.93
        assert coverage(statistics.paired_difference(scores + shared, shared), mean) >= 0.93
        assert coverage(statistics.unpaired_difference(scores, others), -2 * mean) >= 0.93


@pytest.mark.parametrize("count", [2, 3, 8])
def test_a_known_range_allows_for_a_rare_failure(count):
    rng = np.random.default_rng(0)
    scores = np.where(rng.random((count, 200)) < 0.15, 10, rng.uniform(490, 500, (count, 200)))
    truth = 0.15 * 10 + 0.85 * 495
    assert coverage(statistics.mean(scores), truth) < 0.9
    assert coverage(statistics.mean(scores, within=(0, 500)), truth) >= 0.95


@pytest.mark.parametrize(("count", "most"), [(3, 2.1), (10, 1.55), (30, 1.2), (300, 1.03)])
def test_an_interval_is_little_wider_than_students(count, most):
    scores = np.random.default_rng(0).normal(size=(count, 500))
    found = statistics.mean(scores)
    student = 2 * statistics.student_quantile(count - 1) * scores.std(0, ddof=1) / count**0.5
    assert np.mean((found.high - found.low) / student) < most


def test_quantiles_match_published_tables():
    found = [statistics.student_quantile(freedom) for freedom in (1, 2, 9, 120)]
    assert found == pytest.approx([12.706, 4.303, 2.262, 1.980], abs=1e-3)
    three_of_ten, all_five = (statistics.mean(x, (0, 1)) for x in (np.arange(10) < 3, [1] * 5))
    assert three_of_ten == pytest.approx((0.3, 0.0667, 0.6525), abs=1e-4)  # Clopper and Pearson
    assert all_five == pytest.approx((1, 0.025 ** (1 / 5), 1), abs=1e-4)


def test_one_sample_claims_nothing():
    assert statistics.mean([3]) == statistics.interquartile_mean([3]) == (3, -math.inf, math.inf)


def test_the_interquartile_mean_leaves_out_both_quarters():
    assert statistics.interquartile_mean([100, 1, 2, 3, 6, -50, 0, 9]).estimate == 3
