"""Reading the data in a pickle without running it.

A pickle is a program that imports names and calls them. Here a name stays text, and a call becomes
a record of what would have been called. Only NumPy's arrays of numbers are then rebuilt.
"""

import pickletools
import re
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np

from relive.base.nested import Array

MOST_OPCODES = 200_000
_LITERAL = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|UNICODE|STRING|BYTES|BYTEARRAY)\d?")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


class UnreadableError(ValueError):
    """The bytes are no pickle, or do not hold what was asked of them."""


@dataclass(frozen=True)
class Name:
    """A class or function that a pickle would import."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


@dataclass(eq=False, repr=False)
class Call:
    """An object that a pickle would make by calling `function`."""

    function: Any
    arguments: Any
    state: Any = None
    """What `__setstate__` would get: as a rule, the attributes."""
    items: dict[str, Any] = field(default_factory=dict)
    """The entries of a mapping such as an `OrderedDict`."""


def parse(content: bytes | BinaryIO) -> Any:
    """A pickle's object, as plain values, `Name`s and `Call`s. Dicts keep only their text keys."""
    machine = _Machine()
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(content)):
            if count == MOST_OPCODES:
                raise ValueError(f"it has over {MOST_OPCODES:,} instructions")
            machine.apply(opcode.name, argument)
        return machine.stack.pop()
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UnreadableError(str(error)) from error


def class_of(value: Any) -> str:
    """The full name of the class of a parsed object."""
    if isinstance(value, Call) and isinstance(value.function, Name):
        return str(value.function)
    return type(value).__name__


def entries(value: Any) -> dict[str, Any]:
    """The items of a parsed mapping, or the attributes of another parsed object."""
    if isinstance(value, Call):
        value = value.items or value.state
    if not isinstance(value, dict):
        raise UnreadableError(f"a {class_of(value)} stands where attributes should")
    return value


def as_array(value: Any) -> Array:
    """A parsed NumPy array or scalar, or a Python number."""
    match value:
        case int() | float():
            return np.array(value)
        case Call(Name(name="scalar"), (dtype, content)):
            return _from_bytes(content, dtype).reshape(())
        case Call(Name(name="_reconstruct"), state=(_, shape, dtype, bool(fortran), content)):
            return _from_bytes(content, dtype).reshape(shape, order="F" if fortran else "C")
        case Call(Name(name="_frombuffer"), (content, dtype, shape, "C" | "F" as order, *_)):
            return _from_bytes(content, dtype).reshape(shape, order=order)
        case Call(Name(name="_frombuffer"), (content, dtype, shape, "K", axes)):
            return _from_bytes(content, dtype).reshape(shape).transpose(axes)
    raise UnreadableError(f"a {class_of(value)} stands where numbers should")


def as_dtype(value: Any) -> np.dtype[Any]:
    """A parsed dtype of booleans, integers or floats."""
    match value:
        case Call(Name("numpy", "dtype"), (str(code), *_), (_, "<" | ">" | "|" as order, *_)):
            if re.fullmatch("b1|[iu][1248]|f[248]", code):
                dtype: np.dtype[Any] = np.dtype(order + code)
                return dtype
    raise UnreadableError("an array does not hold numbers")


def _from_bytes(content: Any, dtype: Any) -> Array:
    match content:
        case Call(Name("_codecs", "encode"), (str(text), "latin1")):  # Protocol 2 has no bytes.
            content = text.encode("latin1")
    return np.frombuffer(content, as_dtype(dtype))


class _Machine:
    """The stack machine of pickle's protocols 2 to 5."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def apply(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case _ if _LITERAL.fullmatch(opcode):
                stack.append(argument)
            case "MARK":
                self._marks.append(len(stack))
            case "MEMOIZE" | "PUT" | "BINPUT" | "LONG_BINPUT":
                self._memo[len(self._memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "POP" | "POP_MARK":
                self._take(1 if opcode == "POP" else None)
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "TUPLE" | "FROZENSET":
                stack.append(self._take())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(self._take(int(opcode[-1])))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                values = self._take(1 if opcode == "APPEND" else None)
                if not isinstance(stack[-1], Call):  # Nothing is read from a deque.
                    stack[-1].extend(values)
            case "SETITEM" | "SETITEMS":
                values = self._take(2 if opcode == "SETITEM" else None)
                mapping = stack[-1].items if isinstance(stack[-1], Call) else stack[-1]
                # Hashing a deeply nested tuple would overflow the C stack.
                pairs = zip(values[::2], values[1::2], strict=True)
                mapping.update((key, value) for key, value in pairs if isinstance(key, str))
            case "GLOBAL":
                stack.append(Name(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(Name(*map(str.strip, self._take(2))))
            case "REDUCE" | "NEWOBJ":
                stack.append(Call(*self._take(2)))
            case "BINPERSID":  # A reference to data outside the pickle.
                stack.append(Call(None, stack.pop()))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case _:
                raise ValueError(f"it uses the instruction {opcode}")

    def _take(self, count: int | None = None) -> tuple[Any, ...]:
        """The top `count` values of the stack, or those above the last mark."""
        start = self._marks.pop() if count is None else len(self.stack) - count
        if start < 0:
            raise ValueError("its stack runs out")
        values = tuple(self.stack[start:])
        del self.stack[start:]
        return values
