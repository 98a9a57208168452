"""Scoring and recording players after training, each on the same episodes."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from relive.agents.agent import Agent
from relive.agents.contenders import Contender, Entry, PlayerLike, contender, shared_environment
from relive.agents.costs import Cost, costs_of, summing
from relive.agents.evaluation import evaluated
from relive.agents.playing import PlayedEpisode
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.collect.environments import EnvFactory, EnvLike
from relive.collect.wrappers import Wrapper

EPISODES, EPISODES_TO_COMPARE = 10, 100


class Scores(NamedTuple):
    """All that an evaluation finds of one player."""

    name: str
    episodes: list[PlayedEpisode]
    costs: dict[str, Cost]
    outcomes: dict[str, Counter[str]]
    """In a competitive game, the wins, draws and losses of each side that it took."""


def contenders(
    given: Sequence[PlayerLike],
    load_first: Callable[[PathLike], Agent],
    load_others: Callable[[PathLike], Agent],
) -> list[Contender]:
    """The players that the user named. One with the name of the first is called the baseline."""
    first = contender(given[0], load_first)
    others = (contender(one, load_others) for one in given[1:])
    return [
        first,
        *(one._replace(name="the baseline") if one.name == first.name else one for one in others),
    ]


def first_agent(players: Sequence[Contender]) -> Agent | None:
    """It knows the spaces, and whether they are a game's. A rule knows neither."""
    return next((one.agent for one in players if one.agent), None)


@dataclass(frozen=True)
class Arena:
    """Players, and the environment that they share. `relive.evaluate` describes the fields."""

    players: Sequence[Contender]
    env: EnvLike | None
    wrappers: Sequence[Wrapper] | None
    env_args: Mapping[str, Any] | None
    opponent: PlayerLike | None
    is_game: ClassVar[bool] = False

    def score(
        self,
        episodes: int | None,
        seed: int,
        max_steps: int,
        limits: Mapping[str, float] | None = None,
    ) -> list[Scores]:
        """By player. The costs are those of `limits`, and those that an agent was trained for."""
        count = self._default_episodes() if episodes is None else episodes
        trained = [one.agent.traits.limits for one in reversed(self.players) if one.agent]
        bounds = {key: top for own in (*trained, limits) for key, top in (own or {}).items()}
        found, is_paired = [], len(self.players) > 1
        for who, entry in zip(self.players, self._entries(), strict=True):
            with summing(entry, list(bounds), required=list(limits or ())) as summed:
                played = evaluated(*summed, count, seed, max_steps, for_interval=is_paired)
            found.append(Scores(who.name, played, costs_of(played, bounds), self._outcomes(played)))
        return found

    def measures(self) -> dict[str, float | str]:
        """What is worked out of the first player exactly, or why it is not. It follows `score`."""
        return {}

    def recorded_entry(self) -> Entry:
        """The first player, as a video shows it."""
        return self._entries()[0]

    def _default_episodes(self) -> int:
        return EPISODES_TO_COMPARE if len(self.players) > 1 else EPISODES

    def _environments(self) -> list[tuple[Contender, EnvFactory]]:
        factories = shared_environment(self.players, self.env, self.wrappers, self.env_args)
        return list(zip(self.players, factories, strict=True))

    def _entries(self) -> list[Entry]:
        environments, agent = self._environments(), first_agent(self.players)
        if self.opponent is not None and agent is None:
            raise UsageError("In a game, score a rule as the opponent of an agent.")
        if self.opponent is not None:
            raise UsageError("Opponents are for a PettingZoo environment, and this run had none.")
        space = agent.spaces.observation if agent else None
        return [who.entry(env_factory, space) for who, env_factory in environments]

    def _outcomes(self, episodes: Sequence[PlayedEpisode]) -> dict[str, Counter[str]]:
        return {}
