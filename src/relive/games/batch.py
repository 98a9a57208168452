"""Games in play side by side: handing their turns out, and keeping their scores."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import create_empty_array

from relive.actions.spaces import to_env
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Decision, Episode, Transitions, Waiting
from relive.base.masks import mask_of
from relive.base.nested import Array, Nested
from relive.base.state import State
from relive.collect.collector import Collector
from relive.collect.legality import require_legal
from relive.collect.source import Source
from relive.games.pettingzoo import Game
from relive.games.turns import Header, game_spec

Serve: TypeAlias = Callable[[Waiting, Header], Iterable[tuple[int, Array, Nested]]]
"""Gives actions for some rows of a batch of turns at a time: their kind, the rows, the actions."""


class Result(NamedTuple):
    """A game that has ended."""

    game: int
    """Its index in the batch."""
    returns: Array
    """By agent: NaN for an agent that took no part."""
    moves: int
    info: Mapping[str, float]

    def as_episode(self) -> Episode:
        """With the mean return of the agents that took part."""
        returns = [value for value in self.returns.tolist() if not math.isnan(value)]
        return Episode(self.game, sum(returns) / len(returns), self.moves, dict(self.info))


class GameBatch:
    """A source of `TurnEnv`s, each a game. A game already under way is not scored."""

    def __init__(self, turns: Source) -> None:
        if (spec := game_spec(turns.observation_space)) is None:
            raise UsageError("The agent was made for a game of several agents, and this is none.")
        self.spec, self.count, self.turns = spec, turns.num_envs, turns
        kinds = range(len(spec.keys))
        self._action_spaces = [spec.of_kind(turns.action_space, kind) for kind in kinds]
        self._idle: Nested = create_empty_array(turns.action_space, self.count)
        self._returns = np.full((self.count, len(spec.agents)), np.nan)
        self._moves = np.zeros(self.count, np.int64)
        self._whole = np.zeros(self.count, bool)
        self._infos: dict[int, Mapping[str, float]] = {}

    def spaces_of(self, agent: int) -> tuple[Space[Any], Space[Any]]:
        """An agent's observation space, with the mask from `info` if any, and its action space."""
        kind, observation = self.spec.kinds[agent], self.turns.observation_space
        return observation[self.spec.keys[kind]], self._action_spaces[kind]  # type: ignore[index]

    def live_games(self) -> list[Game]:
        """The games themselves. Each stands at the turn that it shows."""
        assert isinstance(self.turns, Collector)
        return [vars(env.unwrapped)["game"] for env in self.turns.envs]

    def observations(self, waiting: Waiting, kind: int, rows: Array) -> Nested:
        """Some of a batch of turns, as their agents see them."""
        return nested.take(waiting.obs[self.spec.keys[kind]], rows)

    def advance(self, serve: Serve) -> list[Result]:
        """Take one turn in some of the games. Returns those that this ends."""

        def act(waiting: Waiting) -> Decision:
            action = nested.apply(lambda idle: idle[: len(waiting.env_ids)].copy(), self._idle)
            for kind, rows, chosen in serve(waiting, Header.of(waiting.obs)):
                space, masks = self._action_spaces[kind], mask_of(waiting.obs[self.spec.keys[kind]])
                taken = to_env(space, chosen)
                if masks is not None:
                    require_legal(space, taken, nested.take(masks, rows))
                nested.put(self.spec.of_kind(action, kind), rows, taken)
            return Decision(action)

        return self._score(self.turns.collect(act))

    def _score(self, step: Transitions) -> list[Result]:
        ids, header = step.env_ids, Header.of(step.obs)
        fresh = ids[header.number == 0]
        self._returns[fresh], self._moves[fresh], self._whole[fresh] = np.nan, 0, True
        earlier = self._returns[ids, header.agent]
        self._returns[ids, header.agent] = np.where(np.isnan(earlier), 0, earlier) + header.reward
        self._moves[ids] += ~header.ended
        if not step.terminated.any():
            return []
        self._infos |= {episode.env_id: episode.info for episode in self.turns.pop_episodes()}
        over = ids[step.terminated & self._whole[ids]].tolist()
        results = [self.standing(game, self._infos.pop(game, {})) for game in over]
        self._moves[over] = 0
        return results

    def standing(self, game: int, info: Mapping[str, float]) -> Result:
        """A game as far as it has come."""
        return Result(game, self._returns[game].copy(), self._moves.item(game), info)

    def state_dict(self) -> State:
        scores = self._returns, self._moves, self._whole
        infos = {game: dict(info) for game, info in self._infos.items()}
        return {"turns": self.turns.state_dict(), "scores": scores, "infos": infos}

    def load_state_dict(self, state: State) -> None:
        self.turns.load_state_dict(state["turns"])
        self._returns, self._moves, self._whole = map(np.copy, state["scores"])
        self._infos = state["infos"]
