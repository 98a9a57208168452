"""Nested arguments, checked against a template and copied into its arrays by one native call."""

from typing import Any

import numpy as np
from numba import types

from relive.base import native
from relive.base.compiled import inlined
from relive.base.native import address_of, direct, entry, load_float64, store_float32
from relive.base.nested import Array

_EQUAL = 2
_LIST, _TUPLE, _DICT = 1 << 25, 1 << 26, 1 << 29
"""CPython's flags of these types and their subclasses."""
_FLOAT_VALUE = object.__basicsize__

# The work array has these words, and then a stack of values, each with its template.
_ARRAY_TYPE, _FLOAT_TYPE, _FLOAT32, _POSITIONS, _KEYS, _STACK = 0, 1, 2, 3, 5, 7


def _c_api(name: str, result: Any, arity: int) -> Any:
    return types.ExternalFunction(name, result(*[types.int64] * arity))


_type_flags = _c_api("PyType_GetFlags", types.uint32, 1)
_length = _c_api("PyObject_Size", types.int64, 1)
_list_item = _c_api("PyList_GetItem", types.int64, 2)
_tuple_item = _c_api("PyTuple_GetItem", types.int64, 2)
_next_entry = _c_api("PyDict_Next", types.int32, 4)
_compare = _c_api("PyObject_RichCompareBool", types.int32, 3)


class ArgumentLoader:
    """Takes arguments that are just like `template`, whose arrays are C-contiguous.

    That means the same containers, keys, integers and strings, and C-contiguous arrays of the same
    shapes and dtypes. A float goes for a float32 without axes. Read-only arrays of the template
    stand for arguments that nobody needs.
    """

    def __init__(self, template: Any) -> None:
        self._template, self._work = template, np.zeros(_STACK + 2 * _size(template), np.int64)
        self._work[:_POSITIONS] = id(np.ndarray), id(float), id(np.dtype(np.float32))
        self._load = direct(_load, [], [], 0, self._work)

    def __call__(self, arguments: Any, shift: int = 0) -> bool:
        """Copy each array to `shift` bytes after its template's. Returns whether all were alike."""
        loaded: bool = self._load(arguments, self._template, shift, self._work)
        return loaded


def _size(value: Any) -> int:
    parts = value.values() if isinstance(value, dict) else value
    return 1 + sum(map(_size, parts)) if isinstance(value, dict | tuple | list) else 1


@entry
def _load(arguments: Any, template: Any, shift: int, work: Array) -> bool:
    work[_STACK], work[_STACK + 1], top = address_of(arguments), address_of(template), _STACK + 2
    while top > _STACK:
        top -= 2
        value, like = work[top], work[top + 1]
        kind = native.type_of(like)
        flags = _type_flags(kind)
        if kind == work[_ARRAY_TYPE]:
            if not _load_array(value, like, shift, work):
                return False
        elif native.type_of(value) != kind:
            return False
        elif not flags & (_LIST | _TUPLE | _DICT):
            if not _equal(value, like):
                return False
        elif _length(value) != _length(like):
            return False
        else:
            work[_POSITIONS] = work[_POSITIONS + 1] = 0
            for place in range(_length(like)):
                _push(value, place, flags, work, top, 0)
                _push(like, place, flags, work, top, 1)
                if flags & _DICT and not _equal(work[_KEYS], work[_KEYS + 1]):
                    return False
                top += 2
    return True


@inlined
def _push(container: int, place: int, flags: int, work: Array, top: int, side: int) -> None:
    """`side` is 0 for the arguments and 1 for the template."""
    if flags & _DICT:
        words = work.ctypes.data + 8 * side
        _next_entry(container, words + 8 * _POSITIONS, words + 8 * _KEYS, words + 8 * top)
    else:
        work[top + side] = (
            _list_item(container, place) if flags & _LIST else _tuple_item(container, place)
        )


@inlined
def _equal(first: int, second: int) -> bool:
    return bool(first == second or _compare(first, second, _EQUAL) == 1)


@inlined
def _load_array(value: int, like: int, shift: int, work: Array) -> bool:
    target, is_needed = native.data_at(like) + shift, native.is_writeable(like)
    if native.type_of(value) == work[_FLOAT_TYPE]:
        fits = native.ndim_of(like) == 0 and native.dtype_of(like) == work[_FLOAT32]
        if fits and is_needed:
            store_float32(target, 0, load_float64(value, _FLOAT_VALUE))
        return bool(fits)
    fits = (
        native.type_of(value) == work[_ARRAY_TYPE]
        and _equal(native.dtype_of(value), native.dtype_of(like))
        and native.is_shaped_like(value, like, 0)
    )
    if fits and is_needed:
        native.copy(target, native.data_at(value), native.nbytes_of(like))
    return bool(fits)
