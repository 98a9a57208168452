"""Ending a child process with its parent, however the parent ends."""

import contextlib
import fcntl
import os
import signal


def die_with_parent(parent_pipe: int) -> None:
    """When the parent's end of this pipe closes, kill this process and all that it started.

    The process must lead its own group. On Linux the kernel does the killing itself, which works
    even while an environment hangs in native code.
    """
    signal.signal(signal.SIGIO, lambda *_: os.killpg(0, signal.SIGKILL))
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(parent_pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(parent_pipe, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(parent_pipe, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        os.read(parent_pipe, 1)
        raise SystemExit  # It has closed already.
