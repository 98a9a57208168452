"""Config files as text: those that people write, and a run's own, with its checksum."""

from __future__ import annotations

import re
import tomllib
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomli_w

from relive.base import plugins
from relive.base.errors import UsageError, suggest
from relive.base.files import PathLike
from relive.runs import migrate
from relive.runs.layers import Layer, Rank, misplaced
from relive.runs.settings import RunSettings

if TYPE_CHECKING:
    from relive.learners.learner import Algorithm

LARGEST_FILE = 1 << 20
DEPENDENCIES = (
    *("env", "env_name", "wrappers", "train_wrappers", "eval_env"),
    *("opponents", "compared_with", "init_from", "from_rule", "data"),
)
HEADER = ("format", "algorithm", "algorithm_class", *DEPENDENCIES)
"""The keys that describe a run, and are no settings."""
_NONE = {"none": True}
"""Stands for None, which TOML lacks."""
_CHECKSUM = "# Checksum {:08x}. Delete this line to change a setting of the run.\n"
Comments = Mapping[tuple[str, str], str]
"""By section and key."""


def dumps(document: Mapping[str, Any], comments: Comments) -> str:
    """A run's file: a line for each value, under a line with the checksum."""
    lines = [_line(key, value) for key, value in document.items() if not isinstance(value, dict)]
    for section, values in document.items():
        if isinstance(values, dict):
            lines += ["", f"[{_key(section)}]"]
            for key, value in values.items():
                comment = re.sub(r"[\s#\x00-\x1f\x7f]+", " ", comments.get((section, key), ""))
                lines.append(_line(key, value) + (comment and f"  # {comment.strip()}"))
    text = "\n".join(lines) + "\n"
    return _CHECKSUM.format(zlib.crc32(text.encode())) + text


def _line(key: str, value: Any) -> str:
    return f"{_key(key)} = {_inline(value)}"


def _key(key: str) -> str:
    return tomli_w.dumps({key: 0}).removesuffix(" = 0\n")


def _inline(value: Any) -> str:
    if isinstance(value := _NONE if value is None else value, Mapping):
        return "{ " + ", ".join(_line(*item) for item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return tomli_w.dumps({"_": value}).removeprefix("_ = ").removesuffix("\n")


def comments_in(text: str) -> Comments:
    """The inverse of what `dumps` does with comments."""
    comments, section = {}, ""
    for line in text.splitlines():
        if heading := re.fullmatch(r"\[(.+)\]", line):
            section = heading[1]
        elif entry := re.fullmatch(r"(\w+) = .*  # ([^#]+)", line):
            comments[section, entry[1]] = entry[2]
    return comments


def require_whole(path: Path) -> None:
    """Check a run's config. One without a checksum is the user's own."""
    with path.open("rb") as file:
        first, _, rest = file.read(LARGEST_FILE).replace(b"\r\n", b"\n").partition(b"\n")
    if not rest.strip(b"\0\n"):
        raise UsageError(f"{path} is damaged: it holds no settings.")
    if (line := re.match(rb"# Checksum (\w+)", first)) and line[1] != b"%08x" % zlib.crc32(rest):
        raise UsageError(
            f"{path} is damaged, or was edited. To change a setting, also delete its first line."
        )


def read_text(path: PathLike) -> str:
    """The text of a config file."""
    if Path(path).stat().st_size > LARGEST_FILE:
        raise UsageError(f"{path} is over 1 MB, the limit for a config file.")
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_document(path: PathLike) -> dict[str, Any]:
    """The content of a config file, in today's format."""
    return loads(read_text(path), path)


def loads(text: str, path: PathLike) -> dict[str, Any]:
    """The content of a config, in today's format. `path` is for messages."""
    try:
        document = _with_nones(tomllib.loads(text))
    except RecursionError as error:
        raise UsageError(f"{path} nests lists or tables too deeply.") from error
    except ValueError as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Write each setting as name = value, with a "
            "decimal point, text in quotes, true or false in lower case, and # before comments."
        ) from error
    return migrate.config(document, path) if "format" in document else dict(document)


def _with_nones(value: Any) -> Any:
    if isinstance(value, dict):
        return None if value == _NONE else {key: _with_nones(part) for key, part in value.items()}
    return list(map(_with_nones, value)) if isinstance(value, list) else value


def read_layer(path: PathLike, kind: type[Algorithm] | None) -> Layer:
    """The settings in a config file. `kind` may be None if it has none of an algorithm's."""
    document = read_document(path)
    return replace(layer_of(document, kind, path), is_stored="format" in document)


def layer_of(document: Mapping[str, Any], kind: type[Algorithm] | None, path: PathLike) -> Layer:
    """Letter case and hyphens are free, and a key needs no section."""
    own = kind.name if kind else "run"
    classes = {own: kind or RunSettings, "run": RunSettings}
    sections: dict[str, dict[str, Any]] = {"run": {}, own: {}, "env_args": {}}

    def place(section: str, key: str, value: Any) -> None:
        name = _plain(key)
        if name not in classes[section].names() or name == "encoder":
            raise UsageError(f"{path}: {misplaced(name, section, kind)}")
        if name in sections[section]:
            raise UsageError(f"{path}: {name} is set twice.")
        is_word = isinstance(value, str) and (name == "device" or classes[section].is_choice(name))
        sections[section][name] = value.lower() if is_word else value

    for key, value in document.items():
        name = _plain(key)
        if kind and name == "algorithm" and str(value).lower() != own:
            raise UsageError(f"{path} is for {value}, and this run is {own}.")
        if name in HEADER:
            continue
        if not isinstance(value, dict) or name == "limits":
            place("run" if name in RunSettings.names() else own, key, value)
        elif name == "env_args":
            sections[name] |= value
        elif name in classes:
            for item in value.items():
                place(name, *item)
        elif not kind and name == document.get("algorithm"):
            continue
        elif name not in plugins.installed("algorithm"):
            known = {*sections, *plugins.installed("algorithm")}
            raise UsageError(f"{path}: there is no section [{key}]. {suggest(name, known)}")
        elif kind and own not in map(_plain, document):
            raise UsageError(f"{path} has a section [{key}] but none for {own}.")
    return Layer.of_sections(
        Rank.FILE, f"file {Path(path).name}", sections, kind.name if kind else ""
    )


def algorithm_in(path: PathLike) -> tuple[str, str | None] | None:
    """The algorithm that a config file is for, and its class if that is not the installed one.

    None if the file has no settings of an algorithm.
    """
    document = {_plain(key): value for key, value in read_document(path).items()}
    if "algorithm" in document:
        return str(document["algorithm"]).lower(), document.get("algorithm_class")
    sections = document.keys() & plugins.installed("algorithm").keys()
    if len(sections) == 1:
        return sections.pop(), None
    if others := document.keys() - {*HEADER, "run", "env_args", *RunSettings.names()}:
        raise UsageError(
            f"{path} has {', '.join(sorted(others))}, but does not say which algorithm is to "
            'train. Name it when you start the run, or in the file, as in algorithm = "ppo".'
        )
    return None


def _plain(key: str) -> str:
    return key.strip().lower().replace("-", "_")
