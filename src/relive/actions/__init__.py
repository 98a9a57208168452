"""Structured action spaces and their exact distributions.

Environments import this package, so it leaves torch to `relive.actions.build`.
"""

from relive.actions.choose import Choose

__all__ = ["Choose"]
