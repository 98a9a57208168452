"""Scoring and recording players of a game after training."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from relive.agents.arena import Arena
from relive.agents.contenders import Entry
from relive.agents.playing import PlayedEpisode
from relive.games.groups import AgentGroups
from relive.games.matches import outcomes
from relive.games.opponents import match_of
from relive.games.turns import ADAPTER

_COMPETITIVE_GAMES = 200


@dataclass(frozen=True)
class GameArena(Arena):
    """In a competitive game, each player takes the sides in turn against the opponent."""

    groups: AgentGroups
    is_game = True

    def recorded_entry(self) -> Entry:
        """Without an opponent, the agent plays itself."""
        if self.opponent is None and self.groups.competitive:
            return replace(self, opponent=self.players[0].agent)._entries()[0]
        return super().recorded_entry()

    def _default_episodes(self) -> int:
        return _COMPETITIVE_GAMES if self.groups.competitive else super()._default_episodes()

    def _entries(self) -> list[Entry]:
        return [
            (match_of(who, self.groups, self.opponent), replace(env_factory, adapter=ADAPTER))
            for who, env_factory in self._environments()
        ]

    def _outcomes(self, episodes: Sequence[PlayedEpisode]) -> dict[str, Counter[str]]:
        return outcomes(self.groups, episodes) if self.groups.competitive else {}
