"""From an environment's name, or a function that makes one, to a source of experience."""

import functools
import importlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, cast

import gymnasium as gym

from relive.base import plugins
from relive.base.errors import UsageError
from relive.collect.adapters import is_vector
from relive.collect.collector import Collector
from relive.collect.env_list import Env
from relive.collect.global_random import with_private_random
from relive.collect.source import Source
from relive.collect.stepper import ObservationOptions
from relive.collect.vector import Vector
from relive.collect.wrappers import Wrapper, import_named, warn_of_lost_statistics, wrapped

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
    fit: Callable[[str, str, Preset], Preset] | None = None
    """`fit(env_id, algorithm, settings)`: a layer just above the preset, for settings that depend
    on the environment itself. `settings` are the other layers, merged. Called for new runs only."""
    finish: Callable[[Path], None] | None = None
    """`finish(run_folder)`: called on rank 0 when `train` or `resume` ends without an error."""


def application_for(env_id: str) -> Application:
    """The application that serves an id, or an empty one."""
    names = [name for name in plugins.installed("application") if env_id.startswith(name)]
    return plugins.load("application", max(names, key=len)) if names else Application()


class Adapter(NamedTuple):
    """Makes Gymnasium environments from those of another interface, such as PettingZoo's.

    Actor processes import its members, so their modules must not import torch.
    """

    knows_id: Callable[[str], bool]
    make: Callable[..., Any]
    """`make(env_id, **env_args)`, for an id that it knows."""
    accepts: Callable[[Any], bool]
    env_class: Any
    """`env_class(env, options)` goes around the user's wrappers, and puts masks in observations."""


class NotGymnasiumError(UsageError):
    """The id or the object is not a Gymnasium environment. An `Adapter` may know it."""


def _games() -> Adapter:
    pettingzoo, turns = map(
        importlib.import_module, ("relive.games.pettingzoo", "relive.games.turns")
    )
    return Adapter(pettingzoo.is_game_id, pettingzoo.make_game, pettingzoo.is_game, turns.TurnEnv)


@dataclass(frozen=True)
class EnvFactory:
    """An environment as the user gave it, with its arguments and wrappers."""

    env: EnvLike
    args: Mapping[str, Any] = field(default_factory=dict)
    wrappers: tuple[Wrapper, ...] = ()
    options: ObservationOptions = field(default_factory=ObservationOptions)
    adapter: Adapter | None = field(default_factory=_games)

    @property
    def repeatable(self) -> bool:
        """Whether it can give further, separate environments."""
        return isinstance(self.env, str) or callable(self.env)

    def own_fields(self) -> dict[str, Any]:
        """The arguments of a plain factory of the same environments."""
        return {one.name: getattr(self, one.name) for one in fields(EnvFactory)}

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
        if self.adapter and isinstance(getattr(first, "unwrapped", None), self.adapter.env_class):
            info_mask = False
        return Collector(built, seed=seed, info_mask=info_mask, max_items=max_items)

    def build(self, num_envs: int, *, training: bool = True) -> Built | list[Env]:
        """The environments, wrapped."""
        built = wrapped(self._unwrapped(num_envs, training), self.wrappers)
        built = list(map(self._adapted, built)) if isinstance(built, list) else self._adapted(built)
        if training:
            warn_of_lost_statistics(built)
            built = with_private_random(built)
        return cast(Built | list[Env], built)

    def _adapted(self, env: Any) -> Any:
        if self.adapter and self.adapter.accepts(env):
            return self.adapter.env_class(env, self.options)
        if not isinstance(env, gym.Env | Source | tuple) and not is_vector(env):
            raise NotGymnasiumError(
                f"Expected a Gymnasium environment or vector environment, not {env!r}."
            )
        return env

    def _unwrapped(self, num_envs: int, training: bool) -> Built | list[Env]:
        if not isinstance(self.env, str) and not callable(self.env):
            return self.env
        try:
            if not isinstance(self.env, str):
                return self._copies(functools.partial(self.env, **self.args), num_envs)
            return self._named(self.env, num_envs, training)
        except TypeError as error:
            if not any(f"unexpected keyword argument '{name}'" in str(error) for name in self.args):
                raise
            raise UsageError(f"The environment does not take these arguments: {error}") from error

    def _named(self, name: str, num_envs: int, training: bool) -> Built | list[Env]:
        module_name, _, env_id = name.rpartition(":")
        make = getattr(import_named(module_name, name), env_id, None) if module_name else None
        if callable(make):
            return self._copies(functools.partial(make, **self.args), num_envs)
        try:
            if make := application_for(env_id).make:
                return make(env_id, num_envs, training, **self.args)
            if env_id in gym.registry and gym.spec(env_id).entry_point is None:
                return gym.make_vec(env_id, num_envs, **self.args)
            make = functools.partial(gym.make, disable_env_checker=True)
            if env_id not in gym.registry and self.adapter and self.adapter.knows_id(env_id):
                make = self.adapter.make
            return self._copies(functools.partial(make, env_id, **self.args), num_envs)
        except gym.error.DependencyNotInstalled as error:
            raise UsageError(f"'{name}' needs another package: {error}") from error
        except gym.error.Error as error:
            raise NotGymnasiumError(
                f"Unknown environment '{name}': {error} Give a registered id such as CartPole-v1, "
                "or your own as module:factory or module:Id-v0."
            ) from error

    def _copies(self, make: Callable[[], Any], count: int) -> Built | list[Env]:
        first = make()
        single = isinstance(first, gym.Env) or (self.adapter and self.adapter.accepts(first))
        if is_vector(first) or not single:
            return cast(Built, first)
        envs = [first, *(make() for _ in range(count - 1))]
        if count > 1 and envs[1].unwrapped is first.unwrapped:
            raise UsageError(
                "The function returns the same environment twice. Make a new one in it."
            )
        return envs
