"""What some random play shows of a game: who is on whose side, and what the agents can see."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from relive.base import nested
from relive.base.experience import Waiting
from relive.base.nested import Array, Nested
from relive.games.batch import GameBatch, Result
from relive.games.groups import numbered
from relive.games.matches import serving
from relive.games.players import RandomPlayer
from relive.games.turns import Header

_GAMES, _TURNS, _SECONDS = 200, 4_000, 3.0
"""Play ends at the first of these. Only a run that is timed anyway heeds the last."""
_OPPOSED, _ALLIED = -0.25, 0.9
"""Correlations between two agents' rewards."""


class GameFacts(NamedTuple):
    """The facts that a game's groups and settings rest on."""

    teams: tuple[int, ...]
    """By agent, a number that those share who earn alike."""
    opposed: bool
    """Whether some agent gains as another loses."""
    rewarded: bool
    """Whether rewards varied at all. If not, nothing is known of sides."""
    agent_shows: bool
    """Whether agents take turns and their observations, which recur, are never another's."""
    open_play: bool
    """Whether it is like chess: the agents take turns, see each move, and start alike."""
    moves: float | None
    """Of a game, on average over those that ended."""
    turn_seconds: float


def observe_game(games: GameBatch, seed: int, *, hurried: bool) -> GameFacts:
    """Play at random for a moment. The games are left unfinished."""
    log, results = _TurnLog(games, seed), list[Result]()
    log.advance()  # The first turn may load or compile something.
    started = time.perf_counter()
    while len(results) < _GAMES and (log.turns < _TURNS or not log.rounds_done()):
        results += log.advance()
        if hurried and time.perf_counter() - started > _SECONDS:
            break
    seconds = (time.perf_counter() - started - log.seconds) / log.turns
    agents = len(games.spec.agents)
    returns = np.nan_to_num([result.returns for result in results]).reshape(-1, agents)
    by_game, by_round = _correlations(returns), _correlations(np.array(list(log.rounds.values())))
    # One round's rewards show a rivalry that a few long games would not. But where agents are
    # paid at different turns they also seem opposed, which their returns then contradict.
    clear = min(-4 / np.sqrt(max(len(returns), 1)), _OPPOSED)
    opposed = (by_game < clear) | ((by_round < _OPPOSED) & (by_game <= 0))
    alike = by_game if len(returns) >= 10 else by_round
    in_turns = not games.spec.parallel
    return GameFacts(
        teams=numbered(((alike > _ALLIED) | np.eye(agents, dtype=bool)).argmax(1).tolist()),
        opposed=bool(opposed.any()) or _constant_sum(returns),
        rewarded=bool(np.ptp(list(log.rounds.values()))),
        agent_shows=in_turns and log.agent_shows(),
        open_play=in_turns and log.agent_shows() and log.openings_show(),
        moves=float(np.mean([result.moves for result in results])) if results else None,
        turn_seconds=seconds,
    )


def _correlations(rows: Array) -> Array:
    """Between the columns; 0 for one that is constant."""
    centered = rows - rows.sum(0) / max(len(rows), 1)
    sizes = np.linalg.norm(centered, axis=0)
    units = centered / np.where(sizes > 1e-9 * np.abs(rows).max(0, initial=0), sizes, np.inf)
    return np.asarray(units.T @ units)


def _constant_sum(returns: Array) -> bool:
    spread = np.ptp(returns, 0).max() if len(returns) else 0
    return bool(spread and np.ptp(returns.sum(1)) < 1e-6 * spread)


class _TurnLog:
    """Serves turns at random, and notes what they showed."""

    def __init__(self, games: GameBatch, seed: int) -> None:
        self._games, self._random = games, serving(games, [RandomPlayer()], seed)
        agents = len(games.spec.agents)
        self.turns, self.seconds = 0, 0.0
        self.rounds: dict[tuple[int, int], Array] = defaultdict(lambda: np.zeros(agents))
        """By game and by the agent's count of turns in it, the reward of each agent."""
        self._game = np.arange(games.count)
        self._round = np.zeros((games.count, agents), np.int64)
        self._seen_by: dict[int, set[int]] = defaultdict(set)
        self._views = 0
        self._starts: set[int] = set()
        self._opening: dict[int, int] = {}
        self._replies: set[tuple[int, int]] = set()
        """Each first move, with the observation that followed it."""

    def advance(self) -> list[Result]:
        return self._games.advance(self._serve)

    def rounds_done(self) -> bool:
        """With many games or agents, the turns may be spent before any agent has had a few."""
        return len(self.rounds) >= 100 and (self._round.max() >= 30 or self._ended_twice())

    def _ended_twice(self) -> bool:
        return bool(self._game.min() >= 2 * self._games.count)

    def _serve(self, waiting: Waiting, header: Header) -> Iterator[tuple[int, Array, Nested]]:
        self.seconds -= time.perf_counter()
        self._note_rewards(waiting.env_ids, header)
        for kind, rows, actions in self._random(waiting, header):
            obs = self._games.observations(waiting, kind, rows)
            for index, row in enumerate(rows.tolist()):
                view, game = _digest(obs, index), waiting.env_ids.item(row)
                self._seen_by[view].add(header.agent.item(row))
                self._views += 1
                if header.number[row] == 0:
                    self._starts.add(view)
                    self._opening[game] = _digest(actions, index)
                elif header.number[row] == 1 and game in self._opening:
                    self._replies.add((self._opening[game], view))
            yield kind, rows, actions
        self.seconds += time.perf_counter()

    def _note_rewards(self, ids: Array, header: Header) -> None:
        self.turns += len(ids)
        fresh = ids[header.number == 0]
        self._game[fresh] += self._games.count
        self._round[fresh] = 0
        rounds = zip(self._game[ids].tolist(), self._round[ids, header.agent], strict=True)
        for key, agent, reward in zip(rounds, header.agent, header.reward, strict=True):
            self.rounds[key][agent] = reward
        self._round[ids, header.agent] += 1

    def agent_shows(self) -> bool:
        recur = len(self._seen_by) < 0.95 * self._views
        return recur and all(len(agents) == 1 for agents in self._seen_by.values())

    def openings_show(self) -> bool:
        moves, views = ({pair[i] for pair in self._replies} for i in (0, 1))
        return len(self._starts) == 1 and len(moves) == len(views) == len(self._replies)


def _digest(batch: Nested, row: int) -> int:
    return hash(tuple(leaf[row].tobytes() for leaf in nested.leaves(batch)))
