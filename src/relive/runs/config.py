"""All that defines a run: its settings, where each came from, and what else it depends on."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.settings import Settings
from relive.collect.environments import EnvFactory, EnvLike
from relive.collect.wrappers import Wrapper, as_wrappers
from relive.runs import config_file, migrate
from relive.runs.algorithms import AlgorithmLike, class_name, stored_class, stored_settings
from relive.runs.config_file import DEPENDENCIES
from relive.runs.dependencies import name_of, require_wrappers
from relive.runs.layers import Layer, Origins, Rank, Section, resolve, run_settings, winners
from relive.runs.settings import RunSettings

if TYPE_CHECKING:  # A report reads configs without torch.
    from relive.learners.learner import Algorithm


@dataclass(frozen=True, kw_only=True)
class EnvConfig:
    """All that `config.toml` holds but the algorithm, whose class need not be at hand."""

    run: RunSettings
    env_args: Mapping[str, Any] = field(default_factory=dict)
    env: str | None = None
    """None if the environment was given as an object or a function."""
    env_name: str | None = None
    """In that case its name. Like the next five, it is for the user to read and to pass again."""
    wrappers: Sequence[str] = ()
    train_wrappers: Sequence[str] = ()
    eval_env: str | None = None
    opponents: Sequence[str] = ()
    compared_with: str | None = None
    """The baseline, unless that is random play."""
    init_from: str | None = None
    from_rule: str | None = None
    """The name of the rule that its first weights imitated."""
    data: Mapping[str, Any] | None = None
    """How the run read its log, if it learns from one."""

    @property
    def offline(self) -> bool:
        """Whether the run learns from a log alone."""
        return bool(self.data and self.data.get("offline"))

    @property
    def dependencies(self) -> dict[str, Any]:
        """What it has beside settings."""
        return {name: getattr(self, name) for name in DEPENDENCIES if getattr(self, name)}

    @staticmethod
    def without_algorithm(text: str, path: PathLike) -> EnvConfig:
        """From the text of a run's own file."""
        document = config_file.loads(text, path)
        layer = config_file.layer_of(document, None, path)
        return EnvConfig(run=run_settings([layer]), env_args=layer.env_args, **_header(document))

    def env_factory(
        self,
        env: EnvLike | None,
        run: Path,
        wrappers: Sequence[Wrapper] | None = None,
        env_args: Mapping[str, Any] | None = None,
    ) -> EnvFactory:
        """The run's environment, or `env` in its place. What the caller passes wins."""
        if env is None:
            env = self._stored_env(run)
        if wrappers is None and self.wrappers:
            names = " ".join(name.partition("(")[0] for name in self.wrappers)
            raise UsageError(
                f"{run} was trained with wrappers, and relive does not import what a run's files "
                f"name. Pass them again: --wrapper {names}, or wrappers= in Python, which may be "
                "empty if the environment is wrapped already."
            )
        if given := as_wrappers(wrappers or ()):
            require_wrappers(run, list(map(name_of, given)), self.wrappers)
        arguments = {**self.env_args_for(env), **(env_args or {})}
        return EnvFactory(env, arguments, given, self.run.observation_options)

    def env_args_for(self, env: EnvLike) -> dict[str, Any]:
        """The stored arguments that `env` takes and has not bound to values of its own."""
        if isinstance(env, str):
            return dict(self.env_args)
        bound = set(env.keywords) if isinstance(env, functools.partial) else set()
        return {
            name: value
            for name, value in self.env_args.items()
            if name not in bound and callable(env) and _takes(env, name)
        }

    def _stored_env(self, run: Path) -> str:
        """Only the user may name a module."""
        if self.env is None and self.offline:
            raise UsageError(
                f"{run} was trained on logged data. Name an environment, with --env or env= in "
                "Python, or go by the log: relive offline estimate."
            )
        if self.env is None:
            raise UsageError(
                f"{run} was trained on an environment of your own{_aside(self.env_name)}. Pass it "
                "again: env= in Python, or --env module:factory."
            )
        if ":" in self.env:
            raise UsageError(
                f"relive does not import a module that a run's files name. If you trust it, pass "
                f"it again: --env {self.env}, or env= in Python."
            )
        return self.env


