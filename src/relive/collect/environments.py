"""From an environment's name, or a function that makes one, to a source of experience."""

import functools
import logging
import os
import tracemalloc
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypeAlias, cast

import gymnasium as gym

from relive.base import plugins
from relive.base.errors import ReliveError, UsageError
from relive.collect.adapters import is_vector
from relive.collect.collector import Collector
from relive.collect.env_list import Env
from relive.collect.global_random import with_private_random
from relive.collect.layers import down_to_first
from relive.collect.renumbering import require_own_mask
from relive.collect.running_statistics import StatisticsWatch
from relive.collect.source import Source
from relive.collect.stepper import ObservationOptions
from relive.collect.vector import Vector
from relive.collect.wrappers import Wrapper, import_named, wrapped, wrapped_alike

logger = logging.getLogger("relive")

Built: TypeAlias = Env | Vector | Source
EnvLike: TypeAlias = str | Callable[..., Built] | Built
Preset: TypeAlias = Mapping[str, Any]
"""The content of a config file: `run`, `env_args` and the algorithm's section."""
ACTOR_VARIABLE = "RELIVE_ACTOR"
_MANY_ENVS = 4_096
_SAME_ENV = "The function returns the same environment twice. Make a new one in it."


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
    confirm_best: Callable[..., bool] | None = None
    """`confirm_best(config, best, first)`: at the end of a run from `init_from`, whether the best
    policy is to replace the first."""
    check_resume: Callable[..., None] | None = None
    """`check_resume(config, folder)`: raises a `UsageError` if resuming this run is of no use."""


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


