"""The class attributes, globals and closure variables that an object's own code can reach."""

import dis
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum
from types import CodeType, FunctionType
from typing import Any, NamedTuple

_LIBRARIES = frozenset(
    {"abc", "builtins", "collections", "functools", "logging", "pathlib", "random", "typing"}
    | {"gymnasium", "numpy", "pettingzoo", "relive", "stable_baselines3", "torch"}
)


class Variable(NamedTuple):
    """A name outside any instance."""

    value: Any
    assign: Callable[[Any], None]


def shared_variables(instance: Any) -> list[Variable]:
    """Those of its classes and of what it holds, and of the code that they name in turn."""
    found: dict[tuple[int, str], Variable] = {}
    pending, seen = [type(instance), *map(_code_of, vars(instance).values())], set[int]()
    while pending:
        if id(code := pending.pop()) in seen or not _is_users(code):
            continue
        seen.add(id(code))
        pending += code.__bases__ if isinstance(code, type) else ()
        for key, variable in _variables(code):
            pending.append(_code_of(variable.value))
            if _is_data(variable.value):
                found[key] = variable
    return list(found.values())


@contextmanager
def replaced(variables: Sequence[Variable], values: Sequence[Any]) -> Iterator[None]:
    """Meanwhile, the variables have these values."""
    with ExitStack() as stack:
        for variable, value in zip(variables, values, strict=True):
            stack.callback(variable.assign, variable.value)
            variable.assign(value)
        yield


def _code_of(value: Any) -> Any:
    if isinstance(value, staticmethod | classmethod) or inspect.ismethod(value):
        return value.__func__
    if isinstance(value, functools.partial):
        return value.func
    return value if isinstance(value, type | FunctionType) else type(value)


def _is_users(code: Any) -> bool:
    is_code = isinstance(code, type | FunctionType)
    return is_code and str(code.__module__).partition(".")[0] not in _LIBRARIES


def _is_data(value: Any) -> bool:
    is_code = isinstance(value, type) or inspect.isroutine(value) or inspect.ismodule(value)
    return not (is_code or hasattr(type(value), "__get__"))


def _variables(code: type | FunctionType) -> Iterator[tuple[tuple[int, str], Variable]]:
    if isinstance(code, type):
        for name, value in vars(code).items() if not issubclass(code, Enum) else ():
            if callable(value) or not name.startswith(("__", "_abc_")):
                yield (id(code), name), Variable(value, functools.partial(setattr, code, name))
        return
    scope = code.__globals__
    for name in _globals_named(code.__code__) & scope.keys():
        yield (id(scope), name), Variable(scope[name], functools.partial(scope.__setitem__, name))
    for cell in code.__closure__ or ():
        with suppress(ValueError):  # The cell is empty.
            assign = functools.partial(setattr, cell, "cell_contents")
            yield (id(cell), ""), Variable(cell.cell_contents, assign)


@functools.cache
def _globals_named(code: CodeType) -> set[str]:
    own = {one.argval for one in dis.get_instructions(code) if one.opname.endswith("_GLOBAL")}
    return own.union(*(_globals_named(one) for one in code.co_consts if isinstance(one, CodeType)))
