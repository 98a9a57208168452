"""Keeping freed memory in the process."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


def reuse_freed_memory() -> None:
    """Have glibc keep up to 512 MB of freed memory, for the rest of the process.

    By default it hands a CNN's activations back to the system after every update, and the page
    faults of getting them again can take as long as the convolutions.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 512 << 20)
