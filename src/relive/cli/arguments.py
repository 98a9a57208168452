"""`[ALGORITHM] ENV` and the settings, as `train` and `tune` both take them."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import tyro

from relive.base import plugins
from relive.base.errors import UsageError
from relive.terminal.flags import (
    EnvArgs,
    Limits,
    Wrappers,
    algorithm_class,
    as_switches,
    find_local_modules,
    flags_in,
    given,
    keyword_arguments,
    limits_in,
    parse,
    refuse_sb3_flags,
    wrapper_names,
)

if TYPE_CHECKING:
    from relive.learners.learner import Algorithm


@dataclass(frozen=True, kw_only=True)
class TrainingArguments:
    """The flags that say what to train, beside the settings."""

    env: tyro.conf.Positional[str]
    """A Gymnasium or PettingZoo id, or your own environment as module:factory or module:Id-v0."""
    env_args: EnvArgs = ()
    """Arguments for the environment."""
    wrapper: Wrappers = None
    """Wrappers to put around each environment in turn, each as module:Name."""
    limit: Limits = None
    """The most that an episode's sum of a key of info may be on average, as in cost=25."""
    history: int | None = None
    """The past steps that the policy sees; 0 is none. By default, random play decides."""
    exploration_bonus: float | None = None
    """The weight of the bonus for seldom-seen states, or 0. By default, random play decides."""
    config: Path | None = None
    """A TOML file of settings, such as a run's config.toml."""
    preset: str = "default"
    """One of the environment's presets by name, or none."""


Own = TypeVar("Own", bound=TrainingArguments)
_Hidden: TypeAlias = tyro.conf.Suppress[None]


def parse_training(
    verb: str, own: type[Own], argv: list[str], about: str
) -> tuple[Own, "Algorithm | None", dict[str, Any]]:
    """The verb's own flags, the algorithm if any, and keyword arguments for `train`.

    The last two hold only the settings that were typed. An own flag hides a run's setting of its
    name, and an algorithm's setting hides an own flag.
    """
    if not argv or argv[0] in ("-h", "--help"):
        names = ",".join(sorted(plugins.installed("algorithm")))
        print(f"usage: relive {verb} [{{{names},module:Class}}] ENV [OPTIONS]\n\n{about}")
        print("Without an algorithm, relive chooses one for the environment and the budget.")
        print(f"To list the options: relive {verb} ENV --help, or relive {verb} ppo --help")
        raise SystemExit(0 if argv else 2)
    kind = _algorithm_in(argv)
    from relive.auto.choice import OVERRIDES
    from relive.runs.settings import RunSettings

    switches = RunSettings.switches() | (kind.switches() if kind else set())
    argv = as_switches(argv, switches)
    sections = [("run", _without(RunSettings, own))]
    if kind:
        sections.append((kind.name.replace("-", "_"), kind))
        words, prog, about = argv[1:], f"relive {verb} {kind.name}", f"{kind.__doc__} {about}"
    else:
        words, prog = argv, f"relive {verb}"
        _refuse_algorithm_flags(argv, _names(RunSettings) | _names(own))
    refuse_sb3_flags(argv, _names(RunSettings) | (_names(kind) if kind else set()))
    command = dataclasses.make_dataclass(
        "Command",
        sections,
        bases=(_without(own, kind) if kind else own,),
        frozen=True,
        kw_only=True,
    )
    arguments: Any = parse(command, words, prog, about)
    find_local_modules(arguments.env)
    settings = given(arguments.run, argv)
    options = {
        "env_args": keyword_arguments(arguments.env_args),
        "wrappers": wrapper_names(arguments.wrapper) or (),
        "config": arguments.config,
        "preset": arguments.preset,
        **({"limits": limits_in(arguments.limit)} if arguments.limit is not None else {}),
        **{name: value for name in OVERRIDES if (value := getattr(arguments, name)) is not None},
        **{name: settings[name] for name in settings if name not in _names(own)},
    }
    algorithm = kind(**given(getattr(arguments, sections[-1][0]), argv)) if kind else None
    return arguments, algorithm, options


def _algorithm_in(argv: list[str]) -> "type[Algorithm] | None":
    """The first word is an algorithm if it is one's name, or if a second word follows it."""
    two_words = len(argv) > 1 and not any(word.startswith("-") for word in argv[:2])
    if not two_words and argv[0].lower() not in plugins.installed("algorithm"):
        return None
    kind: type[Algorithm] = algorithm_class(argv[0])
    return kind


def _refuse_algorithm_flags(argv: list[str], known: set[str]) -> None:
    from relive.runs.layers import algorithm_with, misplaced

    for name in sorted({flag.removeprefix("no_") for flag in flags_in(argv)} - known - {"help"}):
        if algorithm_with(name):
            raise UsageError(misplaced(name, "run", None))


def _without(settings: type, own: type) -> type:
    """`settings` with no flag for the optional ones whose names `own` has, or for `limits`."""
    hidden = [(name, _Hidden, None) for name in _names(settings) & {*_names(own), "limits"}]
    return dataclasses.make_dataclass(
        settings.__name__,
        hidden,
        bases=(settings,),
        namespace={"__doc__": settings.__doc__},
        frozen=True,
        kw_only=True,
    )


def _names(settings: type) -> set[str]:
    return {field.name for field in dataclasses.fields(settings)}
