"""What a verb does between reading its flags and starting its work."""

import functools
import gc
import importlib


@functools.cache
def import_libraries() -> None:
    """Import torch and the rest, and hide their many objects from the garbage collector.

    They live as long as the command. Searching them takes a fifth of a short one, mostly at exit.
    """
    gc.disable()
    try:
        importlib.import_module("relive.api.agents")
        gc.freeze()
    finally:
        gc.enable()
