"""The resolver: labelled layers of plain values in, validated settings and their origins out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeAlias

from relive.base import plugins
from relive.base.errors import UsageError, suggest
from relive.base.settings import ConflictError, unknown_setting
from relive.collect.environments import application_for
from relive.runs.settings import RunSettings

if TYPE_CHECKING:  # A report reads configs without torch.
    from relive.learners.learner import Algorithm

DEFAULT_STEPS = 100_000
Section: TypeAlias = Literal["run", "algorithm", "env_args"]
Origins: TypeAlias = Mapping[tuple[Section, str], str]
_BUDGETS = "steps", "minutes"


class Rank(IntEnum):
    """Where a layer comes from. A later rank wins."""

    DEFAULT = auto()
    EVIDENCE = auto()
    """What relive found out about the environment or the machine."""
    RECOMMENDED = auto()
    """The environment's default preset, or the automatic choice."""
    SOURCE = auto()
    """The settings of `init_from`."""
    PRESET = auto()
    """A preset that the user named."""
    APPLICATION = auto()
    NETWORK = auto()
    """The settings that the weights of `init_from` need."""
    FILE = auto()
    CALLER = auto()


@dataclass(frozen=True)
class Layer:
    """Some settings, as plain values. In `run`, None leaves a setting to the layers below."""

    rank: Rank
    origin: str
    """What `config.toml` says beside each of them."""
    run: Mapping[str, Any] = field(default_factory=dict)
    algorithm: Mapping[str, Any] = field(default_factory=dict)
    env_args: Mapping[str, Any] = field(default_factory=dict)
    origins: Origins = field(default_factory=dict)
    """For the values of a stored run, where each first came from."""
    is_stored: bool = False
    """Whether it is a run's own config, which lists every setting, used or not."""

    @classmethod
    def of_sections(
        cls, rank: Rank, origin: str, sections: Mapping[str, Any], algorithm: str
    ) -> Self:
        """From values that are shaped like a config file, as a preset's are."""
        return cls(rank, origin, *(sections.get(key, {}) for key in ("run", algorithm, "env_args")))


def found(reason: str, *, run: Any = None, algorithm: Any = None) -> Layer:
    """What relive chooses from evidence, for the settings that nobody has set."""
    return Layer(Rank.EVIDENCE, f"chosen: {reason}", run or {}, algorithm or {})


def recommended(reason: str, *, run: Any = None, algorithm: Any = None) -> Layer:
    """Part of the automatic choice."""
    return Layer(Rank.RECOMMENDED, f"chosen: {reason}", run or {}, algorithm or {})


def preset_layers(env: object, algorithm: str, name: str | None) -> list[Layer]:
    """The environment's preset for an algorithm, if there is one."""
    presets = application_for(env).presets.get(algorithm, {}) if isinstance(env, str) else {}
    if name in (None, "none") or (name == "default" and not presets):
        return []
    rank, name = (
        (Rank.RECOMMENDED, next(iter(presets))) if name == "default" else (Rank.PRESET, name)
    )
    if name not in presets:
        known = suggest(str(name), [*presets, "default", "none"])
        raise UsageError(f"There is no {algorithm} preset '{name}' for this environment. {known}")
    return [Layer.of_sections(rank, f"preset {name}", presets[name], algorithm)]


def winners(layers: Iterable[Layer], section: Section) -> dict[str, Layer]:
    """For each name that is set in a section, the layer whose value holds."""
    holders: dict[str, Layer] = {}
    for layer in sorted(layers, key=lambda layer: layer.rank):
        values = getattr(layer, section)
        names = [name for name in values if section != "run" or values[name] is not None]
        if section == "run" and set(names) & set(_BUDGETS):  # Either budget replaces the other.
            holders = {name: holders[name] for name in holders if name not in _BUDGETS}
        holders |= dict.fromkeys(names, layer)
    return holders


