"""Reading what `torch.save` wrote of a `state_dict`, without `torch.load`.

Its `weights_only` mode has let crafted files run code (CVE-2025-32434, CVE-2026-24747).
"""

import io
import math
import zipfile
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from relive.interop.from_sb3 import pickles
from relive.interop.from_sb3.pickles import Call, Name, UnreadableError

_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
}
_DAMAGE = (
    *(LookupError, OverflowError, RuntimeError, TypeError, ValueError),
    *(EOFError, OSError, zipfile.BadZipFile, zlib.error),
)


class _View(NamedTuple):
    """A tensor, as a part of one of the file's storages."""

    storage: str
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def of(self, content: bytearray) -> Tensor:
        if not math.prod(self.shape):
            return torch.zeros(0)
        values = torch.frombuffer(content, dtype=self.dtype)
        axes = list(zip(self.shape, self.strides, strict=True))
        if self.offset + sum((size - 1) * stride for size, stride in axes) >= len(values):
            raise ValueError("a tensor reaches beyond its storage")
        return values.as_strided(self.shape, self.strides, self.offset).float()


class _RefusedError(Exception):
    """The file is whole, but is not taken."""


def read_state_dict(content: bytes, most_bytes: int) -> dict[str, Tensor]:
    """As float32. The message of an `UnreadableError` completes "The file ..."."""
    read = _zipped if content.startswith(b"PK") else _concatenated

    def require_size(size: int) -> None:
        if size > most_bytes:
            raise _RefusedError(f"holds over {most_bytes >> 20:,} MB of weights, the limit")

    try:
        views, storages = read(io.BytesIO(content), require_size)
        require_size(4 * sum(math.prod(view.shape) for view in views.values()))
        return {name: view.of(storages[view.storage]) for name, view in views.items()}
    except _RefusedError as error:
        raise UnreadableError(str(error)) from None
    except _DAMAGE as error:
        raise UnreadableError(f"is damaged, or is not a state_dict ({error})") from error


_Contents = tuple[dict[str, _View], dict[str, bytearray]]


def _zipped(file: io.BytesIO, require_size: Callable[[int], None]) -> _Contents:
    """The format since torch 1.6: a pickle, and a member for each storage."""
    with zipfile.ZipFile(file) as archive:
        require_size(sum(member.file_size for member in archive.infolist()))
        members = {}
        for member in archive.infolist():
            with archive.open(member) as part:  # With a size, no more than the header admits.
                members[member.filename.partition("/")[2]] = part.read(member.file_size + 1)
    if members.get("byteorder", b"little") != b"little":
        raise _RefusedError("is from a big-endian machine")
    views = _views(pickles.parse(members["data.pkl"]))
    keys = {view.storage for view in views.values()}
    return views, {key: bytearray(members.pop(f"data/{key}")) for key in keys}


def _concatenated(file: io.BytesIO, _: object) -> _Contents:
    """The format before: five pickles, and then each storage after its length."""
    *_, state, keys = (pickles.parse(file) for _ in range(5))
    views, storages = _views(state), {}
    sizes = {view.storage: view.dtype.itemsize for view in views.values()}
    for key in map(str.strip, keys):
        storages[key] = bytearray(file.read(int.from_bytes(file.read(8), "little") * sizes[key]))
    return views, storages


def _views(state: Any) -> dict[str, _View]:
    return {name: _view(tensor) for name, tensor in pickles.entries(state).items()}


def _view(tensor: Any) -> _View:
    match tensor:
        case Call(
            Name("torch._utils", "_rebuild_tensor_v2"),
            (
                Call(None, ("storage", Name("torch", kind), str(key), *_)),
                offset,
                shape,
                strides,
                *_,
            ),
        ) if len(shape) <= 8:
            if not all(type(n) is int and 0 <= n < 2**63 for n in (offset, *shape, *strides)):
                raise ValueError("a tensor has an impossible shape")
            return _View(key, _DTYPES[kind], offset, shape, strides)
        case Call(Name() as function) if function.module != "torch._utils":
            raise _RefusedError(f"would run {str(function)[:200]}")
    raise ValueError(f"it holds a {pickles.class_of(tensor)[:200]}")
