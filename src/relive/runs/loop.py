"""An earlier import path of `relive.training.loop`, kept for code that uses it."""

from relive.training.loop import Clock, Loop, Parts

__all__ = ["Clock", "Loop", "Parts"]
