"""Experience in, updated weights out. These names are what an algorithm is written with."""

from typing import TYPE_CHECKING

from relive.base.lazy import lazy_names

if TYPE_CHECKING:
    from relive.learners.batch_learner import Batches, BatchLearner
    from relive.learners.checkpointed import Checkpointed
    from relive.learners.learner import Algorithm, Architecture, Context
    from relive.learners.off_policy import OffPolicy
    from relive.learners.on_policy import ActorCriticLearner, OnPolicy

__all__ = [
    "ActorCriticLearner",
    "Algorithm",
    "Architecture",
    "BatchLearner",
    "Batches",
    "Checkpointed",
    "Context",
    "OffPolicy",
    "OnPolicy",
]

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "batch_learner": ["Batches", "BatchLearner"],
        "checkpointed": ["Checkpointed"],
        "learner": ["Algorithm", "Architecture", "Context"],
        "off_policy": ["OffPolicy"],
        "on_policy": ["ActorCriticLearner", "OnPolicy"],
    },
)
