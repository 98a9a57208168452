"""The opponents that a user names, and an agent's games against them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from relive.agents.agent import Agent
from relive.agents.contenders import RANDOM, Contender, PlayerLike, contender, names_rule
from relive.agents.rules import is_rule
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.collect.wrappers import qualified_name
from relive.games.agent import GameAgent, game_agent
from relive.games.groups import AgentGroups
from relive.games.matches import Match
from relive.games.players import Player, PolicyPlayer, RandomPlayer, RulePlayer
from relive.runs.weights import Weights

Opponent: TypeAlias = PlayerLike


def named_players(opponents: Opponent | Sequence[Opponent]) -> dict[str, Player]:
    """By a short name, which a number sets apart from an equal one."""
    players: dict[str, Player] = {}
    for opponent in opponents if isinstance(opponents, list | tuple) else [opponents]:
        name, player = _named_player(opponent)
        players[f"{name}-{len(players) + 1}" if name in players else name] = player
    return players


def _named_player(opponent: Any) -> tuple[str, Player]:
    is_name = isinstance(opponent, str | os.PathLike)
    is_known = is_name and (str(opponent).lower() == RANDOM or Path(opponent).exists())
    if not (is_known or names_rule(opponent) or is_rule(opponent)):
        raise UsageError(
            f"An opponent is {RANDOM}, a run folder, an agent, or a function from an observation "
            f"to an action, which may be named as module:function. {opponent!r} is none of these."
        )
    found = contender(opponent, _loaded)
    if found.agent:
        name = Path(found.run).resolve().name if found.run else "agent"
    elif found.rule is None:
        name = RANDOM
    else:
        name = qualified_name(opponent).rpartition(":")[2].strip("<>")
    return name, game_player(found)


def game_player(who: Contender) -> Player:
    """For any of a game's agents."""
    if who.agent:
        return player_of(who.agent)
    return RandomPlayer() if who.rule is None else RulePlayer(who.rule)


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


def match_of(who: Contender, groups: AgentGroups, opponent: Opponent | None) -> Match:
    """Against the opponent that was given, or else a random one where the game has sides."""
    if opponent is None:
        return Match(game_player(who), RandomPlayer() if groups.competitive else None, groups)
    require_sides(groups)
    return Match(game_player(who), _named_player(opponent)[1], groups)
