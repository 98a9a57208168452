"""Finding algorithms, networks, applications and verbs by name, through entry points."""

import ast
import functools
from importlib.machinery import PathFinder
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, TypeAlias

from relive.base.errors import UsageError, suggest

Kind: TypeAlias = Literal["algorithm", "network", "application", "verb"]


@functools.cache
def installed(kind: Kind) -> dict[str, EntryPoint]:
    """The entry points of a kind, by name."""
    return {entry.name: entry for entry in entry_points(group=f"relive.{kind}s")}


def load(kind: Kind, name: str) -> Any:
    """What an entry point names."""
    if name not in installed(kind):
        raise UsageError(f"There is no {kind} named '{name}'. {suggest(name, installed(kind))}")
    return installed(kind)[name].load()


def summary(kind: Kind, name: str) -> str:
    """The first line of the docstring of a plug-in's module, or nothing if it has none.

    It is read from the source, because importing an application can take a second.
    """
    top, *parts = installed(kind)[name].module.split(".")
    spec = find_spec(top)
    for part in parts:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    if not (spec and spec.origin):
        return ""
    try:
        docstring = ast.get_docstring(ast.parse(Path(spec.origin).read_bytes())) or ""
    except (OSError, SyntaxError, ValueError):  # The module is zipped or compiled.
        return ""
    return docstring.partition("\n")[0].removesuffix(".")
