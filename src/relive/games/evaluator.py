"""The evaluations within a run on a game. With sides, they are matches against opponents."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from relive.agents.playing import Greedy, Played
from relive.base.nested import Array
from relive.capture import Capture
from relive.collect.source import Source
from relive.games.batch import GameBatch
from relive.games.groups import AgentGroups
from relive.games.matches import Match, play_match, serving
from relive.games.opponents import RANDOM
from relive.games.players import Player, PolicyPlayer, RandomPlayer
from relive.policies.policy import Policy
from relive.runs.metrics import Line
from relive.training.evaluator import BestModel, Evaluator, eval_metrics

EARLIER = "earlier"
_CLEARLY = 2.5
"""Standard errors."""


class _Score(NamedTuple):
    mean: float
    error: float

    @classmethod
    def of(cls, returns: Array) -> Self:
        return cls(float(returns.mean()), float(returns.std() / math.sqrt(len(returns))))

    def is_below(self, other: Self) -> bool:
        return self.mean < other.mean - _CLEARLY * (self.error + other.error)


class GameEvaluator(Evaluator):
    """Without sides, a game is scored as any task is, by the mean return of its agents."""

    def __init__(
        self,
        lineup: AgentGroups,
        opponents: Mapping[str, Player],
        policy: Policy,
        capture: Capture,
        *others: Any,
    ) -> None:
        super().__init__(policy, capture, *others)
        self._lineup, self._opponents = lineup, {RANDOM: RandomPlayer(), **opponents}
        self._player = PolicyPlayer(policy, self._spaces, lineup, capture)
        self._drawing = PolicyPlayer(policy, self._spaces, lineup, capture, draws=True)

    def require_fit(self, source: Source) -> None:
        serving(GameBatch(source), [self._player], seed=0)

    def _play(self, greedy: Greedy, count: int, seed: int, stopped: Callable[[], bool]) -> Played:
        own = greedy.policy is self._policy
        player = self._player if own else PolicyPlayer(greedy.policy, self._spaces, self._lineup)
        match = self._match(player, None, count, seed, stopped)
        return Played(match.episodes, match.cut_at)

    def _match(
        self,
        player: Player,
        opponent: Player | None,
        count: int,
        seed: int,
        stopped: Callable[[], bool],
    ) -> Match:
        with self._apart(seed):
            limits = self._limits(stopped)
            return play_match(
                player, opponent, self._lineup, self._env_factory, range(count), seed, limits
            )

    def challenge(
        self, best: BestModel | None, stopped: Callable[[], bool], *, last: bool
    ) -> tuple[Line, bool]:
        """With sides, the policy takes over unless its worst result is clearly below the best's.

        A mean would not do: the policy that wins most from a weak opponent is itself exploitable.
        """
        if not self._lineup.competitive:
            return super().challenge(best, stopped, last=last)
        started, played = time.perf_counter(), list[Match]()

        def against(player: Player, opponent: Player) -> Match:
            count = self._settings.eval_episodes
            played.append(self._match(player, opponent, count, self._seed, stopped))
            return played[-1]

        matches = {name: against(self._player, one) for name, one in self._opponents.items()}
        scores = eval_metrics([one for match in matches.values() for one in match.episodes])
        better = True
        if best:
            rival = best.build(), self._spaces, self._lineup
            # Both draw their actions, or all their games might be the same one.
            duel = matches[EARLIER] = against(self._drawing, PolicyPlayer(*rival, draws=True))
            worst = min(map(_own_score, matches.values()))
            others = (against(PolicyPlayer(*rival), one) for one in self._opponents.values())
            better = not (
                worst.is_below(_opposing_score(duel))
                and all(worst.is_below(_own_score(match)) for match in others)
            )
        moves = sum(result.moves for match in played for result in match.results)
        self._note(moves, time.perf_counter() - started, max(one.cut_at or 0 for one in played))
        return scores | _shares(matches), better


def _own_score(match: Match) -> _Score:
    return _Score.of(np.array([episode.total_reward for episode in match.episodes]))


def _opposing_score(match: Match) -> _Score:
    returns = match.returns
    returns[np.arange(len(returns)), match.sides] = np.nan
    present = returns[~np.isnan(returns).all(1)]
    return _Score.of(np.nanmean(present, 1)) if len(present) else _Score(-math.inf, 0)


def _shares(matches: Mapping[str, Match]) -> Line:
    return {
        f"eval_{outcome}/{opponent}/{seat}": count / counts.total()
        for opponent, match in matches.items()
        for seat, counts in match.outcomes().items()
        for outcome, count in counts.items()
    }
