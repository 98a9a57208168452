"""Each rank's state in a folder: blocks named by their content, and one atomic manifest.

Large arrays are cut into blocks, and the small ones are joined into one more large array. A block
that is there already is not written again, so the settled part of a store costs one write in all.
"""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from relive.base.errors import UsageError
from relive.base.files import atomic_write, remove_partial_files
from relive.base.nested import Array
from relive.base.state import State, decode, encode
from relive.runs import migrate

MANIFEST = "manifest.json"
BLOCK = 4 << 20
_SMALL = 256 << 10
_BLOCK_NAME = re.compile("[0-9a-f]{32}")
Header: TypeAlias = dict[str, Any]
"""JSON values that can be read without the states."""


def write_checkpoint(folder: Path, states: Iterable[State], header: Header | None = None) -> None:
    """Until this has succeeded, the folder's last checkpoint stays whole."""
    folder.mkdir(exist_ok=True)
    remove_partial_files(folder)
    present = {path.name for path in folder.iterdir() if _BLOCK_NAME.fullmatch(path.name)}
    needed: set[str] = set()
    small = bytearray()

    def write_blocks(content: memoryview) -> list[str]:
        names = []
        for start in range(0, len(content), BLOCK):
            block = content[start : start + BLOCK]
            names.append(name := _name(block))
            is_new = name not in present and name not in needed
            needed.add(name)  # Before the write, so that a failure after its rename removes it.
            if is_new:
                with atomic_write(folder / name) as file:
                    file.write(block)
        return names

    def store(array: Array) -> dict[str, Any]:
        reference = {"dtype": array.dtype.str, "shape": array.shape}
        if array.nbytes > _SMALL:
            return reference | {"blocks": write_blocks(_bytes(array))}
        small.extend(_bytes(array))
        return reference | {"offset": len(small) - array.nbytes}

    content = None
    try:
        encoded = [encode(state, store) for state in states]
        joined = write_blocks(memoryview(small))
        manifest = {
            "format": migrate.FORMAT_VERSION,
            "ranks": encoded,
            "small": joined,
            "header": header,
        }
        content = json.dumps(manifest | {"checksum": _checksum(manifest)}).encode()
        with atomic_write(folder / MANIFEST) as file:
            file.write(content)
    except OSError:
        if not (folder / MANIFEST).exists() or (folder / MANIFEST).read_bytes() != content:
            _remove(folder, needed - present)  # On a full disk, give the space back.
        raise
    _remove(folder, present - needed)


def read_checkpoint(folder: Path) -> Iterator[State]:
    """The states of the last checkpoint that was committed, if any, read one at a time."""
    if not (folder / MANIFEST).exists():
        return
    with _reporting_damage(folder):
        manifest = _read_manifest(folder)
        small = b"".join(_read_block(folder, name) for name in manifest["small"])
        if not manifest["ranks"]:
            raise ValueError("it holds no state")
        for encoded in manifest["ranks"]:
            state = decode(encoded, lambda entry: _load(folder, small, entry))
            yield migrate.rank_state(state) if migrate.is_earlier(manifest, folder) else state


def read_header(folder: Path) -> Header | None:
    """The last checkpoint's header, which may be empty, or None if there is no checkpoint."""
    if not (folder / MANIFEST).exists():
        return None
    with _reporting_damage(folder):
        return dict(_read_manifest(folder).get("header") or {})


def _read_manifest(folder: Path) -> dict[str, Any]:
    manifest = dict(json.loads((folder / MANIFEST).read_bytes()))
    migrate.is_earlier(manifest, folder)
    if migrate.has_checksum(manifest) and manifest.pop("checksum") != _checksum(manifest):
        raise UsageError(f"{folder / MANIFEST} is damaged: part of it is missing or altered.")
    return manifest


def _checksum(manifest: dict[str, Any]) -> str:
    return _name(json.dumps(manifest).encode())


@contextmanager
def _reporting_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (LookupError, TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{folder / MANIFEST} is damaged: {error!r}") from error


def _load(folder: Path, small: bytes, entry: dict[str, Any]) -> Array:
    dtype, count = np.dtype(entry["dtype"]), math.prod(entry["shape"])
    if "offset" in entry:
        return np.frombuffer(small, dtype, count, entry["offset"]).reshape(entry["shape"]).copy()
    if dtype.hasobject or math.ceil(count * dtype.itemsize / BLOCK) != len(entry["blocks"]):
        raise ValueError("an array does not match its blocks")
    array = np.empty(entry["shape"], dtype)
    for index, name in enumerate(entry["blocks"]):
        _bytes(array)[index * BLOCK : (index + 1) * BLOCK] = _read_block(folder, name)
    return array


def _read_block(folder: Path, name: str) -> bytes:
    path = folder / name
    if _BLOCK_NAME.fullmatch(name) and path.is_file():
        block = path.read_bytes()
        if _name(block) == name:
            return block
    raise UsageError(f"The checkpoint is damaged: {path} is missing or altered.")


def _remove(folder: Path, names: set[str]) -> None:
    for name in names:
        # Windows keeps a file that a reader has open. The next checkpoint removes it.
        with suppress(FileNotFoundError, PermissionError):
            (folder / name).unlink()


def _name(block: bytes | memoryview) -> str:
    return hashlib.sha256(block).hexdigest()[:32]


def _bytes(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
