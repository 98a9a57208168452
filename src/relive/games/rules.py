"""A turn-based game as a function from a position and an action to the next position."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.spaces import Discrete

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.masks import mask_of
from relive.base.nested import Array, Nested
from relive.collect.masks import mask_in
from relive.games.copying import Chance, Snapshot
from relive.games.pettingzoo import Game, names_of

OVER = -1


class UnsearchableError(UsageError):
    """The game hides information, cannot be copied, or is of a kind that has no game tree."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Search cannot play this game: {reason}.")


class HiddenInformationError(UnsearchableError):
    """The game is declared, or has been seen, to hide something from a player."""


class Position(NamedTuple):
    """A state of a game, at which a player is to move or the game is over."""

    state: Any
    player: int
    """The index of the agent that is to move, or `OVER`."""
    obs: Nested
    """That agent's."""
    legal: Array
    """A flag for each action."""
    rewards: Sequence[float]
    """By agent, for the move that led here."""
    by_chance: bool
    """Whether that move could have led elsewhere."""

    def appearance(self) -> tuple[Any, ...]:
        """Equal for positions that look alike to the player who is to move."""
        return self.player, digest(self.obs), self.legal.tobytes(), *self.rewards


class Payoffs(NamedTuple):
    """What is known of a game's rewards."""

    rivals: bool = False
    """Whether some agents win where others do not."""
    zero_sum: bool = False
    """Whether those of each move add up to 0."""
    total: float = 0.0
    """The sum over agents of those of the last move, on average."""
    win: float = math.inf
    """The most that an agent can still earn, at any point of a game."""


class AgentSpaces(NamedTuple):
    """One agent's."""

    observation: Any
    action: Discrete[Any]


class Rules(Protocol):
    """All that a search needs of a game."""

    names: Sequence[str]
    """See `pettingzoo.names_of`."""
    agents: Sequence[str]
    spaces: Sequence[AgentSpaces]
    payoffs: Payoffs
    chance: Chance

    def position(self, game: Any) -> Position:
        """Where a game stands. Playing on from there leaves the game as it is."""

    def step(self, position: Position, action: int) -> Position:
        """The position after an action, which counts from 0, and after any chance that follows."""


def digest(obs: Any) -> tuple[Any, ...]:
    """An observation, as something that can be compared and hashed."""
    return tuple(np.asarray(leaf).tobytes() for leaf in nested.leaves(obs))


class _Copy:
    """A private copy of a game. Most are never played on from, so the snapshot is taken late."""

    def __init__(self, game: Game) -> None:
        self.game = game
        self.snapshot: Snapshot | None = None


class CopiedRules:
    """A PettingZoo game's. `rules_of` fills in what only play can show."""

    def __init__(self, game: Game) -> None:
        self._agents = list(getattr(game, "possible_agents", None) or game.agents)
        self.names: Sequence[str] = names_of(game)
        self.agents: Sequence[str] = list(map(str, self._agents))
        self.spaces: Sequence[AgentSpaces] = [
            AgentSpaces(game.observation_space(agent), game.action_space(agent))
            for agent in self._agents
        ]
        if not all(isinstance(own.action, Discrete) for own in self.spaces):
            raise UnsearchableError("its actions are not Discrete")
        self.payoffs, self.chance, self.has_chance = Payoffs(), Chance(), False

    def copy(self, game: Game) -> Game:
        """A copy that every agent sees as it sees the game."""
        try:
            copy = Snapshot(game, self.chance).restored()
        except Exception as error:
            raise UnsearchableError(f"it cannot be copied ({error})") from error
        if self.views(copy) != self.views(game):
            raise UnsearchableError("a copy of it shows another position")
        return copy

    def views(self, game: Game) -> list[Any]:
        """Whose turn it is, and what each agent sees."""
        return [game.agent_selection, *(digest(game.observe(agent)) for agent in game.agents)]

    def position(self, game: Game) -> Position:
        rewards = [0.0] * len(self._agents)
        if not game.agents or any(game.last(observe=False)[2:4]):
            return self._over(rewards)
        return self._read(self.copy(game), rewards)

    def step(self, position: Position, action: int) -> Position:
        return self.play(self.snapshot(position).restored(), position.player, action)

    def snapshot(self, position: Position) -> Snapshot:
        """Of a game that is not over."""
        held: _Copy = position.state
        held.snapshot = held.snapshot or Snapshot(held.game, self.chance)
        return held.snapshot

    def play(self, game: Game, player: int, action: int) -> Position:
        """As `step`, in the game itself."""
        game.step(int(self.spaces[player].action.start) + action)
        paid = game.rewards
        after = self._read(game, [float(paid.get(agent, 0)) for agent in self._agents])
        if max(after.rewards) > (self.payoffs.win if after.player == OVER else 0):
            self.payoffs = self.payoffs._replace(win=math.inf)  # The probe had missed this.
        return after

    def _read(self, game: Game, rewards: list[float]) -> Position:
        for _ in self._agents:  # Agents that have ended leave, one at a turn.
            terminated, truncated = game.terminations, game.truncations
            if all(terminated[agent] or truncated[agent] for agent in game.agents):
                break
            obs, _, *ended, info = game.last()
            if any(ended):
                game.step(None)
                continue
            if (agent := game.agent_selection) not in self._agents:
                raise UnsearchableError(f"{agent} is not among its possible_agents")
            player = self._agents.index(agent)
            mask = mask_in(info) if mask_of(obs) is None else mask_of(obs)
            legal = np.not_equal(np.ones(self.spaces[player].action.n) if mask is None else mask, 0)
            return Position(_Copy(game), player, obs, legal, rewards, self.has_chance)
        return self._over(rewards)

    def _over(self, rewards: list[float]) -> Position:
        return Position(None, OVER, None, np.zeros(0, bool), rewards, self.has_chance)


def is_spiel(game: Any) -> bool:
    """Whether it is an OpenSpiel state, or relive's own environment around one."""
    pyspiel, own = sys.modules.get("pyspiel"), sys.modules.get("relive.games.openspiel")
    return bool(pyspiel and isinstance(game, pyspiel.State)) or bool(
        own and isinstance(game, own.SpielEnv)
    )
