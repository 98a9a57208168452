"""Experiments on a copy of a wrapper, which is fed given steps in place of an environment's.

The copy has its own class attributes and globals too, so neither the wrapper nor the environment in
it notices. It is pickled in memory only.
"""

import io
import itertools
import random
import threading
import types
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import wrappers
from gymnasium.utils import EzPickle

from relive.base import nested, pickling
from relive.base.nested import Nested
from relive.base.rng_lock import GLOBAL_GENERATORS
from relive.collect.global_random import seeded_globals
from relive.collect.layers import inside, layers
from relive.collect.shared_state import replaced, shared_variables

_PASS_THROUGH = wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker
_SHARED = type, types.ModuleType, type(threading.Lock()), type(threading.RLock())
_MOST_BYTES = 1 << 26


class Step(NamedTuple):
    """What a step returned. In a turn-based game, an observation, with its agent as the `info`."""

    obs: Nested
    reward: Any
    info: Any


class InconclusiveError(Exception):
    """The wrapper cannot be copied, or its copy cannot work without the real environment."""


def may_transform(layer: Any) -> bool:
    """False for an environment, and for wrappers known to leave observations and rewards alone."""
    known = type(layer).__module__.startswith(("relive.", "pettingzoo."))
    return inside(layer) is not None and not known and type(layer) not in _PASS_THROUGH


def is_sb3(layer: Any) -> bool:
    """Whether it steps by `step_wait`, with one flag for an end and no info from `reset`."""
    return hasattr(type(layer), "step_wait")


def takes_turns(layer: Any) -> bool:
    """Whether its observations come from `observe(agent)`, and not from `step`."""
    return hasattr(type(layer), "agent_iter")


class WrapperCopy:
    """A wrapper as it is now, without what it wraps."""

    def __init__(self, layer: Any) -> None:
        self._layer, self._outside = layer, list[Any]()
        self._chain = {id(one) for one in layers(layer)}
        own = dict(vars(layer))
        if "class_attributes" in own:  # SB3's list of them has descriptors.
            own["class_attributes"] = dict.fromkeys(own["class_attributes"])
        try:
            self._variables = shared_variables(layer)
            shared = [one.value for one in self._variables]
            self._content = pickling.dumps((own, shared), self._reference)
        except Exception as error:  # A wrapper can hold anything.
            raise InconclusiveError from error
        if len(self._content) > _MOST_BYTES:
            raise InconclusiveError

    def _reference(self, value: Any) -> int | None:
        if id(value) not in self._chain and not isinstance(value, (*_SHARED, io.IOBase)):
            if isinstance(value, EzPickle) or hasattr(type(value), "__del__"):
                raise InconclusiveError  # A copy could open or close something real.
            return None
        self._outside.append(value)
        return len(self._outside) - 1

    def play(self, episodes: Sequence[Sequence[Step]], action: Nested = None) -> list[Step]:
        """What a fresh copy returns in the last of these episodes."""
        with self._fresh(0) as (copy, tape):
            action = self._any_action() if action is None and not takes_turns(copy) else action
            for steps in episodes:
                tape.steps, tape.ends, outputs = itertools.cycle(steps), False, list[Step]()
                copy.reset() if tape.sb3 else copy.reset(seed=0)
                if takes_turns(copy):
                    tape.steps = itertools.cycle(steps)
                for number, step in enumerate(steps):
                    tape.ends = number == len(steps) - 1 and steps is not episodes[-1]
                    outputs.append(_stepped(copy, deepcopy(action), step.info))
            return outputs

    def passed_on(self, action: Nested, seed: int) -> Nested:
        """The action that a fresh copy gives to its environment. Its step ends there."""
        with self._fresh(seed) as (copy, _):
            try:
                copy.step(action)
            except _TapeEndError as end:
                return end.args[0]
            raise InconclusiveError

    def _any_action(self) -> Nested:
        space = deepcopy(self._layer.action_space)
        space.seed(0)
        action = space.sample()
        return np.stack([action] * self._layer.num_envs) if is_sb3(self._layer) else action

    @contextmanager
    def _fresh(self, seed: int) -> Iterator[tuple[Any, "_Tape"]]:
        copy: Any = object.__new__(type(self._layer))
        tape = _Tape(is_sb3(self._layer), np.random.default_rng(seed))

        def resolve(index: int) -> Any:
            value = self._outside[index]
            if id(value) in self._chain:
                return copy if value is self._layer else _StandIn(value, tape)
            return io.StringIO() if isinstance(value, io.IOBase) else value

        try:
            with GLOBAL_GENERATORS, seeded_globals(seed), warnings.catch_warnings(action="ignore"):
                own, shared = pickling.loads(self._content, resolve)
                vars(copy).update(own)
                for value in own.values() if seed else ():
                    if isinstance(value, np.random.Generator):
                        value.random(seed * 7)
                    elif isinstance(value, random.Random | np.random.RandomState):
                        value.seed(seed)
                with replaced(self._variables, shared):
                    yield copy, tape
        except Exception as error:
            raise InconclusiveError from error


def _stepped(copy: Any, action: Nested, agent: Any) -> Step:
    if takes_turns(copy):
        return Step(deepcopy(copy.observe(agent)), 0.0, agent)
    obs, reward, *_, info = copy.step(action)
    return Step(*deepcopy((obs, reward)), info)


class _TapeEndError(Exception):
    """Has the action for which the tape had no step."""


@dataclass
class _Tape:
    sb3: bool
    rng: np.random.Generator
    steps: Iterator[Step] | None = None
    ends: bool = False

    def next(self, action: Nested = None) -> Step:
        if self.steps is None:
            raise _TapeEndError(action)
        return deepcopy(next(self.steps))


class _StandIn:
    """Plays the tape, and shows copies of an environment's attributes. It has no other methods."""

    def __init__(self, env: Any, tape: _Tape) -> None:
        self.__env, self.__tape, self.np_random = env, tape, tape.rng

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__env, name)
        if name in ("observation_space", "action_space") and callable(value):  # A game's.
            return lambda agent: deepcopy(value(agent))
        if callable(value):
            raise InconclusiveError
        is_env = name in ("unwrapped", "env", "venv")
        setattr(self, name, _StandIn(value, self.__tape) if is_env else deepcopy(value))
        return getattr(self, name)

    def get_wrapper_attr(self, name: str) -> Any:
        if callable(value := self.__env.get_wrapper_attr(name)):
            raise InconclusiveError
        return deepcopy(value)

    def reset(self, *_: Any, **__: Any) -> Any:
        step = self.__tape.next()
        return step.obs if self.__tape.sb3 else (step.obs, step.info)

    def observe(self, _: Any) -> Nested:
        return self.__tape.next().obs

    def step(self, action: Any = None) -> tuple[Any, ...]:
        obs, reward, info = self.__tape.next(action)

        def flags(value: bool) -> Nested:
            return nested.apply(lambda own: np.full(np.shape(own), value), reward)

        if self.__tape.sb3:
            return obs, reward, flags(False), info
        return obs, reward, flags(self.__tape.ends), flags(False), info

    step_wait = step

    def step_async(self, _: Any) -> None:
        pass
