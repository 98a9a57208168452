"""Whole games between players, and who won them."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from relive.agents.playing import Limits, StoppedError
from relive.base.experience import Episode, Waiting
from relive.base.nested import Array, Nested
from relive.collect.environments import EnvFactory
from relive.games.batch import GameBatch, Result, Serve
from relive.games.groups import AgentGroups
from relive.games.players import Player
from relive.games.turns import Header

OUTCOMES = "wins", "draws", "losses"
_MOST_TABLES = 32
_MOST_SIDES_LISTED = 8


class Match(NamedTuple):
    """The games of a player, who had the seats of one side in each."""

    lineup: AgentGroups
    results: list[Result]
    sides: list[int]
    cut_at: int | None
    """The length at which some of them were scored without an end, if any were."""

    @property
    def episodes(self) -> list[Episode]:
        """With the mean return of the player's seats."""
        teams = self.lineup.teams
        pairs = zip(self.results, self.sides, strict=True)
        return [result.as_episode(teams[side]) for result, side in pairs]

    @property
    def returns(self) -> Array:
        """`[games, sides]`: the mean of each side's seats, or NaN if none took part."""
        by_seat = np.array([result.returns for result in self.results])
        return np.stack([_mean_of_present(by_seat[:, team]) for team in self.lineup.teams], 1)

    def outcomes(self) -> dict[str, Counter[str]]:
        """By seat, how often the player's side earned more than all others, as much, or less."""
        teams, counts = self.lineup.teams, dict[str, Counter[str]]()
        for side, returns in sorted(zip(self.sides, self.returns.tolist(), strict=True)):
            own = returns.pop(side)
            best = max((other for other in returns if not math.isnan(other)), default=own)
            outcome = "draws" if math.isclose(own, best) else "wins" if own > best else "losses"
            name = "+".join(self.lineup.agents[seat] for seat in teams[side])
            name = name if len(teams) <= _MOST_SIDES_LISTED else "any seat"
            counts.setdefault(name, Counter(dict.fromkeys(OUTCOMES, 0)))[outcome] += 1
        return counts


def _mean_of_present(returns: Array) -> Array:
    present = (~np.isnan(returns)).sum(1)
    means: Array = np.nansum(returns, 1) / np.where(present, present, np.nan)
    return means


def serving(
    tables: GameBatch,
    players: Sequence[Player],
    seed: int,
    chooser: Callable[[Array, Array], Array] = lambda _, seats: np.zeros_like(seats),
) -> Serve:
    """Gives each turn to one of the players: the first, or `chooser(tables, seats)`."""
    rng, seats = np.random.default_rng(seed), len(tables.seating.agents)
    acts = [player.seated(tables, seat, rng) for player in players for seat in range(seats)]

    def serve(waiting: Waiting, header: Header) -> Iterator[tuple[int, Array, Nested]]:
        takers = chooser(waiting.env_ids, header.seat) * seats + header.seat
        takers[header.ended] = -1
        for taker in np.unique(takers[takers >= 0]).tolist():
            rows, kind = np.flatnonzero(takers == taker), tables.seating.kinds[taker % seats]
            obs = tables.observations(waiting, kind, rows)
            own = Waiting(obs, waiting.env_ids[rows], header.opening[rows])
            yield kind, rows, acts[taker](own).action

    return serve


def play_match(
    player: Player,
    opponent: Player | None,
    lineup: AgentGroups,
    env_factory: EnvFactory,
    games: range,
    seed: int,
    limits: Limits,
) -> Match:
    """Play in fresh environments. A game's number decides the player's side: each in turn."""
    match = Match(lineup, [], [], None)
    players = [player] if opponent is None else [player, opponent]
    deadline = time.perf_counter() + limits.seconds
    # A table whose game was cut plays no more, so the rest needs fresh ones.
    while (rest := games[len(match.results) :]) and (
        not match.results or time.perf_counter() <= deadline
    ):
        own_seed = seed + rest.start
        with env_factory.opened(min(len(rest), _MOST_TABLES), own_seed, training=False) as turns:
            played = list(_play_at(GameBatch(turns), players, lineup, rest, own_seed, limits))
        for result, side, cut in played:
            match.results.append(result)
            match.sides.append(side)
            match = match._replace(cut_at=result.moves) if cut else match
    return match


def _play_at(
    tables: GameBatch,
    players: Sequence[Player],
    lineup: AgentGroups,
    games: range,
    seed: int,
    limits: Limits,
) -> Iterator[tuple[Result, int, bool]]:
    """Each table owes a fixed share of `games`: the first to end would be the shortest."""
    lineup.require_agents(tables.seating)
    sides, teams = np.array(lineup.sides), lineup.teams
    playing = games.start + np.arange(tables.count)

    def chooser(at: Array, seats: Array) -> Array:
        is_opponent: Array = sides[seats] != playing[at] % len(teams)
        return is_opponent * (len(players) - 1)

    serve, deadline = serving(tables, players, seed, chooser), time.perf_counter() + limits.seconds
    while (playing < games.stop).any():
        if limits.stopped():
            raise StoppedError
        ended = [(result, False) for result in tables.advance(serve)]
        late = limits.cuts_short and time.perf_counter() > deadline
        if late and (playing >= games.start + tables.count).any():
            return  # Beside whole games, those under way are left out.
        too_long = tables.longer_than(0 if late else limits.max_steps)
        for result, cut in ended + [(tables.standing(table, {}), True) for table in too_long]:
            if (game := playing.item(result.table)) < games.stop:
                playing[result.table] = games.stop if cut else game + tables.count
                side = game % len(teams)
                if np.isnan(result.returns[teams[side]]).all():  # It never joined, and earned 0.
                    result.returns[teams[side]] = 0
                yield result, side, cut
