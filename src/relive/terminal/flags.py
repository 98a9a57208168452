"""From command-line words to settings."""

import dataclasses
import sys
import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar, get_type_hints

import tyro

from relive.base import plugins
from relive.base.errors import UsageError, suggest
from relive.base.sb3_names import renamed

Parsed = TypeVar("Parsed")
Wrappers: TypeAlias = Annotated[tuple[str, ...] | None, tyro.conf.arg(metavar="MODULE:NAME ...")]
Limits: TypeAlias = Annotated[tuple[str, ...] | None, tyro.conf.arg(metavar="KEY=NUMBER ...")]
EnvArgs: TypeAlias = Annotated[tuple[str, ...], tyro.conf.arg(metavar="KEY=VALUE ...")]
Flag: TypeAlias = tyro.conf.FlagCreatePairsOff[bool]
"""A switch that is off by default, and so needs no `--no-` form."""

# Flags that several verbs have, each with its help.
Json: TypeAlias = Annotated[Flag, tyro.conf.arg(help="Print the result as one JSON object.")]
Best: TypeAlias = Annotated[
    bool, tyro.conf.arg(help="Use the weights that evaluated best, not the latest.")
]
OverwriteFile: TypeAlias = Annotated[
    Flag, tyro.conf.arg(help="Replace a file that relive did not write.")
]
OverwriteRun: TypeAlias = Annotated[
    Flag, tyro.conf.arg(help="Replace the run that is in that folder.")
]
NewFolder: TypeAlias = Annotated[
    Path | None, tyro.conf.arg(help="The run folder; by default a new one under runs/.")
]
EpisodeSeed: TypeAlias = Annotated[
    int, tyro.conf.arg(help="Episode i begins with reset(seed=seed + i).")
]
Simulations: TypeAlias = Annotated[
    int | None,
    tyro.conf.arg(help="In a turn-based game with nothing hidden, search with so many for a move."),
]
OtherEnv: TypeAlias = Annotated[
    str | None,
    tyro.conf.arg(help="Another environment with the same spaces, or your own as module:factory."),
]
RunEnvArgs: TypeAlias = Annotated[
    EnvArgs, tyro.conf.arg(help="Arguments for the environment, which win over the run's.")
]
RunWrappers: TypeAlias = Annotated[
    Wrappers, tyro.conf.arg(help="The run's wrappers again, each as module:Name.")
]
TrainWrappers: TypeAlias = Annotated[
    Wrappers,
    tyro.conf.arg(help="Wrappers for training alone, each as module:Name. They keep the spaces."),
]
AlgorithmClass: TypeAlias = Annotated[
    str | None,
    tyro.conf.arg(metavar="MODULE:CLASS", help="The run's algorithm again, if it is your own."),
]


def pick_verb(
    command: str, verbs: Mapping[str, type], argv: Sequence[str]
) -> tuple[str, list[str]]:
    """The verb that the words start with, and the rest. Help lists the verbs' docstrings."""
    verb, *words = argv or ["--help"]
    if verb in ("-h", "--help"):
        print(f"usage: relive {command} {{{','.join(verbs)}}} ...      (each takes --help)\n")
        width = max(map(len, verbs)) + 2
        print("\n".join(f"  {name:<{width}}{kind.__doc__}" for name, kind in verbs.items()))
        raise SystemExit(0 if argv else 2)
    if verb not in verbs:
        raise UsageError(f"There is no verb '{command} {verb}'. {suggest(verb, verbs)}")
    return verb, words


def parse(kind: type[Parsed], argv: Sequence[str], prog: str, about: str | None = None) -> Parsed:
    """Nested settings give plain flags: `--steps`, not `--run.steps`."""
    config = tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone
    words = _joining_repeats(argv, _lists_of_names(kind))
    return tyro.cli(kind, args=words, prog=prog, description=about, config=config)


def _lists_of_names(kind: type) -> set[str]:
    """The fields that hold several texts or paths, at any depth."""
    names = set()
    for name, hint in get_type_hints(kind).items():
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            names |= _lists_of_names(hint)
        elif hint in (tuple[str, ...], tuple[str, ...] | None, tuple[Path, ...]):
            names.add(name)
    return names


