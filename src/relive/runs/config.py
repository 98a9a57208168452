"""All that defines a run, gathered from a preset, a config file and the caller, in that order."""

from __future__ import annotations

import dataclasses
import inspect
import logging
import re
import tomllib
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import tomli_w

from relive.base import plugins
from relive.base.errors import UsageError, suggest
from relive.base.files import PathLike
from relive.base.settings import Settings, unknown_setting
from relive.collect.environments import EnvFactory, EnvLike, application_for
from relive.collect.wrappers import Wrapper, as_wrappers, name_of
from relive.offline.logs.settings import Data
from relive.runs.settings import RunSettings

if TYPE_CHECKING:  # A report reads configs without torch.
    from relive.learners.learner import Algorithm

logger = logging.getLogger("relive")

FORMAT_VERSION = 1
DEFAULT_STEPS = 100_000
LARGEST_FILE = 1 << 20
Layer: TypeAlias = Mapping[str, Any]
"""Some of a config, shaped like the file."""
_HEADER = "format", "algorithm", "env", "wrappers", "init_from", "data"
_NONE = {"none": True}
"""Stands for None in `env_args`, since TOML has no null."""
_CHECKSUM = "# Checksum {:08x}. Delete this line to change a setting of the run.\n"


@dataclass(frozen=True)
class Config:
    """All that `config.toml` holds."""

    env: str | None
    """None if the environment was given as an object or a function."""
    algorithm: Algorithm
    run: RunSettings
    env_args: Mapping[str, Any] = field(default_factory=dict)
    wrappers: tuple[str, ...] = ()
    """Their names, for the user to read and to pass again."""
    init_from: str | None = None
    data: Data | None = None
    """The log that the run learns from, if any."""

    @property
    def offline(self) -> bool:
        """Whether the run learns from a log alone."""
        return self.data is not None and self.data.offline

    @classmethod
    def resolve(
        cls,
        env: str | None,
        kind: type[Algorithm],
        *layers: Layer,
        preset: str | None = "default",
    ) -> Self:
        """Merge the layers, later ones winning, over the environment's preset."""
        run: dict[str, Any] = {"steps": DEFAULT_STEPS}
        chosen: dict[str, Any] = {}
        env_args: dict[str, Any] = {}
        tuned = _preset(env, kind.name, preset)
        for layer in (tuned, *layers):
            own = {name: value for name, value in layer.get("run", {}).items() if value is not None}
            if own.keys() & {"steps", "minutes"}:
                run |= {"steps": None, "minutes": None}
            run |= own
            chosen |= layer.get(kind.name, {})
            env_args |= _swapped(layer.get("env_args", {}), _NONE, None)
        for name in run.keys() - _names(RunSettings):
            raise UsageError(_unknown(name, "run", kind))
        settings = RunSettings(**run)
        if settings.asynchronous and not settings.actors:
            raise UsageError("asynchronous is a mode of actors. Say how many: --actors N.")
        # A simulator that we know nothing of may allow only one instance in a process.
        usual = 1 if settings.actors and not tuned else kind.default_envs
        num_envs = max(settings.num_envs or usual, settings.actors)
        algorithm = kind(**chosen)
        algorithm.check()
        return cls(env, algorithm, RunSettings(**run | {"num_envs": num_envs}), env_args)

    def to_document(self) -> dict[str, Any]:
        """The content of the file, as plain values."""
        header = (
            FORMAT_VERSION,
            self.algorithm.name,
            self.env,
            self.wrappers or None,
            self.init_from,
            self.data and _without_none(dataclasses.asdict(self.data)),
        )
        return _without_none(dict(zip(_HEADER, header, strict=True))) | {
            "run": _without_none(dataclasses.asdict(self.run)),
            "env_args": _swapped(self.env_args, None, _NONE),
            self.algorithm.name: stored_settings(self.algorithm),
        }

    @classmethod
    def from_document(cls, document: Layer, layer: Layer | None = None) -> Self:
        """The inverse of `to_document`. `layer` is its sections, if they were read separately."""
        kind = plugins.load("algorithm", str(document.get("algorithm")))
        layer = layer or document
        # A run that was stored before these settings existed goes on as it was.
        before = {"info_mask": False, "eval_max_steps": 100_000}
        earlier: dict[str, Layer] = {"run": {} if "max_items" in layer.get("run", {}) else before}
        earlier[kind.name] = dict(kind.when_absent)
        config = cls.resolve(document.get("env"), kind, earlier, layer, preset=None)
        wrappers, source = tuple(document.get("wrappers", ())), document.get("init_from")
        data = Data(**document["data"]) if "data" in document else None
        return dataclasses.replace(config, wrappers=wrappers, init_from=source, data=data)

    def to_toml(self) -> str:
        """The text of the file, under a line with its checksum."""
        try:
            text = tomli_w.dumps(self.to_document())
        except TypeError as error:
            raise UsageError(
                f"env_args must be numbers, text, booleans, None, lists or dicts ({error}). "
                "For other arguments, pass a function that makes the environment."
            ) from error
        return _CHECKSUM.format(zlib.crc32(text.encode())) + text

    @classmethod
    def read(cls, path: Path) -> Self:
        """A run's own file, which needs no preset."""
        require_whole(path)
        document = read_document(path)
        kind = plugins.load("algorithm", str(document.get("algorithm")))
        return cls.from_document(document, read_layer(path, kind))

    def env_factory(
        self, env: EnvLike | None, run: Path, wrappers: Sequence[Wrapper] | None = None
    ) -> EnvFactory:
        """The run's environment, or `env` in its place. Only the user may name a module."""
        if env is None and self.env is None and self.offline:
            raise UsageError(
                f"{run} was trained on logged data. Name an environment, with --env or env= in "
                "Python, or go by the log: relive offline estimate."
            )
        if env is None and self.env is None:
            raise UsageError(
                f"{run} was trained on an environment of your own. Pass it again: "
                "env= in Python, or --env module:factory."
            )
        if env is None and ":" in str(self.env):
            raise UsageError(
                f"relive does not import a module that a run's files name. If you trust it, pass "
                f"it again: --env {self.env}, or env= in Python."
            )
        if wrappers is None and self.wrappers:
            raise UsageError(
                f"{run} was trained with wrappers, and relive does not import what a run's files "
                f"name. Pass them again: --wrapper {' '.join(self.wrappers)}, or wrappers= in "
                "Python, which may be empty if the environment is wrapped already."
            )
        given = as_wrappers(wrappers or ())
        if given and _short(map(name_of, given)) != _short(self.wrappers):
            logger.warning(f"{run} was trained with other wrappers: {list(self.wrappers)}.")
        takes = env is None or isinstance(env, str) or _takes(env, self.env_args)
        return EnvFactory(
            str(self.env) if env is None else env,
            self.env_args if takes else {},
            given,
            self.run.observation_options,
        )


