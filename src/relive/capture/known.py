"""The code that is known to be pure: its result depends on its arguments, and on nothing else."""

import builtins
import inspect
import sys
from types import CodeType, FunctionType
from typing import Any, TypeVar

import numpy as np

_Declared = TypeVar("_Declared")

DECLARED: set[CodeType] = set()
"""The functions that users vouch for."""

_OWN = (
    "relive.actions.", "relive.base.masks.", "relive.base.nested.", "relive.base.spaces.",
    "relive.capture.", "relive.domains.", "relive.games.policies.", "relive.interop.",
    "relive.optim.target.", "relive.policies.",
)  # fmt: skip
"""A learner's methods are not among these: they may well draw noise, or read a counter."""
_PURE_PREFIXES = (
    *_OWN,
    "torch._C._fft.", "torch._C._linalg.", "torch._C._nn.", "torch._C._special.", "torch._VF.",
    "torch._functorch.", "torch._jit_internal.", "torch._ops.aten.", "torch._tensor.", "torch.amp.",
    "torch.autograd.", "torch.compiler.", "torch.distributions.", "torch.fft.", "torch.func.",
    "torch.functional.", "torch.linalg.", "torch.nn.", "torch.special.", "torch.utils._contextlib.",
    "_functools.", "_operator.", "abc.", "collections.", "contextlib.", "copy.", "dataclasses.",
    "einops.", "enum.", "functools.", "itertools.", "math.", "operator.", "types.", "typing.",
)  # fmt: skip
_PURE_MODULES = {"torch", "torch._C", "numpy", "numpy.linalg"}
_EXCEPTIONS = {"datetime64", "fromfile", "genfromtxt", "load", "loadtxt", "memmap", "save"}
_BUILTINS = {
    "abs", "all", "any", "bool", "callable", "complex", "dict", "divmod", "enumerate", "filter",
    "float", "frozenset", "getattr", "hasattr", "int", "isinstance", "issubclass", "iter", "len",
    "list", "locals", "map", "max", "min", "next", "object", "pow", "range", "repr", "reversed",
    "round", "set", "slice", "sorted", "str", "sum", "super", "tuple", "type", "vars", "zip",
}  # fmt: skip
_LIBRARIES = {"torch", "numpy", "gymnasium", "einops", *sys.stdlib_module_names}


def pure(function: _Declared) -> _Declared:
    """Declare that a function, a method or a module's `forward` may be replayed.

    Its result must depend only on its arguments, on tensors that are changed in place, and on
    values that never change. Neither it nor what it calls is inspected, or run by a replay.
    """
    declared: Any = function
    DECLARED.add(inspect.unwrap(getattr(declared, "forward", declared)).__code__)
    return function


def is_inspected(module: str) -> bool:
    """Whether a module's code must be read to know what it does, as a user's must."""
    if f"{module}.".startswith(_OWN):
        return False
    top = module.partition(".")[0]
    if top not in _LIBRARIES:
        return True
    # A user's code.py or test.py only shares its name with a module of the standard library.
    file = getattr(sys.modules.get(module), "__file__", None) or sys.base_prefix
    return top in sys.stdlib_module_names and not file.startswith(sys.base_prefix)


def module_of(code: Any) -> str:
    """The module that defines a function or a class. A decorator may claim another."""
    if isinstance(code, FunctionType):
        return str(code.__globals__.get("__name__"))
    return str(getattr(code, "__module__", None) or getattr(code, "__objclass__", type).__module__)


def is_pure(code: Any) -> bool:
    """Whether a library's function or class is listed. The tracer sees all that torch's do."""
    module, name = module_of(code), getattr(code, "__name__", "")
    if isinstance(code, np.ufunc) or (isinstance(code, type) and issubclass(code, BaseException)):
        return True
    if module == "builtins":
        return name in _BUILTINS and getattr(builtins, name) is code
    if module in _PURE_MODULES:
        return name not in _EXCEPTIONS
    if module.startswith("gymnasium.spaces."):
        return name not in ("sample", "seed", "np_random")
    return f"{module}.".startswith(_PURE_PREFIXES)
