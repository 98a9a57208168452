"""Writing files so that a crash never leaves half of one, and none of the user's is lost."""

import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from relive.base.errors import UsageError

PathLike: TypeAlias = str | os.PathLike[str]

SIGNATURE = "Written by relive"
"""What an output carries in its metadata, so that a later command may replace it."""
_SIGNED_WITHIN = 4096
PARTIAL_SUFFIX = ".partial"
_PARTIAL_PREFIX = ".relive-"
# On Windows a file cannot be replaced while a reader, such as a virus scanner, has it open.
_PAUSES_BEFORE_RETRY = tuple(0.01 * 2**attempt for attempt in range(10))


def is_signed(path: Path) -> bool:
    """Whether `SIGNATURE` is in the first 4 KiB, where most formats keep their metadata."""
    with path.open("rb") as file:
        return SIGNATURE.encode() in file.read(_SIGNED_WITHIN)


def require_replaceable(
    path: PathLike, *, overwrite: bool, is_own: Callable[[Path], bool] = is_signed
) -> None:
    """Refuse to write over a file that relive did not write. Call it before the work begins.

    Args:
        path: Where an output is to go.
        overwrite: The user has allowed any file there to be replaced.
        is_own: Whether an existing file, which is not empty, is an earlier output.
    """
    target = Path(path)
    if not target.exists():
        return
    if not target.is_file():
        kind = "a folder" if target.is_dir() else "not a regular file"
        raise UsageError(f"{target} is {kind}. Name a file to write.")
    if not overwrite and target.stat().st_size and not is_own(target):
        raise UsageError(
            f"{target} exists, and is not marked as written by relive. "
            "Name another file, or replace it with --overwrite."
        )


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A file that replaces `path` once the block has ended well, and vanishes otherwise."""
    target = Path(path)
    partial = target.with_name(f"{_PARTIAL_PREFIX}{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)
    _sync_folder(target.parent)


def write_output(path: PathLike, content: bytes) -> None:
    """Write a file that the user named, atomically, and any folders that it lacks."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(content)


def remove_partial_files(folder: Path) -> None:
    """Delete what `atomic_write` left in a folder when its process was killed."""
    for leftover in folder.glob(f"{_PARTIAL_PREFIX}{'[0-9a-f]' * 8}{PARTIAL_SUFFIX}"):
        leftover.unlink(missing_ok=True)


def _replace(source: Path, target: Path) -> None:
    for pause in _PAUSES_BEFORE_RETRY:
        try:
            source.replace(target)
        except PermissionError:
            time.sleep(pause)
        else:
            return
    source.replace(target)


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut. Windows cannot open a folder, and needs no such step."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
