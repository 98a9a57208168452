"""Kernels that run one after another without returning to Python.

An instruction is a `NamedTuple` of arguments. Each field takes one word of memory: an integer, a
pointer, or a `list`, which becomes a pointer to its items. Nested tuples lie inline. It writes
only through fields whose names start with "out", which is how its dependencies are found.
"""

import functools
import typing
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from relive.base.compiled import hot, kernel
from relive.base.nested import Array

Function = TypeVar("Function", bound=Callable[..., int])
DONE, FAILED = 0, 1
"""What a kernel returns."""

_KERNELS: dict[type, Callable[..., int]] = {}


def executes(instruction: type) -> Callable[[Function], Function]:
    """Mark the kernel of an instruction. It gets a pointer to one, and compiles on first use."""

    def register(function: Function) -> Function:
        _KERNELS[instruction] = function
        return function

    return register


class InstructionList:
    """Instructions, laid out for the kernels. `address_of` resolves what pointer fields hold."""

    def __init__(self, instructions: Sequence[Any], address_of: Callable[[Any], int]) -> None:
        self._address_of = address_of
        self._tables: list[Array] = []  # The kernels hold only their addresses.
        calls = [(_entry_point(each.__class__), self._store([each])) for each in instructions]
        self.calls = np.array(calls, np.int64).reshape(-1, 2)
        """For each, the addresses of its kernel and of its words."""

    def run(self) -> bool:
        """Returns whether all ran. A kernel fails on an index out of range or a false check."""
        return _run(self.calls) == DONE

    def _store(self, items: list[Any]) -> int:
        words: list[int] = []
        self._append_words(items, words)
        self._tables.append(table := np.array(words, np.int64))
        return table.ctypes.data

    def _append_words(self, values: Sequence[Any], words: list[int]) -> None:
        for value in values:
            if isinstance(value, int):
                words.append(value)
            elif isinstance(value, tuple):
                self._append_words(value, words)
            else:
                is_list = isinstance(value, list)
                words.append(self._store(value) if is_list else self._address_of(value))


def address_of_kernel(function: Callable[..., int], argument_types: tuple[Any, ...]) -> int:
    """Compile a function for these of numba's types, for other kernels to `call`."""
    compiled = _dispatcher(function).get_compile_result(types.int64(*argument_types))
    return int(types.CompileResultWAP(compiled).address)


@functools.cache
def _dispatcher(function: Callable[..., int]) -> Any:
    return kernel(function, _nrt=False, no_cpython_wrapper=True)


@functools.cache
def _entry_point(instruction: type) -> int:
    return address_of_kernel(_KERNELS[instruction], (types.CPointer(_machine_type(instruction)),))


def _machine_type(annotation: Any) -> Any:
    if annotation is int:
        return types.int64
    if typing.get_origin(annotation) is typing.Annotated:
        return annotation.__metadata__[0]
    if typing.get_origin(annotation) is list:
        return types.CPointer(_machine_type(*typing.get_args(annotation)))
    fields = typing.get_type_hints(annotation, include_extras=True).values()
    return types.BaseTuple.from_types(list(map(_machine_type, fields)), annotation)


def _call(_: Any, address: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = cgutils.unpack_tuple(builder, arguments[1])
        kind = ir.FunctionType(ir.IntType(64), [value.type for value in given])
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), given)

    return types.int64(types.int64, values), generate


call = intrinsic(_call)
"""`call(address, arguments)`: run a kernel on a tuple of integers and pointers."""


@hot
def _run(calls: Array) -> int:
    for index in range(len(calls)):
        if call(calls[index, 0], (calls[index, 1],)) != DONE:
            return FAILED
    return DONE
