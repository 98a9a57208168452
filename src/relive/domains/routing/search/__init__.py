"""Compiled improvement searches. They need neither torch nor a full distance matrix."""
