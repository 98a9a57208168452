"""Choosing the best weights of a run, so that they are no worse than its imitation of the rule."""

from collections.abc import Callable

from relive.agents.playing import means
from relive.runs.metrics import Line
from relive.runs.weights import PolicyFactory, Weights
from relive.training.evaluator import Evaluator

_FRESH_SEEDS = 3_000_000
_SHARE_OF_STEPS, _SHARE_OF_TIME, _MOST_EPISODES = 0.2, 0.04, 300


class ImitationEvaluator(Evaluator):
    """The highest of many scores is partly luck, and gains on a good rule are small beside it."""

    def challenge(
        self, factory: PolicyFactory, step: int, stopped: Callable[[], bool], *, last: bool
    ) -> Line:
        """At the `last`, the imitation, the best so far and the latest meet on fresh episodes."""
        scores = super().challenge(factory, step, stopped, last=False)
        self._first = self._first or self.best
        if not last:
            return scores
        latest = factory.snapshot(self._policy, step, scores["eval_return"])
        finalists = {one.step: one for one in (self._first, self.best, latest) if one}
        count, seed = self._affordable_episodes(len(finalists)), self._seed + _FRESH_SEEDS

        def fresh_return(weights: Weights) -> float:
            player = self._player(factory.restored(weights))
            return means(self._play(player, stopped, count, seed))["return"]

        if len(finalists) > 1:
            self.best = max(finalists.values(), key=fresh_return)
        return scores

    def _affordable_episodes(self, players: int) -> int:
        """For each, and no fewer than an evaluation has."""
        terms, settings = self.terms, self._settings
        steps, seconds = terms.last
        if settings.minutes:
            evaluations = _SHARE_OF_TIME * settings.minutes * 60 / seconds
        else:
            evaluations = _SHARE_OF_STEPS * (settings.steps or 0) / steps
        affordable = min(int(terms.episodes * evaluations / players), _MOST_EPISODES)
        return max(affordable, terms.episodes)
