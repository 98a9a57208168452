"""Reading and checking a weights file without torch."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import safetensors

from relive.base.errors import UsageError
from relive.runs import migrate

_DESCRIBED = {"algorithm", "settings", "own_encoder", "observation_space", "action_space"}
_KINDS = {"BF": "bfloat", "BOOL": "bool", "C": "complex", "F": "float", "I": "int", "U": "uint"}


class RawTensor(NamedTuple):
    """What the checksum covers of a tensor."""

    name: str
    dtype: str
    """As torch prints it."""
    shape: list[int]
    content: Any
    """A buffer of its bytes."""


def checksum(description: dict[str, Any], tensors: Iterable[RawTensor]) -> str:
    """Of a file's metadata and tensors."""
    digest = hashlib.sha256(json.dumps(description).encode())
    for name, dtype, shape, content in sorted(tensors, key=lambda tensor: tensor.name):
        digest.update(f"{name} {dtype} {shape}".encode())
        digest.update(content)
    return digest.hexdigest()


def checked(path: Path, metadata: Any, tensors: Iterable[RawTensor]) -> dict[str, Any]:
    """The description in a file's metadata, once the file is known to be whole."""
    description: dict[str, Any] = json.loads((metadata or {})["relive"])
    migrate.is_earlier(description, path)
    if missing := {*_DESCRIBED, "step", "score"} - description.keys():
        raise KeyError(*missing)
    if migrate.has_checksum(description) and description.pop("checksum") != checksum(
        description, tensors
    ):
        raise ValueError("it fails its checksum")
    return migrate.weights(description, path)


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    """Blame the file for what goes wrong while it is read."""
    try:
        yield
    except UsageError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"{path} is damaged, or is not relive's: {error!r}") from error


def read_description(path: Path) -> dict[str, Any]:
    """The checked metadata of a file, which a live run may replace at any moment."""
    content = path.read_bytes()
    with naming_damage(path):
        tensors = [
            RawTensor(name, _torch_name(tensor["dtype"]), tensor["shape"], tensor["data"])
            for name, tensor in safetensors.deserialize(content)  # type: ignore[no-untyped-call]
        ]
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        return checked(path, header["__metadata__"], tensors)


def _torch_name(dtype: str) -> str:
    """`torch.float32` for `F32`."""
    kind = dtype.rstrip("0123456789")
    return f"torch.{_KINDS[kind]}{dtype.removeprefix(kind)}"
