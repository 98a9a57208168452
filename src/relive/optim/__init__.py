"""Optimisers on flat weights, and target networks."""

from relive.optim.adam import Adam
from relive.optim.orthogonal import OrthogonalAdam
from relive.optim.target import Target

__all__ = ["Adam", "OrthogonalAdam", "Target"]
