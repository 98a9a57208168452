"""From an environment's name, or a function that makes one, to a source of experience."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias, cast

import gymnasium as gym

from relive.base import plugins
from relive.base.errors import UsageError
from relive.collect.collector import Collector
from relive.collect.env_list import Env
from relive.collect.global_random import with_private_random
from relive.collect.source import Source
from relive.collect.stepper import ObservationOptions
from relive.collect.vector import Vector
from relive.collect.wrappers import Wrapper, import_named, warn_of_lost_statistics, wrapped
from relive.games.pettingzoo import is_game, is_game_id, make_game
from relive.games.turns import TurnEnv, in_turns

Built: TypeAlias = Env | Vector | Source
EnvLike: TypeAlias = str | Callable[..., Built] | Built
Preset: TypeAlias = Mapping[str, Any]
"""The content of a config file: `run`, `env_args` and the algorithm's section."""
ACTOR_VARIABLE = "RELIVE_ACTOR"


def actor_index() -> int | None:
    """Which actor this process is, or None. Those that evaluate count on from those that train."""
    return int(os.environ[ACTOR_VARIABLE]) if ACTOR_VARIABLE in os.environ else None


@dataclass(frozen=True)
class Application:
    """What a `relive.applications` entry point offers for the ids that start with its name.

    Actor processes import it, so its module must not import torch.
    """

    make: Callable[..., Built | list[Env]] | None = None
    """`make(env_id, num_envs, training, **env_args)`. Without it, ids go to `gymnasium.make`."""
    presets: Mapping[str, Mapping[str, Preset]] = field(default_factory=dict)
    """By algorithm, then by name. An algorithm's first preset is its default."""


def application_for(env_id: str) -> Application:
    """The application that serves an id, or an empty one."""
    names = [name for name in plugins.installed("application") if env_id.startswith(name)]
    return plugins.load("application", max(names, key=len)) if names else Application()


@dataclass(frozen=True)
class EnvFactory:
    """An environment as the user gave it, with its arguments and wrappers."""

    env: EnvLike
    args: Mapping[str, Any] = field(default_factory=dict)
    wrappers: tuple[Wrapper, ...] = ()
    options: ObservationOptions = field(default_factory=ObservationOptions)

    @property
    def repeatable(self) -> bool:
        """Whether it can give further, separate environments."""
        return isinstance(self.env, str) or callable(self.env)

    @contextmanager
    def opened(self, num_envs: int, seed: int, *, training: bool = True) -> Iterator[Source]:
        """A source of `num_envs` environments, unless the factory's environment has its own count.

        What was made here is closed afterwards. What the user made stays open.
        """
        built = self.build(num_envs, training=training)
        source = built if isinstance(built, Source) else self.collector(built, seed)
        try:
            yield source
        finally:
            if self.repeatable:
                source.close()

    def collector(self, built: Env | Vector | list[Env], seed: int) -> Collector:
        """A collector on what `build` gave."""
        info_mask, max_items = self.options.info_mask, self.options.max_items
        first = built[0] if isinstance(built, list) and built else built
        if isinstance(getattr(first, "unwrapped", None), TurnEnv):
            info_mask = False  # A game's masks are in its observations by now.
        return Collector(built, seed=seed, info_mask=info_mask, max_items=max_items)

    def build(self, num_envs: int, *, training: bool = True) -> Built | list[Env]:
        """The environments, wrapped."""
        given = wrapped(self._unwrapped(num_envs, training), self.wrappers)
        built: Built | list[Env] = in_turns(given, self.options)
        if training:
            warn_of_lost_statistics(built)
            built = with_private_random(built)
        return built

    def _unwrapped(self, num_envs: int, training: bool) -> Built | list[Env]:
        if not isinstance(self.env, str) and not callable(self.env):
            return self.env
        try:
            if not isinstance(self.env, str):
                return _copies(functools.partial(self.env, **self.args), num_envs)
            return _build_named(self.env, self.args, num_envs, training)
        except TypeError as error:
            if not any(f"unexpected keyword argument '{name}'" in str(error) for name in self.args):
                raise
            raise UsageError(f"The environment does not take these arguments: {error}") from error


def _build_named(
    name: str, args: Mapping[str, Any], num_envs: int, training: bool
) -> Built | list[Env]:
    module_name, _, env_id = name.rpartition(":")
    if module_name:
        module = import_named(module_name, name)
        if callable(factory := getattr(module, env_id, None)):
            return _copies(functools.partial(factory, **args), num_envs)
    try:
        if make := application_for(env_id).make:
            return make(env_id, num_envs, training, **args)
        if env_id not in gym.registry and is_game_id(env_id):
            return _copies(lambda: make_game(env_id, **args), num_envs)
        if env_id in gym.registry and gym.spec(env_id).entry_point is None:
            return gym.make_vec(env_id, num_envs, **args)
        return _copies(lambda: gym.make(env_id, disable_env_checker=True, **args), num_envs)
    except gym.error.DependencyNotInstalled as error:
        raise UsageError(f"'{name}' needs another package: {error}") from error
    except gym.error.Error as error:
        raise UsageError(
            f"Unknown environment '{name}': {error} Give a registered id such as CartPole-v1, "
            "or your own as module:factory or module:Id-v0."
        ) from error


def _copies(make: Callable[[], Any], count: int) -> Built | list[Env]:
    first: Any = make()
    if not isinstance(first, gym.Env) and not is_game(first):
        return cast(Built, first)
    envs = [first, *(make() for _ in range(count - 1))]
    if count > 1 and envs[1].unwrapped is first.unwrapped:
        raise UsageError("The function returns the same environment twice. Make a new one in it.")
    return envs
