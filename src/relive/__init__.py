"""Deep reinforcement learning built around a fast, exact experience store."""
