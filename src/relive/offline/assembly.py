"""Giving a run its logged data."""

from relive.offline.task import data_of

__all__ = ["data_of"]