def _short(names: Iterable[str]) -> list[str]:
    """One class has several import paths."""
    return [str(name).rpartition(":")[2] for name in names]


def require_whole(path: Path) -> None:
    """Check a run's config. One without a checksum is the user's own, or older than that."""
    with path.open("rb") as file:
        first, _, rest = file.read(LARGEST_FILE).replace(b"\r\n", b"\n").partition(b"\n")
    if not rest.strip(b"\0\n"):
        raise UsageError(f"{path} is damaged: it holds no settings.")
    if (line := re.match(rb"# Checksum (\w+)", first)) and line[1] != b"%08x" % zlib.crc32(rest):
        raise UsageError(
            f"{path} is damaged, or was edited. To change a setting, also delete its first line."
        )


def _swapped(value: Any, old: Any, new: Any) -> Any:
    """`value` with `new` wherever it or its lists and dicts hold `old`."""
    if type(value) is type(old) and value == old:
        return new
    if isinstance(value, Mapping):
        return {key: _swapped(part, old, new) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_swapped(part, old, new) for part in value)
    return value


def _takes(function: Any, arguments: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(function).bind_partial(**arguments)
    except (TypeError, ValueError):
        return False
    return True


def stored_settings(algorithm: Algorithm) -> dict[str, Any]:
    """The algorithm's settings as plain values, which the user's own module is not."""
    names = [name for name in _names(type(algorithm)) if name != "encoder"]
    return _without_none({name: getattr(algorithm, name) for name in names})


def read_layer(path: PathLike, kind: type[Algorithm]) -> Layer:
    """A config file. Letter case and hyphens are free, and a key needs no section."""
    sections = {"run": _names(RunSettings), kind.name: _names(kind)}
    layer: dict[str, dict[str, Any]] = {"run": {}, kind.name: {}, "env_args": {}}

    def place(section: str, key: str, value: Any) -> None:
        name = _plain(key)
        if name not in sections[section] or name == "encoder":
            raise UsageError(f"{path}: {_unknown(name, section, kind)}")
        if name in layer[section]:
            raise UsageError(f"{path}: {name} is set twice.")
        layer[section][name] = (
            value.lower() if isinstance(value, str) and name != "network" else value
        )

    document = read_document(path)
    for key, value in document.items():
        name = _plain(key)
        if name == "algorithm" and str(value).lower() != kind.name:
            raise UsageError(f"{path} is for {value}, and this run is {kind.name}.")
        if name in _HEADER:
            continue
        if not isinstance(value, dict):
            place("run" if name in sections["run"] else kind.name, key, value)
        elif name == "env_args":
            layer[name] |= value
        elif name in sections:
            for item in value.items():
                place(name, *item)
        elif name not in plugins.installed("algorithm"):
            known = [*layer, *plugins.installed("algorithm")]
            raise UsageError(f"{path}: there is no section [{key}]. {suggest(name, set(known))}")
        elif kind.name not in map(_plain, document):
            raise UsageError(f"{path} has a section [{key}] but none for {kind.name}.")
    if "format" in document:  # A run's own file: what it lacks did not exist when it was written.
        layer[kind.name] = {**kind.when_absent, **layer[kind.name]}
    return layer


def algorithm_in(path: PathLike) -> str | None:
    """The algorithm that a config file is for. None if it has no settings of one."""
    document = {_plain(key): value for key, value in read_document(path).items()}
    if "algorithm" in document:
        return str(document["algorithm"]).lower()
    sections = document.keys() & plugins.installed("algorithm").keys()
    if len(sections) == 1:
        return sections.pop()
    if others := document.keys() - {*_HEADER, "run", "env_args", *_names(RunSettings)}:
        raise UsageError(
            f"{path} has {', '.join(sorted(others))}, but does not say which algorithm is to "
            'train. Name it when you start the run, or in the file, as in algorithm = "ppo".'
        )
    return None


def read_document(path: PathLike) -> dict[str, Any]:
    """The content of a TOML file of a format that this relive reads."""
    if Path(path).stat().st_size > LARGEST_FILE:
        raise UsageError(f"{path} is over 1 MB, the limit for a config file.")
    try:
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except RecursionError as error:
        raise UsageError(f"{path} nests lists or tables too deeply.") from error
    except ValueError as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Write each setting as name = value, with a "
            "decimal point, text in quotes, true or false in lower case, and # before comments."
        ) from error
    if document.get("format", FORMAT_VERSION) != FORMAT_VERSION:
        raise UsageError(f"{path} has format {document['format']!r}. Upgrade relive to read it.")
    return document


def _preset(env: str | None, algorithm: str, name: str | None) -> Layer:
    presets = application_for(env).presets.get(algorithm, {}) if env else {}
    if name is None or name == "none":
        return {}
    if name == "default":
        return next(iter(presets.values()), {})
    if name not in presets:
        known = suggest(name, [*presets, "default", "none"])
        raise UsageError(f"There is no {algorithm} preset '{name}' for this environment. {known}")
    return presets[name]


def _unknown(name: str, section: str, kind: type[Algorithm]) -> str:
    for other, settings in (("run", RunSettings), (kind.name, kind)):
        if other != section and name in _names(settings):
            return f"{name} belongs to the settings of [{other}], not [{section}]."
    known = {*_names(RunSettings), *_names(kind)} - {"encoder"}
    return unknown_setting(name, known)


def _names(settings: type[Settings]) -> list[str]:
    return settings.names()


def _plain(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
