"""Learning from logged episodes, with no environment."""

from relive.learners.bcq import BCQ
from relive.learners.cloning import Cloning
from relive.learners.iql import IQL
from relive.offline.estimation import Estimate, estimate
from relive.offline.recording import record
from relive.offline.training import train

__all__ = ["BCQ", "IQL", "Cloning", "Estimate", "estimate", "record", "train"]
