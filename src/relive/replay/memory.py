"""Allocating the store's arrays, and filling them from a saved state."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from relive.base.archive import StoredArray
from relive.base.errors import UsageError
from relive.base.native import CACHE_LINE
from relive.base.nested import Array

_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_ADVICE = "Lower the capacity, set max_bytes, or compress images with frame_stack."


def machine_bytes() -> float:
    """The memory of this machine, or the limit of this process's cgroup if that is less."""
    if not hasattr(os, "sysconf"):
        return math.inf  # Windows refuses an allocation that it cannot back.
    limits = [path.read_text().strip() for path in _limit_files() if os.access(path, os.R_OK)]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


def _limit_files() -> Iterator[Path]:
    """Those of this process's cgroup and of all above it. Docker, Slurm and systemd differ."""
    lines = _MEMBERSHIPS.read_text().splitlines() if os.access(_MEMBERSHIPS, os.R_OK) else []
    for line in lines:
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:  # cgroup v2
                yield _CGROUPS / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield _CGROUPS / "memory" / folder / "memory.limit_in_bytes"


def refuse_beyond_machine(subject: str, needed: float) -> None:
    """The system would grant such memory, and kill the process once it was used."""
    available = machine_bytes()
    if needed > available:
        raise UsageError(
            f"{subject} needs {_in_units(needed)} of memory, and this machine has "
            f"{_in_units(available)}. {_ADVICE}"
        )


@contextmanager
def claiming(subject: str) -> Iterator[None]:
    """Explain an allocation that the system refuses, whichever of its limits is the cause."""
    try:
        yield
    except MemoryError as error:
        raise UsageError(
            f"{subject} needs more memory than this process may have, as under a limit from "
            f"ulimit -v. {_ADVICE}"
        ) from error


def _in_units(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:.0f} bytes"


def aligned_zeros(count: int, dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line."""
    size = count * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype)


def require(sound: Any, what: str) -> None:
    """Refuse a saved store unless `sound`. `what` names the part at fault, in the plural."""
    if not sound:
        raise UsageError(f"The saved store is damaged: {what} do not fit its settings.")


def restore(target: Array, saved: Array | StoredArray) -> None:
    """Fill `target`, straight from the file if that is where the saved array still is."""
    require(saved.shape == target.shape and saved.dtype == target.dtype, "its arrays")
    if isinstance(saved, StoredArray):
        saved.read_into(target)
    else:
        target[...] = saved


def restore_count(saved: Any, limit: int) -> int:
    """A saved whole number, which must be from 0 to `limit`."""
    require(isinstance(saved, int) and 0 <= saved <= limit, "its counts")
    return int(saved)


def adopt(saved: Array | StoredArray, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An array of `shape` that starts with the saved rows: `saved` itself, if nobody else's.

    States hand out views, so an array that owns its memory does not belong to another store.
    """
    whole = isinstance(saved, np.ndarray) and saved.shape == shape and saved.dtype == dtype
    if isinstance(saved, np.ndarray) and whole and saved.flags.owndata and saved.flags.carray:
        return saved
    array = np.zeros(shape, dtype)
    restore(array[: saved.shape[0]], saved)
    return array
