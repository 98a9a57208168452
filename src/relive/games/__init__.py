"""Environments with several agents, as one more source of experience, and search.

A `TurnEnv` shows a game as a Gymnasium environment, so collectors, actors and checkpoints need
know nothing of agents. An `AgentSource` then joins each agent's turns into its own transitions.
"""

from typing import TYPE_CHECKING

from relive.base.lazy import lazy_names

if TYPE_CHECKING:
    from relive.games.klent import KLENT
    from relive.games.mmd import MMD
    from relive.games.search import Search

__all__ = ["KLENT", "MMD", "Search"]

__getattr__, __dir__ = lazy_names(
    __name__, {"klent": ["KLENT"], "mmd": ["MMD"], "search": ["Search"]}
)