@dataclass(frozen=True, kw_only=True)
class Config(EnvConfig):
    """All that `config.toml` holds."""

    algorithm: Algorithm
    origins: Origins = field(default_factory=dict, compare=False)

    @classmethod
    def resolve(cls, kind: type[Algorithm], layers: Iterable[Layer], **dependencies: Any) -> Self:
        """From the layers of its settings, and the other fields."""
        return cls(**resolve(kind, layers)._asdict(), **dependencies)

    def unused(self) -> dict[str, str]:
        """The settings that have no effect on this run, each with the circumstance."""
        if self.offline:
            reasons = dict.fromkeys(self.algorithm.online_settings(), "in an offline run")
        else:
            reasons = {} if self.data else {"logged_share": "without data"}
        for settings in self.run, self.algorithm:
            for name, other in settings.unused().items():
                reasons[name] = f"with {other}={getattr(settings, other)!r}"
        return reasons

    def require_used(self, layers: Sequence[Layer]) -> None:
        """Refuse what the user set in these layers to no effect, and not to its default.

        A config file's value may lose its effect to an argument, as in an ablation.
        """
        reasons = self.unused()
        sections: dict[Section, Settings] = {"run": self.run, "algorithm": self.algorithm}
        for section, settings in sections.items():
            holders = winners(layers, section)
            for name in filter(reasons.__contains__, holders):
                holder, cause = holders[name], holders.get(settings.unused().get(name, ""))
                is_asked = holder.rank >= Rank.FILE and not holder.is_stored
                is_overruled = cause is not None and cause.rank > holder.rank
                is_default = getattr(settings, name) == getattr(type(settings), name, None)
                if is_asked and not (is_overruled or is_default):
                    raise UsageError(
                        f"{name} has no effect {reasons[name]}. Change that, or leave {name} out."
                    )

    def as_layer(self) -> Layer:
        """Its settings, for a run that goes on with them."""
        values = self.run.values(), stored_settings(self.algorithm), self.env_args
        return Layer(Rank.FILE, "default", *values, origins=self.origins)

    def to_toml(self) -> str:
        """The text of the file."""
        name, own_class = self.algorithm.name, class_name(type(self.algorithm))
        header = {"format": migrate.FORMAT_VERSION, "algorithm": name}
        header |= {"algorithm_class": own_class} if own_class else {}
        sections = {
            "run": {key: value for key, value in self.run.values().items() if value is not None},
            "env_args": dict(self.env_args),
            name: stored_settings(self.algorithm),
        }
        comments = {(section, key): "default" for section in sections for key in sections[section]}
        comments |= {
            (name if section == "algorithm" else section, key): origin
            for (section, key), origin in self.origins.items()
        }
        try:
            return config_file.dumps(header | self.dependencies | sections, comments)
        except TypeError as error:
            raise UsageError(
                f"Settings and env_args must be numbers, text, booleans, None, lists or dicts "
                f"({error}). For other arguments, pass a function that makes the environment."
            ) from error

    @classmethod
    def from_toml(
        cls, text: str, path: PathLike = "config.toml", algorithm: AlgorithmLike | None = None
    ) -> Self:
        """The inverse of `to_toml`. `algorithm` is its class, if that is not installed."""
        document = config_file.loads(text, path)
        name = str(document.get("algorithm"))
        kind = stored_class(name, document.get("algorithm_class"), algorithm)
        layer = config_file.layer_of(document, kind, path)
        origins: Any = {
            ("algorithm" if section == name else section, key): comment
            for (section, key), comment in config_file.comments_in(text).items()
        }
        stored = Layer(Rank.FILE, "stored", layer.run, layer.algorithm, layer.env_args, origins)
        return cls.resolve(kind, [stored], **_header(document))

    @classmethod
    def read(cls, path: Path, algorithm: AlgorithmLike | None = None) -> Self:
        """A run's own file."""
        config_file.require_whole(path)
        return cls.from_toml(config_file.read_text(path), path, algorithm)


def _header(document: Mapping[str, Any]) -> dict[str, Any]:
    header = {name: document[name] for name in DEPENDENCIES if name in document}
    return {name: tuple(one) if isinstance(one, list) else one for name, one in header.items()}


def _aside(name: str | None) -> str:
    return f" ({name})" if name else ""


def _takes(function: Any, name: str) -> bool:
    try:
        inspect.signature(function).bind_partial(**{name: None})
    except (TypeError, ValueError):
        return False
    return True
