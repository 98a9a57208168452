"""Cases that other libraries have got wrong, and the promises about bad input."""

import pickle

import numpy as np
import pytest

from relive.base import nested
from relive.replay import Greedy, Proportional, Rank, Replay, Shuffled, Uniform

SAMPLERS = [Uniform(), Shuffled(), Proportional(), Rank(), Greedy()]


def add(replay, obs, reward=0.0, terminated=False, truncated=False, **keywords):
    """One step from `obs` to `obs + 1`; scalars for one environment, or lists for several."""
    obs = np.atleast_1d(np.asarray(obs, np.float32))
    reward, terminated, truncated = (
        np.resize(x, len(obs)) for x in (reward, terminated, truncated)
    )
    replay.add(obs, np.zeros(len(obs), int), reward, obs + 1, terminated, truncated, **keywords)


def transitions(replay):
    """{obs: (reward, next_obs, discount)} for all that can be drawn."""
    batch = replay.sample(2000)
    columns = (batch.obs, batch.reward, batch.next_obs, batch.discount)
    rows = np.stack(columns, axis=1).astype(float).round(4).tolist()
    return {obs: tuple(rest) for obs, *rest in rows}


def test_truncation_keeps_the_last_observation_and_bootstraps():
    replay = Replay(10, gamma=0.9, seed=0)
    add(replay, 0)
    add(replay, 1, truncated=True)
    add(replay, 10)
    assert transitions(replay)[1] == (0, 2, 0.9)


@pytest.mark.parametrize(("end", "discount"), [("truncated", 0.81), ("terminated", 0)])
def test_window_stops_at_the_end_of_its_episode(end, discount):
    replay = Replay(10, n_step=3, gamma=0.9, seed=0)
    add(replay, 0, 1)
    add(replay, 1, 2, **{end: True})
    add(replay, 2, 100)
    assert transitions(replay)[0] == (2.8, 2, discount)


def test_unannounced_reset_truncates():
    replay = Replay(10, n_step=3, gamma=0.9, seed=0)
    add(replay, 0, 1)
    assert not replay.can_sample(1)
    add(replay, 10, 100)
    assert transitions(replay) == {0: (1, 1, 0.9)}


def test_reset_only_steps_can_be_left_out():
    replay = Replay(10, num_envs=2, gamma=0.9, seed=0)
    for call in range(6):
        if call % 3 < 2:
            add(replay, call % 3, terminated=call % 3 == 1, env_ids=[1])
    assert len(replay) == 4
    assert transitions(replay) == {0: (0, 1, 0.9), 1: (0, 2, 0)}


def test_wrap_keeps_successors():
    replay = Replay(4, gamma=0.9, seed=0)
    for obs in range(6):
        add(replay, obs)
    assert transitions(replay) == {obs: (0, obs + 1, 0.9) for obs in (2, 3, 4, 5)}


def test_window_across_the_wrap():
    replay = Replay(4, n_step=3, gamma=0.9, seed=0)
    for obs, reward in enumerate([0, 0, 0, 1, 2, 3]):
        add(replay, obs, reward)
    assert transitions(replay)[3] == (5.23, 6, 0.729)


def test_environments_do_not_mix():
    replay = Replay(50, num_envs=2, n_step=2, gamma=0.9, seed=0)
    for obs in range(40):
        add(replay, [obs, 100 + obs], [1, 100])
    assert {reward for reward, _, _ in transitions(replay).values()} == {1.9, 190}


def test_every_step_of_an_episode_is_a_transition():
    replay = Replay(10, n_step=3, seed=0)
    for obs in range(5):
        add(replay, obs, terminated=obs == 4)
    assert sorted(transitions(replay)) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("sampler", [Uniform(), Proportional(), Rank()], ids=str)
@pytest.mark.parametrize("capacity", [1, 4095, 4096, 4097])
def test_every_draw_from_a_full_store_is_valid(sampler, capacity):
    replay = Replay(capacity, num_envs=100, sampler=sampler, seed=0)
    for first in range(0, 5000, 100):
        add(replay, range(first, first + 100))
    batch = replay.sample(50_000)
    assert np.array_equal(batch.obs, batch.ids)
    assert np.array_equal(batch.next_obs, batch.ids + 1)
    assert (batch.ids.min(), batch.ids.max()) == (5000 - capacity, 4999)


