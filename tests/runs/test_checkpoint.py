import errno
import json
import os

import numpy as np
import pytest

from relive.base.errors import UsageError
from relive.runs.checkpoint import BLOCK, MANIFEST, read_checkpoint, write_checkpoint


def large(seed):
    return np.random.default_rng(seed).integers(256, size=2 * BLOCK + 5, dtype=np.uint8)


def files(folder):
    return {path.name: path.stat().st_ino for path in folder.iterdir()}


def test_every_ranks_state_comes_back(tmp_path):
    states = [
        {"big": large(0), "parts": (1, None, "a", [np.float32(2)]), 3: np.eye(3).T[::2]},
        {"empty": np.zeros((0, 4), bool), "huge": 2**100},
    ]
    assert list(read_checkpoint(tmp_path)) == []
    write_checkpoint(tmp_path, states)
    found = list(read_checkpoint(tmp_path))
    np.testing.assert_equal(found, states)
    assert found[0]["big"].flags.writeable


def test_only_changed_blocks_are_written_and_old_ones_go(tmp_path):
    array = large(0)
    write_checkpoint(tmp_path, [{"array": array}])
    (tmp_path / "notes.txt").touch()
    before = files(tmp_path)
    (tmp_path / ".relive-0123abcd.partial").touch()
    array[BLOCK] ^= 1
    write_checkpoint(tmp_path, [{"array": array}])
    assert len(files(tmp_path)) == len(before)
    assert len(files(tmp_path).items() - before.items()) == 2  # One block and the manifest.


@pytest.mark.parametrize("room", range(7))
def test_a_failed_write_changes_nothing(room, tmp_path, monkeypatch):
    write_checkpoint(tmp_path, [{"array": large(0)}])
    before, left = files(tmp_path), iter(range(room))

    def fsync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        write_checkpoint(tmp_path, [{"array": large(1)}])
    assert files(tmp_path) == before
    assert np.array_equal(next(read_checkpoint(tmp_path))["array"], large(0))


def edit_manifest(**changes):
    def edit(folder):
        manifest = json.loads((folder / MANIFEST).read_text())
        (folder / MANIFEST).write_text(json.dumps(manifest | changes))

    return edit


def block(folder):
    return next(path for path in folder.iterdir() if path.name != MANIFEST)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: block(folder).unlink(), "missing or altered"),
        (lambda folder: block(folder).write_bytes(b"x"), "missing or altered"),
        (lambda folder: (folder / MANIFEST).write_text('{"format": 1, "ra'), "damaged"),
        (edit_manifest(format=3), "Upgrade"),
        (edit_manifest(small=["../config.toml"]), "missing or altered"),
        (edit_manifest(ranks=[]), "damaged"),
    ],
)
def test_damage_is_named(damage, message, tmp_path):
    write_checkpoint(tmp_path, [{"array": np.arange(5)}])
    damage(tmp_path)
    with pytest.raises(UsageError, match=message):
        list(read_checkpoint(tmp_path))
