import imageio_ffmpeg
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageSequence

from relive.agents.animation import animation
from relive.base.errors import UsageError


def write(path, frames, fps):
    with animation(path, fps) as add:
        for frame in frames:
            add(frame)


def shown(path):
    """What a GIF shows in each hundredth of a second."""
    with Image.open(path) as film:
        assert film.info["loop"] == 0
        frames = [
            (np.array(f.convert("RGB")), f.info["duration"]) for f in ImageSequence.Iterator(film)
        ]
    assert min(duration for _, duration in frames) >= 20, "browsers would slow this frame down"
    return [frame for frame, duration in frames for _ in range(duration // 10)]


def painted(count, seed):
    """Frames that each change a random rectangle of the last, or nothing."""
    rng, canvas = np.random.default_rng(seed), np.zeros((9, 13, 3), np.uint8)
    for _ in range(count):
        top, left, height, width = rng.integers(9), rng.integers(13), *rng.integers(4, size=2)
        patch = canvas[top : top + height, left : left + width]
        patch[:] = rng.integers(256, size=patch.shape)
        yield canvas  # The same buffer again, as many environments give it.


@settings(max_examples=30)
@given(st.integers(1, 20), st.sampled_from([4, 25, 50]), st.integers(0, 999))
def test_a_gif_shows_exactly_the_frames_at_their_times(tmp_path_factory, count, fps, seed):
    path = tmp_path_factory.mktemp("film") / "a.gif"
    write(path, painted(count, seed), fps)
    wanted = [frame.copy() for frame in painted(count, seed) for _ in range(100 // fps)]
    np.testing.assert_array_equal(shown(path), wanted)


@pytest.mark.parametrize("fps", [30, 60, 240])
def test_a_gif_keeps_its_pace_at_rates_that_it_cannot_express(tmp_path, fps):
    write(tmp_path / "a.GIF", painted(fps, 0), fps)
    frames = shown(tmp_path / "a.GIF")
    assert len(frames) == pytest.approx(100, abs=2)
    np.testing.assert_array_equal(frames[-1], list(painted(fps, 0))[-1])


def test_a_gif_is_written_as_the_frames_come(tmp_path):
    rng = np.random.default_rng(0)
    with animation(tmp_path / "a.gif", 30) as add:
        for _ in range(20):
            add(rng.integers(256, size=(64, 64, 3)))
        (partial,) = tmp_path.iterdir()
        early = partial.stat().st_size
    assert early > 0.8 * (tmp_path / "a.gif").stat().st_size


def test_an_mp4_has_every_frame_even_of_odd_or_changing_size(tmp_path):
    frames = [np.full((33 + index, 47, 3), (20 * index, 0, 200), np.uint8) for index in range(10)]
    write(tmp_path / "a.mp4", frames, 12.5)
    about, *raw = imageio_ffmpeg.read_frames(tmp_path / "a.mp4")
    assert (about["size"], about["fps"]) == ((48, 34), 12.5)
    found = [np.frombuffer(frame, np.uint8).reshape(34, 48, 3)[10, 10] for frame in raw]
    np.testing.assert_allclose(np.int64(found), [frame[0, 0] for frame in frames], atol=6)


@pytest.mark.parametrize(
    ("name", "frames", "fps", "cause"),
    [
        ("a.avi", [], 30, r"\.gif or \.mp4"),
        ("a.gif", [], 0, "fps must be"),
        ("a.mp4", [], 30, "no frame"),
        ("a.gif", [np.zeros((8, 8, 3))], 30, "not float64"),
        ("a.mp4", [np.zeros((8, 8, 3), np.uint8), np.zeros((3, 8, 8), int)], 30, r"\[3, 8, 8\]"),
    ],
)
def test_a_refused_film_leaves_the_old_file(tmp_path, name, frames, fps, cause):
    (tmp_path / name).write_text("old")
    with pytest.raises(UsageError, match=cause):
        write(tmp_path / name, frames, fps)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
