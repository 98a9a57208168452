"""Deep reinforcement learning built around a fast, exact experience store."""

from typing import TYPE_CHECKING

from relive.base.lazy import lazy_names

if TYPE_CHECKING:
    from relive.agents.agent import Agent
    from relive.api.agents import compare, evaluate, export, load, record
    from relive.api.training import resume, train, train_seeds
    from relive.base.comparison import Comparison
    from relive.collect.collector import Collector
    from relive.learners.dqn import DQN
    from relive.learners.ppo import PPO
    from relive.learners.sac import SAC
    from relive.training.run import Run

__all__ = [
    "DQN",
    "PPO",
    "SAC",
    "Agent",
    "Collector",
    "Comparison",
    "Run",
    "compare",
    "evaluate",
    "export",
    "load",
    "record",
    "resume",
    "train",
    "train_seeds",
]

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "agents.agent": ["Agent"],
        "base.comparison": ["Comparison"],
        "api.agents": ["compare", "evaluate", "export", "load", "record"],
        "api.training": ["resume", "train", "train_seeds"],
        "collect.collector": ["Collector"],
        "learners.dqn": ["DQN"],
        "learners.ppo": ["PPO"],
        "learners.sac": ["SAC"],
        "training.run": ["Run"],
    },
    subpackages=["actions", "learners", "offline", "replay", "testing"],
)
