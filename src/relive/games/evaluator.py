"""The evaluations within a run on a game. With sides, they are matches against opponents."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from relive.agents.contenders import RANDOM, RANDOM_PLAY, Contender, Entry
from relive.agents.playing import PlayedEpisode
from relive.base.errors import UsageError
from relive.base.statistics import unpaired_difference
from relive.games.agent import GamePolicyFactory
from relive.games.batch import Result
from relive.games.groups import AgentGroups
from relive.games.matches import Match, opposing_returns, outcomes
from relive.games.opponents import match_of
from relive.games.players import Player, PolicyPlayer, RandomPlayer
from relive.games.teams import TeamEvidence
from relive.policies.policy import Policy
from relive.runs.metrics import Line
from relive.runs.weights import PolicyFactory, Weights
from relive.training.evaluator import EvalSetup, Evaluator, eval_metrics
from relive.training.progress import announce

EARLIER = "earlier"


class GameEvaluator(Evaluator):
    """Without sides, a game is scored as any task is, by the mean return of its agents.

    `on_games` then gets the games of each evaluation that were played to their end.
    With sides, `teams` revises who is on which.
    """

    def __init__(
        self,
        setup: EvalSetup,
        groups: AgentGroups,
        opponents: Mapping[str, Player],
        on_games: Callable[[Sequence[Result]], None],
        teams: TeamEvidence | None,
    ) -> None:
        self._groups, self._opponents = groups, {RANDOM: RandomPlayer(), **opponents}
        self._matches = len(self._opponents) + 1 if groups.competitive else 1
        self.ranks_by_score = not groups.competitive
        super().__init__(setup)
        policy, capture = setup.policy, setup.capture
        self._own = PolicyPlayer(policy, self._spaces, groups, capture)
        self._sampling = PolicyPlayer(policy, self._spaces, groups, capture, samples=True)
        self._on_games, self._own_returns = on_games, list[list[float]]()
        self._teams = teams

    def baseline_entry(self, baseline: Contender) -> Entry | None:
        """A baseline plays all agents of a game without sides. With sides, opponents do its job."""
        if not self._groups.competitive:
            return match_of(baseline, self._groups, None), self._env_factory
        if baseline is not RANDOM_PLAY:
            raise UsageError("In a competitive game, give the baseline as opponents (--opponents).")
        return None

    def challenge(
        self, factory: PolicyFactory, step: int, stopped: Callable[[], bool], *, last: bool
    ) -> Line:
        """When the sides change, so does the meaning of a score, and no earlier one counts."""
        before = self._groups.sides
        if self._teams and (sides := self._teams.revised(before)) != before:
            assert isinstance(factory, GamePolicyFactory)
            self._groups = factory.traits.lineup = replace(self._groups, sides=sides)
            self.best = None
            announce(f"Later games show other teams. {self._groups.summary}")
        return super().challenge(factory, step, stopped, last=last)

    def _player(self, policy: Policy, opponent: Player | None = None) -> Match:
        player = self._own
        if policy is not self._policy:
            player = PolicyPlayer(policy, self._spaces, self._groups, self._capture)
        return Match(player, opponent, self._groups)

    def _score(self, policy: Policy, stopped: Callable[[], bool]) -> Line:
        if not self._groups.competitive:
            games = self._play(self._player(policy), stopped)
            if policy is self._policy:
                self._on_games([game.detail.result for game in games if not game.cut])
            return eval_metrics(games)
        matches = {
            name: self._play(self._player(policy, opponent), stopped)
            for name, opponent in self._opponents.items()
        }
        if policy is self._policy:
            self._own_returns = list(map(_returns, matches.values()))
        scores = eval_metrics([game for games in matches.values() for game in games])
        for name, games in matches.items():
            scores |= self._shares(name, games)
        return scores

    def _takes_over(
        self,
        scores: Line,
        best: Weights,
        factory: PolicyFactory,
        stopped: Callable[[], bool],
        *,
        last: bool,
    ) -> bool:
        """With sides, the policy takes over unless its worst result is clearly below the best's.

        A mean would not do: the policy that wins most from a weak opponent is itself exploitable.
        """
        if not self._groups.competitive:
            return super()._takes_over(scores, best, factory, stopped, last=last)
        rival, before = factory.restored(best), self._steps
        # Both sample their actions, or all their games might be the same one.
        sampling = PolicyPlayer(rival, self._spaces, self._groups, samples=True)
        duel = self._play(Match(self._sampling, sampling, self._groups), stopped)
        scores |= self._shares(EARLIER, duel)
        worst = min([*self._own_returns, _returns(duel)], key=fmean)

        def is_below(returns: Sequence[float]) -> bool:
            return len(returns) > 0 and unpaired_difference(worst, returns).high < 0

        beaten = is_below(opposing_returns(self._groups, duel)) and all(
            is_below(_returns(self._play(self._player(rival, opponent), stopped)))
            for opponent in self._opponents.values()
        )
        self._last = self._last[0] + self._steps - before, self._last[1]
        return not beaten

    def _shares(self, opponent: str, games: Sequence[PlayedEpisode]) -> Line:
        return {
            f"eval_{outcome}/{opponent}/{side}": count / counts.total()
            for side, counts in outcomes(self._groups, games).items()
            for outcome, count in counts.items()
        }


def _returns(games: Sequence[PlayedEpisode]) -> list[float]:
    return [game.total_reward for game in games]
