"""Processes that step environments for a trainer, and hold no network (the GA3C design)."""
