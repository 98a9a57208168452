"""The decorator that turns a function into a compiled kernel."""

import ast
import functools
import hashlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])
_COMPILING = "numba:compiler_lock"


class _DiskCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # numba notices an edit only in the kernel's own file, not in those of its callees.
        self._cache_file._source_stamp = digest = _source_digest(function.__module__)
        # Only the version is read before the signatures, which may name a class that has moved.
        self._cache_file._version += digest

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Machine code needs only the runtime. numba would import its compiler too, and SciPy."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


@overload
def kernel(function: Function, /, **options: Any) -> Function: ...
@overload
def kernel(**options: Any) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """`numba.njit` with its disk cache and without the GIL; the function keeps its signature."""

    def compile_(function: Function) -> Function:
        settings = {"nogil": True, "error_model": "numpy"} | options
        is_cached = settings.pop("cache", True)
        compiled = numba.njit(**settings)(function)
        if is_cached and compiled is not function:  # It is with NUMBA_DISABLE_JIT.
            with suppress(RuntimeError):  # Neither the package's folder nor the user's can hold it.
                compiled._cache = _DiskCache(function)
        return cast(Function, compiled)

    return compile_ if function is None else compile_(function)


hot = kernel(_nrt=False, no_cfunc_wrapper=True)
"""Marks a kernel that allocates nothing, and so can do without numba's reference counts. They can
cost more than the work itself, each time a tuple of arrays is passed on."""

_INTERNAL = {"_nrt": False, "cache": False, "no_cfunc_wrapper": True, "no_cpython_wrapper": True}

subroutine = kernel(**_INTERNAL)
"""Like `hot`, for a step of other kernels that Python never calls."""

inlined = kernel(**_INTERNAL, forceinline=True)
"""A `subroutine` that is compiled into each of its callers."""

summing = kernel(**_INTERNAL, fastmath={"reassoc", "contract"})
"""A `subroutine` whose sums may be taken in any order, so that the compiler can vectorise them."""


def time_compiling(report: Callable[[float], None]) -> AbstractContextManager[Any]:
    """After the block, report any seconds that it spent on compiling or loading kernels."""
    return cast(AbstractContextManager[Any], event.install_timer(_COMPILING, report))


def compiling() -> AbstractContextManager[Any]:
    """Have `time_compiling` count this block too."""
    return cast(AbstractContextManager[Any], event.trigger_event(_COMPILING))


@functools.cache
def _source_digest(module: str) -> str:
    """A digest of a module and of all that it imports from its own package, however indirectly."""
    sources: dict[str, bytes] = {}
    pending = [module]
    while pending:
        if (name := pending.pop()) not in sources:
            sources[name], imported = _read_module(name)
            pending += imported
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()


@functools.cache
def _read_module(name: str) -> tuple[bytes, list[str]]:
    """A module's source, and the modules of the same package that it has imported."""
    module = sys.modules[name]
    source = Path(module.__file__).read_bytes() if module.__file__ else b""
    if hasattr(module, "__path__"):  # What a package has imported so far depends on who asks.
        return source, []
    package = name.partition(".")[0]
    imported = _imports(ast.parse(source), module.__package__)
    return source, [each for each in imported if each in sys.modules and _root(each) == package]


def _imports(tree: ast.Module, package: str | None) -> Iterator[str]:
    for node in tree.body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (
                base := importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            )
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _root(module: str) -> str:
    return module.partition(".")[0]
