import numpy as np
import pytest

from relive.replay import Greedy, Proportional, Rank, Replay, Shuffled, Uniform


def add(replay, count):
    zeros = np.zeros(count)
    replay.add(zeros, zeros, zeros, zeros, zeros, zeros, env_ids=range(count))


def store(sampler, priorities, capacity=None):
    count = len(priorities)
    replay = Replay(capacity or count, num_envs=count, sampler=sampler, seed=0)
    add(replay, count)
    replay.update_priorities(np.arange(count), priorities)
    return replay


def assert_shares(replay, expected, draws=200_000):
    expected = np.array(expected) / np.sum(expected)
    shares = np.bincount(replay.sample(draws).ids, minlength=len(expected)) / draws
    assert (np.abs(shares - expected) <= 4.5 * np.sqrt(expected / draws)).all()


def test_uniform_shares():
    assert_shares(store(Uniform(), [1, 5, 9]), [1, 1, 1])


def test_proportional_shares():
    assert_shares(store(Proportional(alpha=1), [1, 1, 2]), [0.25, 0.25, 0.5])
    assert_shares(store(Proportional(alpha=0.5), np.arange(1, 101) ** 2), np.arange(1, 101))


@pytest.mark.parametrize("alpha", [0, 0.7, 1, 3])
def test_rank_shares(alpha):
    ranks = np.random.default_rng(0).permutation(30) + 1.0
    assert_shares(store(Rank(alpha=alpha), 1000 / ranks**3), ranks**-alpha)


@pytest.mark.parametrize(
    ("sampler", "beta", "weights"),
    [
        (Proportional(alpha=1, beta=0.5), None, [1, 1 / 2, 1 / 4]),
        (Proportional(alpha=1, beta=0.5), 1, [1, 1 / 4, 1 / 16]),
        (Proportional(alpha=1, beta=0.5), 0, [1, 1, 1]),
        (Rank(alpha=1, beta=1), None, [1, 2 / 3, 1 / 3]),
    ],
)
def test_importance_weights(sampler, beta, weights):
    batch = store(sampler, [1, -4, 16]).sample(500, beta=beta)
    np.testing.assert_allclose(batch.weight, np.array(weights)[batch.ids], rtol=1e-6)


def test_rows_of_a_large_batch_are_in_no_order():
    ids = store(Proportional(), np.ones(1000)).sample(8192).ids
    assert abs(np.corrcoef(ids, np.arange(8192))[0, 1]) < 0.05


def test_sums_do_not_drift_into_empty_rows():
    random, replay = np.random.default_rng(0), store(Proportional(alpha=1), np.ones(100), 500)
    for _ in range(100):
        ids = random.integers(100, size=10_000)
        replay.update_priorities(ids, 10 ** random.uniform(-8, 8, 10_000))
    replay.update_priorities(np.arange(100), np.zeros(100))
    assert_shares(replay, np.ones(100))


def test_new_step_enters_at_the_highest_priority_so_far():
    replay = store(Proportional(alpha=1), [8, 1], capacity=3)
    replay.update_priorities([0], [1])
    add(replay, 1)
    assert_shares(replay, [1, 1, 8])


def test_update_for_an_overwritten_step_is_ignored():
    replay = store(Proportional(alpha=1), [1, 1, 1])
    add(replay, 1)
    replay.update_priorities([0], [97])
    add(replay, 1)
    assert_shares(replay, [0, 0, 1, 1, 1])


def test_greedy_takes_out_and_puts_back():
    replay = Replay(10, num_envs=3, sampler=Greedy())
    add(replay, 3)
    assert replay.sample(2).ids.tolist() == [2, 1]
    replay.update_priorities([2, 1], [2, 1])
    assert replay.sample(3).ids.tolist() == [0, 2, 1]
    replay.update_priorities([0], [0])
    assert replay.sample(3).ids.tolist() == [2, 1, 0]
    with pytest.raises(ValueError, match="needs at least 4"):
        replay.sample(4)


@pytest.mark.parametrize("drift", [0, 1, -1])
def test_order_stays_exact_through_splits_and_packing(drift):
    random, capacity = np.random.default_rng(0), 3000
    replay, priorities = store(Greedy(), np.ones(capacity)), np.ones(capacity)
    for turn in range(60):
        add(replay, 200)
        priorities = np.append(priorities, [np.inf] * 200)
        held = np.arange(len(priorities) - capacity, len(priorities))
        ids = random.choice(held, 1000, replace=False)
        priorities[ids] = 1000 + 10 * drift * turn + random.integers(20, size=1000)
        replay.update_priorities(ids, priorities[ids])
        expected = held[np.lexsort((held, priorities[held]))][::-1]
        assert np.array_equal(replay.sample(capacity).ids, expected)


def test_shuffled_passes_are_whole_and_differ():
    replay = store(Shuffled(), np.ones(10))
    passes = np.concatenate([replay.sample(4).ids for _ in range(500)]).reshape(-1, 10)
    assert (np.sort(passes) == np.arange(10)).all()
    assert len(np.unique(passes, axis=0)) > 195


@pytest.mark.parametrize("aging", [0.5, 4, 40])
def test_aging_draws_what_doubling_every_priority_would(aging):
    rng, count, size = np.random.default_rng(0), 50, 5
    priorities = rng.exponential(size=count)
    replay = store(Greedy(aging), priorities)
    for _ in range(100):
        ids = replay.sample(size).ids
        assert ids.tolist() == np.argsort(-priorities)[:size].tolist()
        priorities *= 2 ** (aging * size / count)
        priorities[ids] = rng.exponential(size=size)
        replay.update_priorities(ids, priorities[ids])


@pytest.mark.parametrize(("aging", "drawn"), [(0, 4), (4, 20)])
def test_only_aging_gets_past_steps_whose_error_never_falls(aging, drawn):
    errors = np.where(np.arange(20) < 4, 1.0, 0.0)
    replay, seen = store(Greedy(aging), errors), set()
    for _ in range(40):
        seen.update(ids := replay.sample(4).ids)
        replay.update_priorities(ids, errors[ids])
    assert len(seen) == drawn
