"""The lock on `random` and `numpy.random`, which an environment in another thread may borrow."""

import threading

GLOBAL_GENERATORS = threading.RLock()
"""Held while they are swapped for an episode's own, and by whoever must not see that."""
