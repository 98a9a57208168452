"""Pointers for numba kernels. `pointer[index]` reads or writes, with no check of bounds."""

from typing import Annotated, Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from relive.base.native import CACHE_LINE

Floats: TypeAlias = Annotated[Any, types.CPointer(types.float32)]
Integers: TypeAlias = Annotated[Any, types.CPointer(types.int64)]
Bytes: TypeAlias = Annotated[Any, types.CPointer(types.uint8)]
Pointer: TypeAlias = Any
"""To values of any one type. A kernel is compiled for each type that it is called with."""


def _advance(_: Any, pointer: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], [arguments[1]])

    return pointer(pointer, types.intp), generate


def _words_at(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.int64)(types.int64), generate


def _on_stack(item: Any, count: Any, *argument_types: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = context.get_data_type(item)
        with builder.goto_entry_block():
            memory = builder.alloca(ir.ArrayType(element, count.literal_value))
        memory.align = CACHE_LINE
        return cgutils.gep_inbounds(builder, memory, 0, 0)

    return types.CPointer(item)(*argument_types), generate


def _scratch(_: Any, count: Any, dtype: Any) -> Any:
    return _on_stack(dtype.instance_type, count, count, dtype)


def _scratch_like(_: Any, count: Any, value: Any) -> Any:
    return _on_stack(value, count, count, value)


advance = intrinsic(_advance)
"""`advance(pointer, count)`: the pointer to `pointer[count]`."""
words_at = intrinsic(_words_at)
"""`words_at(address)`: an integer as a pointer to int64."""
scratch = intrinsic(prefer_literal=True)(_scratch)
"""`scratch(count, np.float32)`: a constant number of values on the stack, from a cache line on."""
scratch_like = intrinsic(prefer_literal=True)(_scratch_like)
"""`scratch_like(count, value)`: the same, for values of the type of this one."""
