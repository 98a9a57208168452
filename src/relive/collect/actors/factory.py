"""A factory whose environments are made and stepped in actor processes, never in this one."""

import dataclasses
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from relive.base.errors import UsageError
from relive.collect.actors.pool import ActorPool, Plan
from relive.collect.actors.source import Asynchronous, Lockstep
from relive.collect.environments import EnvFactory
from relive.collect.source import Source


@dataclass(frozen=True, kw_only=True)
class ActorEnvFactory(EnvFactory):
    """Opens sources that are pools of actors."""

    plan: Plan
    max_lag: int | None = None
    """With a bound on the lag, training is asynchronous."""
    keeps_actors: bool = False
    """Let the actors of one evaluation serve the next, until `close`."""
    _kept: list[ActorPool] = field(default_factory=list)

    @classmethod
    def around(cls, plain: EnvFactory, **own: Any) -> Self:
        """The same environments as `plain` gives, in actors."""
        return cls(**plain.own_fields(), **own)

    @contextmanager
    def opened(self, num_envs: int, seed: int, *, training: bool = True) -> Iterator[Source]:
        """No actor gets more environments than the plan gives it, since some can hold only one.

        Actors that were kept may have more environments than were asked for.
        """
        if not self.repeatable:
            raise UsageError(
                "Each actor makes its own environments. Pass an id or a function that makes one, "
                "not the environment itself."
            )
        num_envs = min(num_envs, self.plan.num_envs)
        actors = min(num_envs, self.plan.actors)
        plan = dataclasses.replace(self.plan, actors=actors, num_envs=num_envs, training=training)
        if training:
            with closing(ActorPool(self, plan, seed)) as pool:
                yield (
                    Asynchronous(pool, seed, self.max_lag) if self.max_lag else Lockstep(pool, seed)
                )
            return
        if not self._kept or self._kept[0].plan.num_envs < num_envs:
            self.close()
            self._kept.append(ActorPool(self, plan, seed))
        try:
            source = Lockstep(self._kept[0], seed)
            source.restart()
            yield source
        finally:
            if not self.keeps_actors:
                self.close()

    def close(self) -> None:
        while self._kept:
            self._kept.pop().close()
