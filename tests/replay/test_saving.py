import gc
import json
import signal
import struct
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest

from relive.base.errors import UsageError
from relive.base.state import Stateful, decode, encode
from relive.replay import Greedy, Proportional, Rank, Replay, Shuffled, TaskReplay, Uniform

FILM = (np.arange(2 * 300 * 120).reshape(2, 300, 3, 40) ** 2 % 97 < 9).astype(np.uint8)
FILM[:, :, 1:] = 5


def make(sampler=Proportional(), **options):  # noqa: B008
    settings = {"num_envs": 2, "n_step": 3, "frame_stack": {"pixels": 4}, "seed": 0} | options
    return Replay(37, sampler=sampler, **settings)


def play(replay, times):
    """Add, sample and update; returns the batches."""
    batches = []
    for t in times:
        obs, next_obs = ({"pixels": FILM[:, u : u + 4], "time": [u, u]} for u in (t, t + 1))
        replay.add(obs, [0, 1], [t, -t], next_obs, [t % 11 == 0, False], [False, t % 17 == 0])
        if replay.can_sample(5):
            batches.append(replay.sample(5))
            replay.update_priorities(batches[-1].ids[:3], np.sin(batches[-1].ids[:3] + t) * 3)
    return batches


def through_file(replay, path):
    replay.save(path)
    return Replay.load(path)


def through_state(replay, _):
    twin = make(replay._options.sampler, seed=1)
    twin.load_state_dict(replay.state_dict())
    return twin


def through_checkpoint(replay, _):
    arrays = []
    text = json.dumps(encode(replay.state_dict(), lambda a: arrays.append(a) or len(arrays) - 1))
    twin = make(replay._options.sampler, seed=1)
    play(twin, range(3))
    twin.load_state_dict(decode(json.loads(text), lambda index: arrays[index].copy()))
    return twin


@pytest.mark.parametrize(
    "sampler", [Uniform(), Shuffled(), Proportional(), Rank(), Greedy(), Greedy(4)], ids=str
)
@pytest.mark.parametrize("restored", [through_file, through_state, through_checkpoint])
@pytest.mark.parametrize("steps", [0, 7, 60])
def test_restored_store_goes_on_like_its_twin(sampler, restored, steps, tmp_path):
    replay = make(sampler)
    assert isinstance(replay, Stateful)
    play(replay, range(steps))
    twin = restored(replay, tmp_path / "new folder" / "store")
    later = range(steps, steps + 100)
    for ours, theirs in zip(play(replay, later), play(twin, later), strict=True):
        assert encode(ours, np.ndarray.tobytes) == encode(theirs, np.ndarray.tobytes)
    assert twin.nbytes == replay.nbytes


def test_file_of_format_version_1_still_loads():
    loaded, twin = Replay.load(Path(__file__).with_name("version1.replay")), make()
    play(twin, range(60))
    for replay in loaded, twin:
        play(replay, range(60, 65))
    np.testing.assert_equal(loaded.read(), twin.read())


def test_state_of_another_store_is_refused():
    with pytest.raises(UsageError, match="saved with n_step=2, not 3"):
        make().load_state_dict(make(n_step=2).state_dict())


@pytest.mark.parametrize("frame_stack", [None, 1])
def test_saving_and_loading_do_not_double_memory(frame_stack, tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(1001, 1, 5000), dtype=np.uint8)
    replay = Replay(1200, frame_stack=frame_stack)
    for t in range(1000):
        replay.add(frames[t], [0], [0], frames[t + 1], [False], [False])
    gc.collect()  # Empties Python's free lists, whose objects would be reused without a trace.
    tracemalloc.start()
    loaded = through_file(replay, tmp_path / "store")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.15 * replay.nbytes
    assert (tmp_path / "store").stat().st_size < 1.01 * replay.nbytes
    assert np.array_equal(loaded.read().obs, frames[:-1, 0])


@pytest.fixture
def saved(tmp_path):
    replay = make()
    play(replay, range(60))
    replay.save(tmp_path / "store")
    return tmp_path / "store"


