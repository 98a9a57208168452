"""Training within limits: the source of penalised steps, and where evaluations are played."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from relive.base.errors import UsageError, suggest
from relive.base.experience import Act, Episode, Transitions
from relive.base.state import State
from relive.collect.collector import Collector
from relive.collect.costs import paid, sum_name
from relive.collect.environments import EnvFactory
from relive.collect.source import Source
from relive.learners.penalty import Penalty

_PATIENCE = 20_000
"""The steps after which a key that has not come is taken for a mistake, if an episode has ended."""


class PenalizedSource:
    """Takes the costs out of a source's transitions, and charges them to their rewards."""

    def __init__(self, source: Source, limits: Mapping[str, float], *, clip_rewards: bool) -> None:
        self._source, self._keys, self._clips = source, list(limits), clip_rewards
        self.observation_space, self.action_space = source.observation_space, source.action_space
        self.num_envs, self.close = source.num_envs, source.close
        self.penalty = Penalty(source.num_envs, len(limits))
        self.steps = self.longest_episode = 0
        self.given = np.zeros(len(limits), int)
        """For each key, the steps whose `info` had it."""
        self._other_keys: list[str] = []

    def collect(self, act: Act) -> Transitions:
        """A step whose rewards are penalised, with the extras of its decision alone."""
        step = self._source.collect(act)
        costs, extras = step.extras
        self.steps += len(costs)
        self.given += (costs == costs).sum(0)
        reward = step.reward.clip(-1, 1) if self._clips else step.reward
        return self.penalty.apply(step._replace(reward=reward, extras=extras), paid(costs))

    def pop_episodes(self) -> list[Episode]:
        """Their returns are the environment's own."""
        if episodes := self._source.pop_episodes():
            self.longest_episode = max(self.longest_episode, *(one.length for one in episodes))
            self._other_keys = sorted(episodes[-1].info.keys() - map(sum_name, self._keys))
        if self.longest_episode and self.steps >= _PATIENCE:
            self.require_keys()
        return episodes

    def require_keys(self, also_given: Sequence[bool] = ()) -> None:
        """Refuse a limit whose key has never come, here or elsewhere."""
        for key, here, elsewhere in zip(
            self._keys, self.given, also_given or self.given, strict=True
        ):
            if not (here or elsewhere):
                others = f" {suggest(key, self._other_keys)}" if self._other_keys else ""
                raise UsageError(
                    f"There is a limit on '{key}', but no info had that key in {self.steps:,} "
                    f"steps. Return it from every step(), as 0 where there is no cost.{others}"
                )

    def state_dict(self) -> State:
        """The wrapped source's, and the multipliers."""
        counts = self.steps, self.longest_episode, self.given
        parts = {"source": self._source.state_dict(), "penalty": self.penalty.state_dict()}
        return parts | {"counts": counts}

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        self._source.load_state_dict(state["source"])
        self.penalty.load_state_dict(state["penalty"])
        self.steps, self.longest_episode, self.given[:] = state["counts"]


@dataclass(frozen=True)
class _Lent(EnvFactory):
    @contextmanager
    def opened(self, num_envs: int, seed: int, *, training: bool = True) -> Iterator[Source]:
        lender = self.in_training()
        assert lender
        with lender.collector.lent(seed) as source:
            yield source


@dataclass(frozen=True)
class KeptOpen(EnvFactory):
    """Lets the environments of one evaluation serve the next, until `close`.

    Making them can take longer than playing. But what they carry from one episode to the next is
    in no checkpoint, so this is for runs by the clock, which never repeat exactly.
    """

    _kept: dict[int, Source] = field(default_factory=dict)
    _stack: ExitStack = field(default_factory=ExitStack)

    @classmethod
    def around(cls, plain: EnvFactory) -> Self:
        """The same environments as `plain` gives."""
        return cls(**_fields_of(plain))

    @contextmanager
    def opened(self, num_envs: int, seed: int, *, training: bool = True) -> Iterator[Source]:
        """The source may have more environments than were asked for."""
        if num_envs <= max(self._kept, default=0):
            yield self._kept[max(self._kept)]
            return
        self.close()
        with ExitStack() as stack:
            source = stack.enter_context(super().opened(num_envs, seed, training=training))
            lender = self.in_training()
            if isinstance(source, Collector) and not (lender and source is lender.collector):
                self._kept[num_envs] = source
                self._stack.push(stack.pop_all())
            yield source

    def close(self) -> None:
        self._kept.clear()
        self._stack.close()


def lending(env_factory: EnvFactory) -> EnvFactory:
    """Evaluations in the very environment that trains: limits cannot be kept without any."""
    if env_factory.train_wrappers:
        raise UsageError(
            "limits are checked without train_wrappers, in a further copy of the environment. "
            "Pass a function that makes one, or an eval_env."
        )
    return _Lent(**_fields_of(env_factory))


def _fields_of(env_factory: EnvFactory) -> dict[str, Any]:
    return {one.name: getattr(env_factory, one.name) for one in fields(EnvFactory)}
