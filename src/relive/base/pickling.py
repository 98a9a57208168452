"""Pickling in memory, where some objects are referred to and not copied. No file is unpickled."""

import io
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle


def dumps(value: Any, reference: Callable[[Any], int | None]) -> bytes:
    """`reference` gives the number that stands for an object, or None to have it copied."""

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        persistent_id = staticmethod(reference)

    Pickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


def loads(content: bytes, resolve: Callable[[int], Any]) -> Any:
    """The inverse of `dumps`. `resolve` gives the object that a number stands for."""

    class Unpickler(pickle.Unpickler):
        persistent_load = staticmethod(resolve)

    return Unpickler(io.BytesIO(content)).load()
