"""A set of actor processes, kept alive: starting, waiting for and replacing them."""

import logging
import math
import os
import select
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.collect.actors.buffers import map_buffers, nameless_file
from relive.collect.actors.pickling import pack
from relive.collect.actors.process import ActorProcess
from relive.collect.environments import EnvFactory
from relive.collect.source import SourceFailedError

logger = logging.getLogger("relive")

MOST_REPLACEMENTS = 3
"""Of one actor in a row. The count starts again once an actor has worked for `_PROVEN_SECONDS`."""
_PROVEN_SECONDS = 600
_LEAST_SECONDS_TO_START = 120
_POLL_MILLISECONDS = 200


@dataclass(frozen=True)
class Plan:
    """The size of a pool, and its patience."""

    actors: int
    num_envs: int
    """To ask for, over all actors. A vector environment may have a size of its own."""
    timeout: float
    first_index: int = 0
    training: bool = True


@dataclass(eq=False)
class Actor:
    """A place in the pool, which outlasts the processes that fill it."""

    process: ActorProcess
    asks_for: int
    seed: int
    rows: Array = field(default_factory=lambda: np.arange(0))
    started: float = 0.0
    asked: float = 0.0
    deadline: float = math.inf
    failures: int = 0
    exit_reason: str | None = None
    """How its process ended, until it is replaced."""


