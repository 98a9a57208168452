"""Atomic operations on words of memory, for kernels that run on several threads."""

from typing import Any

from numba import types
from numba.extending import intrinsic

_WORD_BYTES = 8


def _load_acquire(_: Any, words: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.gep(arguments[0], [arguments[1]])
        return builder.load_atomic(address, "acquire", _WORD_BYTES, typ=arguments[1].type)

    return types.int64(words, types.int64), generate


def _store_release(_: Any, words: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        words, index, value = arguments
        builder.store_atomic(value, builder.gep(words, [index]), "release", _WORD_BYTES)

    return types.void(words, types.int64, types.int64), generate


def _exchange(_: Any, words: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words, index, value = arguments
        return builder.atomic_rmw("xchg", builder.gep(words, [index]), value, "acq_rel")

    return types.int64(words, types.int64, types.int64), generate


load_acquire = intrinsic(_load_acquire)
"""`load_acquire(words, index)`: also sees all that the word's writer had written before it."""
store_release = intrinsic(_store_release)
"""`store_release(words, index, value)`: the other half of that."""
exchange = intrinsic(_exchange)
"""`exchange(words, index, value)`: store it, and return what was there."""