SAVE_ONTO_FULL_DISK = """
import resource, signal, sys
from relive.replay import Replay
replay = Replay.load(sys.argv[1])
replay.keep_latest(1)
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
replay.save(sys.argv[1])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize("killed", [False, True])
def test_interrupted_save_leaves_the_previous_file(saved, killed):
    before = saved.read_bytes()
    command = [sys.executable, "-c", SAVE_ONTO_FULL_DISK, saved, "SIG_DFL" if killed else "SIG_IGN"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert saved.read_bytes() == before
    if killed:
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert "File too large" in result.stderr
        assert list(saved.parent.iterdir()) == [saved]


def test_every_truncation_and_flipped_bit_is_noticed(saved):
    whole = saved.read_bytes()
    for position in [*range(24), *range(24, len(whole), 101), len(whole) - 1]:
        saved.write_bytes(whole[:position])
        with pytest.raises(UsageError, match="truncated"):
            Replay.load(saved)
        saved.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        with pytest.raises(UsageError, match=r"damaged|truncated|newer|not a replay store"):
            Replay.load(saved)


def test_other_files_are_named(saved):
    with pytest.raises(UsageError, match="holds a replay store, not a task replay store"):
        TaskReplay.load(saved)
    whole = saved.read_bytes()
    saved.write_bytes(whole[:8] + struct.pack("<I", 2) + whole[12:])
    with pytest.raises(UsageError, match="format version 2, newer"):
        Replay.load(saved)
    saved.write_text("step,reward\n")
    with pytest.raises(UsageError, match="is not a replay store"):
        Replay.load(saved)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"capacity", 37', b'"capacity", 37000000000000', "GB of memory"),
        (b'"capacity", 37', b'"capacity", 36', "damaged"),
        (b'"num_envs", 2', b'"num_envs", 2000000000000', "num_envs must be"),
        (b'"<u8", [1]', b'"<u8", [1000000000000]', "header claims 8,000,000,0"),
        (b'"<u8", [1]', b'"|O", [1]', "damaged"),
        (b"[4, 3, 40]", b"[4, 30000000, 40000000]", "1 GiB"),
        (b'["<i8", []]', b'["|O", []]', "cannot have dtype"),
        (b'"proportional"', b'"os.system"', "damaged"),
        (b'"rows"', b'"columns"', "damaged"),
        (b'"state": ', b'"state": ' + b"[" * 100_000, "damaged"),
    ],
    ids=range(10),
)
def test_absurd_header_is_refused_before_allocating(saved, old, new, message):
    whole = saved.read_bytes()
    end = 20 + struct.unpack_from("<I", whole, 12)[0]
    assert old in whole[20:end]
    header = whole[20:end].replace(old, new)
    lengths = struct.pack("<II", len(header), zlib.crc32(header))
    saved.write_bytes(whole[:12] + lengths + header + whole[end:])
    tracemalloc.start()
    with pytest.raises(UsageError, match=message):
        Replay.load(saved)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2_000_000


def words(array):
    """A saved array as the 32-bit numbers that its links are made of."""
    return array.reshape(-1).view(np.int32)


def copied_state(replay):
    arrays = []
    encoded = encode(replay.state_dict(), lambda array: arrays.append(array) or len(arrays) - 1)
    return decode(encoded, lambda index: arrays[index].copy())


@pytest.mark.parametrize(
    ("part", "word", "value"),
    [
        ("logs", 0, 1 << 30),  # The start of a log, beyond the pool.
        ("logs", 2, 0),  # Its end.
        ("logs", 4, 1 << 20),  # Its key frame.
        ("recent", 0, 0),
        ("free", 0, 0),
        ("horizons", 0, 77),
        ("rows", 2, 50),  # The distance to the next step of the episode.
        ("rows", 6, 1 << 30),  # The reference to obs.
        ("latest", 0, 1 << 20),
    ],
)
def test_forged_links_are_refused(part, word, value):
    replay = make()
    play(replay, range(60))
    state = copied_state(replay)
    words((state["storage"] | state["storage"]["frames"][0])[part])[word] = value
    with pytest.raises(UsageError, match="damaged: the links between its"):
        make().load_state_dict(state)


@pytest.mark.parametrize("sampler", [Shuffled(), Proportional(), Greedy()], ids=str)
def test_a_forged_store_is_refused_or_safe_to_use(sampler):
    replay, rng, refused = make(sampler), np.random.default_rng(0), 0
    play(replay, range(60))
    replay.keep_latest(25)
    for _ in range(150):
        state, twin = copied_state(replay), make(sampler)
        storage = state["storage"]
        frames = storage["frames"][0]
        saved = [*storage.values(), *frames.values(), *storage["sampler"].values()]
        arrays = [array for array in saved + frames["chunks"] if isinstance(array, np.ndarray)]
        target = words(arrays[rng.integers(len(arrays))])
        target[rng.integers(len(target))] += rng.choice([-1, 1, 5, 256, 4096, 1 << 28])
        try:
            twin.load_state_dict(state)
        except UsageError:
            refused += 1
            continue
        play(twin, range(60, 80))
        np.testing.assert_array_equal(twin.read(2).obs["pixels"], FILM[:, 79:83])
    assert 20 < refused < 130  # Both outcomes were tried.


BEYOND_THE_LIMIT = """
import resource, numpy as np
from relive.replay import Replay
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
Replay(600_000).reserve(np.zeros((1, 1000), np.uint8), [0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_a_store_beyond_the_limit_of_the_process_is_explained():
    result = subprocess.run(
        [sys.executable, "-c", BEYOND_THE_LIMIT], capture_output=True, text=True
    )
    assert "UsageError: A store of 600,000 such steps needs" in result.stderr