@pytest.mark.parametrize("sampler", SAMPLERS, ids=str)
def test_unfinished_windows_are_never_drawn(sampler):
    replay = Replay(1000, num_envs=32, n_step=20, sampler=sampler, seed=0)
    for obs in range(19):
        add(replay, [obs] * 32)
    with pytest.raises(ValueError, match="608 more that wait for their n-step window"):
        replay.sample(1)
    add(replay, 19, env_ids=[5])
    replay.update_priorities(np.arange(609), np.where(np.arange(609) == 5, 1e-8, 1e8))
    assert [replay.sample(1).ids[0] for _ in range(20)] == [5] * 20


def test_episodes_longer_than_an_environments_share():
    replay = Replay(100, num_envs=32, n_step=3, seed=0)
    for obs in range(50):
        add(replay, [obs] * 32)
    assert len(replay) == 100
    assert sorted(transitions(replay)) == [46, 47]


def nested_step(random, rows=3):
    def obs():
        return {
            "pixels": random.integers(256, size=(rows, 2, 5, 5), dtype=np.uint8),
            "parts": (random.random(rows).astype(np.float16), {7: random.random((rows, 2)) < 0.5}),
            "nothing": np.zeros((rows, 0)),
        }

    action = (random.integers(9, size=rows), random.random((4, rows)).T)
    step = {"obs": obs(), "action": action, "reward": random.random(rows), "next_obs": obs()}
    flags = {"terminated": np.zeros(rows, bool), "truncated": np.zeros(rows, bool)}
    return step | flags | {"extras": {"log_prob": np.full(rows, np.nan, np.float32)}}


@pytest.mark.parametrize("frame_stack", [None, {"pixels": 2}])
def test_nested_steps_come_back_byte_for_byte(frame_stack):
    replay = Replay(10, num_envs=3, frame_stack=frame_stack)
    step = nested_step(np.random.default_rng(0))
    reordered = step | {"obs": dict(reversed(step["obs"].items()))}
    replay.add(**step)
    replay.add(**pickle.loads(pickle.dumps(reordered)))  # As from another process: new dtypes.
    batch = replay.read(3)
    for part in "obs", "action", "next_obs", "extras":
        for (path, given), (same_path, held) in zip(
            nested.items(step[part]), nested.items(getattr(batch, part)), strict=True
        ):
            assert (path, given.dtype, given.shape) == (same_path, held.dtype, held.shape)
            assert given.tobytes() == held.tobytes()


@pytest.mark.parametrize("options", [{}, {"frame_stack": {"pixels": 5}, "stack_axis": -1}])
def test_a_batch_changes_only_when_passed_back(options):
    random = np.random.default_rng(0)
    replay, twin = (Replay(6, num_envs=3, seed=0, **options) for _ in range(2))
    batches = []
    for _ in range(3):
        step = nested_step(random)
        step["obs"]["pixels"] = step["next_obs"]["pixels"] = random.random((3, 4, 4, 5))
        for store in replay, twin:
            store.add(**step)
        batches.append((replay.sample(4), pickle.dumps(twin.sample(4))))
    for batch, expected in batches:
        np.testing.assert_equal(batch, pickle.loads(expected))
    assert replay.sample(4, out=batch) is batch
    np.testing.assert_equal(batch, twin.sample(4))
    with pytest.raises(ValueError, match="out must be a batch of 5"):
        replay.sample(5, out=batch)


GOOD = {
    "obs": np.zeros((2, 4, 20), np.float32),
    "action": np.zeros(2, np.int64),
    "reward": np.zeros(2),
    "next_obs": np.ones((2, 4, 20), np.float32),
    "terminated": np.zeros(2, bool),
    "truncated": np.zeros(2, bool),
}


