import os
import time

import pytest

from relive.base import files
from relive.base.errors import UsageError


@pytest.mark.parametrize(
    ("content", "replaceable"),
    [
        (b"", True),
        (f"<!-- {files.SIGNATURE} -->".encode(), True),
        (b"<h1>My thesis</h1>", False),
        (b"A long paper. " * 400 + files.SIGNATURE.encode(), False),
    ],
    ids=["empty", "signed", "foreign", "quoting an output"],
)
def test_only_an_earlier_output_is_replaced_unasked(tmp_path, content, replaceable):
    path = tmp_path / "report.html"
    files.require_replaceable(path, overwrite=False)
    path.write_bytes(content)
    files.require_replaceable(path, overwrite=True)
    if replaceable:
        files.require_replaceable(path, overwrite=False)
    else:
        with pytest.raises(UsageError, match="--overwrite"):
            files.require_replaceable(path, overwrite=False)


def test_a_folder_is_never_replaced(tmp_path):
    with pytest.raises(UsageError, match="is a folder"):
        files.require_replaceable(tmp_path, overwrite=True)


def test_only_relives_own_partial_files_are_removed(tmp_path):
    theirs = {tmp_path / ".thesis.partial", tmp_path / ".relive-notes.partial"}
    for path in theirs:
        path.touch()
    killed = files.atomic_write(tmp_path / "weights")
    killed.__enter__().close()
    assert len(list(tmp_path.iterdir())) == 3
    files.remove_partial_files(tmp_path)
    assert set(tmp_path.iterdir()) == theirs


@pytest.mark.parametrize("refusals", [3, 1000])
def test_a_file_that_a_reader_holds_is_waited_for(tmp_path, monkeypatch, refusals):
    path = tmp_path / "weights"
    path.write_bytes(b"old")
    pauses, replace = [], os.replace

    def as_on_windows(source, target):
        if len(pauses) < refusals:
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    def write():
        with files.atomic_write(path) as file:
            file.write(b"new")

    monkeypatch.setattr(os, "replace", as_on_windows)
    monkeypatch.setattr(time, "sleep", pauses.append)
    if refusals == 3:
        write()
    else:
        with pytest.raises(PermissionError):
            write()
        assert 5 < sum(pauses) < 20
    assert path.read_bytes() == (b"new" if refusals == 3 else b"old")
    assert list(tmp_path.iterdir()) == [path]