def _joining_repeats(argv: Sequence[str], lists: Collection[str]) -> list[str]:
    """`--ignore a --ignore b` as `--ignore a b`. Otherwise the second would replace the first."""
    groups: list[list[str]] = [group := []]
    firsts: dict[str, list[str]] = {}
    for word in argv:
        name = next(iter(flags_in([word])), None)
        _, equals, value = word.partition("=")
        if name is None:
            group.append(word)
        elif name in firsts:
            group = firsts[name]
            group[:] = [*group[0].split("=", 1), *group[1:], *[value] * bool(equals)]
        else:
            groups.append(group := [word])
            firsts |= {name: group} if name in lists else {}
    return [word for group in groups for word in group]


def flags_in(argv: Sequence[str]) -> set[str]:
    """The flags among the words, spelled as fields are."""
    return {word[2:].split("=")[0].replace("-", "_") for word in argv if word.startswith("--")}


def as_switches(argv: Sequence[str], switches: Collection[str]) -> list[str]:
    """The words, with `--name true` as `--name` and `--name=false` as `--no-name`."""
    words: list[str] = []
    for word in argv:
        joined = word.startswith("--") or not words
        flag, _, value = word.partition("=") if joined else (words[-1], "", word)
        is_switch = flag.startswith("--") and flag[2:].replace("-", "_") in switches
        if is_switch and value.lower() in ("true", "false"):
            words = words if joined else words[:-1]
            word = flag if value.lower() == "true" else f"--no-{flag[2:]}"
        words.append(word)
    return words


def algorithm_class(name: str | None) -> Any:
    """The class that the user names as `module:Class`."""
    if name is None:
        return None
    from relive.collect.wrappers import import_named
    from relive.learners.learner import Algorithm

    module, _, attribute = name.rpartition(":")
    if not module:
        return plugins.load("algorithm", name.lower())
    find_local_modules(name)
    kind = getattr(import_named(module, name), attribute, None)
    if not (isinstance(kind, type) and issubclass(kind, Algorithm) and hasattr(kind, "name")):
        raise UsageError(f"{name} is no subclass of relive's Algorithm with a name.")
    return kind


def given(settings: Any, argv: Sequence[str]) -> dict[str, Any]:
    """The settings that the user typed, as opposed to defaults that a preset may replace."""
    flags = flags_in(argv)
    names = [field.name for field in dataclasses.fields(settings)]
    return {name: getattr(settings, name) for name in names if flags & {name, f"no_{name}"}}


def refuse_sb3_flags(argv: Sequence[str], known: Collection[str]) -> None:
    """Name the setting that does the job of one of SB3's, where spelling would suggest another."""
    for name in sorted(flags_in(argv) - set(known)):
        if own := renamed(name, known):
            theirs, ours = (one.replace("_", "-") for one in (name, own))
            raise UsageError(f"What SB3 calls --{theirs} is --{ours} ({own}) here.")


def wrapper_names(names: Sequence[str] | None) -> Sequence[str] | None:
    """The names after `--wrapper`, whose modules may lie in the current folder."""
    find_local_modules(*names or ())
    return names


def limits_in(words: Sequence[str] | None) -> dict[str, float]:
    """The `key=number` words after `--limit`."""
    limits = {}
    for word in () if words is None else words or [""]:
        key, _, number = word.rpartition("=")
        try:
            if not key or key in limits:
                raise ValueError
            limits[key] = float(number)
        except ValueError:
            raise UsageError(
                f"--limit takes key=number, as in cost=25, and each key once; not '{word}'."
            ) from None
    return limits


def keyword_arguments(pairs: Sequence[str]) -> dict[str, Any]:
    """`name=value` words. A value is text unless it reads as a number, boolean, list or None."""
    arguments = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or not name.isidentifier():
            raise UsageError(f"An environment argument is name=value, not '{pair}'.")
        literal = text.lower() if text.lower() in ("true", "false") else text
        try:
            arguments[name] = tomllib.loads(f"value = {literal}")["value"]
        except tomllib.TOMLDecodeError:
            arguments[name] = None if text == "None" else text
    return arguments


def find_local_modules(*names: str | None) -> None:
    """Let `module:factory` find a module in the current folder, as `python -m` would."""
    if any(name and ":" in name for name in names):
        sys.path.insert(0, str(Path.cwd()))
