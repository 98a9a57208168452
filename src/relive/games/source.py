"""Each agent's transitions: from its turn to its own next one, with all rewards in between."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Act, Episode, Transitions, Waiting
from relive.base.masks import IDENTITY, STATE, extended
from relive.base.nested import Array, Nested
from relive.base.state import State
from relive.games.batch import GameBatch, Result
from relive.games.groups import AgentGroups
from relive.games.rivalry import RivalryCheck
from relive.games.teams import TeamEvidence
from relive.games.turns import GAME_STATE, Header

_MOST_RETURNS_LOGGED = 8


class AgentSource:
    """A source in which every agent of every game is an environment of its own.

    Their ids run group by group, and each batch is of one group. With several groups, the spaces
    are tuples of theirs. With `negamax`, each game is one environment instead: see `_Plies`.
    """

    def __init__(
        self,
        games: GameBatch,
        groups: AgentGroups,
        seed: int,
        check: RivalryCheck | None = None,
        *,
        negamax: bool = False,
    ) -> None:
        self._games, self._groups, self._check = games, groups, check
        self._rng = np.random.default_rng(seed)
        self._members: list[_Group] = []
        self.num_envs = 0
        for agents in groups.members:
            group = (_Plies if negamax else _Group)(games, groups, agents, first_id=self.num_envs)
            self._members.append(group)
            self.num_envs += len(group.open)
        self.group_sizes = [len(group.open) for group in self._members]
        self.observation_space = _joined([group.observation_space for group in self._members])
        self.action_space = _joined([group.action_space for group in self._members])
        self._group_of = np.array(groups.groups)
        self._told = np.ones(games.count, bool)
        self._ready: list[Transitions] = []
        self._ended: list[Episode] = []
        self.teams = TeamEvidence(len(groups.agents))

    def collect(self, act: Act) -> Transitions:
        while not self._ready:
            for result in self._games.advance(lambda *turns: self._serve(*turns, act=act)):
                self._ended.append(result._replace(info=self._info(result)).as_episode())
                self._members[0].check(result)
                if self._groups.competitive:
                    self.teams.note(result.returns)
                if self._check:
                    self._check.note(result)
        return self._ready.pop(0)

    def check_rivalry(self, results: Sequence[Result]) -> None:
        """Let the games of an evaluation also test the guess of whether the agents compete."""
        if self._check:
            self._check.check(results)

    def _info(self, result: Result) -> Mapping[str, float]:
        """The mean over sides says nothing, so a competitive game also reports each agent."""
        if not self._groups.competitive or len(result.returns) > _MOST_RETURNS_LOGGED:
            return result.info
        own = zip(self._groups.agents, result.returns.tolist(), strict=True)
        returns = {f"return/{agent}": value for agent, value in own if not math.isnan(value)}
        return {**returns, **result.info}

    def _serve(
        self, waiting: Waiting, header: Header, *, act: Act
    ) -> Iterator[tuple[int, Array, Nested]]:
        if len(fresh := waiting.env_ids[waiting.first]):
            self._told[fresh] = self._rng.random(len(fresh)) >= self._groups.anonymous_share
        for index, group in enumerate(self._members):
            group.abandon(fresh)  # Open moves remain only where a game was lost with its actor.
            rows = np.flatnonzero(self._group_of[header.agent] == index)
            if not len(rows):
                continue
            own = Header(*nested.take(header, rows))
            seen = group.see(waiting, rows, own.agent, self._told)
            if step := group.complete(seen, own):
                self._ready.append(step)
            if (moving := ~own.ended).any():
                yield group.kind, rows[moving], group.move(Waiting(*nested.take(seen, moving)), act)

    def pop_episodes(self) -> list[Episode]:
        """Each is a whole game, with the mean return of its agents and the number of its moves."""
        ended, self._ended = self._ended, []
        return ended

    def state_dict(self) -> State:
        return {
            "tables": self._games.state_dict(),
            "rng": self._rng.bit_generator.state,
            "told": self._told,
            "groups": [group.saved() for group in self._members],
            "ready": self._ready,
            "ended": list(self._ended),
            "places": self.teams.places,
        }

    def load_state_dict(self, state: State) -> None:
        self._games.load_state_dict(state["tables"])
        self.teams.places = state["places"].reshape(-1, len(self._groups.agents))
        self._rng.bit_generator.state, self._told = state["rng"], state["told"].copy()
        for group, saved in zip(self._members, state["groups"], strict=True):
            group.restore(*saved)
        self._ready = [Transitions(*step) for step in state["ready"]]
        self._ended = [Episode(*episode) for episode in state["ended"]]

    def close(self) -> None:
        self._games.turns.close()


class _Group:
    """The agents of one policy in all games, and the last move of each."""

    def __init__(
        self, games: GameBatch, groups: AgentGroups, agents: list[int], first_id: int
    ) -> None:
        self._games, self._first_id, self._size = games, first_id, len(agents)
        self.kind = games.spec.kinds[agents[0]]
        self._place = np.zeros(len(groups.agents), np.int64)
        self._place[agents] = range(len(agents))
        self.observation_space, self.action_space = games.spaces_of(agents[0])
        turn_space: Any = games.turns.observation_space
        self._further: dict[str, Space[Any]] = {}
        if groups.identity(agents[0]) is not None:
            self._further[IDENTITY] = spaces.MultiBinary(len(agents))
        if GAME_STATE in turn_space.spaces:
            self._further[STATE] = turn_space[GAME_STATE]
        if self._further:
            self.observation_space = spaces.Dict(extended(self.observation_space, self._further))
        self.open = np.zeros(games.count * len(agents), bool)
        """Whether the agent has a move that waits for its outcome."""
        self.moves: Nested = None
        """The observation, the action and, if there are any, the extras of those moves."""

    def saved(self) -> tuple[Nested, ...]:
        return self.open, self.moves

    def restore(self, *saved: Nested) -> None:
        self.open, self.moves = saved[0].copy(), saved[1] and nested.apply(np.copy, saved[1])

    def check(self, result: Result) -> None:
        """Any returns will do."""

    def abandon(self, game_ids: Array) -> None:
        self.open.reshape(self._games.count, -1)[game_ids] = False

    def _slots(self, game_ids: Array, places: Array) -> Array:
        return np.asarray(game_ids * self._size + places)

    def see(self, turns: Waiting, rows: Array, agents: Array, told: Array) -> Waiting:
        """Some turns as the policy is to get them."""
        ids, places, further = turns.env_ids[rows], self._place[agents], {}
        if IDENTITY in self._further:
            own = places[:, None] == np.arange(self._size)
            further[IDENTITY] = (own & told[ids, None]).astype(np.int8)
        if STATE in self._further:
            further[STATE] = nested.take(turns.obs[GAME_STATE], rows)
        obs, slots = self._games.observations(turns, self.kind, rows), self._slots(ids, places)
        return Waiting(extended(obs, further), slots + self._first_id, ~self.open[slots])

    def complete(self, seen: Waiting, header: Header) -> Transitions | None:
        """The transitions that these turns end. A reward before any move belongs to none."""
        rows = np.flatnonzero(~seen.first)
        if not len(rows):
            return None
        ids = seen.env_ids[rows]
        self.open[ids - self._first_id] = False
        obs, action, *extras = nested.take(self.moves, ids - self._first_id)
        outcome = header.reward, seen.obs, header.terminated, header.truncated
        return Transitions(*(obs, action, *nested.take(outcome, rows), ids, *extras))

    def move(self, waiting: Waiting, act: Act) -> Nested:
        """Have the actions chosen, and keep them until their outcomes are known."""
        action, extras = act(waiting)
        moves = waiting.obs, action, *(() if extras is None else (extras,))
        if self.moves is None:
            self.moves = nested.apply(
                lambda leaf: np.zeros((len(self.open), *leaf.shape[1:]), leaf.dtype), moves
            )
        slots = waiting.env_ids - self._first_id
        nested.put(self.moves, slots, moves)
        self.open[slots] = True
        return action


class _Plies(_Group):
    """Both players of a zero-sum game, whose transitions run from each ply to the next.

    The reward is the mover's. The extras come with a sign: -1 if the other player moves next.
    """

    def __init__(
        self, games: GameBatch, groups: AgentGroups, agents: list[int], first_id: int
    ) -> None:
        super().__init__(games, groups, agents, first_id)
        self.open = np.zeros(games.count, bool)
        self._movers = np.zeros(games.count, np.int64)
        self._returns = np.zeros((games.count, 2))
        """Of each player, up to its latest turn."""

    def saved(self) -> tuple[Nested, ...]:
        return *super().saved(), self._movers, self._returns

    def restore(self, *saved: Nested) -> None:
        super().restore(*saved)
        self._movers, self._returns = map(np.copy, saved[2:])

    def check(self, result: Result) -> None:
        first, second = result.returns.tolist()
        if abs(first + second) > 1e-6 * abs(first):
            raise UsageError(
                f"The game was taken to be zero-sum, but one ended with the returns {first:g} and "
                f"{second:g}. Train with KLENT(negamax=False): relive train klent ENV --no-negamax."
            )

    def abandon(self, game_ids: Array) -> None:
        self.open[game_ids], self._returns[game_ids] = False, 0

    def _slots(self, game_ids: Array, places: Array) -> Array:
        return game_ids

    def complete(self, seen: Waiting, header: Header) -> Transitions | None:
        ids, agents, movers = seen.env_ids, header.agent, self._movers[seen.env_ids]
        before, sign = self._returns[ids, movers], np.where(agents == movers, 1, -1)
        self._returns[ids, agents] += header.reward
        self._movers[ids] = agents
        reward = sign * self._returns[ids, agents] - before
        step = super().complete(seen, header._replace(reward=reward))
        return step and step._replace(extras=(sign[~seen.first], step.extras))


def _joined(parts: list[Space[Any]]) -> Space[Any]:
    return spaces.Tuple(parts) if len(parts) > 1 else parts[0]