class ActorPool:
    """Actors that share out the environments of a factory, and the buffers that they step in."""

    def __init__(self, env_factory: EnvFactory, plan: Plan, seed: int) -> None:
        if os.name != "posix" or not hasattr(select, "poll"):
            raise UsageError("Actors need Linux or macOS. On Windows, run relive under WSL.")
        try:
            self._pickled, self.plan = pack(EnvFactory(**env_factory.own_fields())), plan
        except Exception as error:
            raise UsageError(
                f"The function that makes the environment cannot be sent to an actor ({error}). "
                "Open files, locks and connections inside the function, not around it."
            ) from error
        self.cost_keys = env_factory.options.costs
        self._memory = nameless_file()
        self._poller = select.poll()
        self._busy: dict[int, Actor] = {}
        self._now, self._last_look = 0.0, time.monotonic()
        self._said: set[str] = set()
        self.actors: list[Actor] = []
        try:
            self._start(np.random.SeedSequence(seed).generate_state(plan.actors).tolist())
        except BaseException:
            self.close()
            raise

    def _start(self, seeds: list[int]) -> None:
        shares = np.array_split(np.arange(self.plan.num_envs), self.plan.actors)
        for index, (share, seed) in enumerate(zip(shares, seeds, strict=True)):
            process = ActorProcess(self.plan.first_index + index, self._memory.fileno())
            self.actors.append(Actor(process, len(share), seed))
        found = self.call("build", {actor: self._building(actor) for actor in self.actors})
        self._require_alive()
        self.observation_space, self.action_space, _, *facts = found[self.actors[0]]
        self.masks_from_info, self.episode_limit = facts
        self.num_envs = 0
        for actor in self.actors:
            actor.rows = self.num_envs + np.arange(found[actor][2])
            self.num_envs += len(actor.rows)
            self._require_alike(actor, *found[actor][:3])
        self._layout = self.observation_space, self.action_space, self.num_envs
        self.buffers = map_buffers(self._memory.fileno(), *self._layout, len(self.cost_keys))
        self.call("attach", {actor: self._attaching(actor) for actor in self.actors})

    def _building(self, actor: Actor) -> tuple[Any, ...]:
        return self._pickled, actor.asks_for, self.plan.training, actor.seed

    def _attaching(self, actor: Actor) -> tuple[Any, ...]:
        return *self._layout, int(actor.rows[0])

    def _require_alive(self) -> None:
        for actor in self.actors:
            if actor.exit_reason:
                raise SourceFailedError(
                    f"Actor {actor.process.index} {actor.exit_reason} "
                    "while it made its environments."
                )

    def _require_alike(self, actor: Actor, observation: Any, action: Any, num_envs: int) -> None:
        expected = self.observation_space, self.action_space, len(actor.rows)
        if (observation, action, num_envs) != expected:
            raise UsageError(
                "All actors need the same spaces, and a replacement the same size as before. "
                f"Actor {actor.process.index} has {observation, action, num_envs}, not {expected}."
            )

    def ask_step(self, actor: Actor) -> None:
        """Set an idle actor going on the actions in its rows."""
        actor.process.send()
        self._expect(actor, self.plan.timeout)
        actor.asked = self._now

    def call(
        self, method: str, arguments: Mapping[Actor, tuple[Any, ...]], *, patient: bool = False
    ) -> dict[Actor, Any]:
        """Call a method of some idle actors. Those that have failed are left out of the result."""
        timeout = math.inf if patient else max(self.plan.timeout, _LEAST_SECONDS_TO_START)
        living = [actor for actor in arguments if not actor.exit_reason]
        for actor in living:
            actor.process.send(method, *arguments[actor])
            self._expect(actor, timeout)
        others = {key: actor for key, actor in self._busy.items() if actor not in arguments}
        for key in others:  # Their answers are for a later `wait`.
            self._poller.unregister(key)
            del self._busy[key]
        answers = self.wait(living)
        for key, actor in others.items():
            self._poller.register(key, select.POLLIN)
            self._busy[key] = actor
        return {actor: value for actor, value in answers.items() if not actor.exit_reason}

    def _expect(self, actor: Actor, timeout: float) -> None:
        key = actor.process.fileno()
        self._poller.register(key, select.POLLIN)
        self._busy[key], actor.deadline = actor, self._look_at_clock() + timeout

    def wait(self, required: Iterable[Actor]) -> dict[Actor, Any]:
        """The answers of the `required` actors, of any that are ready, and of at least one.

        An actor that has died or hung is among them, with its `exit_reason` set.
        """
        answers: dict[Actor, Any] = {}
        missing = set(required)
        while self._busy and (missing or not answers):
            ready = [key for key, _ in self._poller.poll(_POLL_MILLISECONDS)]
            now = self._look_at_clock()
            for key, actor in list(self._busy.items()):
                if key in ready:
                    answer = actor.process.receive()
                elif now > actor.deadline or (not ready and actor.process.exited):
                    answer = None
                else:
                    continue
                self._poller.unregister(key)
                del self._busy[key]
                missing.discard(actor)
                answers[actor] = answer and answer.value
                if answer is None:
                    actor.exit_reason = actor.process.exit_reason()
                elif answer.warnings:
                    self.warn(*answer.warnings)
        return answers

    def _look_at_clock(self) -> float:
        """A long gap counts as a second, or a job that was suspended would find its actors hung."""
        now = time.monotonic()
        self._now += min(now - self._last_look, 1.0)
        self._last_look = now
        return self._now

    def replace(self, actor: Actor, seed: int) -> None:
        """Give a failed actor's place to a new process, whose episodes start from `seed`."""
        if actor.asked - actor.started > _PROVEN_SECONDS:
            actor.failures = 0
        while actor.exit_reason:
            index, actor.failures = actor.process.index, actor.failures + 1
            if actor.failures > MOST_REPLACEMENTS:
                raise SourceFailedError(
                    f"Actor {index} {actor.exit_reason}, "
                    f"and has failed {actor.failures} times in a row."
                )
            logger.warning(
                f"Actor {index} {actor.exit_reason}. A new one goes on from fresh episodes."
            )
            actor.process, actor.exit_reason = ActorProcess(index, self._memory.fileno()), None
            for found in self.call("build", {actor: self._building(actor)}).values():
                self._require_alike(actor, *found[:3])
            self.call("attach", {actor: self._attaching(actor)})
            self.call("restart", {actor: (seed,)})
        actor.started = self._now

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """Meanwhile no actor is replaced. Afterwards all start again, as new processes."""
        for actor in self.actors:
            actor.failures = MOST_REPLACEMENTS
        try:
            yield
        except SourceFailedError:
            self._relaunch()
            raise
        self._relaunch()

    def _relaunch(self) -> None:
        ActorProcess.close_all([actor.process for actor in self.actors])
        self._poller, self._busy = select.poll(), {}
        seeds, self.actors = [actor.seed for actor in self.actors], []
        self._start(seeds)

    def warn(self, *messages: str) -> None:
        """Log each message once, however many actors have it."""
        for message in messages:
            if message not in self._said:
                self._said.add(message)
                logger.warning(message)

    def close(self) -> None:
        ActorProcess.close_all([actor.process for actor in self.actors])
        self._memory.close()
