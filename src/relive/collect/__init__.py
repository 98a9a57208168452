"""Environments in, transitions out."""

from relive.collect.collector import Collector

__all__ = ["Collector"]
