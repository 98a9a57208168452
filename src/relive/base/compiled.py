"""The decorator that turns a function into a compiled kernel."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast, overload

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(**options: Any) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """`numba.njit` with its disk cache and without the GIL; the function keeps its signature."""

    def compile_(function: Function) -> Function:
        settings = {"cache": True, "nogil": True, "error_model": "numpy"} | options
        try:
            return cast(Function, numba.njit(**settings)(function))
        except RuntimeError:  # Neither the package's folder nor the user's can hold a cache.
            return cast(Function, numba.njit(**settings | {"cache": False})(function))

    return compile_ if function is None else compile_(function)


hot = kernel(_nrt=False, no_cfunc_wrapper=True)
"""Marks a kernel that allocates nothing, and so can do without numba's reference counts. They can
cost more than the work itself, each time a tuple of arrays is passed on."""

inlined = kernel(
    _nrt=False, cache=False, forceinline=True, no_cfunc_wrapper=True, no_cpython_wrapper=True
)
"""Like `hot`, for a step of other kernels that Python never calls."""


def time_compiling(report: Callable[[float], None]) -> AbstractContextManager[Any]:
    """After the block, report any seconds that it spent on compiling or loading kernels."""
    return cast(AbstractContextManager[Any], event.install_timer("numba:compiler_lock", report))
