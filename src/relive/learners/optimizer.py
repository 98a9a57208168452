"""An earlier import path of `relive.optim`, kept for code that uses it."""

from relive.optim import Adam, Target

__all__ = ["Adam", "Target"]
