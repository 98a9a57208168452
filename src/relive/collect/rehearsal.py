"""Experiments on a copy of a wrapper, which is fed given steps in place of an environment's.

Neither the wrapper nor the environment in it notices. The copy is pickled in memory only.
"""

import io
import itertools
import pickle
import threading
import types
import warnings
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from gymnasium import wrappers

from relive.base.nested import Nested
from relive.base.rng_lock import GLOBAL_GENERATORS
from relive.collect.global_random import seeded_globals
from relive.collect.layers import inside, layers

_PASS_THROUGH = wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker
_SHARED = type, types.ModuleType, type(threading.Lock()), type(threading.RLock())


class Step(NamedTuple):
    """What a step returned."""

    obs: Nested
    reward: Any
    info: Any


class InconclusiveError(Exception):
    """The wrapper cannot be copied, or its copy cannot work without the real environment."""


def may_transform(layer: Any) -> bool:
    """False for an environment, and for wrappers known to leave observations and rewards alone."""
    ours = type(layer).__module__.startswith("relive.")
    return inside(layer) is not None and not ours and type(layer) not in _PASS_THROUGH


def is_sb3(layer: Any) -> bool:
    """Whether it steps by `step_wait`, with one flag for an end and no info from `reset`."""
    return "venv" in vars(layer)


class WrapperCopy:
    """A wrapper as it is now, without what it wraps."""

    def __init__(self, layer: Any) -> None:
        self._layer, self._outside = layer, list[Any]()
        self._chain = {id(one) for one in layers(layer)}
        buffer, own = io.BytesIO(), dict(vars(layer))
        if "class_attributes" in own:  # SB3's list of them has descriptors.
            own["class_attributes"] = dict.fromkeys(own["class_attributes"])
        try:
            _Pickler(buffer, self._reference).dump(own)
        except Exception as error:  # A wrapper can hold anything.
            raise InconclusiveError from error
        self._content = buffer.getvalue()

    def _reference(self, value: Any) -> int | None:
        if id(value) not in self._chain and not isinstance(value, (*_SHARED, io.IOBase)):
            return None
        self._outside.append(value)
        return len(self._outside) - 1

    def play(self, episodes: Sequence[Sequence[Step]], action: Nested = None) -> list[Step]:
        """What a fresh copy returns in the last of these episodes."""
        try:
            with GLOBAL_GENERATORS, seeded_globals(0), warnings.catch_warnings(action="ignore"):
                return self._play(episodes, self._any_action() if action is None else action)
        except Exception as error:
            raise InconclusiveError from error

    def _any_action(self) -> Nested:
        space = deepcopy(self._layer.action_space)
        space.seed(0)
        action = space.sample()
        return np.stack([action] * self._layer.num_envs) if is_sb3(self._layer) else action

    def _play(self, episodes: Sequence[Sequence[Step]], action: Nested) -> list[Step]:
        copy: Any = object.__new__(type(self._layer))
        tape = _Tape(sb3=is_sb3(self._layer))

        def resolve(index: int) -> Any:
            value = self._outside[index]
            if id(value) in self._chain:
                return copy if value is self._layer else _StandIn(value, tape)
            return io.StringIO() if isinstance(value, io.IOBase) else value

        vars(copy).update(_Unpickler(io.BytesIO(self._content), resolve).load())
        for steps in episodes:
            tape.steps, tape.ends, outputs = itertools.cycle(steps), False, list[Step]()
            copy.reset() if tape.sb3 else copy.reset(seed=0)
            for number in range(len(steps)):
                tape.ends = number == len(steps) - 1 and steps is not episodes[-1]
                obs, reward, *_ = copy.step(deepcopy(action))
                outputs.append(deepcopy(Step(obs, reward, None)))
        return outputs


class _Tape:
    steps: Iterator[Step]
    ends: bool

    def __init__(self, *, sb3: bool) -> None:
        self.sb3 = sb3


class _StandIn:
    """Plays the tape, and shows copies of an environment's attributes. It has no other methods."""

    def __init__(self, env: Any, tape: _Tape) -> None:
        self.__env, self.__tape, self.np_random = env, tape, np.random.default_rng(0)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__env, name)
        if callable(value):
            raise InconclusiveError
        is_env = name in ("unwrapped", "env", "venv")
        setattr(self, name, _StandIn(value, self.__tape) if is_env else deepcopy(value))
        return getattr(self, name)

    def reset(self, **_: Any) -> Any:
        step = deepcopy(next(self.__tape.steps))
        return step.obs if self.__tape.sb3 else (step.obs, step.info)

    def step(self, _: Any = None) -> tuple[Any, ...]:
        obs, reward, info = deepcopy(next(self.__tape.steps))
        ends, never = np.full(np.shape(reward), self.__tape.ends), np.zeros(np.shape(reward), bool)
        return (obs, reward, never, info) if self.__tape.sb3 else (obs, reward, ends, never, info)

    step_wait = step

    def step_async(self, _: Any) -> None:
        pass


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, reference: Any) -> None:
        self._reference = reference
        super().__init__(file)

    def persistent_id(self, value: Any) -> Any:
        return self._reference(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, resolve: Any) -> None:
        self._resolve = resolve
        super().__init__(file)

    def persistent_load(self, index: Any) -> Any:
        return self._resolve(index)
