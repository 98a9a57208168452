"""A state in a folder: blocks named by their content, committed by one atomic manifest.

Large arrays are cut into blocks, and the small ones are joined into one more large array. A block
that is there already is not written again, so the settled part of a store costs one write in all.
"""

import hashlib
import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from relive.base.errors import UsageError
from relive.base.files import atomic_write
from relive.base.nested import Array
from relive.base.state import State, decode, encode

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
BLOCK = 4 << 20
_SMALL = 256 << 10


def write_checkpoint(folder: Path, state: State) -> None:
    """Until this has succeeded, the folder's last checkpoint stays whole."""
    folder.mkdir(exist_ok=True)
    needed, small = {MANIFEST}, bytearray()
    present = {path.name for path in folder.iterdir()}

    def write_blocks(content: memoryview) -> list[str]:
        names = []
        for start in range(0, len(content), BLOCK):
            block = content[start : start + BLOCK]
            names.append(name := _name(block))
            if name not in present and name not in needed:
                with atomic_write(folder / name) as file:
                    needed.add(name)
                    file.write(block)
            needed.add(name)
        return names

    def store(array: Array) -> dict[str, Any]:
        reference = {"dtype": array.dtype.str, "shape": array.shape}
        if array.nbytes > _SMALL:
            return reference | {"blocks": write_blocks(_bytes(array))}
        small.extend(_bytes(array))
        return reference | {"offset": len(small) - array.nbytes}

    try:
        manifest = {"format": FORMAT_VERSION, "state": encode(state, store)}
        manifest["small"] = write_blocks(memoryview(small))
    except BaseException:
        _remove(folder, needed - present)  # On a full disk, give the space back.
        raise
    with atomic_write(folder / MANIFEST) as file:
        file.write(json.dumps(manifest).encode())
    _remove(folder, present - needed)


def read_checkpoint(folder: Path) -> State | None:
    """The last checkpoint that was committed, if any."""
    if not (folder / MANIFEST).exists():
        return None
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] != FORMAT_VERSION:
            raise UsageError(
                f"{folder} has format {manifest['format']}. Upgrade relive to read it."
            )
        small = b"".join(_read_block(folder, name) for name in manifest["small"])
        state: State = decode(manifest["state"], lambda entry: _load(folder, small, entry))
    except UsageError:
        raise
    except (LookupError, TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{folder / MANIFEST} is damaged: {error!r}") from error
    return state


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
    if re.fullmatch("[0-9a-f]{32}", name) and path.is_file():
        block = path.read_bytes()
        if _name(block) == name:
            return block
    raise UsageError(f"The checkpoint is damaged: {path} is missing or altered.")


def _remove(folder: Path, names: set[str]) -> None:
    for name in names - {MANIFEST}:
        (folder / name).unlink(missing_ok=True)


def _name(block: bytes | memoryview) -> str:
    return hashlib.sha256(block).hexdigest()[:32]


def _bytes(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
