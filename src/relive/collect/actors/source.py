"""Actor processes as a source of experience. The learner's `act` is their predictor."""

from typing import NamedTuple

import numpy as np

from relive.actions.spaces import to_env
from relive.base import nested
from relive.base.experience import Act, Episode, Transitions, Waiting
from relive.base.nested import Array, Nested
from relive.base.state import State
from relive.collect.actors.team import Actor, Team
from relive.collect.source import EpisodeTracker


class _Order(NamedTuple):
    """The half of some transitions that is known before their step."""

    env_ids: Array
    obs: Nested
    action: Nested
    extras: tuple[Nested, ...]
    """Empty if there are none."""


class Lockstep:
    """Every actor takes one step for each batch of actions, so a run is reproducible."""

    def __init__(self, team: Team, seed: int) -> None:
        self._team = team
        self.observation_space, self.action_space = team.observation_space, team.action_space
        self.num_envs = team.num_envs
        self._episodes = EpisodeTracker(team.num_envs)
        self._rng = np.random.default_rng(seed)

    def collect(self, act: Act) -> Transitions:
        actors = self._team.actors
        while True:
            order = self._send(actors, act)
            self._team.wait(actors)
            if failed := [actor.rows for actor in actors if actor.fate]:
                order = _Order(*nested.take(order, ~np.isin(order.env_ids, np.concatenate(failed))))
            if len(order.env_ids):
                return self._complete(order)

    def _send(self, actors: list[Actor], act: Act) -> _Order:
        """Choose the actions of these idle actors in one batch, and set them going."""
        team, board = self._team, self._team.board
        for actor in actors:
            if actor.fate:
                self._episodes.truncate(actor.rows)
                team.replace(actor, self._new_seed())
        rows = np.concatenate([actor.rows for actor in actors])
        env_ids = rows[board.wanted[rows]]
        obs = nested.take(board.obs, env_ids)
        action, extras = act(Waiting(obs, env_ids, board.first[env_ids]))
        nested.put(board.action, env_ids, to_env(self.action_space, action))
        for actor in actors:
            team.ask_step(actor)
        return _Order(env_ids, obs, action, () if extras is None else (extras,))

    def _complete(self, order: _Order) -> Transitions:
        env_ids, obs, action, extras = order
        reward, next_obs, terminated, truncated = self._team.board.outcome
        step = Transitions(
            obs,
            action,
            reward[env_ids],
            nested.take(next_obs, env_ids),
            terminated[env_ids],
            truncated[env_ids],
            env_ids,
            *extras,
        )
        self._episodes.record(step)
        return step

    def _new_seed(self) -> int:
        return int(self._rng.integers(2**31))

    def restart(self) -> None:
        """Start fresh episodes in the same environments."""
        self._team.call("restart", {actor: (self._new_seed(),) for actor in self._team.actors})
        self._episodes.abandon(np.arange(self.num_envs))

    def pop_episodes(self) -> list[Episode]:
        return self._episodes.pop()

    def state_dict(self) -> State:
        return {
            "rng": self._rng.bit_generator.state,
            "episodes": self._episodes.state_dict(),
            "actors": self._save_actors(),
        }

    def _save_actors(self) -> list[State | None]:
        saved = self._team.call("save", dict.fromkeys(self._team.actors, ()))
        return [saved.get(actor) for actor in self._team.actors]

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._episodes.load_state_dict(state["episodes"])
        self._load_actors(state["actors"])

    def _load_actors(self, states: list[State | None]) -> None:
        team = self._team
        saved = dict(zip(team.actors, states, strict=True))
        team.call("load", {actor: (own,) for actor, own in saved.items() if own}, patient=True)
        for actor in team.actors:
            if not saved[actor]:
                team.warn("Going on from fresh episodes in the actors that had failed.")
                team.call("restart", {actor: (self._new_seed(),)})
            if not saved[actor] or team.board.first[actor.rows].all():
                self._episodes.abandon(actor.rows)

    def close(self) -> None:
        self._team.close()


class Asynchronous(Lockstep):
    """Serves whichever actors are ready, and they step on while the learner trains.

    A step's lag is the number of updates between the choice of its action and its arrival. A slow
    actor holds the others up only where its lag would otherwise pass `max_lag`.
    """

    def __init__(self, team: Team, seed: int, max_lag: int) -> None:
        super().__init__(team, seed)
        self._max_lag = max_lag
        self._version = 0
        self._in_flight: dict[Actor, tuple[_Order, int]] = {}
        self._steps = self._total_lag = self._largest_lag = 0

    def note_update(self) -> None:
        self._version += 1

    def pop_lag(self) -> dict[str, float]:
        """Over the steps since the last call."""
        lag = self._total_lag / max(self._steps, 1), self._largest_lag
        self._steps = self._total_lag = self._largest_lag = 0
        return dict(zip(("policy_lag", "max_policy_lag"), lag, strict=True))

    def collect(self, act: Act) -> Transitions:
        while True:
            self._send_idle(act)
            oldest = self._version - self._max_lag
            due = [actor for actor, (_, version) in self._in_flight.items() if version <= oldest]
            orders = []
            for actor in self._team.wait(due):
                order, version = self._in_flight.pop(actor)
                if not actor.fate:
                    orders.append(order)
                    self._measure(self._version - version, len(order.env_ids))
            if orders:
                step = self._complete(
                    _Order(*nested.concatenate(orders)) if orders[1:] else orders[0]
                )
                self._send_idle(act, replace=False)
                return step

    def _send_idle(self, act: Act, *, replace: bool = True) -> None:
        idle = [
            actor
            for actor in self._team.actors
            if actor not in self._in_flight and (replace or not actor.fate)
        ]
        if len(idle) == 1:
            self._in_flight[idle[0]] = self._send(idle, act), self._version
        elif idle:
            order = self._send(idle, act)
            starts = order.env_ids.searchsorted([actor.rows[0] for actor in idle]).tolist()
            for actor, start, stop in zip(idle, starts, [*starts[1:], None], strict=True):
                own = _Order(*nested.take(order, slice(start, stop)))
                self._in_flight[actor] = own, self._version

    def _measure(self, lag: int, steps: int) -> None:
        self._steps += steps
        self._total_lag += lag * steps
        self._largest_lag = max(self._largest_lag, lag)

    def _save_actors(self) -> list[State | None]:
        return []

    def _load_actors(self, states: list[State | None]) -> None:
        self._team.warn("Going on from fresh episodes, because the actors are asynchronous.")
        self.restart()
