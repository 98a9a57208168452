"""Work for the pool of a search, in a module that its processes can import."""

import os
import signal
import subprocess
import sys
import time


def count(report):
    """Returns the number at which it was told to stop."""
    print("noise")
    return next(number for number in range(100) if not report(number))


def divide_by_zero(report):
    return 1 / 0


def crash(report):
    os.kill(os.getpid(), signal.SIGKILL)


def hang(report):
    """Reports its own process and a child's first."""
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    report((os.getpid(), child.pid))
    time.sleep(600)