def merged(layers: Iterable[Layer], section: Section) -> dict[str, Any]:
    """The values that hold in a section."""
    return {name: getattr(layer, section)[name] for name, layer in winners(layers, section).items()}


def run_settings(layers: Iterable[Layer], kind: type[Algorithm] | None = None) -> RunSettings:
    """The settings of a run, which can be known before its algorithm is."""
    values = merged([Layer(Rank.DEFAULT, "default", {"steps": DEFAULT_STEPS}), *layers], "run")
    for name in values.keys() - RunSettings.names():
        raise UsageError(misplaced(name, "run", kind))
    return RunSettings(**values)


class Resolved(NamedTuple):
    """The outcome of all layers."""

    algorithm: Algorithm
    run: RunSettings
    env_args: dict[str, Any]
    origins: Origins
    """Of the values that are not their class's default."""


def resolve(kind: type[Algorithm], layers: Iterable[Layer]) -> Resolved:
    """Merge the layers and validate the result. What the user set is used or refused."""
    layers = list(layers)
    layers += _environment_count(kind, layers)
    while True:
        try:
            algorithm = kind(**merged(layers, "algorithm"))
            algorithm.check()
            break
        except ConflictError as conflict:
            layers = _without_weakest(layers, conflict)
    origins: dict[tuple[Section, str], str] = {
        ("algorithm", name): f"chosen: {reason}"
        for name, (_, reason) in algorithm.implied().items()
    }
    sections: tuple[Section, ...] = "run", "algorithm", "env_args"
    for section in sections:
        for name, layer in winners(layers, section).items():
            origins[section, name] = layer.origins.get((section, name), layer.origin)
    return Resolved(algorithm, run_settings(layers, kind), merged(layers, "env_args"), origins)


def _environment_count(kind: type[Algorithm], layers: list[Layer]) -> list[Layer]:
    run, holder = run_settings(layers, kind), winners(layers, "run").get("num_envs")
    if run.num_envs and run.num_envs >= run.actors:
        return []
    if holder and holder.rank >= winners(layers, "run")["actors"].rank >= Rank.FILE:
        raise UsageError(f"{run.actors} actors need as many environments, not {run.num_envs}.")
    # A simulator that has no preset may allow only one instance in a process.
    has_preset = any(layer.origin.startswith("preset") for layer in layers)
    if run.actors and (holder or not has_preset or run.actors > kind.default_envs):
        return [Layer(Rank.CALLER, "chosen: one for each actor", {"num_envs": run.actors})]
    return [Layer(Rank.DEFAULT, f"default for {kind.name}", {"num_envs": kind.default_envs})]


def _without_weakest(layers: list[Layer], conflict: ConflictError) -> list[Layer]:
    """Drop the first conflicting value that the user did not ask for."""
    holders = winners(layers, "algorithm")
    for name in conflict.names:
        if (holder := holders.get(name)) and holder.rank < Rank.NETWORK:
            rest = {key: value for key, value in holder.algorithm.items() if key != name}
            return [replace(one, algorithm=rest) if one is holder else one for one in layers]
    raise conflict


def misplaced(name: str, section: str, kind: type[Algorithm] | None) -> str:
    """The message for a name that is no setting of this section."""
    run, own = RunSettings.names(), kind.names() if kind else []
    if name in run:
        return f"{name} belongs to the settings of [run], not [{section}]."
    if section == "run" and (owner := kind if name in own else algorithm_with(name)):
        return (
            f"{name} is a setting of an algorithm, so give it to one: relive.{owner.__name__}"
            f"({name}=...) in Python, relive train {owner.name} ENV --{name.replace('_', '-')} ... "
            f"as a command, or under [{owner.name}] in a config file."
        )
    return unknown_setting(name, {*run, *own} - {"encoder"})


def algorithm_with(setting: str) -> type[Algorithm] | None:
    """The first of the general algorithms that has this setting."""
    kinds = (plugins.load("algorithm", name) for name in ("ppo", "dqn", "sac"))
    return next((kind for kind in kinds if setting in kind.names()), None)
