"""Games between players, for the runner of episodes, and who won them."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from relive.agents.playing import MOST_ENVS, PlayedEpisode, Round
from relive.base.experience import Waiting
from relive.base.nested import Array, Nested
from relive.collect.source import Source
from relive.games.batch import GameBatch, Result, Serve
from relive.games.groups import AgentGroups
from relive.games.players import Player
from relive.games.turns import Header

OUTCOMES = "wins", "draws", "losses"
_MOST_SIDES_LISTED = 8


class GameDetail(NamedTuple):
    """The `detail` of a game that was played."""

    side: int
    """The player's."""
    result: Result


@dataclass(frozen=True)
class Match:
    """The player takes each side in turn, and earns the mean return of that side's agents."""

    player: Player
    opponent: Player | None
    groups: AgentGroups
    most_envs: int = MOST_ENVS

    def start(self, source: Source, first: int) -> Round:
        return _Games(self, GameBatch(source), first)


class _Games:
    def __init__(self, match: Match, games: GameBatch, first: int) -> None:
        match.groups.require_agents(games.spec)
        self._games, self._teams = games, match.groups.teams
        self._sides = (first + np.arange(games.count)) % len(self._teams)
        players = [match.player] if match.opponent is None else [match.player, match.opponent]
        sides = np.array(match.groups.sides)

        def chooser(game_ids: Array, agents: Array) -> Array:
            is_opponent: Array = sides[agents] != self._sides[game_ids]
            return is_opponent * (len(players) - 1)

        seed = np.random.randint(2**31)  # The runner has seeded this generator.
        self._serve = serving(games, players, seed, chooser)
        self._ended: dict[int, Result] = {}
        self.lengths = np.full(games.count, -1)
        """The moves before the latest, which may yet prove to have ended the game."""

    def step(self) -> Sequence[int]:
        self._ended = {result.game: result for result in self._games.advance(self._counting)}
        return list(self._ended)

    def _counting(self, waiting: Waiting, header: Header) -> Any:
        self.lengths[waiting.env_ids[header.number == 0]] = -1
        self.lengths[waiting.env_ids] += ~header.ended
        return self._serve(waiting, header)

    def result(self, env: int) -> tuple[float, int, Mapping[str, float], Any]:
        result, side = self._ended.get(env) or self._games.standing(env, {}), self._sides.item(env)
        team = self._teams[side]
        if np.isnan(result.returns[team]).all():  # It never joined, and earned 0.
            result.returns[team] = 0
        total = float(np.nanmean(result.returns[team]))
        return total, result.moves, result.info, GameDetail(side, result)


def serving(
    games: GameBatch,
    players: Sequence[Player],
    seed: int,
    chooser: Callable[[Array, Array], Array] = lambda _, agents: np.zeros_like(agents),
) -> Serve:
    """Gives each turn to one of the players: the first, or `chooser(game_ids, agents)`."""
    rng, agents = np.random.default_rng(seed), len(games.spec.agents)
    acts = [player.acting(games, agent, rng) for player in players for agent in range(agents)]

    def serve(waiting: Waiting, header: Header) -> Iterator[tuple[int, Array, Nested]]:
        takers = chooser(waiting.env_ids, header.agent) * agents + header.agent
        takers[header.ended] = -1
        for taker in np.unique(takers[takers >= 0]).tolist():
            rows, kind = np.flatnonzero(takers == taker), games.spec.kinds[taker % agents]
            obs = games.observations(waiting, kind, rows)
            own = Waiting(obs, waiting.env_ids[rows], header.opening[rows])
            yield kind, rows, acts[taker](own).action

    return serve


def outcomes(groups: AgentGroups, games: Sequence[PlayedEpisode]) -> dict[str, Counter[str]]:
    """By side, how often the player earned more than all other sides, as much, or less."""
    teams, counts = groups.teams, dict[str, Counter[str]]()
    for game in sorted(games, key=lambda game: game.detail.side):
        own = game.total_reward
        best = max(_other_sides(teams, game), default=own)
        outcome = "draws" if math.isclose(own, best) else "wins" if own > best else "losses"
        name = "+".join(groups.agents[agent] for agent in teams[game.detail.side])
        name = name if len(teams) <= _MOST_SIDES_LISTED else "any seat"
        counts.setdefault(name, Counter(dict.fromkeys(OUTCOMES, 0)))[outcome] += 1
    return counts


def opposing_returns(groups: AgentGroups, games: Sequence[PlayedEpisode]) -> list[float]:
    """For each game that another side took part in, the mean return of the other sides."""
    teams = groups.teams
    return [float(np.mean(others)) for game in games if (others := _other_sides(teams, game))]


def _other_sides(teams: Sequence[Sequence[int]], game: PlayedEpisode) -> list[float]:
    own, result = game.detail
    returns = (result.returns[team] for side, team in enumerate(teams) if side != own)
    return [float(np.nanmean(team)) for team in returns if not np.isnan(team).all()]
