"""Who wins and loses together in the games of training, which random play may not have shown."""

import numpy as np

from relive.base.nested import Array
from relive.games.groups import numbered
from relive.games.rivalry import ENOUGH_GAMES

_GAMES_KEPT, _MOST_AGENTS = 200, 256
_ALLIED_SPLITS, _PARTED_SHARE = 0.1, 0.5
"""Between these two, the evidence changes nothing."""


class TeamEvidence:
    """The latest games that were not drawn."""

    def __init__(self, agents: int) -> None:
        self.places: Array = np.zeros((0, agents), np.int8)
        """`[games, agents]`: 1 above the game's mean return, -1 below it, and otherwise 0."""

    def note(self, returns: Array) -> None:
        """One game's, with NaN for an agent that took no part."""
        if 2 < len(returns) <= _MOST_AGENTS and np.fmax.reduce(returns) > np.fmin.reduce(returns):
            places = np.nan_to_num(np.sign(returns - np.nanmean(returns))).astype(np.int8)
            self.places = np.vstack([self.places[1 - _GAMES_KEPT :], places])

    def revised(self, sides: tuple[int, ...]) -> tuple[int, ...]:
        """The sides, with agents joined that share their wins and losses, or else parted."""
        if len(self.places) < ENOUGH_GAMES:
            return sides
        won, lost = (self.places > 0).astype(int), (self.places < 0).astype(int)
        shared, split = np.minimum(won.T @ won, lost.T @ lost), won.T @ lost + lost.T @ won
        allied = (shared >= ENOUGH_GAMES) & (split <= _ALLIED_SPLITS * shared)
        parted = (split >= ENOUGH_GAMES) & (split >= _PARTED_SHARE * len(self.places))
        together = allied | (np.equal.outer(sides, sides) & ~parted)
        found = numbered(together.argmax(1).tolist())
        return found if any(found) else sides
