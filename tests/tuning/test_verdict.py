import math

import numpy as np
import pytest

from relive.tuning.verdict import compare


def test_students_own_example_is_significant():
    # R's `t.test(extra ~ group, sleep, paired = TRUE)` gives 0.7001 to 2.4599.
    first = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    second = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    verdict = compare(dict(enumerate(first)), dict(enumerate(second)))
    assert verdict.gain.estimate == pytest.approx(1.58)
    assert verdict.noise >= 1.58 - 0.7001
    assert verdict.significant


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
def test_equal_settings_pass_for_better_at_most_once_in_forty(seeds):
    scores = np.random.default_rng(0).normal(size=(1_000, 2, seeds)).tolist()
    verdicts = [compare(dict(enumerate(one)), dict(enumerate(other))) for one, other in scores]
    assert np.mean([one.significant for one in verdicts]) <= 0.025


def test_one_seed_proves_nothing():
    verdict = compare({1: 0.0, 2: 0.0}, {1: 100.0})
    assert (verdict.significant, verdict.noise) == (False, math.inf)


def test_a_winner_that_fails_more_often_is_not_kept():
    assert not compare({1: 0.0, 2: 0.0, 3: 0.0}, {1: 9.0, 2: 9.0, 3: None}).significant
    assert compare({1: None, 2: 0.0, 3: 0.0, 4: 0.0}, {1: 9.0, 2: 9.0, 3: None, 4: 9.0}).significant
    assert compare({1: 0.0}, {1: None}) is None
