"""The opponents that a user names, and an agent's games against them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from relive.agents.agent import Agent
from relive.agents.rules import Rule, is_rule
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.collect.wrappers import import_named, name_of
from relive.games.agent import GameAgent, game_agent
from relive.games.groups import AgentGroups
from relive.games.matches import Match
from relive.games.players import Player, PolicyPlayer, RandomPlayer, RulePlayer
from relive.runs.weights import Weights

Opponent: TypeAlias = PathLike | Agent | Rule
"""`random`, a run or an agent, or a rule or its name."""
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
    if is_rule(opponent):
        return name_of(opponent).rpartition(":")[2].strip("<>"), RulePlayer(opponent)
    if isinstance(opponent, str) and opponent.lower() == RANDOM:
        return RANDOM, RandomPlayer()
    if isinstance(opponent, str | os.PathLike) and Path(opponent).exists():
        return Path(opponent).resolve().name, player_of(_loaded(opponent))
    module, _, name = opponent.rpartition(":") if isinstance(opponent, str) else ("", "", "")
    rule: Any = module and getattr(import_named(module, opponent), name, None)
    if is_rule(rule):
        return name, RulePlayer(rule)
    raise UsageError(
        f"An opponent is {RANDOM}, a run folder, an agent, or a function from an observation to "
        f"an action, which may be named as module:function. {opponent!r} is none of these."
    )


def _loaded(run: PathLike) -> Agent:
    weights = Weights.read(run)
    if not weights.of_a_game:
        raise UsageError(f"An opponent must have been trained on a game, and {run} was not.")
    return game_agent(weights)


def player_of(agent: Agent) -> PolicyPlayer:
    """An agent that was trained on a game, as a player."""
    if not isinstance(agent, GameAgent):
        raise UsageError("An opponent must have been trained on a game of several agents.")
    return PolicyPlayer(agent.policy, agent.spaces, agent.traits.lineup)


def require_sides(groups: AgentGroups | None) -> None:
    """Refuse an opponent where there is no side for one."""
    if groups is None:
        raise UsageError("Opponents are for a PettingZoo environment, and this is none.")
    if not groups.competitive:
        raise UsageError(
            "The agents of this game are all on one side, so it has no opponents. If they do "
            "compete, train with competitive=True (--competitive)."
        )


def match_of(agent: GameAgent, opponent: Opponent | None) -> Match:
    """Against the opponent that was given, or else a random one where the game has sides."""
    groups = agent.traits.lineup
    if opponent is None:
        return Match(player_of(agent), RandomPlayer() if groups.competitive else None, groups)
    require_sides(groups)
    return Match(player_of(agent), _named_player(opponent)[1], groups)
