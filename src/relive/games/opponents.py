"""The opponents that a user names, and an agent's games against them."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from relive.agents.agent import Agent, load
from relive.agents.playing import Limits
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.collect.environments import EnvFactory
from relive.collect.global_random import seeded_globals
from relive.collect.wrappers import import_named, name_of
from relive.games.groups import AgentGroups
from relive.games.matches import Match, play_match
from relive.games.players import FunctionPlayer, Player, PolicyPlayer, RandomPlayer
from relive.policies.seeding import private_torch

logger = logging.getLogger("relive")

Opponent: TypeAlias = PathLike | Agent | Callable[..., Any]
"""`random`, a run or an agent, or a function from an observation to an action or its name."""
RANDOM = "random"


def named_players(opponents: Opponent | Sequence[Opponent]) -> dict[str, Player]:
    """By a short name, which a number sets apart from an equal one."""
    players: dict[str, Player] = {}
    for opponent in opponents if isinstance(opponents, list | tuple) else [opponents]:
        name, player = _named_player(opponent)
        players[f"{name}-{len(players) + 1}" if name in players else name] = player
    return players


def _named_player(opponent: Any) -> tuple[str, Player]:
    if isinstance(opponent, Agent):
        return "agent", player_of(opponent)
    if callable(opponent):
        return name_of(opponent).rpartition(":")[2].strip("<>"), FunctionPlayer(opponent)
    if isinstance(opponent, str) and opponent.lower() == RANDOM:
        return RANDOM, RandomPlayer()
    if isinstance(opponent, str | os.PathLike) and Path(opponent).exists():
        return Path(opponent).resolve().name, player_of(load(opponent))
    module, _, name = opponent.rpartition(":") if isinstance(opponent, str) else ("", "", "")
    if module and callable(function := getattr(import_named(module, opponent), name, None)):
        return name, FunctionPlayer(function)
    raise UsageError(
        f"An opponent is {RANDOM}, a run folder, an agent, or a function from an observation to "
        f"an action, which may be named as module:function. {opponent!r} is none of these."
    )


def player_of(agent: Agent) -> PolicyPlayer:
    """An agent that was trained on a game, as a player."""
    if agent.traits.lineup is None:
        raise UsageError("An opponent must have been trained on a game of several agents.")
    return PolicyPlayer(agent.policy, agent.spaces, agent.traits.lineup)


def require_sides(lineup: AgentGroups | None) -> None:
    """Refuse an opponent where there is no seat for one."""
    if lineup is None:
        raise UsageError("Opponents are for a PettingZoo environment, and this is none.")
    if not lineup.competitive:
        raise UsageError(
            "The agents of this game are all on one side, so it has no opponents. If they do "
            "compete, train with competitive=True (--competitive True)."
        )


def opponent_in(lineup: AgentGroups, opponent: Opponent | None) -> Player | None:
    """The one that was given, or else a random one where the game has sides."""
    if opponent is None:
        return RandomPlayer() if lineup.competitive else None
    require_sides(lineup)
    return _named_player(opponent)[1]


def evaluated_match(
    agent: Agent,
    opponent: Opponent | None,
    env_factory: EnvFactory,
    games: range,
    seed: int,
    max_steps: int,
) -> Match:
    """The games behind `evaluate`'s returns. `seed` also decides what the players draw."""
    if (lineup := agent.traits.lineup) is None:
        raise UsageError("Opponents are for a PettingZoo environment, and this run had none.")
    players = player_of(agent), opponent_in(lineup, opponent)
    with seeded_globals(seed), private_torch(seed):
        return play_match(*players, lineup, env_factory, games, seed, Limits(max_steps))
