import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from relive.replay import Proportional, Replay


def game(count, shape=(84, 84), seed=0):
    """Frames of a sprite that wanders over a background."""
    random = np.random.default_rng(seed)
    frames = np.repeat(random.integers(200, size=(1, *shape), dtype=np.uint8), count, axis=0)
    corners = np.abs(random.integers(-2, 3, size=(count, 2)).cumsum(axis=0)) % (shape[0] - 4)
    for frame, (y, x) in zip(frames, corners, strict=True):
        frame[y : y + 4, x : x + 4] = 255
    return frames


def noise(count, shape=(84, 84), seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, *shape), dtype=np.uint8)


def stacked(frames, depth=4):
    return np.moveaxis(sliding_window_view(frames, depth, axis=0), -1, 1)


def add(replay, stacks, t, env=0, truncated=False):
    """Step `t` of a film, with `t` as its action."""
    replay.add(stacks[t][None], [t], [0], stacks[t + 1][None], [False], [truncated], env_ids=[env])


def assert_holds(replay, stacks):
    held = replay.read()
    assert held.obs.tobytes() == stacks[held.action].tobytes()
    assert held.next_obs.tobytes() == stacks[held.action + 1].tobytes()


@pytest.mark.parametrize(
    ("shape", "dtype", "depth", "axis"),
    [
        ((84, 84), np.uint8, 4, -1),
        ((21, 21, 3), np.uint8, 2, 2),
        ((9, 7), np.float32, 40, 0),
        ((600, 601), np.uint8, 2, 0),
        ((33, 33), np.bool_, 3, 1),
    ],
)
def test_any_frame_comes_back(shape, dtype, depth, axis):
    frames = (game(60 + depth, shape) % 7).astype(dtype)
    stacks = np.moveaxis(stacked(frames, depth), 1, axis + 1 if axis >= 0 else axis)
    replay = Replay(25, frame_stack=depth, stack_axis=axis)
    for t in range(60):
        add(replay, stacks, t)
    assert_holds(replay, stacks)


def test_stacks_of_several_keys_share_max_bytes():
    films = {"front": stacked(game(300), 4), "back": stacked(noise(300, (20, 20)), 2)}
    replay = Replay(1000, frame_stack={"front": 4, "back": 2}, max_bytes=200_000)
    for t in range(290):
        obs, next_obs = ({key: film[[u]] for key, film in films.items()} for u in (t, t + 1))
        replay.add(obs, [t], [0], next_obs, [False], [False])
    held = replay.read()
    assert replay.nbytes <= 200_000
    assert 10 < len(replay) < 290
    for key, film in films.items():
        assert np.array_equal(held.next_obs[key], film[held.action + 1])


def test_smallest_max_bytes_still_holds_the_latest_step():
    stacks = stacked(noise(40))
    replay = Replay(1000, frame_stack=4, max_bytes=130_000)
    for t in range(0, 35, 5):  # No stack shares a frame with the step before.
        add(replay, stacks, t)
        assert replay.read().action.tolist() == [t]
        assert_holds(replay, stacks)
    assert replay.nbytes <= 130_000


def test_unstacked_images_are_compressed_at_depth_one():
    frames, replay = game(1001, (64, 64, 3)), Replay(1000, frame_stack=1)
    for t in range(1000):
        add(replay, frames, t)
    assert_holds(replay, frames)
    assert replay.nbytes < frames.nbytes / 20


@pytest.mark.parametrize("padding", ["constant", "edge"])
def test_first_stack_holds_no_frame_of_the_episode_before(padding):
    episodes = [np.pad(game(4, seed=seed), [(3, 0), (0, 0), (0, 0)], padding) for seed in (0, 1)]
    stacks = np.concatenate([stacked(frames) for frames in episodes])
    replay = Replay(10, frame_stack=4)
    for t in 0, 1, 2, 4, 5, 6:
        add(replay, stacks, t, truncated=t == 2)
    assert_holds(replay, stacks)


@pytest.mark.parametrize(("film", "most"), [(game, 0.04), (noise, 1.1)])
def test_memory_is_small_and_flat_however_unevenly_environments_add(film, most):
    capacity, stacks = 1000, stacked(film(3000))
    replay = Replay(capacity, num_envs=4, frame_stack=4, sampler=Proportional())
    times, sizes = [0, 500, 1000, 1500], []
    for step in range(10 * capacity):
        env = 3 if step == 0 else 2 if step % 700 == 0 else 1 if step % 20 == 0 else 0
        add(replay, stacks, times[env], env)
        times[env] = (times[env] + 1) % (len(stacks) - 1)
        sizes.append(replay.nbytes)
    assert_holds(replay, stacks)
    assert sizes[-1] <= most * capacity * 84 * 84
    assert sizes[-1] <= 1.1 * sizes[2 * capacity]


def test_nbytes_counts_everything():
    stacks = stacked(game(3000))
    add(Replay(10, frame_stack=4, sampler=Proportional()), stacks, 0)  # Loads the kernels.
    tracemalloc.start()
    replay = Replay(2000, frame_stack=4, sampler=Proportional())
    for t in range(2900):
        add(replay, stacks, t)
    replay.sample(32)
    snapshot = tracemalloc.take_snapshot()
    tracemalloc.stop()
    arrays = snapshot.filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
    assert replay.nbytes == pytest.approx(sum(trace.size for trace in arrays.traces), rel=0.005)


def test_max_bytes_holds_when_frames_stop_compressing():
    stacks = stacked(np.concatenate([game(1000), noise(300), game(1000)]))
    replay, lengths = Replay(10**6, frame_stack=4, max_bytes=500_000), []
    for t in range(len(stacks) - 1):
        add(replay, stacks, t)
        assert replay.nbytes <= 500_000
        lengths.append(len(replay))
        if t % 500 == 290:
            assert_holds(replay, stacks)
    assert lengths[990] == 991
    assert 35 < lengths[1290] < 70
    assert lengths[-1] > 1000


def test_frame_stack_that_does_not_fit_the_observation_is_explained():
    obs = {"pixels": np.zeros((1, 84, 84, 4), np.uint8), "action_mask": np.ones((1, 6), bool)}
    for options, message in [
        ({"frame_stack": {"pixels": 4}}, "set stack_axis"),
        ({"frame_stack": 4, "stack_axis": -1}, r"action_mask.*name the stacked keys"),
        ({"frame_stack": {"pixel": 4}}, "Did you mean 'pixels'"),
        ({"frame_stack": {"pixels": {"left": 4}}}, "obs has an array there"),
    ]:
        with pytest.raises(ValueError, match=message):
            Replay(10, **options).add(obs, [0], [0], obs, [False], [False])
