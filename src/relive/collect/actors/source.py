"""Actor processes as a source of experience. The learner's `act` is their predictor."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from relive.actions.spaces import to_env
from relive.base import nested
from relive.base.experience import Act, Episode, Transitions, Waiting
from relive.base.nested import Array, Nested
from relive.base.state import State
from relive.collect.actors.pool import Actor, ActorPool
from relive.collect.checks import BadValueError
from relive.collect.source import EpisodeTracker


class _PendingSteps(NamedTuple):
    """The half of some transitions that is known before their step."""

    env_ids: Array
    obs: Nested
    action: Nested
    extras: tuple[Nested, ...]
    """Empty if there are none."""


class Lockstep:
    """Every actor takes one step for each batch of actions, so a run is reproducible."""

    def __init__(self, pool: ActorPool, seed: int) -> None:
        self._pool = pool
        self.observation_space, self.action_space = pool.observation_space, pool.action_space
        self.num_envs = pool.num_envs
        self._episodes = EpisodeTracker(pool.num_envs, pool.cost_keys)
        self.open_sums = self._episodes.sums
        self._rng = np.random.default_rng(seed)
        self.masks_from_info, self.episode_limit = pool.masks_from_info, pool.episode_limit
        self._infos: dict[int, dict[str, float]] = {}
        self._failed = False

    @property
    def obs(self) -> Nested:
        """The observations that want an action, while no actor is stepping."""
        return nested.take(self._pool.buffers.obs, self._pool.buffers.wanted)

    def _wait(self, required: Iterable[Actor]) -> dict[Actor, Any]:
        try:
            answers = self._pool.wait(required)
        except BadValueError:
            self._failed = True
            raise
        self._infos = {row: info for own in answers.values() if own for row, info in own.items()}
        return answers

    def collect(self, act: Act) -> Transitions:
        actors = self._pool.actors
        while True:
            pending = self._send(actors, act)
            self._wait(actors)
            if failed := [actor.rows for actor in actors if actor.exit_reason]:
                pending = _PendingSteps(
                    *nested.take(pending, ~np.isin(pending.env_ids, np.concatenate(failed)))
                )
            if len(pending.env_ids):
                return self._complete(pending)

    def _send(self, actors: list[Actor], act: Act) -> _PendingSteps:
        """Choose the actions of these idle actors in one batch, and set them going."""
        pool, buffers = self._pool, self._pool.buffers
        self._replace_failed(actors)
        rows = np.concatenate([actor.rows for actor in actors])
        env_ids = rows[buffers.wanted[rows]]
        obs = nested.take(buffers.obs, env_ids)
        action, extras = act(Waiting(obs, env_ids, buffers.first[env_ids]))
        nested.put(buffers.action, env_ids, to_env(self.action_space, action))
        for actor in actors:
            pool.ask_step(actor)
        return _PendingSteps(env_ids, obs, action, () if extras is None else (extras,))

    def _complete(self, pending: _PendingSteps) -> Transitions:
        env_ids, obs, action, extras = pending
        reward, next_obs, terminated, truncated = self._pool.buffers.outcome
        if self._pool.cost_keys:
            extras = ((self._pool.buffers.costs[env_ids], extras[0] if extras else None),)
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
        self._episodes.record(step, self._infos)
        return step

    def _new_seed(self) -> int:
        return int(self._rng.integers(2**31))

    def restart(self) -> None:
        """Start fresh episodes in the same environments."""
        self._pool.call("restart", {actor: (self._new_seed(),) for actor in self._pool.actors})
        self._episodes.abandon(np.arange(self.num_envs))

    def begin(self, seed: int, count: int) -> int:
        """As `Collector.begin`."""
        self._episodes.abandon(np.arange(self.num_envs))
        while True:
            self._replace_failed(self._pool.actors)
            starts = {actor: int(actor.rows[0]) for actor in self._pool.actors}
            shares = {actor: (seed + row, max(count - row, 0)) for actor, row in starts.items()}
            if len(begun := self._pool.call("begin", shares)) == len(shares):
                return int(sum(begun.values()))

    @contextmanager
    def lent(self, seed: int) -> Iterator["Lockstep"]:
        """Before the first step: the actors for other episodes, after which they start anew."""
        with self._pool.on_trial():
            yield Lockstep(self._pool, seed)

    def _replace_failed(self, actors: list[Actor]) -> None:
        for actor in actors:
            if actor.exit_reason:
                self._episodes.truncate(actor.rows)
                self._pool.replace(actor, self._new_seed())

    def pop_episodes(self) -> list[Episode]:
        return self._episodes.pop()

    def state_dict(self) -> State:
        return {
            "rng": self._rng.bit_generator.state,
            "episodes": self._episodes.state_dict(),
            "actors": self._save_actors(),
        }

    def _save_actors(self) -> list[State | None]:
        if self._failed:  # Some actors are still in the step that went wrong.
            return [None] * len(self._pool.actors)
        saved = self._pool.call("save", dict.fromkeys(self._pool.actors, ()))
        return [saved.get(actor) for actor in self._pool.actors]

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._episodes.load_state_dict(state["episodes"])
        self._load_actors(state["actors"])

    def _load_actors(self, states: list[State | None]) -> None:
        pool = self._pool
        saved = dict(zip(pool.actors, states, strict=True))
        pool.call("load", {actor: (own,) for actor, own in saved.items() if own}, patient=True)
        for actor in pool.actors:
            if not saved[actor]:
                pool.warn("Going on from fresh episodes in the actors that had failed.")
                pool.call("restart", {actor: (self._new_seed(),)})
            if not saved[actor] or pool.buffers.first[actor.rows].all():
                self._episodes.abandon(actor.rows)

    def close(self) -> None:
        self._pool.close()


class Asynchronous(Lockstep):
    """Serves whichever actors are ready, and they step on while the learner trains.

    A step's lag is the number of updates between the choice of its action and its arrival. A slow
    actor holds the others up only where its lag would otherwise pass `max_lag`.
    """

    def __init__(self, pool: ActorPool, seed: int, max_lag: int) -> None:
        super().__init__(pool, seed)
        self._max_lag = max_lag
        self._version = 0
        self._in_flight: dict[Actor, tuple[_PendingSteps, int]] = {}
        self._steps = self._total_lag = self._largest_lag = 0
        self._arrived: dict[Actor, Any] = {}
        """The answers that a checkpoint had to wait for."""

    def note_update(self) -> None:
        """Count one more update towards the lag of the steps in flight."""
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
            pending_parts = []
            arrived, self._arrived = self._arrived or self._wait(due), {}
            for actor in arrived:
                pending, version = self._in_flight.pop(actor)
                if not actor.exit_reason:
                    pending_parts.append(pending)
                    self._measure(self._version - version, len(pending.env_ids))
            if pending_parts:
                step = self._complete(
                    _PendingSteps(*nested.concatenate(pending_parts))
                    if pending_parts[1:]
                    else pending_parts[0]
                )
                self._send_idle(act, replace=False)
                return step

    def _send_idle(self, act: Act, *, replace: bool = True) -> None:
        idle = [
            actor
            for actor in self._pool.actors
            if actor not in self._in_flight and (replace or not actor.exit_reason)
        ]
        if len(idle) == 1:
            self._in_flight[idle[0]] = self._send(idle, act), self._version
        elif idle:
            pending = self._send(idle, act)
            starts = pending.env_ids.searchsorted([actor.rows[0] for actor in idle]).tolist()
            for actor, start, stop in zip(idle, starts, [*starts[1:], None], strict=True):
                own = _PendingSteps(*nested.take(pending, slice(start, stop)))
                self._in_flight[actor] = own, self._version

    def _measure(self, lag: int, steps: int) -> None:
        self._steps += steps
        self._total_lag += lag * steps
        self._largest_lag = max(self._largest_lag, lag)

    def _save_actors(self) -> list[State | None]:
        if not (self._failed or self._arrived):
            self._arrived = self._wait(self._in_flight)
        return super()._save_actors()

    def _load_actors(self, states: list[State | None]) -> None:
        """They had taken a step that the learner has not seen, so their episodes cannot go on."""
        pool = self._pool
        pool.warn("Going on from fresh episodes, because the actors are asynchronous.")
        saved = {actor: (own,) for actor, own in zip(pool.actors, states, strict=False) if own}
        pool.call("load", saved, patient=True)
        pool.call("abandon", dict.fromkeys(pool.actors, ()))
        self._episodes.abandon(np.arange(self.num_envs))
