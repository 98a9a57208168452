"""How much of the machine this process may use."""

import math
import os
from pathlib import Path

_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def usable_cores() -> int:
    """The cores that the process may use, which `taskset`, a scheduler or a container can limit."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    allowed, _, period = (_QUOTA.read_text() if _QUOTA.exists() else "max").partition(" ")
    return min(count or 1, 2**16 if allowed == "max" else math.ceil(int(allowed) / int(period)))
