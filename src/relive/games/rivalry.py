"""Whether a game's agents compete, by their returns, and the check of that guess in training."""

from collections.abc import Sequence

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.games.batch import Result

SAY_WHICH = "competitive=True (--competitive) or competitive=False (--no-competitive)"
ENOUGH_GAMES = 10
_STANDARD_ERRORS = 5
"""Many, since the test is repeated throughout a run."""
_RIVALS, _PARTNERS = -0.5, 0.9
"""Correlations of an agent's return with the sum of the others'."""
_MEMORY_GAMES = 2_000
_MOVES_BETWEEN_CHECKS = 1_000


class ReturnStatistics:
    """How the agents' returns have varied together."""

    def __init__(self) -> None:
        self._games = self._ties = 0
        self._tied, self._totals = _Range(), _Range()
        self._largest = 0.0
        self._split = self._individual = False
        self._moments: Array = np.zeros((4, 1))

    def add(self, returns: Array) -> None:
        """`[games, agents]`, with NaN for an agent that took no part."""
        returns = returns[np.isfinite(returns).sum(1) > 1]
        if not len(returns):
            return
        lowest, highest = np.nanmin(returns, 1), np.nanmax(returns, 1)
        self._games += len(returns)
        self._largest = max(self._largest, float(np.nanmax(np.abs(returns))))
        self._totals.add(np.nansum(returns, 1))
        self._note_ties(lowest, highest)
        # Differences between two games are free of the trend that learning brings.
        own = np.nan_to_num(returns[1::2] - returns[:-1:2])
        others = own.sum(1, keepdims=True) - own
        moments = np.sum([own * others, (own * others) ** 2, own**2, others**2], 1)
        self._moments = self._moments * np.exp(-len(returns) / _MEMORY_GAMES) + moments

    def _note_ties(self, lowest: Array, highest: Array) -> None:
        tied = highest - lowest <= self._tolerance
        self._ties += int(tied.sum())
        self._tied.add(lowest[tied])
        if not tied.all():
            beyond = (highest > self._tied.high) & (lowest < self._tied.low)
            split = self._ties >= ENOUGH_GAMES and bool(beyond[~tied].all())
            self._individual |= not split
            self._split |= not self._individual

    @property
    def _tolerance(self) -> float:
        return 1e-6 * self._largest

    @property
    def rivals(self) -> bool:
        """Whether some agent gains as others lose.

        One game shows it if it is zero-sum, or if all earlier ones were ties and it has both the
        highest and the lowest return yet.
        """
        totals, varied = self._totals, self._moments[2].any()
        zero_sum = self._largest > 0 and max(totals.high, -totals.low) <= self._tolerance
        constant = self._games >= ENOUGH_GAMES and totals.high - totals.low <= self._tolerance
        correlated = (self._correlations() < _RIVALS).any()
        return bool(zero_sum or (constant and varied) or self._split or correlated)

    @property
    def partners(self) -> bool:
        """Whether all agents' returns rise and fall together."""
        varied = self._moments[2] > 0
        return bool(varied.any() and (self._correlations()[varied] > _PARTNERS).all())

    def _correlations(self) -> Array:
        """By agent; 0 where chance could explain it. The test holds for heavy tails too."""
        products, squares, own, others = self._moments
        clear = np.abs(products) > _STANDARD_ERRORS * np.sqrt(squares)
        found: Array = np.zeros(len(own))
        np.divide(products, np.sqrt(own * others), out=found, where=clear)
        return found


class _Range:
    low, high = np.inf, -np.inf

    def add(self, values: Array) -> None:
        self.low, self.high = values.min(initial=self.low), values.max(initial=self.high)


class RivalryCheck:
    """Stops a run whose games contradict the guess of whether its agents compete."""

    def __init__(self, earlier: Array, *, competitive: bool) -> None:
        """`earlier` has the returns on which the guess was made."""
        self._competitive, self._settled = competitive, False
        self._statistics = ReturnStatistics()
        self._statistics.add(earlier)
        self._pending: list[Array] = []
        self._moves = 0

    def note(self, result: Result) -> None:
        """A game of training. These are checked in batches, since some take only a move or two."""
        self._pending.append(result.returns)
        self._moves += result.moves
        if self._moves >= _MOVES_BETWEEN_CHECKS and len(self._pending) > 1:
            self.check(())

    def check(self, results: Sequence[Result]) -> None:
        """These games, and those that were noted."""
        returns, self._pending = [*self._pending, *(one.returns for one in results)], []
        self._moves = 0
        if self._settled or not returns:
            return
        self._statistics.add(np.array(returns))
        rivals = self._statistics.rivals
        self._settled = self._competitive and rivals
        if not self._competitive and rivals:
            raise _contradiction("cooperate", "some gain as others lose")
        if self._competitive and not rivals and self._statistics.partners:
            raise _contradiction("compete", "their returns rise and fall together")


def _contradiction(guess: str, evidence: str) -> UsageError:
    return UsageError(
        f"The agents were taken to {guess}, but in later games {evidence}. Train again with "
        f"{SAY_WHICH}. To keep what this run has learned, start from it with init_from."
    )
