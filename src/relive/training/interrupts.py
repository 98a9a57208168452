"""Letting work reach a clean stop when it is told to end."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_ECHO_SECONDS = 1.0


@contextmanager
def deferred_signals() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into a flag. A second one interrupts at once.

    Wrappers such as `timeout` deliver one signal twice, so a prompt echo is no second one.
    """
    received, first = threading.Event(), None

    def handle(*_: object) -> None:
        nonlocal first
        if first is None:
            first = time.monotonic()
            received.set()
        elif time.monotonic() - first > _ECHO_SECONDS:
            raise KeyboardInterrupt

    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
