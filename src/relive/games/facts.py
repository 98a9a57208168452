"""What some random play shows of a game: who is on whose side, and what the agents can see."""

import math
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
from relive.games.rivalry import ENOUGH_GAMES, ReturnStatistics
from relive.games.turns import Header
from relive.runs.layers import DEFAULT_STEPS
from relive.runs.settings import RunSettings

_GAMES, _TURNS, _SECONDS = 200, 4_000, 3.0
"""Play ends at the first of these. Only a run that is timed anyway heeds the last."""
_MOST_UNREWARDED_TURNS, _UNREWARDED_SHARE = 100_000, 0.5
"""While there has been no reward it goes on, for up to this share of the run's budget."""
_TIMED_TURNS, _TIMED_SECONDS = 300, 0.3
_OPPOSED, _ALLIED = -0.25, 0.9
"""Correlations between two agents' rewards."""


class GameFacts(NamedTuple):
    """The facts that a game's groups and settings rest on."""

    teams: tuple[int, ...]
    """By agent, a number that those share who earn alike."""
    opposed: bool
    """Whether some agent gains as another loses."""
    rewarded: bool
    """Whether any agent had a reward. If not, nothing is known of sides."""
    agent_shows: bool
    """Whether agents take turns and their observations, which recur, are never another's."""
    open_play: bool
    """Whether it is like chess: the agents take turns, see each move, and start alike."""
    moves: float | None
    """Of a game, on average over those that ended."""
    returns: Array
    """`[games, agents]`, of those that ended."""
    truncated: bool
    """Whether a time limit ended any agent's game."""
    turn_seconds: float
    """What the game and its collection take for a turn."""


def probe_game(games: GameBatch, seed: int, run: RunSettings) -> GameFacts:
    """Play at random, for little of the run's budget. The games are left unfinished."""
    log, started = _TurnLog(games, seed), time.perf_counter()
    results, agents = _play(log, run), len(games.spec.agents)
    seconds = time.perf_counter() - started - log.seconds
    returns = np.reshape([result.returns for result in results], (-1, agents))
    statistics = ReturnStatistics()
    statistics.add(returns)
    rounds = np.array(list(log.rounds.values()))
    by_game, by_round = _correlations(np.nan_to_num(returns)), _correlations(rounds)
    # One round's rewards show a rivalry that a few long games would not. But where agents are
    # paid at different turns they also seem opposed, which their returns then contradict.
    opposed = by_game < _clearly_opposed(4, len(returns), agents)
    opposed |= (by_round < _clearly_opposed(2.5, len(rounds), agents)) & (by_game <= 0)
    alike = by_game if len(returns) >= ENOUGH_GAMES else by_round
    in_turns = not games.spec.parallel
    return GameFacts(
        teams=numbered(((alike > _ALLIED) | np.eye(agents, dtype=bool)).argmax(1).tolist()),
        opposed=bool(opposed.any()) or statistics.rivals or (not in_turns and log.zero_sum()),
        rewarded=log.first_reward is not None,
        agent_shows=in_turns and log.agent_shows(),
        open_play=in_turns and log.agent_shows() and log.openings_show(),
        moves=float(np.mean([result.moves for result in results])) if results else None,
        returns=returns,
        truncated=log.truncated,
        turn_seconds=seconds / log.turns,
    )


def turn_seconds(games: GameBatch) -> float:
    """The time that the game itself takes for one turn."""
    log = _TurnLog(games, seed=0)
    log.advance()  # The first turn may load or compile something.
    log.turns, log.seconds, started, seconds = 0, 0.0, time.perf_counter(), 0.0
    while log.turns < _TIMED_TURNS and seconds < _TIMED_SECONDS:
        log.advance()
        seconds = time.perf_counter() - started
    return (seconds - log.seconds) / log.turns


def _play(log: "_TurnLog", run: RunSettings) -> list[Result]:
    steps = math.inf if run.minutes else run.steps or DEFAULT_STEPS
    patient_turns = max(min(_UNREWARDED_SHARE * steps, _MOST_UNREWARDED_TURNS), _TURNS)
    patient_seconds = max(_UNREWARDED_SHARE * 60 * (run.minutes or math.inf), _SECONDS)
    results = log.advance()
    started = time.perf_counter()
    while True:
        results += log.advance()
        seconds = time.perf_counter() - started if run.minutes else 0
        if log.first_reward is None and run.competitive is None:
            done = log.has_stepped and (log.turns >= patient_turns or seconds > patient_seconds)
        else:
            spent = log.turns >= _TURNS and (log.turns >= steps or log.rounds_done())
            done = not log.paying and (len(results) >= _GAMES or spent or seconds > _SECONDS)
        if done:
            return results


def _clearly_opposed(standard_errors: float, samples: int, agents: int) -> float:
    """The correlation that chance is unlikely to give any pair of so many agents."""
    pairs = max(math.comb(agents, 2), 1)
    return min(-math.sqrt((standard_errors**2 + 2 * math.log(pairs)) / max(samples, 1)), _OPPOSED)


def _correlations(rows: Array) -> Array:
    """Between the columns; 0 for one that is constant."""
    centered = rows - rows.sum(0) / max(len(rows), 1)
    sizes = np.linalg.norm(centered, axis=0)
    units = centered / np.where(sizes > 1e-9 * np.abs(rows).max(0, initial=0), sizes, np.inf)
    return np.asarray(units.T @ units)


class _TurnLog:
    """Serves turns at random, and notes what they showed."""

    def __init__(self, games: GameBatch, seed: int) -> None:
        self._games, self._random = games, serving(games, [RandomPlayer()], seed)
        agents = len(games.spec.agents)
        self.turns, self.seconds, self.truncated = 0, 0.0, False
        self.first_reward: int | None = None
        """The count of turns when it came."""
        self._round_of_turns = (agents + 1) * games.count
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

    @property
    def has_stepped(self) -> bool:
        """Whether every agent can have moved, and heard of its reward."""
        return self.turns >= 2 * self._round_of_turns

    @property
    def paying(self) -> bool:
        """Whether some agents may be yet to hear of their part in the first reward."""
        first = self.first_reward
        return first is not None and self.turns < first + self._round_of_turns

    def zero_sum(self) -> bool:
        """Whether the rewards of each finished round add up to 0, though some are not 0."""
        latest = set(zip(self._game.tolist(), (self._round.max(1) - 1).tolist(), strict=True))
        rounds = np.array([own for key, own in self.rounds.items() if key not in latest])
        return bool(rounds.any() and np.abs(rounds.sum(1)).max() <= 1e-6 * np.abs(rounds).max())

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
        self.truncated |= bool((header.truncated & ~header.terminated).any())
        if self.first_reward is None and header.reward.any():
            self.first_reward = self.turns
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
