"""From command-line words to settings."""

import dataclasses
import sys
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import tyro

from relive.base.errors import UsageError, suggest

Parsed = TypeVar("Parsed")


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
    return tyro.cli(kind, args=argv, prog=prog, description=about, config=config)


def given(settings: Any, argv: Sequence[str]) -> dict[str, Any]:
    """The settings that the user typed, as opposed to defaults that a preset may replace."""
    flags = {word[2:].split("=")[0].replace("-", "_") for word in argv if word.startswith("--")}
    names = [field.name for field in dataclasses.fields(settings)]
    return {name: getattr(settings, name) for name in names if flags & {name, f"no_{name}"}}


def keyword_arguments(pairs: Sequence[str]) -> dict[str, Any]:
    """`name=value` words. A value is a number, boolean or list if it reads as one, or text."""
    arguments = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or not name.isidentifier():
            raise UsageError(f"An environment argument is name=value, not '{pair}'.")
        literal = text.lower() if text.lower() in ("true", "false") else text
        try:
            arguments[name] = tomllib.loads(f"value = {literal}")["value"]
        except tomllib.TOMLDecodeError:
            arguments[name] = text
    return arguments


def find_local_modules(env: str | None) -> None:
    """Let `module:factory` find a module in the current folder, as `python -m` would."""
    if env and ":" in env:
        sys.path.insert(0, str(Path.cwd()))
