"""A state in one file: versioned, checksummed, written atomically and read without copies.

    "relive\\r\\n" | version, header length, header CRC-32 (uint32 each) | header | arrays

The header is JSON: the kind of thing saved, its state as `state.encode` gives it, and the dtype,
shape and CRC-32 of each array. The arrays' bytes follow in that order.
"""

import json
import math
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np

from relive.base.errors import UsageError
from relive.base.files import PathLike, atomic_write
from relive.base.nested import Array
from relive.base.state import State, decode, encode

_MAGIC = b"relive\r\n"
_PREAMBLE = struct.Struct("<8sIII")
_LARGEST_HEADER = 64 << 20


@dataclass(frozen=True, slots=True)
class StoredArray:
    """An array that is still in an open file, so that its reader can choose where it goes."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    _file: BufferedReader
    _offset: int
    _checksum: int

    def read_into(self, target: Array) -> None:
        """Fill a contiguous array of this shape and dtype."""
        content = _bytes(target)
        self._file.seek(self._offset)
        if self._file.readinto(content) != len(content) or zlib.crc32(content) != self._checksum:
            raise UsageError(f"{self._file.name} is damaged: an array fails its checksum.")


def write_archive(path: PathLike, kind: str, version: int, state: State) -> None:
    """Save a state, under the name and format version of its kind."""
    arrays: list[Array] = []

    def enlist(array: Array) -> int:
        arrays.append(array)
        return len(arrays) - 1

    encoded = encode(state, enlist)
    listing = [[array.dtype.str, array.shape, zlib.crc32(_bytes(array))] for array in arrays]
    header = json.dumps({"kind": kind, "state": encoded, "arrays": listing}).encode()
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(_PREAMBLE.pack(_MAGIC, version, len(header), zlib.crc32(header)) + header)
        for array in arrays:
            file.write(_bytes(array))


@contextmanager
def open_archive(path: PathLike, kind: str, version: int) -> Iterator[State]:
    """The saved state, with a `StoredArray` for each array. Restore it inside the block.

    A state that turns out to lack a part, or to hold the wrong thing, is reported as damage.
    """
    with Path(path).open("rb") as file:
        try:
            yield _read_state(file, kind, version)
        except UsageError:
            raise
        except (
            AttributeError,
            LookupError,
            OverflowError,
            RecursionError,
            TypeError,
            ValueError,
        ) as error:
            raise UsageError(f"{path} is damaged: it does not describe a {kind}.") from error


def _read_state(file: BufferedReader, kind: str, version: int) -> Any:
    """Lets go of the header before any array is read: it can list thousands of them."""
    header = _read_header(file, kind, version)
    arrays = _locate_arrays(file, header["arrays"])
    return decode(header["state"], arrays.__getitem__)  # type: ignore[arg-type]


def _read_header(file: BufferedReader, kind: str, version: int) -> Any:
    preamble = file.read(_PREAMBLE.size)
    if not _MAGIC.startswith(preamble[: len(_MAGIC)]):
        raise UsageError(f"{file.name} is not a {kind} that relive saved.")
    if len(preamble) < _PREAMBLE.size:
        raise UsageError(f"{file.name} is truncated: it ends before its header.")
    _, found, length, checksum = _PREAMBLE.unpack(preamble)
    if found > version:
        raise UsageError(
            f"{file.name} has format version {found}, newer than the {version} that this relive "
            "reads. Upgrade relive."
        )
    if found < 1 or length > _LARGEST_HEADER:
        raise UsageError(f"{file.name} is damaged: its header has an impossible version or size.")
    if length > _bytes_left(file):
        raise UsageError(f"{file.name} is truncated: it ends within its header.")
    text = file.read(length)
    if zlib.crc32(text) != checksum:
        raise UsageError(f"{file.name} is damaged: its header fails its checksum.")
    header = json.loads(text)
    if header["kind"] != kind:
        raise UsageError(f"{file.name} holds a {header['kind']}, not a {kind}.")
    return header


def _locate_arrays(file: BufferedReader, listing: Any) -> list[StoredArray]:
    arrays, claimed = [], 0
    for code, shape, checksum in listing:
        dtype = np.dtype(code)
        if dtype.hasobject or not all(isinstance(size, int) and size >= 0 for size in shape):
            raise ValueError(f"No array has dtype {code} and shape {shape}.")
        arrays.append(StoredArray(tuple(shape), dtype, file, file.tell() + claimed, checksum))
        claimed += math.prod(shape) * dtype.itemsize
    if claimed != _bytes_left(file):
        raise UsageError(
            f"{file.name} is truncated or damaged: its header claims {claimed:,} bytes of arrays, "
            f"and {_bytes_left(file):,} follow."
        )
    return arrays


def _bytes_left(file: BufferedReader) -> int:
    return os.fstat(file.fileno()).st_size - file.tell()


def _bytes(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
