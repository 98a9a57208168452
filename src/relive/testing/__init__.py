"""Checks for an algorithm of your own."""

from relive.testing.checks import Checked, check_algorithm

__all__ = ["Checked", "check_algorithm"]
