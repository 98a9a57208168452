"""Environments that draw from `numpy.random` or `random`, not from their own `np_random`."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from relive.base.state import State

WATCHED_STEPS = 1_000


class GlobalRandom:
    """Both of the process's generators, as one stateful thing."""

    def seed(self, seed: int) -> None:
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


class PrivateRandom(gym.Wrapper[Any, Any, Any, Any]):
    """Gives each episode global generators of its own, so that its seed and actions replay it.

    Swapping them in costs more than a simple environment's step, so that ends if the environment
    has not drawn from them within `WATCHED_STEPS` steps.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self._draws, self._watch = False, WATCHED_STEPS
        self._seed(0)

    def _seed(self, seed: int) -> None:
        self._numpy, self._python = np.random.MT19937(seed), random.Random(seed).getstate()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if not (self._draws or self._watch):
            return self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._seed(seed)
        result: tuple[Any, dict[str, Any]] = self._privately(
            self.env.reset, seed=seed, options=options
        )
        return result

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if not (self._draws or self._watch):
            return self.env.step(action)
        self._watch = max(self._watch - 1, 0)
        return self._privately(self.env.step, action)  # type: ignore[no-any-return]

    def _privately(self, method: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        before = None if self._draws else self._fingerprint()
        outer_numpy, outer_python = get_bit_generator(), random.getstate()
        set_bit_generator(self._numpy)
        random.setstate(self._python)
        try:
            return method(*arguments, **named)
        finally:
            self._python = random.getstate()
            set_bit_generator(outer_numpy)
            random.setstate(outer_python)
            self._draws = self._draws or self._fingerprint() != before

    def _fingerprint(self) -> tuple[Any, ...]:
        state = self._numpy.state["state"]
        return state["pos"], state["key"][0], self._python

    def state_dict(self) -> State:
        generators = self._numpy.state, _packed(self._python)
        return {"draws": self._draws, "watch": self._watch, "generators": generators}

    def load_state_dict(self, state: State) -> None:
        self._draws, self._watch = state["draws"], state["watch"]
        self._numpy.state, python = state["generators"]
        self._python = _unpacked(python)


def with_private_random(built: Any) -> Any:
    """What a recipe built, with `PrivateRandom` around each single environment that may need it."""
    if type(built) is SyncVectorEnv:
        built = built.envs
    if isinstance(built, list):
        return [with_private_random(env) for env in built]
    return PrivateRandom(built) if isinstance(built, gym.Env) and _is_foreign(built) else built


def _is_foreign(env: gym.Env[Any, Any]) -> bool:
    """Gymnasium's own environments, and ours, draw from their `np_random` alone."""
    if not type(env).__module__.startswith(("gymnasium.", "relive.")):
        return True
    return isinstance(env, gym.Wrapper) and _is_foreign(env.env)


def _packed(state: tuple[Any, ...]) -> tuple[Any, ...]:
    version, words, gauss = state
    return version, np.array(words, np.uint32), gauss


def _unpacked(state: tuple[Any, ...]) -> tuple[Any, ...]:
    version, words, gauss = state
    return version, tuple(words.tolist()), gauss
