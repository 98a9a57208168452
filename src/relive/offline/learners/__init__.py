"""Algorithms that learn from a log alone."""
