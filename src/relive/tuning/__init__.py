"""Searching for better settings than the default, within a budget of time."""
