"""Learning from logged episodes, with no environment."""

from typing import TYPE_CHECKING

from relive.base.lazy import lazy_names

if TYPE_CHECKING:
    from relive.offline.estimation import Estimate, estimate
    from relive.offline.learners.bcq import BCQ
    from relive.offline.learners.cloning import Cloning
    from relive.offline.learners.iql import IQL
    from relive.offline.recording import record
    from relive.offline.training import train

__all__ = ["BCQ", "IQL", "Cloning", "Estimate", "estimate", "record", "train"]

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "estimation": ["Estimate", "estimate"],
        "learners.bcq": ["BCQ"],
        "learners.cloning": ["Cloning"],
        "learners.iql": ["IQL"],
        "recording": ["record"],
        "training": ["train"],
    },
)