@pytest.mark.parametrize("frame_stack", [None, 4])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"obs": np.zeros((2, 4, 21), np.float32)}, r"obs has shape \(2, 4, 21\)"),
        ({"obs": np.zeros((4, 20), np.float32)}, "obs has shape"),
        ({"obs": {"a": GOOD["obs"]}}, "obs must hold numbers"),
        ({"next_obs": np.zeros((2, 4, 20))}, "next_obs has dtype float64"),
        ({"action": np.zeros(3, np.int64)}, "action has shape"),
        ({"action": [0.5, 1]}, "action has dtype float64"),
        ({"action": [[0], [1, 2]]}, "action is not an array"),
        ({"action": None}, "action must hold numbers"),
        ({"reward": np.array([0, np.nan])}, r"reward\[1\] is nan"),
        ({"reward": np.array([np.inf, 0], np.float32)}, r"reward\[0\] is inf"),
        ({"reward": np.array([1e300, 0])}, "finite"),
        ({"reward": 1.0}, "reward has shape"),
        ({"terminated": [0, 2]}, "true or false"),
        ({"truncated": np.zeros((2, 1), bool)}, "truncated has shape"),
        ({"extras": {"x": np.zeros(2)}}, "extras has keys"),
        ({"env_ids": [0, 0]}, "different environments"),
        ({"env_ids": [0, 2]}, "from 0 to 1"),
        ({"env_ids": [-1, 0]}, "from 0 to 1"),
        ({"env_ids": [0.0, 1.0]}, "whole numbers"),
        ({"env_ids": [1]}, "obs has shape"),
    ],
)
def test_bad_step_is_named_and_changes_nothing(change, message, frame_stack):
    replay = Replay(3, num_envs=2, n_step=2, frame_stack=frame_stack, sampler=Proportional())
    replay.add(**GOOD)
    before = pickle.dumps(replay)
    with pytest.raises(ValueError, match=message):
        replay.add(**GOOD | change)
    assert pickle.dumps(replay) == before


def test_refused_first_step_fixes_no_shapes():
    replay = Replay(3, num_envs=2)
    with pytest.raises(ValueError, match="reward"):
        replay.add(**GOOD | {"reward": [np.nan, 0]})
    add(replay, [1, 2])
    assert replay.read().obs.tolist() == [1, 2]


def test_lists_and_masks_are_accepted():
    replay = Replay(3, num_envs=2)
    add(replay, [1, 2])
    replay.add([3], [4], [5], [6.5], [0], [1], env_ids=np.array([False, True]))
    assert [column.tolist() for column in replay.read(1)[:4]] == [[3], [4], [5], [6.5]]


@pytest.mark.parametrize("sampler", SAMPLERS, ids=str)
def test_bad_calls_change_nothing(sampler):
    replay = Replay(4, sampler=sampler)
    with pytest.raises(ValueError, match="the store is empty"):
        replay.sample(1)
    add(replay, 0)
    add(replay, 1)
    before = pickle.dumps(replay)
    for call, message in [
        (lambda: replay.update_priorities([0, 1], [5, np.nan]), r"td_errors\[1\] is nan"),
        (lambda: replay.update_priorities([0, 1], [5, np.inf]), "finite"),
        (lambda: replay.update_priorities([0, 2], [5, 5]), r"ids\[1\] is 2"),
        (lambda: replay.update_priorities([0, 1], [5]), "one error a step"),
        (lambda: replay.update_priorities([0.0], [5]), "whole numbers"),
        (lambda: replay.sample(0), "batch_size"),
        (lambda: replay.sample(1.5), "batch_size"),
        (lambda: replay.sample(1, beta=np.nan), "beta"),
        (lambda: replay.sample(1, out=()), "out must be"),
        (lambda: replay.sample_sequences(1, 0), "length"),
        (lambda: replay.keep_latest(-1), "count"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert pickle.dumps(replay) == before


@pytest.mark.parametrize(
    "options",
    [
        {"capacity": 0},
        {"num_envs": 0},
        {"n_step": 0},
        {"gamma": 1.5},
        {"frame_stack": 0},
        {"frame_stack": {"pixels": "4"}},
        {"sampler": Uniform},
        {"max_bytes": -1},
        {"seed": -1},
    ],
    ids=str,
)
def test_bad_setting_is_named(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        Replay(**{"capacity": 10} | options)


def test_size_is_known_before_the_first_step():
    replay = Replay(1000, num_envs=2, sampler=Proportional())
    replay.reserve(GOOD["obs"][:1], GOOD["action"][:1])
    size = replay.nbytes
    assert len(replay) == 0
    for _ in range(600):
        replay.add(**GOOD)
    assert replay.nbytes == size
    assert size == pytest.approx(1000 * (2 * 320 + 8 + 24 + 9), rel=0.01)


def test_store_beyond_the_machine_is_refused_unless_bounded():
    with pytest.raises(ValueError, match=r"needs 672,000\.0 GB of memory"):
        Replay(10**12, num_envs=2).add(**GOOD)
    bounded = Replay(10**12, num_envs=2, max_bytes=10_000)
    for _ in range(20):
        bounded.add(**GOOD)
    assert 8000 < bounded.nbytes <= 10_000
    assert len(bounded) == 13
    with pytest.raises(ValueError, match="max_bytes is 100, but"):
        Replay(10, num_envs=2, max_bytes=100).add(**GOOD)
