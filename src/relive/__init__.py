"""Deep reinforcement learning built around a fast, exact experience store."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from relive.agents.agent import Agent, load
    from relive.agents.evaluation import evaluate
    from relive.agents.recording import record
    from relive.collect.collector import Collector
    from relive.learners.dqn import DQN
    from relive.learners.ppo import PPO
    from relive.learners.sac import SAC
    from relive.training.run import Run, resume, train

__all__ = [
    "DQN",
    "PPO",
    "SAC",
    "Agent",
    "Collector",
    "Run",
    "evaluate",
    "load",
    "record",
    "resume",
    "train",
]

# Found on first use, so that the store, the actors and `relive --help` never wait for torch.
_HOMES = {
    "Collector": "collect.collector",
    "DQN": "learners.dqn",
    "PPO": "learners.ppo",
    "SAC": "learners.sac",
    "Agent": "agents.agent",
    "load": "agents.agent",
    "evaluate": "agents.evaluation",
    "record": "agents.recording",
    "Run": "training.run",
    "resume": "training.run",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    if name in ("actions", "offline", "replay"):
        return importlib.import_module(f"relive.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"relive.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'relive' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
