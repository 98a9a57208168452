"""Finding algorithms, networks and applications by name, through entry points."""

import functools
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal, TypeAlias

from relive.base.errors import UsageError, suggest

Kind: TypeAlias = Literal["algorithm", "network", "application"]


@functools.cache
def installed(kind: Kind) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=f"relive.{kind}s")}


def load(kind: Kind, name: str) -> Any:
    if name not in installed(kind):
        raise UsageError(f"There is no {kind} named '{name}'. {suggest(name, installed(kind))}")
    return installed(kind)[name].load()