@dataclass(frozen=True)
class EnvFactory:
    """An environment as the user gave it, with its arguments and wrappers."""

    env: EnvLike
    args: Mapping[str, Any] = field(default_factory=dict)
    wrappers: tuple[Wrapper, ...] = ()
    options: ObservationOptions = field(default_factory=ObservationOptions)
    adapter: Adapter | None = None
    train_wrappers: tuple[Wrapper, ...] = ()
    """Around `wrappers`, in the environments that train."""
    _training: "list[_InTraining]" = field(default_factory=list, compare=False, repr=False)
    """What trains at the moment. Factories that `replace` makes from this one share it."""

    @property
    def repeatable(self) -> bool:
        """Whether it can give further, separate environments."""
        return isinstance(self.env, str) or callable(self.env)

    def own_fields(self) -> dict[str, Any]:
        """The arguments of a plain factory of the same environments."""
        return {one.name: getattr(self, one.name) for one in fields(EnvFactory) if one.compare}

    @contextmanager
    def opened(self, num_envs: int, seed: int, *, training: bool = True) -> Iterator[Source]:
        """A source of `num_envs` environments, unless the factory's environment has its own count.

        Where only one copy can be open, the source has that one. If it is training, it is lent,
        and its episode is restored afterwards. Outside training, environment j is first reset with
        the seed `seed + j`. What was made here is closed afterwards; what the user made stays open.
        """
        with ExitStack() as stack:
            built, source = self._open(num_envs, seed, training, stack)
            if training and isinstance(source, Collector):
                self._training.append(_InTraining(self, built, source))
                stack.callback(self._training.pop)
            yield source

    def in_training(self) -> "_InTraining | None":
        """The open training environments, if they are the ones that this factory makes."""
        for one in self._training:
            other = one.factory
            if other.args is self.args and (other.env, other.wrappers) == (self.env, self.wrappers):
                return one
        return None

    def _open(
        self, num_envs: int, seed: int, training: bool, stack: ExitStack
    ) -> tuple[Any, Source]:
        """Tries `num_envs` copies, then a single one, then the one that trains."""
        lender, failure = None if training else self.in_training(), None
        for count in dict.fromkeys([num_envs, 1] if self.repeatable else [1]):
            try:
                found = self._opened(count, seed, training, stack)
            except Exception as error:
                is_known = isinstance(error, ReliveError) and (
                    training or not isinstance(error, _SameEnvError)
                )
                if is_known or (count == 1 and not lender):
                    raise
                failure = repr(error)
                continue
            if failure and training:
                logger.warning(f"Training in one copy, since opening more raised {failure}.")
            return found
        assert lender
        if self.train_wrappers:
            raise UsageError(
                f"Evaluation needs a copy without train_wrappers, and opening one raised {failure}."
                " Train with --actors 1, which gives it a process of its own, or with an eval_env."
            )
        return lender.built, stack.enter_context(lender.collector.lent(seed))

    def _opened(
        self, num_envs: int, seed: int, training: bool, stack: ExitStack
    ) -> tuple[Any, Source]:
        with ExitStack() as own:
            built = self.build(num_envs, training=training)
            if self.repeatable:
                own.callback(_close, built)
            is_source = isinstance(built, Source)
            source = built if is_source else self.collector(built, seed, training=training)
            stack.push(own.pop_all())
            return built, cast(Source, source)

    def collector(self, built: Any, seed: int, *, training: bool = True) -> Collector:
        """A collector on what `build` gave."""
        info_mask, max_items = self.options.info_mask, self.options.max_items
        if self.adapter and isinstance(down_to_first(built)[-1], self.adapter.env_class):
            info_mask = False
        collector = Collector(
            with_private_random(built),
            seed=seed,
            info_mask=info_mask,
            max_items=max_items,
            numbered=not training,
            final_masks=training and self.options.final_masks,
            info_text=self.options.info_text,
            costs=self.options.costs,
        )
        if training:
            collector.watch = StatisticsWatch(built, strict=self.options.check_env)
            collector.watch.check_before_steps()
            if collector.masked and self.options.check_env:
                require_own_mask(built, in_info=collector.masks_from_info)
        return collector

    def build(self, num_envs: int, *, training: bool = True) -> Built | list[Env]:
        """The environments, wrapped."""
        built = wrapped(self._unwrapped(num_envs, training), self.wrappers)
        built = wrapped_alike(built, self.train_wrappers if training else ())
        built = list(map(self._adapted, built)) if isinstance(built, list) else self._adapted(built)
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
        for one in self._training:
            if down_to_first(first)[-1] is down_to_first(one.built)[-1]:
                raise _SameEnvError(_SAME_ENV)
        single = isinstance(first, gym.Env) or (self.adapter and self.adapter.accepts(first))
        if is_vector(first) or not single:
            return cast(Built, first)
        envs = [first]
        try:
            if count > _MANY_ENVS:
                envs.append(_made_if_all_fit(make, count))
            while len(envs) < count:
                envs.append(make())
                if envs[-1].unwrapped is first.unwrapped:
                    envs.clear()
                    raise _SameEnvError(_SAME_ENV)
        except Exception:
            with suppress(Exception):
                _close(envs)
            raise
        return envs


class _InTraining(NamedTuple):
    factory: EnvFactory
    built: Any
    collector: Collector


class _SameEnvError(UsageError):
    """A function gave an environment that it had given before."""


def _made_if_all_fit(make: Callable[[], Any], count: int) -> Any:
    """One more environment, whose size shows whether the machine can hold `count` of them."""
    from relive.replay.memory import machine_bytes  # It loads numba, which actors do without.

    with ExitStack() as stack:
        if not tracemalloc.is_tracing():
            tracemalloc.start()
            stack.callback(tracemalloc.stop)
        before, _ = tracemalloc.get_traced_memory()
        env = make()
        needed = count * (tracemalloc.get_traced_memory()[0] - before)
    if needed > machine_bytes():
        _close(env)
        raise UsageError(
            f"{count:,} environments need {needed / 1e9:,.0f} GB of memory, which is more than "
            "this machine has. Lower num_envs (--num-envs)."
        )
    return env


def _close(built: Any) -> None:
    for env in built if isinstance(built, list | tuple) else [built]:
        env.close()
