"""Scoring and recording players of a game after training."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from relive.agents.arena import Arena
from relive.agents.contenders import Entry
from relive.agents.playing import PlayedEpisode
from relive.collect.environments import EnvFactory
from relive.games.batch import GameBatch
from relive.games.groups import AgentGroups
from relive.games.matches import outcomes
from relive.games.opponents import match_of
from relive.games.pettingzoo import may_be_spiel
from relive.games.rules import is_spiel
from relive.games.search import SearchPlayer
from relive.games.turns import ADAPTER

_COMPETITIVE_GAMES = 200


@dataclass(frozen=True)
class GameArena(Arena):
    """In a competitive game, each player takes the sides in turn against the opponent."""

    groups: AgentGroups
    simulations: int | None = None
    """With these, the first player searches."""
    is_game = True

    def recorded_entry(self) -> Entry:
        """Without an opponent, the agent plays itself."""
        if self.opponent is None and self.groups.competitive:
            return replace(self, opponent=self.players[0].agent)._entries()[0]
        return super().recorded_entry()

    def measures(self) -> dict[str, float | str]:
        """The first player's exploitability, in a game of OpenSpiel that hides something."""
        who, env_factory = self._environments()[0]
        if not (who.agent and may_be_spiel(env_factory.env) and env_factory.repeatable):
            return {}
        from relive.games.exploitability import UnmeasurableError, exploitability
        from relive.games.openspiel import has_perfect_information

        with _without_actors(env_factory).opened(1, 0, training=False) as source:
            (game,) = GameBatch(source).live_games()
            if not is_spiel(game.unwrapped) or has_perfect_information(game.unwrapped.game):
                return {}
            try:
                if not is_spiel(game):
                    raise UnmeasurableError("a wrapper may change the game")
                return {"exploitability": exploitability(who.agent, game.game)}
            except UnmeasurableError as reason:
                return {"exploitability": str(reason)}

    def _default_episodes(self) -> int:
        return _COMPETITIVE_GAMES if self.groups.competitive else super()._default_episodes()

    def _entries(self) -> list[Entry]:
        entries: list[Entry] = []
        for who, env_factory in self._environments():
            match = match_of(who, self.groups, self.opponent)
            if self.simulations is not None and not entries:
                search = SearchPlayer(who.agent, self.simulations)
                plays_itself = self.opponent is who.agent
                match = replace(
                    match, player=search, opponent=search if plays_itself else match.opponent
                )
                entries.append((match, _without_actors(env_factory)))
            else:
                entries.append((match, replace(env_factory, adapter=ADAPTER)))
        return entries

    def _outcomes(self, episodes: Sequence[PlayedEpisode]) -> dict[str, Counter[str]]:
        return outcomes(self.groups, episodes) if self.groups.competitive else {}


def _without_actors(env_factory: EnvFactory) -> EnvFactory:
    """Search and exploitability read the games themselves, so those must be in this process."""
    return replace(EnvFactory(**env_factory.own_fields()), adapter=ADAPTER)
