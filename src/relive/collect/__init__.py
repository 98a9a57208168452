"""Environments in, transitions out."""

from relive.collect.collector import Collector
from relive.collect.environments import Application, actor_index

__all__ = ["Application", "Collector", "actor_index"]
