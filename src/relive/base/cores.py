"""How much of the machine this process may use."""

import os


def usable_cores() -> int:
    """The cores that the process may run on, which `taskset` or a scheduler can limit."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
