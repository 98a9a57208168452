"""Environments that draw from `numpy.random` or `random`, not from their own `np_random`."""

import functools
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, SupportsFloat, TypeVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from relive.base.rng_lock import GLOBAL_GENERATORS
from relive.base.state import State

Result = TypeVar("Result")


class GlobalRandom:
    """Both of the process's generators, as one stateful thing."""

    def seed(self, seed: int) -> None:
        """Seed `numpy.random` and `random`."""
        np.random.seed(seed)
        random.seed(seed)

    def state_dict(self) -> State:
        return {"numpy": np.random.get_state(legacy=False), "python": _packed(random.getstate())}

    def load_state_dict(self, state: State) -> None:
        np.random.set_state(state["numpy"])
        random.setstate(_unpacked(state["python"]))


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed both generators, and afterwards leave them as the caller had them."""
    generators = GlobalRandom()
    before = generators.state_dict()
    generators.seed(seed)
    try:
        yield
    finally:
        generators.load_state_dict(before)


@dataclass
class _GeneratorUsage:
    """What the copies of an environment have been seen to draw from."""

    numpy: bool = False
    python: bool = False
    steps_to_watch: int = 200


class PrivateRandom(gym.Wrapper[Any, Any, Any, Any]):
    """Gives each episode global generators of its own, so that its seed and actions replay it.

    Swapping `random`'s state costs more than a simple environment's step. So after the first steps
    a generator is swapped only if it has been drawn from.
    """

    def __init__(self, env: gym.Env[Any, Any], usage: _GeneratorUsage) -> None:
        super().__init__(env)
        self._usage = usage
        self._numpy, self._python = np.random.MT19937(0), random.getstate()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        return self._privately(lambda: self.env.reset(seed=seed, options=options), seed)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        usage = self._usage
        if not (usage.numpy or usage.python or usage.steps_to_watch):
            return self.env.step(action)
        result = self._privately(lambda: self.env.step(action))
        usage.steps_to_watch = max(usage.steps_to_watch - 1, 0)
        return result

    def _privately(self, call: Callable[[], Result], seed: int | None = None) -> Result:
        usage = self._usage
        if usage.numpy or usage.steps_to_watch:
            call = functools.partial(self._with_numpy, call, seed)
        with GLOBAL_GENERATORS:
            return self._with_python(call, seed) if usage.python or usage.steps_to_watch else call()

    def _with_numpy(self, call: Callable[[], Result], seed: int | None) -> Result:
        outer = get_bit_generator()
        set_bit_generator(self._numpy)
        try:
            if seed is not None:
                np.random.seed(seed)
            if self._usage.numpy:
                return call()
            before, result = self._numpy_position(), call()
            self._usage.numpy = self._numpy_position() != before
            return result
        finally:
            set_bit_generator(outer)

    def _numpy_position(self) -> tuple[int, int]:
        state = self._numpy.state["state"]
        return state["pos"], int(state["key"][0])

    def _with_python(self, call: Callable[[], Result], seed: int | None) -> Result:
        outer = random.getstate()
        before = self._python if seed is None else random.Random(seed).getstate()
        random.setstate(before)
        try:
            return call()
        finally:
            self._python = random.getstate()
            self._usage.python = self._usage.python or self._python != before
            random.setstate(outer)

    def state_dict(self) -> State:
        return {
            "habits": asdict(self._usage),
            "numpy": self._numpy.state,
            "python": _packed(self._python),
        }

    def load_state_dict(self, state: State) -> None:
        vars(self._usage).update(state["habits"])
        self._numpy.state, self._python = state["numpy"], _unpacked(state["python"])


def with_private_random(built: Any) -> Any:
    """What was built, with `PrivateRandom` around each single environment that may need it."""
    usage = _GeneratorUsage()

    def wrapped(env: Any) -> Any:
        single = isinstance(env, gym.Env) and not isinstance(env, VectorEnv)
        return PrivateRandom(env, usage) if single and _is_foreign(env) else env

    if type(built) is SyncVectorEnv:
        built = built.envs
    return [wrapped(env) for env in built] if isinstance(built, list) else wrapped(built)


def _is_foreign(env: gym.Env[Any, Any]) -> bool:
    """Gymnasium's own environments, and ours, draw from their `np_random` alone."""
    if not type(env).__module__.startswith(("gymnasium.", "relive.domains.")):
        return True
    return isinstance(env, gym.Wrapper) and _is_foreign(env.env)


def _packed(state: tuple[Any, ...]) -> tuple[Any, ...]:
    version, words, gauss = state
    return version, np.array(words, np.uint32), gauss


def _unpacked(state: tuple[Any, ...]) -> tuple[Any, ...]:
    version, words, gauss = state
    return version, tuple(words.tolist()), gauss
